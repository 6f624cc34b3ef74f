"""A table, and the formats that it is written in. In each of them, text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from workspacebench.report.wording import State, printable

Value = str | int | float | bool | None


@dataclass(frozen=True)
class Cell:
    text: str
    state: State = "measured"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def grid(self) -> list[list[str]]:
        """The header and the rows, as printable text."""
        lines = [self.header, *([cell.text for cell in row] for row in self.rows)]
        return [[printable(text) for text in line] for line in lines]


def plain(table: Table) -> str:
    grid = table.grid()
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in grid]
    return "\n".join([printable(table.title), *lines, *map(printable, table.notes)])


def html(table: Table) -> str:
    def row(tag: str, line: list[str]) -> str:
        cells = (f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in line)
        return f"<tr>{''.join(cells)}</tr>"

    header, *lines = table.grid()
    body = "".join(row("td", line) for line in lines)
    notes = "".join(f"<p>{escape(printable(note))}</p>" for note in table.notes)
    # The classes keep a notebook from reading text between dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"<caption>{escape(printable(table.title))}</caption>"
        f"<thead>{row('th', header)}</thead><tbody>{body}</tbody></table>{notes}</div>"
    )


# Brackets are markup only where they could close a link, and underscores only at a word's edge.
_MARKDOWN = re.compile(r"[\\`*<>|&~$#@]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: f"\\{match[0]}", printable(text))


def markdown(table: Table) -> str:
    header, *lines = ([markdown_text(text) for text in line] for line in table.grid())
    rows = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines)]
    parts = [f"### {markdown_text(table.title)}", "\n".join(rows), *map(markdown_text, table.notes)]
    return "\n\n".join(parts) + "\n"


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these are its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
    }
)


def latex(table: Table) -> str:
    """A `tabular` for the booktabs package, under its title and notes as comments."""
    header, *lines = (
        " & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in table.grid()
    )
    comments = [f"% {printable(text).translate(_LATEX)}" for text in (table.title, *table.notes)]
    opening = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}"
    body = [r"\toprule", header, r"\midrule", *lines, r"\bottomrule"]
    return "\n".join([*comments, opening, *body, r"\end{tabular}"]) + "\n"


def _spreadsheet(value: Value) -> Value:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers stay numbers."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def comma_separated(records: Sequence[dict[str, Value]]) -> str:
    """Text is quoted, so that it stays one field where the separator is a semicolon."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    columns = list(dict.fromkeys(name for record in records for name in record))
    writer.writerow(map(_spreadsheet, columns))
    writer.writerows([_spreadsheet(record.get(name)) for name in columns] for record in records)
    return stream.getvalue()
