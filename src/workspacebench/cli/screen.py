"""What the terminal shows: results on stdout, and progress and messages on stderr."""

import logging
import sys
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.text import Text

from workspacebench.core.progress import Advance, shown_by

_PIPED_WIDTH = 120
_SECONDS_BETWEEN_LINES = 30


def inert(text: str) -> str:
    """With control codes written out, so that a file's text cannot steer the terminal."""
    return "".join(
        char.encode("unicode_escape").decode()
        if unicodedata.category(char) in ("Cc", "Cs")
        else char
        for char in text
    )


def show(*renderables: RenderableType) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    for renderable in renderables:
        console.print(renderable, soft_wrap=isinstance(renderable, str))


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, title=Text(inert(title)) if title else None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(inert(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(str(cell))) for cell in row))
    show(table)


def emit(line: str) -> None:
    """A line for another program to read."""
    sys.stdout.write(line.encode(errors="backslashreplace").decode() + "\n")


def tell(message: str) -> None:
    sys.stderr.write(inert(message) + "\n")


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


@contextmanager
def _lines(description: str, total: float) -> Iterator[Advance]:
    """In a log file, a stage that takes long writes a line now and then."""
    began = told = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, told
        done, now = done + amount, time.monotonic()
        if now - told >= _SECONDS_BETWEEN_LINES and 0 < done < total:
            left, told = (now - began) * (total - done) / done, now
            tell(f"{description}: {done / total:.0%}, about {left:.0f} s left")

    yield advance


class _Bars:
    def __init__(self) -> None:
        from rich import progress

        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=sys.stderr),
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
        )

    @contextmanager
    def __call__(self, description: str, total: float) -> Iterator[Advance]:
        progress = self._progress
        progress.start()
        task = progress.add_task(inert(description), total=total)
        try:
            yield lambda amount: progress.advance(task, amount)
        finally:
            progress.remove_task(task)
            if not progress.tasks:
                progress.stop()


@contextmanager
def reporting() -> Iterator[None]:
    """Shows the library's log and its progress."""
    logger, handler = logging.getLogger("workspacebench"), _Messages()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with shown_by(_Bars() if sys.stderr.isatty() else _lines):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
