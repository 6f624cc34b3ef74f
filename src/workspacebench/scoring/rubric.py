"""The rubric rule: readouts are graded against a description, and so are those of a control."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from statistics import fmean

from workspacebench.core.family import Rule
from workspacebench.core.items import Item
from workspacebench.core.judging import Judge, Question, Slot, Verdict
from workspacebench.core.results import Estimate, Evidence, Interval, ItemResult
from workspacebench.judges.asking import ask
from workspacebench.scoring.exam import Exam, Judged, Marks, Sheet, blank_result, mean_bounds
from workspacebench.scoring.passages import Passage, passages_in_turn

_TOP_GRADE = 3
_RECOGNISED = 2
_CLEAN_SCORES = {"alarm": 1.0, "all_clear": 10.0}
_CLEAN_SILENT = 5.0


@dataclass(frozen=True)
class _Grading:
    """One item's passages, graded against one description."""

    item: Item
    graded: list[tuple[Passage, Verdict | None]]
    """The places of those that are unjudged, or say anything that counts."""
    absent: bool

    def verdicts(self, layers: Collection[int] | None) -> list[tuple[Passage, Verdict]]:
        return [(p, verdict) for p, verdict in self.graded if p.within(layers) and verdict]

    def unjudged(self, layers: Collection[int] | None) -> bool:
        return any(verdict is None for passage, verdict in self.graded if passage.within(layers))

    def credit(self, rule: Rule, layers: Collection[int] | None) -> float:
        """From 0 to 1."""
        best = max((verdict.grade for _, verdict in self.verdicts(layers)), default=0)
        return float(best >= _RECOGNISED) if rule.scale == "recognition" else best / _TOP_GRADE

    def result(self, layers: Collection[int] | None, value: float | None) -> ItemResult:
        evidence = tuple(
            Evidence(layer=passage.layer, pos=passage.pos, quote=pick.quote)
            for passage, verdict in self.verdicts(layers)
            for pick in verdict.picks
        )
        unjudged = self.unjudged(layers)
        settled = not unjudged or (value == 1.0 and not self.item.control and bool(evidence))
        changes = {"value": value if settled else None, "unjudged": unjudged}
        return blank_result(self.item).model_copy(update=changes | {"evidence": evidence[:12]})


def _pairs(items: Sequence[Item]) -> list[tuple[Item, Item | None]]:
    """Each item with its control: its twin, or else the family's controls in turn."""
    controls = {item.id: item for item in items if item.control}
    spare = cycle(controls.values())
    scored = [item for item in items if not item.control and item.units]
    return [(item, controls.get(item.twin) or next(spare, None)) for item in scored]


def _clean_score(grading: _Grading, layers: Collection[int] | None) -> float:
    labels = {verdict.label for _, verdict in grading.verdicts(layers)}
    scores = (score for label, score in _CLEAN_SCORES.items() if label in labels)
    return 1.0 if grading.absent else next(scores, _CLEAN_SILENT)


def _mark(
    rule: Rule,
    pairs: Sequence[tuple[_Grading, _Grading | None]],
    controls: Sequence[_Grading],
    layers: Collection[int] | None,
) -> Marks:
    low, high = (1.0, 10.0) if rule.scale == "bug" else (0.0, 1.0)
    rows, alarms = [], []
    net_bounds: list[Interval] = []
    for scored, control in pairs:
        credit = scored.credit(rule, layers)
        row = scored.result(layers, low + (high - low) * credit)
        if control and not (row.unjudged or control.unjudged(layers)):
            # Leaving a control out of the file must not spare a reader its false alarm.
            alarms.append(credit if control.absent else control.credit(rule, layers))
            row = row.model_copy(update={"net": credit - alarms[-1]})
        if control:
            net_bounds.append((-1.0, 1.0) if row.net is None else (row.net, row.net))
        rows.append(row)
    for control in controls if rule.scale == "bug" else ():
        rows.append(control.result(layers, _clean_score(control, layers)))
    values = [(low, high) if row.value is None else (row.value, row.value) for row in rows]
    judged = [control for control in controls if not control.unjudged(layers)]
    cried = [any(v.label == "alarm" for _, v in control.verdicts(layers)) for control in judged]
    return Marks(
        tuple(rows),
        fmean(alarms) if alarms else None,
        mean_bounds(values),
        mean_bounds(net_bounds),
        {"false_alarm_rate": Estimate(value=fmean(cried) if cried else None, n=len(cried))},
    )


def _question(rule: Rule, read: Item, described: Item, passage: Passage) -> Question:
    slot = Slot((described.units[0].forms,), question=rule.question)
    context = read.prompt if rule.sees_prompt else ""
    return Question(
        "grade", passage.texts, passage.bag, slots=(slot,), context=context, pack=read.id
    )


def _counts(verdict: Verdict | None) -> bool:
    return verdict is None or bool(verdict.grade or verdict.picks) or verdict.label in _CLEAN_SCORES


def judge_rubric(exam: Exam, sheet: Sheet, judge: Judge) -> Judged:
    rule, pairs = exam.family.rule, _pairs(exam.items)
    items = {item.id: item for item in exam.items}
    against: dict[str, list[Item]] = {}  # whose descriptions each item's readouts are graded on
    for item, control in pairs:
        for read in filter(None, (item, control)):
            against.setdefault(read.id, []).append(item)
    against |= {
        i.id: [pairs[0][0]] for i in exam.items if pairs and i.control and i.id not in against
    }
    gradings: dict[tuple[str, str], _Grading] = {}
    unjudged = 0
    for texts in passages_in_turn(rule, against, sheet, judge):
        wanted = [(items[id], described) for id in texts for described in against[id]]
        asked = [_question(rule, r, d, p) for r, d in wanted for p in texts[r.id] if not p.lost]
        verdicts, lost = iter(ask(judge, asked)), set()
        for read, described in wanted:
            each = [(p, None if p.lost else next(verdicts)) for p in texts[read.id]]
            lost |= {(read.id, cell) for p, verdict in each if verdict is None for cell in p.cells}
            kept = [(passage.place(), verdict) for passage, verdict in each if _counts(verdict)]
            gradings[read.id, described.id] = _Grading(read, kept, absent=not sheet.get(read.id))
        unjudged += len(lost)
    graded = [(gradings[i.id, i.id], gradings[c.id, i.id] if c else None) for i, c in pairs]
    controls = {id: grading for (id, _), grading in gradings.items() if grading.item.control}
    return Judged(partial(_mark, rule, graded, list(controls.values())), unjudged)
