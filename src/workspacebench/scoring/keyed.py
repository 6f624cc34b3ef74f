"""The six rules that look for a gold: concept, regex, choice, all_choices, multi_select, number.

Each asks about the gold and its foils in one question. A *key* is an answer for each of an item's
units. `value` is whether the gold key passes, and `net` takes away how often a foil key does.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from workspacebench.core.family import Rule
from workspacebench.core.items import Item
from workspacebench.core.judging import Judge, Pick, Question, Slot, Task, Verdict
from workspacebench.core.results import Evidence, ItemResult
from workspacebench.core.seeds import shuffled
from workspacebench.judges.asking import ask
from workspacebench.scoring.contract import written_out
from workspacebench.scoring.echo import echo_test
from workspacebench.scoring.exam import Exam, Judged, Marks, Sheet, blank_result, mean_bounds
from workspacebench.scoring.foils import Foils, Forms, foils_for
from workspacebench.scoring.passages import Passage, passages_in_turn
from workspacebench.text.numbers import is_close, value_of

Key = tuple[Forms, ...]
_EVERY_UNIT = ("regex", "all_choices")
_MAX_EVIDENCE = 12


def task_of(rule: Rule) -> Task:
    if rule.kind in ("choice", "all_choices"):
        return "choice"
    return "numbers" if rule.kind == "number" else "mentions"


@dataclass
class _Paper:
    """One item's passages, and which answers were found in which."""

    rule: Rule
    item: Item
    foils: list[Foils]
    passages: dict[int, Passage] = field(default_factory=dict)
    """By number, the places of those that name an answer or are unjudged."""
    found: dict[tuple[int, Forms], dict[int, Pick]] = field(default_factory=dict)
    """(unit, answer) -> passage -> its pick."""
    unjudged: set[int] = field(default_factory=set)
    echoes: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        lists = [foils.options for foils in self.foils]
        if task_of(self.rule) != "choice":
            lists = [tuple(dict.fromkeys(forms for options in lists for forms in options))]
        self.slots = tuple(
            Slot(
                tuple(shuffled(options, self.item.id, index)),
                self.foils[index].role,
                self.rule.question.replace("{role}", self.foils[index].role),
            )
            for index, options in enumerate(lists)
        )

    def question(self, passage: Passage) -> Question:
        rule, task = self.rule, task_of(self.rule)
        if task == "numbers":
            return Question(task, passage.texts, passage.bag, limit=rule.top)
        return Question(
            task,
            passage.texts,
            passage.bag,
            slots=self.slots,
            statement=rule.statement,
            context="\n".join([self.item.prompt, self.item.assistant]) if rule.sees_prompt else "",
            exact=rule.exact,
            pack=self.item.id,
        )

    def record(self, index: int, verdict: Verdict | None) -> None:
        if verdict is None:
            self.unjudged.add(index)
            return
        for pick in verdict.picks[: self.rule.top] if self.rule.kind == "number" else verdict.picks:
            for answer in self._answers(pick):
                picks = self.found.setdefault(answer, {})
                if index not in picks or picks[index].denied:
                    picks[index] = pick

    def _answers(self, pick: Pick) -> Iterator[tuple[int, Forms]]:
        if task_of(self.rule) == "choice":
            yield pick.slot, self.slots[pick.slot].options[pick.option]
        elif task_of(self.rule) == "mentions":
            forms = self.slots[0].options[pick.option]
            yield from ((unit, forms) for unit in range(len(self.foils)))
        elif (said := value_of(pick.quote)) is not None:
            for unit, foils in enumerate(self.foils):
                for forms in foils.options:
                    wanted = value_of(forms[0])
                    if wanted is not None and is_close(said, wanted, self.item.tolerance):
                        yield unit, forms

    def where(self, unit: int, forms: Forms, among: set[int], asserted: bool) -> set[int]:
        picks = self.found.get((unit, forms), {})
        return {at for at, pick in picks.items() if at in among and not (asserted and pick.denied)}

    def passing(self, key: Key, among: set[int], asserted: bool) -> set[int]:
        """The passages on which `key` passes."""
        each = [self.where(unit, forms, among, asserted) for unit, forms in enumerate(key)]
        if self.rule.majority:
            for unit, foils in enumerate(self.foils):
                rivals = [foils.gold, *foils.own] if key[unit] in foils.own else foils.own
                counts = [
                    len(self.where(unit, r, among, asserted)) for r in rivals if r != key[unit]
                ]
                each[unit] = each[unit] if len(each[unit]) > fmean(counts or [0]) else set()
        return set.intersection(*each) if self.rule.kind in _EVERY_UNIT else set.union(*each)

    def foil_keys(self) -> dict[str, tuple[list[list[Key]], float]]:
        """By class of foil: pools of keys, of which the one that passes most counts; a weight."""
        gold, foils = tuple(f.gold for f in self.foils), self.foils
        classes: dict[str, tuple[list[list[Key]], float]] = {}
        if self.rule.kind in _EVERY_UNIT:
            for unit, f in enumerate(foils):
                pools = [
                    [(*gold[:unit], a, *gold[unit + 1 :]) for a in p] for p in (f.others, f.kin)
                ]
                classes[f"others {f.role}"] = (pools, f.weight)
            swapped = [f.own or (f.gold,) for f in foils]
            classes["own"] = ([[key for key in _abreast(swapped) if key != gold]], 1.0)
        else:
            pools = [_abreast([f.others for f in foils]), _abreast([f.kin for f in foils])]
            classes["others"] = (pools, fmean(f.weight for f in foils))
            classes["own"] = ([_abreast([f.own for f in foils])], 1.0)
        return {
            name: ([p for p in ps if p], w) for name, (ps, w) in classes.items() if any(ps) or not w
        }


def _abreast(answers: Sequence[Sequence[Forms]]) -> list[Key]:
    """Keys that take each unit's answers in turn, so that each has as many tries as the gold."""
    return [
        tuple(each[turn % len(each)] if each else () for each in answers)
        for turn in range(max(map(len, answers)))
    ]


@dataclass(frozen=True)
class _Tally:
    result: ItemResult
    hit: bool
    """The gold passes on mentions that are neither denied nor an echo."""
    rates: dict[str, tuple[float, float]]
    """By class of foil: how often its keys pass, and the item's weight."""

    def against(self, foil_class: str) -> tuple[float, float]:
        """(foil rate, net). An item with no foils of that class has those of its own first."""
        rate, weight = self.rates.get(foil_class) or next(iter(self.rates.values()))
        return rate, weight * (self.hit - rate)


def _foil_rates(paper: _Paper, fair: set[int], hit: bool) -> dict[str, tuple[float, float]]:
    rates = {}
    for name, (pools, weight) in paper.foil_keys().items():
        shares = [fmean(bool(paper.passing(key, fair, True)) for key in pool) for pool in pools]
        rates[name] = (max(shares, default=0.0), weight)
    # Units that are each named by chance may pass together by luck. So the whole nets no more
    # than any of them does alone.
    for unit, foils in enumerate(paper.foils if paper.rule.kind in _EVERY_UNIT else ()):
        if foils.others and not foils.kin:
            gold, *others = (
                bool(paper.where(unit, a, fair, True)) for a in (foils.gold, *foils.others)
            )
            rates[f"{foils.role} alone"] = (hit - gold + fmean(others), foils.weight)
    return rates


def _tally(paper: _Paper, layers: Collection[int] | None) -> _Tally:
    among = {at for at, passage in paper.passages.items() if passage.within(layers)}
    fair, gold = among - paper.echoes, tuple(foils.gold for foils in paper.foils)
    hits, unjudged = paper.passing(gold, among, False), bool(paper.unjudged & among)
    evidence = [
        Evidence(layer=place.layer, pos=place.pos, quote=pick.quote, denied=pick.denied)
        for at in sorted(hits)
        for unit, forms in enumerate(gold)
        if (place := paper.passages[at]) and (pick := paper.found.get((unit, forms), {}).get(at))
    ]
    named = {forms[0] for unit, forms in paper.found if paper.where(unit, forms, fair, True)}
    settled = not unjudged or (bool(hits) and not paper.rule.majority)
    changes = {
        "value": float(bool(hits)) if settled else None,
        "unjudged": unjudged,
        "evidence": tuple(evidence[:_MAX_EVIDENCE]),
        "foils_named": tuple(sorted(named - {forms[0] for forms in gold})),
    }
    hit = bool(paper.passing(gold, fair, True))
    result = blank_result(paper.item).model_copy(update=changes)
    return _Tally(result, hit, _foil_rates(paper, fair, hit))


def _mark(papers: Sequence[_Paper], layers: Collection[int] | None) -> Marks:
    tallies = [_tally(paper, layers) for paper in papers]
    whole = [tally for tally in tallies if tally.rates and not tally.result.unjudged]
    # The class that passes most over the whole family is subtracted. Taking the highest for each
    # item would push a reader at chance below 0, and pooling them would let a list gain.
    classes = sorted({name for tally in whole for name in tally.rates})
    hardest = min(classes, key=lambda name: sum(t.against(name)[1] for t in whole), default="")
    nets = {tally.result.id: tally.against(hardest)[1] for tally in whole}
    rows = tuple(t.result.model_copy(update={"net": nets.get(t.result.id)}) for t in tallies)
    values = [(0.0, 1.0) if row.value is None else (row.value, row.value) for row in rows]
    with_foils = [row.net for row, tally in zip(rows, tallies, strict=True) if tally.rates]
    return Marks(
        rows,
        fmean(tally.against(hardest)[0] for tally in whole) if whole else None,
        mean_bounds(values),
        mean_bounds([(-1.0, 1.0) if net is None else (net, net) for net in with_foils]),
    )


def _judge(papers: Mapping[str, _Paper], texts: Mapping[str, list[Passage]], judge: Judge) -> int:
    """Fills in the papers of the items in `texts`. Gives the number of unjudged cells."""
    asked = [(id, at) for id in texts for at, passage in enumerate(texts[id]) if not passage.lost]
    questions = [papers[id].question(texts[id][at]) for id, at in asked]
    by_contract = any(papers[id].rule.kind == "regex" for id in texts)
    verdicts = map(written_out, questions) if by_contract else ask(judge, questions)
    for (id, at), verdict in zip(asked, verdicts, strict=True):
        papers[id].record(at, verdict)
    unjudged = 0
    for id, own in texts.items():
        paper, is_echo = papers[id], echo_test(papers[id].item)
        named = {at for picks in paper.found.values() for at in picks}
        paper.echoes = {at for at in named if is_echo(own[at].texts)}
        paper.unjudged |= {at for at, passage in enumerate(own) if passage.lost}
        paper.passages = {at: own[at].place() for at in named | paper.unjudged}
        unjudged += len({cell for at in paper.unjudged for cell in own[at].cells})
    return unjudged


def judge_keyed(exam: Exam, sheet: Sheet, judge: Judge) -> Judged:
    rule, foils = exam.family.rule, foils_for(exam)
    papers = {item.id: _Paper(rule, item, foils[item.id]) for item in exam.items if item.units}
    parts = passages_in_turn(rule, papers, sheet, judge)
    unjudged = sum(_judge(papers, texts, judge) for texts in parts)
    return Judged(partial(_mark, list(papers.values())), unjudged)
