"""Laying a readouts file against the items and cells that it should hold."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workspacebench.core.errors import InputError, nearest
from workspacebench.core.readouts import Row
from workspacebench.scoring.exam import Exam, Sheet
from workspacebench.store.spool import Derived, Line, Spool
from workspacebench.text.spelling import readable

logger = logging.getLogger(__name__)
_SHOWN = 5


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


class Gathered:
    """A file's rows with their line numbers, by id as it is written there."""

    def __init__(self, path: Path, lines: Iterable[Line]) -> None:
        self.path, spool = path, Spool()
        self.layers = defaultdict[str, set[int]](set)
        for line in lines:
            spool.add(line[1].id, line)
            self.layers[line[1].id].add(line[1].layer)
        self.lines: Mapping[str, Sequence[Line]] = spool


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


def _spellings(given: Gathered, exam: Exam, skips: _Skips) -> dict[str, list[str]]:
    """For each item that is scored, the ids that the file has it under."""
    spellings: dict[str, list[str]] = {item.id: [] for item in exam.items}
    known = spellings.keys() | {item.id for item in exam.candidates}
    spelt = Counter(map(_plain_id, known))
    by_spelling = {_plain_id(id): id for id in known if spelt[_plain_id(id)] == 1}
    for written in given.lines:
        id = written if written in known else by_spelling.get(_plain_id(written))
        if id in spellings:
            spellings[id].append(written)
            continue
        cause, detail = "items that are not scored", f"item {id!r} is not among those scored"
        if not id:
            near = nearest(written[:200], known) if skips.causes["unknown ids"] < _SHOWN else ""
            hint = f"; did you mean {near}?" if near else ""
            cause, detail = "unknown ids", f"unknown id {written[:200]!r}{hint}"
        for line, _ in given.lines[written]:
            skips.add(line, cause, detail)
    return spellings


def _shared_layers(given: Gathered, spellings: Mapping[str, list[str]]) -> tuple[int, ...]:
    """With no plan, the layers that most of the file's items have."""
    held = [{at for id in ids for at in given.layers[id]} for ids in spellings.values() if ids]
    items = Counter(layer for layers in held for layer in layers)
    layers = sorted(layer for layer, count in items.items() if count > len(held) / 2)
    if held and not layers:
        raise InputError(
            f"{given.path}: its items share no layer; name the planned ones with --layers"
        )
    return tuple(layers)


def _planned(row: Row, expected: Expected) -> Row | None:
    """The row under the plan's number for its position, which may count from either end."""
    planned = expected.positions.get(row.id)
    if planned is None or row.pos in planned:
        return row
    length = len(expected.tokens.get(row.id, ()))
    other_end = row.pos + (length if row.pos < 0 else -length)
    same = other_end in planned and (other_end < 0) != (row.pos < 0)
    return row._replace(pos=other_end) if same else None


def _check_token(row: Row, expected: Expected, path: Path, line: int) -> None:
    tokens = expected.tokens.get(row.id)
    ours = tokens[row.pos] if tokens else expected.recorded.get((row.id, row.pos))
    if row.token is None or ours is None or row.token == ours:
        return
    theirs, ours = readable(row.token).strip(), readable(ours).strip()
    if theirs != ours and "\ufffd" not in theirs + ours:
        raise InputError(
            f"{path}:{line}: it was read at the token {theirs!r}, but position {row.pos} of item"
            f" {row.id!r} is {ours!r}; the prompt was rendered or tokenized in another way"
        )


def _names(ids: Iterable[str]) -> str:
    ids = list(ids)
    more = f" and {len(ids) - 2 * _SHOWN} more" if len(ids) > 2 * _SHOWN else ""
    return ", ".join(ids[: 2 * _SHOWN]) + more


def _cells(
    lines: Iterable[Line], layers: Sequence[int], expected: Expected, skips: _Skips
) -> list[Line]:
    """Those of one item's rows that the plan has, each cell once."""
    cells: dict[tuple[int, int], Line] = {}
    for line, given in lines:
        if given.layer not in layers:
            detail = f"layer {given.layer} is outside the plan ({_names(map(str, layers))})"
            skips.add(line, "layers outside the plan", detail)
        elif (row := _planned(given, expected)) is None:
            detail = f"position {given.pos} is not a read site of item {given.id!r}"
            skips.add(line, "positions outside the plan", detail)
        else:
            _check_token(row, expected, skips.path, line)
            first, held = cells.setdefault((row.layer, row.pos), (line, row))
            if first != line and held.readout != row.readout:
                cell = f"item {row.id!r}, layer {row.layer}, position {row.pos}"
                raise InputError(
                    f"{skips.path}:{line}: line {first} holds another readout for {cell}"
                )
            if first != line:
                skips.add(line, "repeats", f"it repeats line {first}")
    return list(cells.values())


def _lines_of(given: Gathered, id: str, spellings: Iterable[str]) -> Iterator[Line]:
    for written in spellings:
        lines = given.lines[written]
        yield from lines if written == id else ((n, row._replace(id=id)) for n, row in lines)


def hand_in(given: Gathered, exam: Exam, expected: Expected, allow_missing: bool = False) -> Handed:
    skips = _Skips(path := given.path)
    spellings = _spellings(given, exam, skips)
    if exam.items and not any(spellings.values()):
        raise InputError(f"{path}: no row is for an item of {exam.family.name}")
    layers = expected.layers or _shared_layers(given, spellings)
    mended, holders, wanted, missing = Spool(), {}, 0, {}
    for id, written in spellings.items():
        own = (expected.own_layer[id],) if id in expected.own_layer else layers
        lines = list(_lines_of(given, id, written))
        cells = _cells(lines, own, expected, skips)
        as_given = written == [id] and cells == lines  # these need no second copy
        for line in () if as_given else cells:
            mended.add(id, line)
        if cells:
            holders[id] = given.lines if as_given else mended
        wanted += (count := _positions(id, cells, exam, expected, path) * len(own))
        if count > len(cells):
            missing[id] = count - len(cells)
    skipped = skips.close()
    if missing and not allow_missing:
        raise InputError(
            f"{path}: {sum(missing.values())} cells are missing, of {len(missing)} of the"
            f" {len(spellings)} items: {_names(missing)}; --allow-missing scores them as misses"
        )
    sheet = Derived(holders, lambda id: [row for _, row in holders[id][id]])
    return Handed(sheet, layers, wanted, missing, skipped)


def _positions(id: str, cells: Sequence[Line], exam: Exam, expected: Expected, path: Path) -> int:
    """How many positions an item should have at each layer."""
    if id in expected.positions:
        return len(expected.positions[id])
    lines = {row.pos: line for line, row in cells}
    if exam.family.rule.kind == "regex" and len(lines) > 1:
        (one, first), (other, second), *_ = lines.items()
        raise InputError(
            f"{path}:{second}: item {id!r} is read at position {other}, and at {one} on line"
            f" {first}; {exam.family.name} takes one position"
        )
    return len(lines) or 1
