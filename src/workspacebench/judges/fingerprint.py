"""A hash of the code that decides verdicts, so that no cached verdict or error rate outlives it."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from workspacebench.core.seeds import digest
from workspacebench.store.files import read_text

_PACKAGE = Path(__file__).parents[1]
MATCHING = (
    "judges/match.py",
    "text/denial.py",
    "text/mentions.py",
    "text/numbers.py",
    "text/words.py",
)


@cache
def of_modules(*patterns: str) -> str:
    """For the package's files that match `patterns`."""
    paths = (path for pattern in patterns for path in sorted(_PACKAGE.glob(pattern)))
    return digest([of_source(read_text(path)) for path in paths])[:8]


def of_source(source: str) -> str:
    """Comments, docstrings, layout and the version of Python do not change it."""
    return digest(list(_flattened(ast.parse(source))))


def _flattened(node: object) -> Iterator[str]:
    match node:
        case ast.Expr(value=ast.Constant()) | None | []:
            pass  # a docstring, or a field that an older Python may lack
        case ast.AST():
            yield type(node).__name__
            for _, value in sorted(ast.iter_fields(node)):
                yield from _flattened(value)
            yield ")"
        case list():
            for child in node:
                yield from _flattened(child)
        case _:
            yield ascii(node)
