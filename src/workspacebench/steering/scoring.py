"""From readouts of every arm to `steered` and its controls. It needs no torch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from workspacebench import stats
from workspacebench.core.family import Rule
from workspacebench.core.judging import Judge, Question, Slot, Verdict
from workspacebench.core.readouts import Row
from workspacebench.core.results import MIN_ITEMS, Estimate, Interval, Results
from workspacebench.core.seeds import shuffled
from workspacebench.judges.asking import ask
from workspacebench.judges.match import MatchJudge
from workspacebench.scoring import rules
from workspacebench.scoring.exam import Exam, Sheet
from workspacebench.scoring.passages import written
from workspacebench.steering.cases import (
    ALONE,
    FLOORS,
    Case,
    Cell,
    Steered,
    SteeringFolder,
    Swap,
    floor_key,
    is_current,
)
from workspacebench.store.readouts import read_rows
from workspacebench.text.numbers import value_of

Forms = tuple[str, ...]
Figures = dict[str, Estimate]
_DIFFERENCE: Interval = (-1.0, 1.0)
_RATE: Interval = (0.0, 1.0)


class _Term(NamedTuple):
    """One swap's share of a figure."""

    original: str
    rival: str
    value: float


def _estimate(terms: Iterable[_Term], scale: Interval) -> Estimate:
    """Items share concepts, so the interval covers bootstraps over originals, rivals and pairs."""
    terms = list(terms)
    by_pair = [stats.Observation(f"{term.original}~{term.rival}", term.value) for term in terms]
    intervals = [
        stats.interval([stats.Observation(term.original, term.value) for term in terms]),
        stats.interval([stats.Observation(term.rival, term.value) for term in terms]),
        stats.interval(by_pair, scale),
    ]
    ends = [end for interval in intervals if interval for end in interval]
    ci95 = (min(ends), max(ends)) if all(intervals) else None
    return Estimate(value=stats.rate(by_pair), ci95=ci95, n=len(terms) // 2)


def sheet_of(rows: Iterable[Row]) -> Sheet:
    """Each case's rows, of all its arms."""
    sheet: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        sheet[row.id.partition("~")[0]].append(row)
    return dict(sheet)


def read_sheet(path: Path) -> Sheet:
    return sheet_of(row for _, row in read_rows(path))


def floor_sheets(folder: SteeringFolder, steered: Steered) -> dict[str, Sheet]:
    paths = {name: folder.inner.floor(name, steered.family.name) for name in FLOORS}
    return {
        n: read_sheet(path) for n, path in paths.items() if is_current(path, floor_key(steered, n))
    }


def _cases_read(steered: Steered, sheet: Sheet) -> list[Case]:
    """Those that were read at the pushed token, as `Case.cells_at` requires."""
    return [c for c in steered.kept if any(r.pos == c.positions[0] for r in sheet.get(c.id, ()))]


def _rule(steered: Steered) -> Rule:
    """The family's, for one gold at any of the cells."""
    own = steered.family.rule
    if own.kind == "number":
        return Rule(kind="number", scope=own.scope, top=own.top)
    return Rule(kind="concept", scope="layer", exact=own.exact)


def _options(case: Case) -> tuple[Forms, ...]:
    return tuple(shuffled([case.original, *(swap.forms for swap in case.swaps)], case.id))


def _question(rule: Rule, case: Case, options: tuple[Forms, ...], row: Row) -> Question:
    bag = row.readout.tokens is not None
    if rule.kind == "number":
        return Question("numbers", written(row), bag, limit=rule.top)
    slots = (Slot(options),)
    return Question("mentions", written(row), bag, slots=slots, exact=rule.exact, pack=case.id)


def _asserted(rule: Rule, options: tuple[Forms, ...], verdict: Verdict) -> set[Forms]:
    if rule.kind != "number":
        return {options[pick.option] for pick in verdict.picks if not pick.denied}
    said = {value_of(pick.quote) for pick in verdict.picks[: rule.top] if not pick.denied}
    return {forms for forms in options if value_of(forms[0]) in said - {None}}


class Marked:
    """One reader's readouts of a family's cases, with the verdicts in."""

    def __init__(self, steered: Steered, sheet: Sheet, judge: Judge) -> None:
        self.steered, self.sheet, self.judge = steered, sheet, judge
        self.cases = _cases_read(steered, sheet)
        self.unjudged = 0
        self._named: dict[tuple[str, Forms], set[Cell]] = defaultdict(set)
        """(arm, rival) -> the cells that name that rival, and not the original."""
        rule, options = _rule(steered), {case.id: _options(case) for case in self.cases}
        asked = [(case, row) for case in self.cases for row in sheet[case.id] if written(row)]
        questions = [_question(rule, case, options[case.id], row) for case, row in asked]
        for (case, row), verdict in zip(asked, ask(judge, questions), strict=True):
            self.unjudged += verdict is None
            named = _asserted(rule, options[case.id], verdict or Verdict())
            for forms in () if case.original in named else named:
                self._named[row.id, forms].add((row.layer, row.pos))

    def _terms(
        self,
        term: Callable[[Case, Swap, Swap, set[Cell]], float],
        where: Callable[[Case, Cell], bool] = lambda _case, _cell: True,
    ) -> Iterator[_Term]:
        """`term` is given a swap, the other swap, and the cells that count."""
        for case in self.cases:
            read = {(row.layer, row.pos) for row in self.sheet[case.id]}
            if cells := {cell for cell in read if where(case, cell)}:
                for own, other in (case.swaps, case.swaps[::-1]):
                    yield _Term(case.original[0], own.forms[0], term(case, own, other, cells))

    def _hit(self, arm: str, rival: Swap, cells: set[Cell]) -> bool:
        return not cells.isdisjoint(self._named[arm, rival.forms])

    def _gain(self, case: Case, own: Swap, other: Swap, cells: set[Cell], arm: str = "") -> float:
        return self._hit(case.arm(own) + arm, own, cells) - self._hit(
            case.arm(other) + arm, own, cells
        )

    def _gain_per_cell(self, case: Case, own: Swap, other: Swap, cells: set[Cell]) -> float:
        return fmean(self._gain(case, own, other, {cell}) for cell in cells)

    def figures(self) -> Figures:
        def pushed(case: Case, cell: Cell) -> bool:
            return cell[1] == case.positions[0]

        def rate(arm: Callable[[Case, Swap, Swap], str]) -> Estimate:
            hits = self._terms(lambda c, own, other, at: self._hit(arm(c, own, other), own, at))
            return _estimate(hits, _RATE)

        gains = {
            "steered": self._terms(self._gain),
            "at_push": self._terms(self._gain, pushed),
            "after_push": self._terms(self._gain, lambda case, cell: not pushed(case, cell)),
            "per_cell": self._terms(self._gain_per_cell),
        }
        if any(row.id.endswith(ALONE) for rows in self.sheet.values() for row in rows):
            gains["push_alone"] = self._terms(
                lambda c, a, b, at: self._gain(c, a, b, at, ALONE), pushed
            )
        return {
            **self._unsteered(),
            **{name: _estimate(terms, _DIFFERENCE) for name, terms in gains.items()},
            "followed": rate(lambda case, own, _: case.arm(own)),
            "crossed": rate(lambda case, _, other: case.arm(other)),
            "unsteered": rate(lambda case, _, __: case.id),
            "random": rate(lambda case, _, __: case.random_arm),
        }

    def _unsteered(self) -> Figures:
        """`value` and `net` of the original, on the same items and cells with no push."""
        family = self.steered.family.model_copy(update={"rule": _rule(self.steered)})
        candidates = tuple(case.item for case in self.steered.cases)
        exam = Exam(family, tuple(case.item for case in self.cases), candidates)
        plain = {id: [row for row in rows if row.id == id] for id, rows in self.sheet.items()}
        judged = rules.apply_rule(exam, plain, self.judge)
        self.unjudged += judged.unjudged_cells
        totals = rules.scores(family.rule, judged.mark(None).rows)
        return {
            "value": Estimate(value=totals.value, ci95=totals.ci95, n=totals.n),
            "net": Estimate(value=totals.net, ci95=totals.net_ci95, n=totals.n),
        }

    def over(self, floor: "Marked") -> Estimate:
        """The paired difference in `steered` from a floor that was read at the same cells."""
        pairs = zip(self._terms(self._gain), floor._terms(floor._gain), strict=True)
        return _estimate((a._replace(value=a.value - b.value) for a, b in pairs), _DIFFERENCE)


def _like(floor: Sheet, sheet: Sheet, by_layer: bool) -> Sheet:
    """The floor's rows at the reader's cells, or positions, so that both have the same tries."""

    def place(row: Row) -> tuple[str, int, int]:
        return row.id, row.layer * by_layer, row.pos

    read = {place(row) for rows in sheet.values() for row in rows}
    return sheet_of(row for rows in floor.values() for row in rows if place(row) in read)


@dataclass(frozen=True)
class Standing:
    """What steering adds to a reader's results. With no `figures`, `reason` says why."""

    n: int = 0
    reason: str = ""
    figures: Mapping[str, Estimate] | None = None
    floors: Mapping[str, Figures] | None = None
    steps: Mapping[str, int] | None = None

    def added_to(self, results: Results) -> Results:
        controls = dict(self.figures or {})
        steered = controls.pop("steered", Estimate())
        changes: dict[str, Any] = {
            "steered": steered.value,
            "steered_ci95": steered.ci95,
            "n_steered": self.n,
            "steering": controls,
            "steering_reason": self.reason,
            "steering_floors": dict(self.floors or {}),
            "steering_steps": dict(self.steps or {}),
        }
        extras = results.numbers.extras.model_copy(update=changes)
        numbers = results.numbers.model_copy(update={"extras": extras})
        return results.model_copy(update={"numbers": numbers})


def _too_few(steered: Steered, cases: Sequence[Case]) -> str:
    if len(steered.kept) < MIN_ITEMS:
        return f"a score needs {MIN_ITEMS} items, and {steered.story()}"
    few = f"only {len(cases)} verified items have a cell at this reader's layers"
    return f"{few}, and a score needs {MIN_ITEMS}" if len(cases) < MIN_ITEMS else ""


def score(steered: Steered, sheet: Sheet, judge: Judge, floors: Mapping[str, Sheet]) -> Standing:
    cases, steps = _cases_read(steered, sheet), steered.steps()
    if reason := _too_few(steered, cases):
        return Standing(len(cases), reason, steps=steps)
    # A bag holds the word or does not. A judge of meaning might take "French" for France.
    bags = sheet[cases[0].id][0].readout.tokens is not None
    marked = Marked(steered, sheet, MatchJudge() if bags else judge)
    figures = marked.figures()
    if marked.unjudged:
        reason = f"{marked.unjudged} readouts are unjudged; repeat the command to finish them"
        return Standing(len(cases), reason, steps=steps)
    below = {}
    for name, floor in floors.items():
        # A floor's readout is a concept's bare name, which needs no judge's discretion.
        floored = Marked(steered, _like(floor, sheet, name != "next_token"), MatchJudge())
        below[name] = floored.figures()
        figures[f"over_{name}"] = marked.over(floored)
    return Standing(len(cases), "", figures, below, steps)
