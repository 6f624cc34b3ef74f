"""Tables for the command line."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from workspacebench.report.evaluation import Evaluation
from workspacebench.report.formats import Table
from workspacebench.report.tabular import digest
from workspacebench.report.wording import State, printable

_STYLES: dict[State, str] = {
    "measured": "",
    "not_measurable": "italic",
    "incomplete": "yellow",
    "weak_judge": "magenta",
    "not_judged": "cyan",
    "not_run": "dim",
}
_WRAPPING = ("family", "reader", "highest floor", "worst group", "steered")
"""The columns that give way in a narrow terminal."""


def tables(evaluation: Evaluation) -> list[RenderableType]:
    """One for each reader, with its overall lines, then the ranking. Print them in turn."""
    return [_renderable(table) for table in digest(evaluation)]


def _renderable(table: Table) -> RenderableType:
    """Every string is wrapped in a `Text`, which rich never reads as markup."""
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in table.header:
        grid.add_column(Text(name), no_wrap=name not in _WRAPPING, overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell.text), _STYLES[cell.state]) for cell in row))
    notes = [Text(printable(note)) for note in table.notes]
    return Group(Text(printable(table.title), "bold"), grid, *notes, Text())
