"""Laying a readouts file against the items and cells that it should hold."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from workspacebench.core.errors import InputError, nearest
from workspacebench.core.readouts import Row
from workspacebench.scoring.exam import Exam, Sheet
from workspacebench.text.spelling import readable

logger = logging.getLogger(__name__)
_SHOWN = 5
Lines = Iterable[tuple[int, Row]]


@dataclass(frozen=True)
class Expected:
    """As much of the plan as is known. Without a tokenizer, positions are not."""

    layers: tuple[int, ...] = ()
    positions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    tokens: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each item's whole prompt."""
    recorded: Mapping[tuple[str, int], str] = field(default_factory=dict)
    """The tokens that a published bank records, by (id, position)."""
    own_layer: Mapping[str, int] = field(default_factory=dict)
    """For the items that are scored at one layer alone."""


@dataclass(frozen=True)
class Handed:
    """What a file holds of the plan."""

    sheet: Sheet
    layers: tuple[int, ...]
    expected_cells: int
    missing: Mapping[str, int]
    """Cells, by item."""
    skipped_rows: int


class _Skips:
    """Rows that are never credited. The first few of each cause are named."""

    def __init__(self, path: Path) -> None:
        self.path, self.causes = path, Counter[str]()

    def add(self, line: int, cause: str, detail: str) -> None:
        self.causes[cause] += 1
        if self.causes[cause] <= _SHOWN:
            logger.warning("%s:%d: row skipped: %s", self.path, line, detail)

    def close(self) -> int:
        for cause, count in self.causes.items():
            if count > _SHOWN:
                logger.warning("%s: %d rows in all were skipped for %s", self.path, count, cause)
        return self.causes.total()


def _plain_id(id: str) -> str:
    return re.sub(r"[^a-z0-9._-]", "_", id.lower())


def _own_rows(given: Lines, exam: Exam, skips: _Skips) -> list[tuple[int, Row]]:
    scored = {item.id for item in exam.items}
    known = scored | {item.id for item in exam.candidates}
    spelt = Counter(map(_plain_id, known))
    by_spelling = {_plain_id(id): id for id in known if spelt[_plain_id(id)] == 1}
    rows = []
    for line, row in given:
        id = row.id if row.id in known else by_spelling.get(_plain_id(row.id))
        if id in scored:
            rows.append((line, row if id == row.id else replace(row, id=str(id))))
        elif id:
            skips.add(line, "items that are not scored", f"item {id!r} is not among those scored")
        else:
            near = nearest(row.id[:200], known) if skips.causes["unknown ids"] < _SHOWN else ""
            hint = f"; did you mean {near}?" if near else ""
            skips.add(line, "unknown ids", f"unknown id {row.id[:200]!r}{hint}")
    return rows


def _shared_layers(rows: Sequence[tuple[int, Row]], path: Path) -> tuple[int, ...]:
    """With no plan, the layers that most of the file's items have."""
    items = Counter(layer for _, layer in {(row.id, row.layer) for _, row in rows})
    half = len({row.id for _, row in rows}) / 2
    if not (layers := sorted(layer for layer, count in items.items() if count > half)):
        raise InputError(f"{path}: its items share no layer; name the planned ones with --layers")
    return tuple(layers)


def _planned(row: Row, expected: Expected) -> Row | None:
    """The row under the plan's number for its position, which may count from either end."""
    planned = expected.positions.get(row.id)
    if planned is None or row.pos in planned:
        return row
    length = len(expected.tokens.get(row.id, ()))
    other_end = row.pos + (length if row.pos < 0 else -length)
    same = other_end in planned and (other_end < 0) != (row.pos < 0)
    return replace(row, pos=other_end) if same else None


def _check_token(row: Row, expected: Expected, where: str) -> None:
    tokens = expected.tokens.get(row.id)
    ours = tokens[row.pos] if tokens else expected.recorded.get((row.id, row.pos))
    if row.token is None or ours is None or row.token == ours:
        return
    theirs, ours = readable(row.token).strip(), readable(ours).strip()
    if theirs != ours and "\ufffd" not in theirs + ours:
        raise InputError(
            f"{where}: it was read at the token {theirs!r}, but position {row.pos} of item"
            f" {row.id!r} is {ours!r}; the prompt was rendered or tokenized in another way"
        )


def _names(ids: Iterable[str]) -> str:
    ids = list(ids)
    more = f" and {len(ids) - 2 * _SHOWN} more" if len(ids) > 2 * _SHOWN else ""
    return ", ".join(ids[: 2 * _SHOWN]) + more


def hand_in(
    path: Path, lines: Lines, exam: Exam, expected: Expected, allow_missing: bool = False
) -> Handed:
    skips = _Skips(path)
    rows = _own_rows(lines, exam, skips)
    if exam.items and not rows:
        raise InputError(f"{path}: no row is for an item of {exam.family.name}")
    layers = expected.layers or (_shared_layers(rows, path) if rows else ())
    own = {id: (layer,) for id, layer in expected.own_layer.items()}
    cells: dict[str, dict[tuple[int, int], tuple[int, Row]]] = {i.id: {} for i in exam.items}
    for line, given in rows:
        if given.layer not in (planned := own.get(given.id, layers)):
            detail = f"layer {given.layer} is outside the plan ({_names(map(str, planned))})"
            skips.add(line, "layers outside the plan", detail)
        elif (row := _planned(given, expected)) is None:
            detail = f"position {given.pos} is not a read site of item {given.id!r}"
            skips.add(line, "positions outside the plan", detail)
        else:
            _check_token(row, expected, f"{path}:{line}")
            first, held = cells[row.id].setdefault((row.layer, row.pos), (line, row))
            if held.readout != row.readout:
                cell = f"item {row.id!r}, layer {row.layer}, position {row.pos}"
                raise InputError(f"{path}:{line}: line {first} holds another readout for {cell}")
            if first != line:
                skips.add(line, "repeats", f"it repeats line {first}")
    wanted = {
        id: _positions(id, held, exam, expected, path) * len(own.get(id, layers))
        for id, held in cells.items()
    }
    missing = {id: count for id in cells if (count := wanted[id] - len(cells[id]))}
    skipped = skips.close()
    if missing and not allow_missing:
        raise InputError(
            f"{path}: {sum(missing.values())} cells are missing, of {len(missing)} of the"
            f" {len(cells)} items: {_names(missing)}; --allow-missing scores them as misses"
        )
    sheet = {id: [row for _, row in held.values()] for id, held in cells.items()}
    return Handed(sheet, layers, sum(wanted.values()), missing, skipped)


def _positions(
    id: str,
    held: Mapping[tuple[int, int], tuple[int, Row]],
    exam: Exam,
    expected: Expected,
    path: Path,
) -> int:
    """How many positions an item should have at each layer."""
    if id in expected.positions:
        return len(expected.positions[id])
    lines = {pos: line for (_, pos), (line, _) in held.items()}
    if exam.family.rule.kind == "regex" and len(lines) > 1:
        (one, first), (other, second), *_ = lines.items()
        raise InputError(
            f"{path}:{second}: item {id!r} is read at position {other}, and at {one} on line"
            f" {first}; {exam.family.name} takes one position"
        )
    return len(lines) or 1
