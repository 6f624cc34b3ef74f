"""Precision and recall of a readout's concepts against the J-lens's top tokens."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import comb
from statistics import fmean
from typing import NamedTuple

import regex

from workspacebench import stats
from workspacebench.core.family import PUBLISHED_DEPTH
from workspacebench.core.judging import Judge, Question, Slot, Verdict
from workspacebench.core.readouts import Row
from workspacebench.core.results import Estimate
from workspacebench.judges.asking import ask
from workspacebench.scoring.exam import Exam, Judged, Marks, Sheet, blank_result, mean_bounds
from workspacebench.scoring.passages import written

_HEADLINE_LAYER = 44
_TOP = 10
_CONTENT = regex.compile(r"[\p{L}\p{Extended_Pictographic}]")


class _Cell(NamedTuple):
    layer: int
    precision: float | None
    """None where it is unjudged."""
    recall: float = 0.0


def expected_best(grades: Sequence[float], size: int = _TOP) -> float:
    """The mean, over all subsets of `size`, of the best grade. More concepts buy no more recall."""
    ranked = sorted(grades, reverse=True)
    if len(ranked) <= size:
        return max(ranked, default=0.0)
    # The concept at rank r is the best of the subsets that take it and size - 1 of those below it.
    total = sum(g * comb(len(ranked) - 1 - rank, size - 1) for rank, g in enumerate(ranked))
    return total / comb(len(ranked), size)


def _cell(layer: int, verdict: Verdict | None) -> _Cell:
    if verdict is None:
        return _Cell(layer, None)
    if not verdict.overlap:
        return _Cell(layer, 0.0)
    by_token = zip(*verdict.overlap, strict=True)
    return _Cell(layer, fmean(map(max, verdict.overlap)), fmean(map(expected_best, by_token)))


def _mark(exam: Exam, cells: Mapping[str, list[_Cell]], layers: Collection[int] | None) -> Marks:
    if layers is None:
        read = sorted({cell.layer for each in cells.values() for cell in each})
        wanted = _HEADLINE_LAYER * exam.depth / PUBLISHED_DEPTH
        layers = sorted(read, key=lambda layer: abs(layer - wanted))[:1]
    rows, recalls, bounds = [], [], []
    for item in exam.items:
        own = [cell for cell in cells[item.id] if cell.layer in layers]
        known = [cell.precision for cell in own if cell.precision is not None]
        unjudged = len(known) < len(own)
        value = fmean(known) if known and not unjudged else None
        rows.append(blank_result(item).model_copy(update={"value": value, "unjudged": unjudged}))
        if own:
            bounds.append((0.0, 1.0) if value is None else (value, value))
        if value is not None:
            recalls.append(stats.Observation(item.group, fmean(cell.recall for cell in own)))
    ci95 = stats.interval(recalls, (0.0, 1.0))
    details = {"recall": Estimate(value=stats.rate(recalls), ci95=ci95, n=len(recalls))}
    return Marks(tuple(rows), bounds=mean_bounds(bounds), details=details)


def _content_tokens(reference: Row) -> tuple[tuple[str], ...]:
    tokens = (token.strip() for token in written(reference)[:_TOP])
    return tuple((token,) for token in tokens if _CONTENT.search(token))


def judge_precision(exam: Exam, sheet: Sheet, judge: Judge) -> Judged:
    """A cell where the J-lens has no content token is left out. An empty readout scores 0."""
    asked: list[tuple[str, int, Question]] = []
    for item in exam.items:
        options = {(r.layer, r.pos): _content_tokens(r) for r in exam.reference.get(item.id, ())}
        for row in sheet.get(item.id, ()):
            if tokens := options.get((row.layer, row.pos)):
                question = Question("overlap", written(row), slots=(Slot(tokens),), pack=item.id)
                asked.append((item.id, row.layer, question))
    verdicts = iter(ask(judge, [question for _, _, question in asked if question.texts]))
    cells: dict[str, list[_Cell]] = {item.id: [] for item in exam.items}
    for id, layer, question in asked:
        cells[id].append(_cell(layer, next(verdicts) if question.texts else Verdict()))
    unjudged = sum(cell.precision is None for each in cells.values() for cell in each)
    return Judged(partial(_mark, exam, cells), unjudged)
