"""The figure of net by layer."""

import altair as alt

from workspacebench.report.charts.parts import (
    FEW_READERS,
    PALETTE,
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
)
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.wording import printable


def _curve(entry: Entry) -> list[Datum]:
    """Net by layer. A family that has none gives its value, and its panel says so."""
    numbers = entry.results.numbers
    layers = sorted(numbers.extras.by_layer.items())
    if numbers.extras.net is None:
        label = printable(f"{entry.family} ({'value' if numbers.higher_is_better else 'rate'})")
        points = [
            {"layer": n, "family": label} | with_interval("y", s.value, s.ci95) for n, s in layers
        ]
    else:
        points = [{"layer": n} | with_interval("y", s.net, s.net_ci95) for n, s in layers]
    return [names_of(entry) | point for point in points if point["y"] is not None]


def net_by_layer(scores: ResultSet, narrow: bool = False) -> Figure | None:
    """The `narrow` one is for a phone: its panels stand in one column, with no title."""
    entries = [entry for entry in measured(scores) if _curve(entry)]
    data = [datum for entry in entries for datum in _curve(entry)]
    if not data:
        return None
    style = style_by("reader", scores.readers, data)
    if narrow:
        style = {name: channel.legend(columns=2) for name, channel in style.items()}
    few = len({datum["reader"] for datum in data}) <= FEW_READERS
    x = alt.X("layer:Q", title="layer").scale(zero=False, nice=False, padding=8)
    # The page dims the marks whose description is not the chosen reader.
    base = base_chart().encode(
        x=x.axis(tickCount=5, tickMinStep=1, grid=False), description="reader:N"
    )
    y = alt.Y("y:Q", title="net").scale(nice=False, padding=4).axis(tickCount=4)
    colour = style["color"]
    band = base.mark_area(opacity=0.11).encode(y="y_low:Q", y2="y_high:Q", color=colour)
    names = [*map(printable, scores.readers)]
    dashes = [[1, 0] if place < len(PALETTE) else [4, 2] for place in range(len(names))]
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
        chart = chart.properties(title=make_title("Net by layer", entries, key))
    caption = "Net when only one layer is read" + (", with 95% intervals." if few else ".")
    caption += " A family's own score counts any layer, for golds and foils alike."
    if len(names) > len(PALETTE):
        caption += " Readers after the seventh are dashed."
    return make_figure("net-by-layer", caption, chart, data, undrawn(scores, entries))
