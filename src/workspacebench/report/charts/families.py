"""The figures with a row for each family: points for a few readers, and heat maps."""

from collections.abc import Mapping, Sequence

import altair as alt

from workspacebench.report import caveats, floors
from workspacebench.report.charts.parts import (
    BARS,
    FEW_READERS,
    NET,
    Datum,
    Figure,
    base_chart,
    make_figure,
    make_title,
    measured,
    names_of,
    style_by,
    undrawn,
    with_interval,
    zero_line,
)
from workspacebench.report.diagnosis import WORDS_ALONE, diagnose, widest_present
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, marks
from workspacebench.report.wording import (
    STATES,
    figure,
    printable,
    provisional,
    state,
)

_ROW = 14
"""Pixels between two readers of one family."""
_NO_SCORE, _WEAK = "#cfcfcf", "#EAD3E6"
_PRESENT = "(present)"
"""A column beside the readers', under a name that no label can have."""
_SCORED = ("measured", "weak_judge")


def _dots(scores: ResultSet, data: Sequence[Datum], axis: str) -> alt.LayerChart:
    style = style_by("reader", scores.readers, data)
    readers = list(dict.fromkeys(datum["reader"] for datum in data))
    order = [name for name in map(printable, scores.readers) if name in readers]
    rows = base_chart().encode(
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
        zero_line(),
        rows.mark_rule(size=2).encode(x="x_low:Q", x2="x_high:Q", color=style["color"]),
        rows.mark_point(size=70).encode(x=alt.X("x:Q", title=axis).axis(tickCount=5), **style),
        rows.mark_text(align="left", dx=6, fontSize=12).encode(x="x_high:Q", text="marks:N"),
    ]
    height = len({datum["family"] for datum in data}) * _ROW * (len(readers) + 1)
    return alt.LayerChart(layer=layers, width=380, height=height)


def _heat(columns: Sequence[str], data: Sequence[Datum]) -> alt.LayerChart:
    """A cell with no `x` has no figure to shade. It has a `fill`, and a label in words."""
    cells = base_chart().encode(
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
    points: Mapping[Entry, Datum],
    found: Sequence[Caveat] = (),
) -> Figure | None:
    """Points with intervals for a few readers, and a shaded table for more."""
    data = [
        names_of(entry) | point | {"label": figure(point["x"]) + point["marks"]}
        for entry, point in points.items()
    ]
    if not data:
        return None
    smallest, largest = min(d["n"] for d in data), max(d["n"] for d in data)
    sizes = str(smallest) if smallest == largest else f"{smallest} to {largest}"
    key = f"{sizes} items a family."
    if len({datum["reader"] for datum in data}) <= FEW_READERS:
        chart = _dots(scores, data, axis)
        key += f" {BARS}"
        if any(datum.get("floor") is not None for datum in data):
            key += " Grey: the highest floor."
    else:
        chart = _heat(scores.readers, data)
    title = make_title(f"{name.capitalize()} by family", list(points), key, found)
    caption = f"{name.capitalize()}, for each family and reader where it was measured."
    chart = chart.properties(title=title)
    return make_figure(f"{name}-by-family", caption, chart, data, undrawn(scores, points))


def _net_by_family(scores: ResultSet) -> Figure | None:
    points, found = {}, []
    for entry in measured(scores):
        extras, floor = entry.results.numbers.extras, floors.highest(entry.results, net=True)
        if extras.net is not None:
            own = caveats.of(entry)
            found += own
            points[entry] = with_interval("x", extras.net, extras.net_ci95) | {
                "floor": floor.level if floor else None,
                "n": entry.results.n,
                "marks": marks(own),
            }
    return _by_family(scores, "net", NET, points, found)


def _heat_cell(entry: Entry | None) -> Datum:
    status = state(entry.results if entry else None)
    if entry and status == "measured":
        net = entry.results.net
        return {"x": net, "label": figure(net) + marks(caveats.of(entry)), "fill": "white"}
    if entry and status == "weak_judge":
        return {"label": provisional(entry.results.net), "fill": _WEAK}
    return {"label": "too few" if status == "not_measurable" else STATES[status], "fill": _NO_SCORE}


def _present_cell(entries: Sequence[Entry]) -> tuple[Datum, list[Caveat]]:
    if (tested := widest_present(entries)) is None:
        return {"label": "not tested", "fill": _NO_SCORE}, []
    found = [Caveat("¶", WORDS_ALONE)] if diagnose(tested).words_alone else []
    present = tested.results.numbers.extras.present
    return {"x": present, "label": figure(present) + marks(found)}, found


def beside_present(scores: ResultSet) -> Figure | None:
    """Every reader's net, or the reason for none, on each family where some reader has one."""
    data: list[Datum] = []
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
    chart = chart.properties(title=make_title(name, drawn, key, found))
    return make_figure("net-and-present", f"{name}.", chart, data, "")


def _steered_by_family(scores: ResultSet) -> Figure | None:
    points = {}
    for entry in scores.entries:
        extras = entry.results.numbers.extras
        if extras.steered is not None:
            point = with_interval("x", extras.steered, extras.steered_ci95)
            points[entry] = point | {"n": extras.n_steered, "marks": ""}
    return _by_family(scores, "steered", "steered (how often the swap is followed)", points)


def _later_by_family(scores: ResultSet) -> Figure | None:
    points = {}
    for entry in scores.entries:
        later = entry.results.numbers.extras.steered_later
        if later.value is not None:
            points[entry] = with_interval("x", later.value, later.ci95) | {
                "n": later.n,
                "marks": "",
            }
    return _by_family(scores, "later", "steered, at the tokens after the pushed one", points)


def by_family(scores: ResultSet) -> list[Figure]:
    figures = _net_by_family(scores), _steered_by_family(scores), _later_by_family(scores)
    return [each for each in figures if each]
