"""The figures, as Vega-Lite specs. `drawing.py` turns them into SVG, PNG and PDF."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from workspacebench.core.results import Interval
from workspacebench.report import caveats, floors
from workspacebench.report.aggregate import Ranking, hallucination_rates, is_hallucination, weakness
from workspacebench.report.diagnosis import WORDS_ALONE, diagnose, widest_present
from workspacebench.report.result_set import ResultSet
from workspacebench.report.score_tables import cleared_share, ranking_basis
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, marks, whose
from workspacebench.report.wording import (
    KINDS,
    STATES,
    count,
    figure,
    listing,
    printable,
    provisional,
    state,
)

_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
"""Okabe and Ito's, less the yellow. Each reader also has a shape, so colour is never alone."""
_KIND_COLOURS = ("#332288", "#997700", "#767676")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")
FEW_READERS = 5
"""With more, intervals side by side and bands cannot be told apart."""
_BARS = "Bars: 95% intervals."
_ROW = 14
"""Pixels between two readers of one family."""
_LINE = 84
"""Characters in a line of text above or under a figure."""
_GREY = "#767676"
_NO_SCORE, _WEAK = "#cfcfcf", "#EAD3E6"
_PRESENT = "(present)"
"""A column beside the readers', under a name that no label can have."""
_SCORED = ("measured", "weak_judge")
_NET = "net (right answers less wrong ones)"
_TEXT = {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal", "labelLimit": 240}
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": _TEXT
    | {
        "titlePadding": 8,
        "labelFlush": False,
        "gridColor": "#ececec",
        "domainColor": _GREY,
        "tickColor": _GREY,
    },
    "legend": _TEXT | {"orient": "top", "title": None, "symbolOpacity": 1, "columnPadding": 14},
    "header": _TEXT | {"labelFontWeight": "bold", "labelAnchor": "start", "labelPadding": 4},
    "padding": 8,
    "title": {"anchor": "start", "fontSize": 14, "subtitleColor": "#555", "offset": 10},
    "point": {"filled": True, "opacity": 1, "size": 70},
}
_Datum = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    """The stem of its files."""
    caption: str
    spec: dict[str, Any]


def _figure(name: str, caption: str, chart: Any, data: Sequence[_Datum], absent: str) -> Figure:
    """Charts are built on a named source, which spares altair a check of every datum.

    `absent` names the readers that are left out. It is drawn under the chart, to be saved with it.
    """
    if absent:
        note = alt.Title(_lines(absent), orient="bottom", fontSize=10, fontWeight="normal")
        chart = alt.vconcat(chart.properties(title=note), title=chart.title)
    datasets = {"rows": list(data), "zero": [{"zero": 0}]}
    return Figure(
        name, caption, chart.to_dict(validate=False) | {"config": _STYLE, "datasets": datasets}
    )


def _lines(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _LINE, break_on_hyphens=False)


def _left_out(readers: Sequence[str], why: str) -> str:
    return f"Left out, {why}: {listing(readers)}." if readers else ""


def _unranked(scores: ResultSet, ranking: Ranking) -> str:
    ranked = {score.reader for score in ranking.readers}
    others = [reader for reader in scores.readers if reader not in ranked]
    return _left_out(others, "with no net for this model, judge and items")


def _undrawn(scores: ResultSet, drawn: Collection[Entry]) -> str:
    """The readers that a figure of families lacks, altogether or in a family that it shows."""
    readers, families = {entry.reader for entry in drawn}, {entry.family for entry in drawn}
    gaps = [
        (reader, family)
        for reader in scores.readers
        for family in scores.families
        if reader in readers and family in families and scores.entry(reader, family) not in drawn
    ]
    absent = [reader for reader in scores.readers if reader not in readers]
    names = "; ".join(filter(None, [listing(absent) if absent else "", whose(gaps)]))
    return f"Left out, with no such score: {names}." if names else ""


def _base() -> alt.Chart:
    return alt.Chart(alt.NamedData("rows"))


def _point(name: str, number: float | None, interval: Interval | None) -> _Datum:
    low, high = interval or (number, number)
    return {name: number, f"{name}_low": low, f"{name}_high": high}


def _zero() -> Any:
    return alt.Chart(alt.NamedData("zero")).mark_rule(color=_GREY, aria=False).encode(x="zero:Q")


def _style_by(field: str, names: Sequence[str], shown: Sequence[_Datum]) -> dict[str, Any]:
    """Colour and shape, which a name keeps from figure to figure."""
    present = {datum.get(field) for datum in shown}
    places = {printable(name): n for n, name in enumerate(names) if printable(name) in present}
    palette = _KIND_COLOURS if field == "kind" else _PALETTE
    colours = [palette[n % len(palette)] for n in places.values()]
    shapes = [_SHAPES[n % len(_SHAPES)] for n in places.values()]
    legend = alt.Legend(columns=6 if len(places) > FEW_READERS else 3, symbolSize=90)
    return {
        "color": alt.Color(f"{field}:N", legend=legend).scale(domain=[*places], range=colours),
        "shape": alt.Shape(f"{field}:N", legend=legend).scale(domain=[*places], range=shapes),
    }


def _title(
    text: str, entries: Sequence[Entry], key: str = "", found: Sequence[Caveat] = ()
) -> alt.Title:
    """The subtitle lets a figure stand without its caption. It explains each mark in a line."""
    meanings = dict.fromkeys(f"{caveat.mark} {caveat.meaning}" for caveat in found)
    lines = [line for part in (caveats.source(entries), key, *meanings) for line in _lines(part)]
    return alt.Title(text, subtitle=lines)


def _ranked(scores: ResultSet, ranking: Ranking) -> list[_Datum]:
    return [
        {"reader": printable(score.reader), "kind": scores.kind(score.reader)}
        | _point("net", score.net, score.ci95)
        | {"marks": marks(caveats.of_mean(scores.entries_of(score)))}
        for score in ranking.readers
    ]


def _ranked_title(
    text: str, scores: ResultSet, ranking: Ranking, key: str, more: Sequence[Entry] = ()
) -> alt.Title:
    """A mean has no †, so this says in how many families each reader clears its floors."""
    shares = (f"{score.reader} {cleared_share(scores, score)}" for score in ranking.readers)
    key += f" Families in which the floors are cleared: {', '.join(shares)}."
    found = caveats.of_mean([e for score in ranking.readers for e in scores.entries_of(score)])
    return _title(text, [*scores.entries_of(ranking.readers[0]), *more], key, found)


def _overall(scores: ResultSet, ranking: Ranking) -> Figure:
    readers = _ranked(scores, ranking)
    groups = [
        {"reader": printable(score.reader), "group_net": net}
        for score in ranking.readers
        for net in (score.groups.values() if len(score.groups) > 1 else ())
    ]
    data = [*(each | {"label": figure(each["net"]) + each["marks"]} for each in readers), *groups]
    style = _style_by("kind", list(KINDS.values()), readers)
    if len({datum["kind"] for datum in readers}) == 1:
        style = {"color": _style_by("reader", scores.readers, readers)["color"].legend(None)}
    order = [datum["reader"] for datum in readers]
    rows = _base().encode(
        y=alt.Y("reader:N", title=None)
        .scale(domain=order)
        .axis(ticks=False, domain=False, labelPadding=8)
    )
    scored = rows.transform_filter("isValid(datum.net)")
    x = alt.X("net:Q", title=f"overall {_NET}").axis(tickCount=5)
    key = f"Mean of {count(len(ranking.families), 'family')}. {_BARS}"
    caption = f"Mean net over {ranking_basis(ranking)}, with 95% intervals."
    if groups:
        key += " Ticks: groups."
        caption += " Grey ticks are the groups."
    chart = alt.layer(
        _zero(),
        rows.mark_tick(color=_GREY, size=9, thickness=1.2, yOffset=0).encode(x="group_net:Q"),
        scored.mark_rule(size=2).encode(x="net_low:Q", x2="net_high:Q", color=style["color"]),
        scored.mark_point(size=90).encode(x=x, **style),
        scored.mark_text(dy=-11, fontSize=11).encode(x="net:Q", text="label:N"),
    ).properties(
        width=380,
        height=alt.Step(32 if len(readers) > FEW_READERS else 44),
        title=_ranked_title("Overall net", scores, ranking, key),
    )
    return _figure("overall", caption, chart, data, _unranked(scores, ranking))


def _spread_labels(data: Sequence[_Datum], width: int, height: int) -> tuple[Interval, Interval]:
    """Moves labels up or down until none overlaps. Returns the domains that this assumes."""
    xs = 0.0, min(1.0, max(d["rate_high"] for d in data) * 1.2 + 0.05)
    ys = min(0.0, *(d["net_low"] for d in data)), max(0.1, *(d["net_high"] for d in data)) + 0.05
    per_x, per_y = (xs[1] - xs[0]) / width, (ys[1] - ys[0]) / height  # units a pixel
    boxes = [(d["rate"] - 5 * per_x, d["rate"] + 5 * per_x, d["net"]) for d in data]
    for datum in data:
        left, length = datum["rate"] + 7 * per_x, 6.6 * len(datum["label"]) * per_x
        near = [y for start, end, y in boxes if start < left + length and left < end]
        tries = [datum["net"] + side * step * per_y for step in range(9, 70, 4) for side in (1, -1)]
        free = (y for y in tries if y > ys[0] and all(abs(y - o) >= 12 * per_y for o in near))
        datum["label_y"] = next(free, tries[0])
        boxes.append((left, left + length, datum["label_y"]))
    return xs, ys


def net_and_hallucination(scores: ResultSet, ranking: Ranking) -> Figure | None:
    """None where no reader has a hallucination rate."""
    rates = hallucination_rates(scores.entries, [score.reader for score in ranking.readers])
    data = [
        datum
        | _point("rate", numbers.value, numbers.ci95)
        | {"label": datum["reader"] + datum["marks"]}
        for score, datum in zip(ranking.readers, _ranked(scores, ranking), strict=True)
        if (numbers := rates.get(score.reader))
    ]
    if not data:
        return None
    rated = [entry for entry in scores.entries if entry.reader in rates and is_hallucination(entry)]
    width, height = 380, 320
    xs, ys = _spread_labels(data, width, height)
    weak = weakness(rates.values())
    x_title = f"hallucination rate ({'weak judge: no result' if weak else 'lower is better'})"
    x = alt.X("rate:Q", title=x_title).scale(domain=xs, nice=False)
    y = alt.Y("net:Q", title=f"overall {_NET}").scale(domain=ys, nice=False)
    style = _style_by("kind", list(KINDS.values()), data)
    bars = _base().mark_rule(size=1.3, opacity=0.7).encode(color=style["color"])
    chart = alt.layer(
        bars.encode(x="rate_low:Q", x2="rate_high:Q", y="net:Q"),
        bars.encode(x="rate:Q", y="net_low:Q", y2="net_high:Q"),
        _base().mark_point(size=90).encode(x=x.axis(tickCount=5), y=y.axis(tickCount=5), **style),
        _base()
        .mark_text(align="left", dx=7, fontSize=12)
        .encode(x="rate:Q", y="label_y:Q", text="label:N"),
    ).properties(
        width=width,
        height=height,
        title=_ranked_title("Net and hallucination", scores, ranking, _BARS, rated),
    )
    caption = f"Mean net over {ranking_basis(ranking)}, against the hallucination rate, with 95% "
    caption += "intervals. Up and to the left is better."
    if weak:
        caption += f" These rates have a weak judge: {weak}."
    unrated = [score.reader for score in ranking.readers if score.reader not in rates]
    absent = _left_out(unrated, "with no comparable hallucination rate")
    absent += f" {_unranked(scores, ranking)}"
    return _figure("net-and-hallucination", caption, chart, data, absent.strip())


def _measured(scores: ResultSet) -> list[Entry]:
    found = (scores.entry(r, f) for f in scores.families for r in scores.readers)
    return [entry for entry in found if entry and state(entry.results) == "measured"]


def _names(entry: Entry) -> _Datum:
    return {"reader": printable(entry.reader), "family": printable(entry.family)}


def _dots(scores: ResultSet, data: Sequence[_Datum], axis: str) -> alt.LayerChart:
    style = _style_by("reader", scores.readers, data)
    readers = list(dict.fromkeys(datum["reader"] for datum in data))
    order = [name for name in map(printable, scores.readers) if name in readers]
    rows = _base().encode(
        y=alt.Y("family:N", title=None)
        .scale(
            domain=list(dict.fromkeys(datum["family"] for datum in data)),
            paddingInner=0,
            paddingOuter=0,
        )
        .axis(ticks=False, grid=True, tickBand="extent", labelPadding=6, domain=False),
        yOffset=alt.YOffset("reader:N").scale(domain=order, type="point", padding=1),
    )
    layers = [
        rows.mark_rule(color="#dedede", size=_ROW).encode(x="floor:Q", x2=alt.datum(0)),
        _zero(),
        rows.mark_rule(size=2).encode(x="x_low:Q", x2="x_high:Q", color=style["color"]),
        rows.mark_point(size=70).encode(x=alt.X("x:Q", title=axis).axis(tickCount=5), **style),
        rows.mark_text(align="left", dx=6, fontSize=12).encode(x="x_high:Q", text="marks:N"),
    ]
    height = len({datum["family"] for datum in data}) * _ROW * (len(readers) + 1)
    return alt.LayerChart(layer=layers, width=380, height=height)


def _heat(columns: Sequence[str], data: Sequence[_Datum]) -> alt.LayerChart:
    """A cell with no `x` has no figure to shade. It has a `fill`, and a label in words."""
    cells = _base().encode(
        x=alt.X("reader:N", title=None)
        .scale(domain=[*map(printable, columns)])
        .axis(orient="top", labelAngle=-35, ticks=False, domain=False),
        y=alt.Y("family:N", title=None)
        .scale(domain=list(dict.fromkeys(datum["family"] for datum in data)))
        .axis(ticks=False, domain=False),
    )
    shades = alt.Scale(
        domain=[-1, 0, 1], range=["#E69F00", "#f7f7f7", "#56A0D3"], interpolate="rgb"
    )
    shaded, filled = (cells.transform_filter(f"{no}isValid(datum.x)") for no in ("", "!"))
    layers = [
        shaded.mark_rect(stroke="white").encode(color=alt.Color("x:Q", scale=shades, legend=None)),
        shaded.mark_text(fontSize=11).encode(text="label:N"),
        filled.mark_rect(stroke="white").encode(fill=alt.Fill("fill:N", scale=None)),
        filled.mark_text(fontSize=10, fontStyle="italic").encode(text="label:N"),
    ]
    return alt.LayerChart(layer=layers, width=alt.Step(50), height=alt.Step(20))


def _by_family(
    scores: ResultSet,
    name: str,
    axis: str,
    points: Mapping[Entry, _Datum],
    found: Sequence[Caveat] = (),
) -> Figure | None:
    """Points with intervals for a few readers, and a shaded table for more."""
    data = [
        _names(entry) | point | {"label": figure(point["x"]) + point["marks"]}
        for entry, point in points.items()
    ]
    if not data:
        return None
    smallest, largest = min(d["n"] for d in data), max(d["n"] for d in data)
    sizes = str(smallest) if smallest == largest else f"{smallest} to {largest}"
    key = f"{sizes} items a family."
    if len({datum["reader"] for datum in data}) <= FEW_READERS:
        chart = _dots(scores, data, axis)
        key += f" {_BARS}"
        if any(datum.get("floor") is not None for datum in data):
            key += " Grey: the highest floor."
    else:
        chart = _heat(scores.readers, data)
    title = _title(f"{name.capitalize()} by family", list(points), key, found)
    caption = f"{name.capitalize()}, for each family and reader where it was measured."
    chart = chart.properties(title=title)
    return _figure(f"{name}-by-family", caption, chart, data, _undrawn(scores, points))


def _net_by_family(scores: ResultSet) -> Figure | None:
    points, found = {}, []
    for entry in _measured(scores):
        extras, floor = entry.results.numbers.extras, floors.highest(entry.results, net=True)
        if extras.net is not None:
            own = caveats.of(entry)
            found += own
            points[entry] = _point("x", extras.net, extras.net_ci95) | {
                "floor": floor.level if floor else None,
                "n": entry.results.n,
                "marks": marks(own),
            }
    return _by_family(scores, "net", _NET, points, found)


def _heat_cell(entry: Entry | None) -> _Datum:
    status = state(entry.results if entry else None)
    if entry and status == "measured":
        net = entry.results.net
        return {"x": net, "label": figure(net) + marks(caveats.of(entry)), "fill": "white"}
    if entry and status == "weak_judge":
        return {"label": provisional(entry.results.net), "fill": _WEAK}
    return {"label": "too few" if status == "not_measurable" else STATES[status], "fill": _NO_SCORE}


def _present_cell(entries: Sequence[Entry]) -> tuple[_Datum, list[Caveat]]:
    if (tested := widest_present(entries)) is None:
        return {"label": "not tested", "fill": _NO_SCORE}, []
    found = [Caveat("¶", WORDS_ALONE)] if diagnose(tested).words_alone else []
    present = tested.results.numbers.extras.present
    return {"x": present, "label": figure(present) + marks(found)}, found


def beside_present(scores: ResultSet) -> Figure | None:
    """Every reader's net, or the reason for none, on each family where some reader has one."""
    data: list[_Datum] = []
    drawn: list[Entry] = []
    found: list[Caveat] = []
    for family in scores.families:
        entries = scores.family_entries(family)
        if any(state(e.results) in _SCORED and e.results.net is not None for e in entries):
            present, own = _present_cell(entries)
            cells = {printable(r): _heat_cell(scores.entry(r, family)) for r in scores.readers}
            for column, cell in ({_PRESENT: present} | cells).items():
                data.append({"reader": column, "family": printable(family)} | cell)
            drawn += entries
            found += [*own, *(c for entry in entries for c in caveats.of(entry) if c.mark)]
    if not data:
        return None
    name = "Net by family, beside present"
    key = "Pink, in ( ): a weak judge, so no result. Grey: no score, which is not a 0."
    chart = _heat([_PRESENT, *scores.readers], data)
    chart = chart.properties(title=_title(name, drawn, key, found))
    return _figure("net-and-present", f"{name}.", chart, data, "")


def _steered_by_family(scores: ResultSet) -> Figure | None:
    points = {}
    for entry in scores.entries:
        extras = entry.results.numbers.extras
        if extras.steered is not None:
            point = _point("x", extras.steered, extras.steered_ci95)
            points[entry] = point | {"n": extras.n_steered, "marks": ""}
    return _by_family(scores, "steered", "steered (how often the swap is followed)", points)


def _later_by_family(scores: ResultSet) -> Figure | None:
    points = {}
    for entry in scores.entries:
        later = entry.results.numbers.extras.steered_later
        if later.value is not None:
            points[entry] = _point("x", later.value, later.ci95) | {"n": later.n, "marks": ""}
    return _by_family(scores, "later", "steered, at the tokens after the pushed one", points)


def _curve(entry: Entry) -> list[_Datum]:
    """Net by layer. A family that has none gives its value, and its panel says so."""
    numbers = entry.results.numbers
    layers = sorted(numbers.extras.by_layer.items())
    if numbers.extras.net is None:
        label = printable(f"{entry.family} ({'value' if numbers.higher_is_better else 'rate'})")
        points = [{"layer": n, "family": label} | _point("y", s.value, s.ci95) for n, s in layers]
    else:
        points = [{"layer": n} | _point("y", s.net, s.net_ci95) for n, s in layers]
    return [_names(entry) | point for point in points if point["y"] is not None]


def net_by_layer(scores: ResultSet, narrow: bool = False) -> Figure | None:
    """The `narrow` one is for a phone: its panels stand in one column, with no title."""
    entries = [entry for entry in _measured(scores) if _curve(entry)]
    data = [datum for entry in entries for datum in _curve(entry)]
    if not data:
        return None
    style = _style_by("reader", scores.readers, data)
    if narrow:
        style = {name: channel.legend(columns=2) for name, channel in style.items()}
    few = len({datum["reader"] for datum in data}) <= FEW_READERS
    x = alt.X("layer:Q", title="layer").scale(zero=False, nice=False, padding=8)
    # The page dims the marks whose description is not the chosen reader.
    base = _base().encode(x=x.axis(tickCount=5, tickMinStep=1, grid=False), description="reader:N")
    y = alt.Y("y:Q", title="net").scale(nice=False, padding=4).axis(tickCount=4)
    colour = style["color"]
    band = base.mark_area(opacity=0.11).encode(y="y_low:Q", y2="y_high:Q", color=colour)
    names = [*map(printable, scores.readers)]
    dashes = [[1, 0] if place < len(_PALETTE) else [4, 2] for place in range(len(names))]
    dash = alt.StrokeDash("reader:N", legend=None).scale(domain=names, range=dashes)
    lines = [
        base.mark_line(size=1.5).encode(y=y, color=colour, strokeDash=dash),
        base.mark_point(size=32 if few else 20).encode(y=y, **style),
    ]
    layers = [band, *lines] if few else lines
    key = "Bands: 95% intervals." if few else ""
    panels = list(dict.fromkeys(datum["family"] for datum in data))
    columns = 3 if len(panels) in (5, 6, 9) else 4
    chart = (
        alt.layer(*layers)
        .properties(width=280 if narrow else 210, height=130)
        .facet(alt.Facet("family:N", title=None, sort=panels), columns=1 if narrow else columns)
        .resolve_axis(x="independent")
    )
    if not narrow:
        chart = chart.properties(title=_title("Net by layer", entries, key))
    caption = "Net when only one layer is read" + (", with 95% intervals." if few else ".")
    caption += " A family's own score counts any layer, for golds and foils alike."
    if len(names) > len(_PALETTE):
        caption += " Readers after the seventh are dashed."
    return _figure("net-by-layer", caption, chart, data, _undrawn(scores, entries))


def by_family(scores: ResultSet) -> list[Figure]:
    figures = _net_by_family(scores), _steered_by_family(scores), _later_by_family(scores)
    return [each for each in figures if each]


def ranked(scores: ResultSet, ranking: Ranking) -> list[Figure]:
    return [f for f in (net_and_hallucination(scores, ranking), _overall(scores, ranking)) if f]
