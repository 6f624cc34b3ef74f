"""Readout files, in the published row format."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.core.readouts import Readout, Row
from workspacebench.store.files import read_records, write_jsonl
from workspacebench.text.spelling import readable

_CELL = ("id", "layer", "pos")
_TEXT, _FLOAT = frozenset({str}), frozenset({float})


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row with its line. A row that is malformed, or of the other kind, is an error."""
    first: tuple[int, bool] | None = None
    for line, record in read_records(path):
        try:
            row = _row(record)
        except ValueError as error:
            raise InputError(f"{path}:{line}: {error}") from error
        bag = row.readout.tokens is not None
        first = first or (line, bag)
        if bag != first[1]:
            here, there = ("tokens", "samples") if bag else ("samples", "tokens")
            raise InputError(
                f"{path}:{line}: has `{here}`, but line {first[0]} has `{there}`; use one kind"
            )
        yield line, row


def _row(record: Any) -> Row:
    if not isinstance(record, dict):
        raise ValueError("expected a JSON object with `id`, `layer`, `pos` and the readout")
    if None in map(record.get, _CELL):
        if not all(name in record for name in _CELL):
            record = {name.strip().lower(): value for name, value in record.items()}
        if missing := [name for name in _CELL if record.get(name) is None]:
            raise ValueError(f"field `{missing[0]}` is missing")
    if type(record["id"]) not in (str, int):
        raise ValueError("field `id` is not text")
    token = record.get("token")
    if token is not None and not isinstance(token, str):
        raise ValueError("field `token` is not text")
    layer = _whole(record, "layer")
    if layer < 0:
        raise ValueError(f"field `layer`: {layer} is negative; layers count from 0")
    return Row(str(record["id"]).strip(), layer, _whole(record, "pos"), _readout(record), token)


def _whole(record: dict[str, Any], name: str) -> int:
    value = record[name]
    if type(value) is int:
        return value
    number = _finite(value, name)
    if not number.is_integer():
        raise ValueError(f"field `{name}`: {value!r} is not a whole number")
    return int(number)


def _finite(value: Any, name: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"field `{name}`: {str(value)[:40]!r} is not a finite number")
    return number


def _texts(value: Any, name: str) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, list):
        raise ValueError(f"field `{name}` is not a list of strings")
    for index, text in enumerate(value) if not _TEXT.issuperset(map(type, value)) else ():
        if not isinstance(text, str):
            found = "null" if text is None else f"a {type(text).__name__}"
            raise ValueError(f"field `{name}`: entry {index} is {found}, not text")
    return tuple(value)


def _readout(record: dict[str, Any]) -> Readout:
    samples, tokens, scores = record.get("samples"), record.get("tokens"), record.get("scores")
    if (samples is None) == (tokens is None):
        found = "both are null or missing" if samples is None else "it has both"
        raise ValueError(f"a row needs exactly one of `samples` and `tokens`; {found}")
    if samples is not None:
        return Readout(samples=_texts(samples, "samples"))
    tokens = tuple(map(readable, _texts(tokens, "tokens")))
    if scores is None:
        return Readout(tokens=tokens)
    if not isinstance(scores, list) or len(scores) != len(tokens):
        raise ValueError(f"field `scores` is not a list of {len(tokens)} numbers, one a token")
    if not _FLOAT.issuperset(map(type, scores)) or not math.isfinite(sum(scores)):
        scores = [_finite(score, "scores") for score in scores]
    return Readout(None, tokens, tuple(scores))


def dump_row(row: Row) -> dict[str, Any]:
    fields = {"id": row.id, "layer": row.layer, "pos": row.pos, "token": row.token}
    return {k: v for k, v in (fields | row.readout._asdict()).items() if v is not None}


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    write_jsonl(path, map(dump_row, rows))
