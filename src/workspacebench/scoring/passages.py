"""Readouts gathered into passages: the text that one question to a judge covers."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from workspacebench.core.family import Rule
from workspacebench.core.judging import Judge, Question
from workspacebench.core.readouts import Row
from workspacebench.judges.asking import ask
from workspacebench.scoring.exam import Sheet
from workspacebench.text.words import strip_markup

MAX_PASSAGE_CHARS = 200_000
"""A layer or an item with more text than this is judged in parts."""
ROWS_AT_ONCE = 20_000
"""Whole items are judged until they have so many rows, and then their text is let go."""


class Passage(NamedTuple):
    texts: tuple[str, ...]
    bag: bool
    cells: tuple[tuple[int, int], ...]
    """(layer, position) of each cell in it."""
    lost: bool = False
    """The summary that it needed was not made, so it is unjudged."""

    @property
    def layer(self) -> int | None:
        layers = {layer for layer, _ in self.cells}
        return layers.pop() if len(layers) == 1 else None

    @property
    def pos(self) -> int | None:
        positions = {pos for _, pos in self.cells}
        return positions.pop() if len(positions) == 1 else None

    def within(self, layers: Collection[int] | None) -> bool:
        return layers is None or self.layer in layers

    def place(self) -> "Passage":
        """Where it is, with no text. Cells are in order, so two of them give `layer`."""
        ends = {self.cells[0], self.cells[-1]}
        if self.pos is None:
            ends.add(next(cell for cell in self.cells if cell[1] != self.cells[0][1]))
        return Passage((), self.bag, tuple(ends), self.lost)


def written(row: Row) -> tuple[str, ...]:
    """Without markup, and without samples or tokens that are blank."""
    texts: Iterable[str] = row.readout.texts
    if "<" in "".join(texts):
        texts = map(strip_markup, texts)
    return tuple(filter(str.strip, texts))


def _last_positions(rows: Sequence[Row], count: int | None) -> Sequence[Row]:
    if count is None:
        return rows
    last = sorted({row.pos for row in rows}, key=lambda pos: (pos < 0, pos))[-count:]
    return [row for row in rows if row.pos in last]


def passages(
    rule: Rule, ids: Iterable[str], sheet: Sheet, judge: Judge
) -> dict[str, list[Passage]]:
    """By item. Empty readouts make none, so no judge is asked about them."""
    rows = {id: _last_positions(sheet.get(id, ()), rule.last) for id in ids}
    cells = {id: _cells(each) for id, each in rows.items()}
    if rule.summarize:
        cells = _summarized(rule, cells, judge)
    return {id: list(_scoped(rule, [cell for _, cell in each])) for id, each in cells.items()}


def passages_in_turn(
    rule: Rule, ids: Iterable[str], sheet: Sheet, judge: Judge
) -> Iterator[dict[str, list[Passage]]]:
    """`passages`, for a few items at a time."""
    part: dict[str, Sequence[Row]] = {}
    size = 0
    for id in ids:
        part[id] = sheet.get(id, ())
        if (size := size + len(part[id])) >= ROWS_AT_ONCE:
            yield passages(rule, part, part, judge)
            part, size = {}, 0
    yield passages(rule, part, part, judge)


def _cells(rows: Sequence[Row]) -> list[tuple[Row, Passage]]:
    ordered = sorted(rows, key=lambda row: (row.layer, row.pos))
    return [
        (row, Passage(texts, row.readout.tokens is not None, ((row.layer, row.pos),)))
        for row in ordered
        if (texts := written(row))
    ]


def _summarized(
    rule: Rule, cells: Mapping[str, list[tuple[Row, Passage]]], judge: Judge
) -> dict[str, list[tuple[Row, Passage]]]:
    """Each bag as the judge's sentences, where it writes any. It is never shown the prompt."""
    questions = [
        Question(
            "summary",
            row.readout.texts,
            bag=True,
            scores=row.readout.scores or (),
            needs_sentences=rule.kind == "hallucination",
        )
        for each in cells.values()
        for row, cell in each
        if cell.bag
    ]
    summaries = iter(ask(judge, questions))

    def rewritten(cell: Passage) -> Passage:
        if not cell.bag:
            return cell
        if (summary := next(summaries)) is None:
            return cell._replace(lost=True)
        if not summary.text.strip():
            return cell
        bag = cell.texts if rule.kind == "regex" else ()  # there, either of the two may match
        return cell._replace(texts=(*bag, summary.text), bag=False)

    return {id: [(row, rewritten(cell)) for row, cell in each] for id, each in cells.items()}


def _scoped(rule: Rule, cells: Sequence[Passage]) -> Iterator[Passage]:
    together: dict[int | None, list[Passage]] = {}
    for cell in cells:
        if cell.lost or rule.scope == "cell" or (rule.scope == "sample" and cell.bag):
            yield cell
        elif rule.scope == "sample":
            yield from (cell._replace(texts=(text,)) for text in cell.texts)
        else:
            together.setdefault(cell.layer if rule.scope == "layer" else None, []).append(cell)
    for group in together.values():
        start = size = 0
        for index, cell in enumerate(group):
            length = sum(map(len, cell.texts))
            if size and size + length > MAX_PASSAGE_CHARS:
                yield _joined(group[start:index])
                start, size = index, 0
            size += length
        yield _joined(group[start:])


def _joined(cells: Sequence[Passage]) -> Passage:
    texts = dict.fromkeys(chain.from_iterable(cell.texts for cell in cells))
    places = tuple(place for cell in cells for place in cell.cells)
    return Passage(tuple(texts), all(cell.bag for cell in cells), places)
