"""Tables for the command line."""

from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from workspacebench.report.evaluation import Evaluation
from workspacebench.report.formats import Table
from workspacebench.report.tabular import steering_table
from workspacebench.report.wording import State, printable

_STYLES: dict[State, str] = {
    "measured": "",
    "not_measurable": "italic",
    "incomplete": "yellow",
    "weak_judge": "magenta",
    "not_judged": "cyan",
    "not_run": "dim",
}
_NAMES = ("family", "reader", "worst group")
"""The columns that fold in a narrow terminal. Figures never do."""


def tables(evaluation: Evaluation) -> list[RenderableType]:
    """One for each reader, with its overall lines, then steering and the ranking."""
    return [_Fitted(table) for table in evaluation.tables()]


def steering_tables(evaluation: Evaluation) -> list[RenderableType]:
    return [_Fitted(steering_table(evaluation))]


@dataclass(frozen=True)
class _Fitted:
    """Every string is wrapped in a `Text`, which rich never reads as markup."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [max(map(cell_len, column)) for column in zip(*self.table.grid(), strict=True)]
        roomy = sum(widths) + 2 * len(widths) <= options.max_width
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, int(roomy), 0, 0))
        for name in self.table.header:
            grid.add_column(Text(name), no_wrap=name not in _NAMES, overflow="fold")
        for row in self.table.rows:
            grid.add_row(*(Text(printable(cell.text), _STYLES[cell.state]) for cell in row))
        yield Text(printable(self.table.title), "bold")
        yield grid
        yield from (Text(printable(note)) for note in self.table.notes)
        yield Text()
