"""The files of a report. Each is written whole or not at all."""

from pathlib import Path

from workspacebench.report import formats, tabular
from workspacebench.report.evaluation import Evaluation
from workspacebench.store.files import write_text


def write_report(evaluation: Evaluation, path: Path) -> None:
    """One HTML file that opens offline."""
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>WorkspaceBench</title>'
    write_text(path, head + "\n".join(map(formats.html, tabular.digest(evaluation))))


def write_summary(evaluation: Evaluation, path: Path) -> None:
    """The tables of the terminal, as Markdown."""
    write_text(path, "\n".join(map(formats.markdown, tabular.digest(evaluation))))


def export(evaluation: Evaluation, folder: Path) -> list[Path]:
    """Tables as CSV, Markdown and LaTeX. Returns the files."""
    tables = tabular.digest(evaluation)
    texts = {
        "scores.csv": formats.comma_separated(evaluation.to_records()),
        "scores.md": "\n".join(map(formats.markdown, tables)),
        "scores.tex": "\n".join(map(formats.latex, tables)),
    }
    for name, text in texts.items():
        write_text(folder / name, text)
    return [folder / name for name in texts]
