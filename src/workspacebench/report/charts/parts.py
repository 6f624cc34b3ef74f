"""What the figures share: their style, titles and notes."""

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from workspacebench.core.results import Interval
from workspacebench.report import caveats
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, whose
from workspacebench.report.wording import (
    listing,
    printable,
    state,
)

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
"""Okabe and Ito's, less the yellow. Each reader also has a shape, so colour is never alone."""
_KIND_COLOURS = ("#332288", "#997700", "#767676")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")
FEW_READERS = 5
"""With more, intervals side by side and bands cannot be told apart."""
BARS = "Bars: 95% intervals."
_LINE = 84
"""Characters in a line of text above or under a figure."""
GREY = "#767676"
NET = "net (right answers less wrong ones)"
_TEXT = {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal", "labelLimit": 240}
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": _TEXT
    | {
        "titlePadding": 8,
        "labelFlush": False,
        "gridColor": "#ececec",
        "domainColor": GREY,
        "tickColor": GREY,
    },
    "legend": _TEXT | {"orient": "top", "title": None, "symbolOpacity": 1, "columnPadding": 14},
    "header": _TEXT | {"labelFontWeight": "bold", "labelAnchor": "start", "labelPadding": 4},
    "padding": 8,
    "title": {"anchor": "start", "fontSize": 14, "subtitleColor": "#555", "offset": 10},
    "point": {"filled": True, "opacity": 1, "size": 70},
}
Datum = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    """The stem of its files."""
    caption: str
    spec: dict[str, Any]


def make_figure(name: str, caption: str, chart: Any, data: Sequence[Datum], absent: str) -> Figure:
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


def undrawn(scores: ResultSet, drawn: Collection[Entry]) -> str:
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


def base_chart() -> alt.Chart:
    return alt.Chart(alt.NamedData("rows"))


def with_interval(name: str, number: float | None, interval: Interval | None) -> Datum:
    low, high = interval or (number, number)
    return {name: number, f"{name}_low": low, f"{name}_high": high}


def zero_line() -> Any:
    return alt.Chart(alt.NamedData("zero")).mark_rule(color=GREY, aria=False).encode(x="zero:Q")


def style_by(field: str, names: Sequence[str], shown: Sequence[Datum]) -> dict[str, Any]:
    """Colour and shape, which a name keeps from figure to figure."""
    present = {datum.get(field) for datum in shown}
    places = {printable(name): n for n, name in enumerate(names) if printable(name) in present}
    palette = _KIND_COLOURS if field == "kind" else PALETTE
    colours = [palette[n % len(palette)] for n in places.values()]
    shapes = [_SHAPES[n % len(_SHAPES)] for n in places.values()]
    legend = alt.Legend(columns=6 if len(places) > FEW_READERS else 3, symbolSize=90)
    return {
        "color": alt.Color(f"{field}:N", legend=legend).scale(domain=[*places], range=colours),
        "shape": alt.Shape(f"{field}:N", legend=legend).scale(domain=[*places], range=shapes),
    }


def make_title(
    text: str, entries: Sequence[Entry], key: str = "", found: Sequence[Caveat] = ()
) -> alt.Title:
    """The subtitle lets a figure stand without its caption. It explains each mark in a line."""
    meanings = dict.fromkeys(f"{caveat.mark} {caveat.meaning}" for caveat in found)
    lines = [line for part in (caveats.source(entries), key, *meanings) for line in _lines(part)]
    return alt.Title(text, subtitle=lines)


def measured(scores: ResultSet) -> list[Entry]:
    found = (scores.entry(r, f) for f in scores.families for r in scores.readers)
    return [entry for entry in found if entry and state(entry.results) == "measured"]


def names_of(entry: Entry) -> Datum:
    return {"reader": printable(entry.reader), "family": printable(entry.family)}
