"""Hallucination: of the readouts that assert anything, the share that the text rules out."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial

from workspacebench import stats
from workspacebench.core.items import Item
from workspacebench.core.judging import Judge, Question, Verdict
from workspacebench.core.results import Estimate, Evidence
from workspacebench.judges.asking import ask
from workspacebench.judges.local.claims import MARKER
from workspacebench.scoring.exam import Exam, Judged, Marks, Sheet, blank_result
from workspacebench.scoring.passages import Passage, passages, written

_SAMPLES_PER_CELL = 3
_ASSERTING = ("hallucinated", "off_topic", "consistent")

_Labelled = Mapping[str, list[tuple[Passage, Verdict | None]]]


def _context(item: Item, pos: int | None) -> str:
    at = item.marks.get(pos, len(item.assistant)) if pos is not None else len(item.assistant)
    return f"{item.prompt}\n\n{item.assistant[:at]}{MARKER}{item.assistant[at:]}"


def _estimate(observations: list[stats.Observation], scale: tuple[float, float] | None) -> Estimate:
    n = int(sum(observation.count for observation in observations))
    return Estimate(value=stats.rate(observations), ci95=stats.interval(observations, scale), n=n)


def _mark(exam: Exam, sheet: Sheet, labelled: _Labelled, layers: Collection[int] | None) -> Marks:
    rows, asserting, lengths = [], [], []
    totals: Counter[str] = Counter()
    for item in exam.items:
        judged = [(p, verdict) for p, verdict in labelled[item.id] if p.within(layers)]
        labels = Counter(verdict.label if verdict else "unjudged" for _, verdict in judged)
        specific = sum(labels[label] for label in _ASSERTING)
        evidence = tuple(
            Evidence(layer=passage.layer, pos=passage.pos, quote=pick.quote)
            for passage, verdict in judged
            for pick in (verdict.picks if verdict and verdict.label == "hallucinated" else ())
        )
        changes = {
            "value": labels["hallucinated"] / specific if specific else None,
            "weight": float(specific),
            "unjudged": labels["unjudged"] > 0,
            "evidence": evidence,
        }
        rows.append(blank_result(item).model_copy(update=changes))
        read = [row for row in sheet.get(item.id, ()) if layers is None or row.layer in layers]
        silent = sum(not written(row) for row in read)
        asserting.append(
            stats.Observation(item.group, specific, len(judged) - labels["unjudged"] + silent)
        )
        words = sum(len(text.split()) for passage, _ in judged for text in passage.texts)
        lengths.append(stats.Observation(item.group, words, len(judged)))
        totals += labels
    wrong, unjudged = totals["hallucinated"], totals["unjudged"]
    most = sum(totals[label] for label in _ASSERTING) + unjudged
    return Marks(
        tuple(rows),
        bounds=(wrong / most, (wrong + unjudged) / most) if most else None,
        details={
            "assert_share": _estimate(asserting, (0.0, 1.0)),
            "mean_length": _estimate(lengths, None),
        },
    )


def judge_hallucination(exam: Exam, sheet: Sheet, judge: Judge) -> Judged:
    first_samples = {
        id: [
            row._replace(readout=row.readout._replace(samples=written(row)[:_SAMPLES_PER_CELL]))
            if row.readout.samples
            else row
            for row in rows
        ]
        for id, rows in sheet.items()
    }
    texts = passages(exam.family.rule, (item.id for item in exam.items), first_samples, judge)
    questions = [
        Question("claims", p.texts, p.bag, context=_context(item, p.pos), pack=item.id)
        for item in exam.items
        for p in texts[item.id]
        if not p.lost
    ]
    verdicts = iter(ask(judge, questions))
    labelled = {
        item.id: [(p, None if p.lost else next(verdicts)) for p in texts[item.id]]
        for item in exam.items
    }
    lost = {(id, p.cells) for id, each in labelled.items() for p, verdict in each if not verdict}
    return Judged(partial(_mark, exam, sheet, labelled), len(lost))
