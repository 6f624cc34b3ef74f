"""The figures of a ranking: overall net, alone and against the hallucination rate."""

from collections.abc import Sequence

import altair as alt

from workspacebench.core.results import Interval
from workspacebench.report import caveats
from workspacebench.report.aggregate import Ranking, hallucination_rates, is_hallucination, weakness
from workspacebench.report.charts.parts import (
    BARS,
    FEW_READERS,
    GREY,
    NET,
    Datum,
    Figure,
    base_chart,
    make_figure,
    make_title,
    style_by,
    with_interval,
    zero_line,
)
from workspacebench.report.result_set import ResultSet
from workspacebench.report.score_tables import cleared_share, ranking_basis
from workspacebench.report.sources import Entry
from workspacebench.report.table import marks
from workspacebench.report.wording import (
    KINDS,
    count,
    figure,
    listing,
    printable,
)

_BESIDE = [(7, 9), (7, -9), (7, 13), (7, -13)]
"""Places for a point's label, in pixels to the right and up."""
_AWAY = [(90, side * step) for step in range(9, 70, 4) for side in (1, -1)]
"""Where those are taken. A line then joins the label to its point."""


def _left_out(readers: Sequence[str], why: str) -> str:
    return f"Left out, {why}: {listing(readers)}." if readers else ""


def _unranked(scores: ResultSet, ranking: Ranking) -> str:
    ranked = {score.reader for score in ranking.readers}
    others = [reader for reader in scores.readers if reader not in ranked]
    return _left_out(others, "with no net for this model, judge and items")


def _ranked(scores: ResultSet, ranking: Ranking) -> list[Datum]:
    return [
        {"reader": printable(score.reader), "kind": scores.kind(score.reader)}
        | with_interval("net", score.net, score.ci95)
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
    return make_title(text, [*scores.entries_of(ranking.readers[0]), *more], key, found)


def _overall(scores: ResultSet, ranking: Ranking) -> Figure:
    readers = _ranked(scores, ranking)
    groups = [
        {"reader": printable(score.reader), "group_net": net}
        for score in ranking.readers
        for net in (score.groups.values() if len(score.groups) > 1 else ())
    ]
    data = [*(each | {"label": figure(each["net"]) + each["marks"]} for each in readers), *groups]
    style = style_by("kind", list(KINDS.values()), readers)
    if len({datum["kind"] for datum in readers}) == 1:
        style = {"color": style_by("reader", scores.readers, readers)["color"].legend(None)}
    order = [datum["reader"] for datum in readers]
    rows = base_chart().encode(
        y=alt.Y("reader:N", title=None)
        .scale(domain=order)
        .axis(ticks=False, domain=False, labelPadding=8)
    )
    scored = rows.transform_filter("isValid(datum.net)")
    x = alt.X("net:Q", title=f"overall {NET}").axis(tickCount=5)
    key = f"Mean of {count(len(ranking.families), 'family')}. {BARS}"
    caption = f"Mean net over {ranking_basis(ranking)}, with 95% intervals."
    if groups:
        key += " Ticks: groups."
        caption += " Grey ticks are the groups."
    chart = alt.layer(
        zero_line(),
        rows.mark_tick(color=GREY, size=9, thickness=1.2, yOffset=0).encode(x="group_net:Q"),
        scored.mark_rule(size=2).encode(x="net_low:Q", x2="net_high:Q", color=style["color"]),
        scored.mark_point(size=90).encode(x=x, **style),
        scored.mark_text(dy=-11, fontSize=11).encode(x="net:Q", text="label:N"),
    ).properties(
        width=380,
        height=alt.Step(32 if len(readers) > FEW_READERS else 44),
        title=_ranked_title("Overall net", scores, ranking, key),
    )
    return make_figure("overall", caption, chart, data, _unranked(scores, ranking))


def _spread_labels(data: Sequence[Datum], width: int, height: int) -> tuple[Interval, Interval]:
    """Moves labels until none overlaps. Returns the domains that this assumes."""
    xs = 0.0, min(1.0, max(d["rate_high"] for d in data) * 1.2 + 0.05)
    ys = min(0.0, *(d["net_low"] for d in data)), max(0.1, *(d["net_high"] for d in data)) + 0.05
    per_x, per_y = (xs[1] - xs[0]) / width, (ys[1] - ys[0]) / height  # units a pixel
    boxes = [(d["rate"] - 5 * per_x, d["rate"] + 5 * per_x, d["net"]) for d in data]
    for datum in data:
        length = 6.6 * len(datum["label"]) * per_x
        for right, up in [*_BESIDE, *_AWAY, _BESIDE[0]]:
            left, y = datum["rate"] + right * per_x, datum["net"] + up * per_y
            near = (other for start, end, other in boxes if start < left + length and left < end)
            if y > ys[0] and all(abs(y - other) >= 12 * per_y for other in near):
                break
        datum.update(label_x=left, label_y=y, has_line=(right, up) in _AWAY)
        boxes.append((left, left + length, y))
    return xs, ys


def net_and_hallucination(scores: ResultSet, ranking: Ranking) -> Figure | None:
    """None where no reader has a hallucination rate."""
    rates = hallucination_rates(scores.entries, [score.reader for score in ranking.readers])
    data = [
        datum
        | with_interval("rate", numbers.value, numbers.ci95)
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
    y = alt.Y("net:Q", title=f"overall {NET}").scale(domain=ys, nice=False)
    style = style_by("kind", list(KINDS.values()), data)
    bars = base_chart().mark_rule(size=1.3, opacity=0.7).encode(color=style["color"])
    chart = alt.layer(
        bars.encode(x="rate_low:Q", x2="rate_high:Q", y="net:Q"),
        bars.encode(x="rate:Q", y="net_low:Q", y2="net_high:Q"),
        base_chart()
        .transform_filter("datum.has_line")
        .mark_rule(color=GREY, size=1, strokeDash=[2, 2])
        .encode(x="rate:Q", y="net:Q", x2="label_x:Q", y2="label_y:Q"),
        base_chart()
        .mark_point(size=90)
        .encode(x=x.axis(tickCount=5), y=y.axis(tickCount=5), **style),
        base_chart()
        .mark_text(align="left", fontSize=12)
        .encode(x="label_x:Q", y="label_y:Q", text="label:N"),
    ).properties(
        width=width,
        height=height,
        title=_ranked_title("Net and hallucination", scores, ranking, BARS, rated),
    )
    caption = f"Mean net over {ranking_basis(ranking)}, against the hallucination rate, with 95% "
    caption += "intervals. Up and to the left is better."
    if weak:
        caption += f" These rates have a weak judge: {weak}."
    unrated = [score.reader for score in ranking.readers if score.reader not in rates]
    absent = _left_out(unrated, "with no comparable hallucination rate")
    absent += f" {_unranked(scores, ranking)}"
    return make_figure("net-and-hallucination", caption, chart, data, absent.strip())


def ranked(scores: ResultSet, ranking: Ranking) -> list[Figure]:
    return [f for f in (net_and_hallucination(scores, ranking), _overall(scores, ranking)) if f]
