"""Which answers were found in one item's readouts, and what the item scores for that.

A *key* is an answer for each of the item's units. The gold key is the right one, and a foil key
is a wrong one. `value` is whether the gold key passes, and `net` takes away how often a foil key
passes on the same readouts.

Under a rule with controls, an item earns no `net` if its control raises a *false alarm*: there the
reader names the gold, or a foil that it did not name on the item, where that has already cost it.
Any other candidate's gold costs nothing, since a lens's many tokens nearly always hold one. But a
reader that always guesses would then look careful, so `any_concept_rate` counts those too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from workspacebench import stats
from workspacebench.core.items import Item
from workspacebench.core.judging import Pick
from workspacebench.core.results import Estimate, Evidence, ItemResult
from workspacebench.scoring.foils import Foils, Forms
from workspacebench.scoring.passages import Passage
from workspacebench.scoring.scorer import MAX_EVIDENCE, ItemScores, Layers, item_result
from workspacebench.stats import Observation, mean_bounds

Answer = tuple[int, Forms]
"""A unit of the item, by its index, and the gold or a foil for it."""
Key = tuple[Forms, ...]


class _FoilClass(NamedTuple):
    """Foil keys of one origin: the item's own decoys, or other items' golds."""

    pools: list[list[Key]]
    """The pool that passes most often is the one that counts."""
    weight: float


class _FoilRate(NamedTuple):
    rate: float
    weight: float


@dataclass
class Findings:
    """What the judge found in one item's passages, which are known here by their index."""

    item: Item
    foils: Sequence[Foils]
    """For each unit."""
    needs_every_unit: bool
    """A key passes only where all its answers are in one passage. Otherwise any one will do."""
    majority: bool
    """An answer passes only if more passages have it than have the mean one of its rivals."""
    picks: dict[Answer, dict[int, Pick]] = field(default_factory=dict)
    passages: dict[int, Passage] = field(default_factory=dict)
    """Those that name an answer or are unjudged, without their text."""
    unjudged: set[int] = field(default_factory=set)
    echoes: set[int] = field(default_factory=set)
    """Those that only repeat the prompt."""
    copied: set[tuple[Answer, int]] = field(default_factory=set)
    """Answers, each with a passage, that were found only in words of the prompt."""
    partner: "Findings | None" = None
    """What the same passages show when they are put to the partner's question."""
    partner_weight: float | None = None
    """None under a rule that has no partners."""
    control: "Findings | None" = None
    """What its control's passages show when they are put to this item's question."""
    lacks_control: bool = False
    """The control has no readouts. Leaving it out must not spare a reader its false alarm."""
    any_on_control: bool = False
    """At some layer, the control's readouts hold the words of some candidate's gold."""

    def add_partner(self, partner: "Findings | None", weight: float) -> None:
        """A passage is unjudged if either of its questions is."""
        self.partner, self.partner_weight = partner, weight
        if partner:
            self.unjudged |= partner.unjudged
            self.passages |= partner.passages

    def add(self, answer: Answer, passage: int, pick: Pick) -> None:
        """A mention that asserts the answer outranks one that denies it."""
        picks = self.picks.setdefault(answer, {})
        if passage not in picks or picks[passage].denied:
            picks[passage] = pick

    @property
    def gold(self) -> Key:
        return tuple(unit.gold for unit in self.foils)

    def within(self, layers: Layers) -> set[int]:
        return {at for at, passage in self.passages.items() if passage.within(layers)}

    def named(self, among: set[int]) -> set[str]:
        """The names of the answers, right or wrong, that those passages assert."""
        return {answer[1][0] for answer in self.picks if self.naming(answer, among)}

    def naming(self, answer: Answer, among: set[int], asserted: bool = True) -> set[int]:
        """The passages that name `answer`. With `asserted`, "not France" does not name France."""
        picks = self.picks.get(answer, {})
        own = {at for at, pick in picks.items() if not (pick.denied or (answer, at) in self.copied)}
        return among.intersection(own if asserted else picks)

    def passing(self, key: Key, among: set[int], asserted: bool = True) -> set[int]:
        """The passages on which `key` passes."""
        by_unit = []
        for answer in enumerate(key):
            found = self.naming(answer, among, asserted)
            outvoted = self.majority and len(found) <= self._rival_count(answer, among, asserted)
            by_unit.append(set() if outvoted else found)
        return set.intersection(*by_unit) if self.needs_every_unit else set.union(*by_unit)

    def _rival_count(self, answer: Answer, among: set[int], asserted: bool) -> float:
        """The mean number of passages that name one of the item's other options for that unit."""
        unit, forms = answer
        foils = self.foils[unit]
        options = [foils.gold, *foils.own] if forms in foils.own else foils.own
        rivals = [rival for rival in options if rival != forms]
        return fmean([len(self.naming((unit, rival), among, asserted)) for rival in rivals] or [0])


def _foil_classes(findings: Findings) -> dict[str, _FoilClass]:
    gold, foils = findings.gold, findings.foils
    classes: dict[str, _FoilClass] = {}
    if findings.needs_every_unit:
        for index, unit in enumerate(foils):  # the gold key, with this one unit changed
            pools = [
                [(*gold[:index], wrong, *gold[index + 1 :]) for wrong in pool]
                for pool in (unit.others, unit.kin)
            ]
            classes[f"others {unit.role}"] = _FoilClass(pools, unit.weight)
        own = _zipped([unit.own or (unit.gold,) for unit in foils])
        classes["own"] = _FoilClass([[key for key in own if key != gold]], 1.0)
    else:
        pools = [_zipped([unit.others for unit in foils]), _zipped([unit.kin for unit in foils])]
        classes["others"] = _FoilClass(pools, fmean(unit.weight for unit in foils))
        classes["own"] = _FoilClass([_zipped([unit.own for unit in foils])], 1.0)
    # An item of weight 0 has no foil to spare, but stays in the mean that the weights balance.
    return {
        name: _FoilClass([pool for pool in pools if pool], weight)
        for name, (pools, weight) in classes.items()
        if any(pools) or not weight
    }


def _zipped(answers: Sequence[Sequence[Forms]]) -> list[Key]:
    """Key n takes each unit's nth answer, and a shorter list starts again."""
    return [
        tuple(each[turn % len(each)] if each else () for each in answers)
        for turn in range(max(map(len, answers)))
    ]


def _foil_rates(findings: Findings, among: set[int], hit: bool) -> dict[str, _FoilRate]:
    rates = {}
    for name, (pools, weight) in _foil_classes(findings).items():
        shares = [fmean(bool(findings.passing(key, among)) for key in pool) for pool in pools]
        rates[name] = _FoilRate(max(shares, default=0.0), weight)
    if not findings.needs_every_unit:
        return rates
    # Units that are each named by chance may pass together by luck. So the whole nets no more
    # than any of them does alone: this rate makes `hit - rate` that one unit's net.
    for index, unit in enumerate(findings.foils):
        if unit.others and not unit.kin:
            gold_named = bool(findings.naming((index, unit.gold), among))
            foils_named = fmean(bool(findings.naming((index, foil), among)) for foil in unit.others)
            rates[f"{unit.role} alone"] = _FoilRate(hit - gold_named + foils_named, unit.weight)
    return rates


@dataclass(frozen=True)
class _Outcome:
    """An item's result, before the class of foil that `net` subtracts is chosen."""

    result: ItemResult
    hit: bool
    """The gold passes on mentions that are neither denied nor an echo."""
    rates: dict[str, _FoilRate]

    def foil_rate(self, foil_class: str) -> _FoilRate:
        """An item with no foils of that class falls back on its first class."""
        return self.rates.get(foil_class) or next(iter(self.rates.values()))

    def net(self, foil_class: str) -> float:
        rate, weight = self.foil_rate(foil_class)
        net = weight * (self.hit - rate)
        return min(net, 0.0) if self.result.false_alarm else net

    def row(self, foil_class: str) -> ItemResult:
        if not self.rates:
            return self.result
        net = None if self.result.unjudged else self.net(foil_class)
        weight = self.foil_rate(foil_class).weight
        return self.result.model_copy(update={"net": net, "net_weight": weight})


def _evidence(findings: Findings, hits: set[int]) -> tuple[Evidence, ...]:
    found = []
    for at in sorted(hits):
        passage = findings.passages[at]
        for answer in enumerate(findings.gold):
            if pick := findings.picks.get(answer, {}).get(at):
                found.append(
                    Evidence(
                        layer=passage.layer, pos=passage.pos, quote=pick.quote, denied=pick.denied
                    )
                )
    return tuple(found[:MAX_EVIDENCE])


def _passed_gold(findings: Findings, read: set[int]) -> set[str]:
    """The names of the golds on which the item passes. Empty if it does not pass."""
    passing = findings.passing(findings.gold, read - findings.echoes)
    answers = enumerate(findings.gold)
    return {forms[0] for unit, forms in answers if findings.naming((unit, forms), passing)}


def _outcome(findings: Findings, layers: Layers) -> _Outcome:
    read = findings.within(layers)
    unechoed = read - findings.echoes
    hits = findings.passing(findings.gold, read, asserted=False)  # as the published rule has it
    unjudged = bool(findings.unjudged & read)
    settled = not unjudged or (bool(hits) and not findings.majority)
    named = findings.named(unechoed)
    hit = bool(findings.passing(findings.gold, unechoed))
    rates = _foil_rates(findings, unechoed, hit)
    if findings.partner_weight is not None:
        partner = findings.partner
        passed = _passed_gold(partner, read) if partner else set()
        rates["partner"] = _FoilRate(float(bool(passed)), findings.partner_weight)
        named |= passed
    foils_named = named - {forms[0] for forms in findings.gold}
    false_alarm = None
    if control := findings.control:
        read_there = control.within(layers)
        if findings.lacks_control or control.named(read_there) - foils_named:
            false_alarm = True
        elif control.unjudged & read_there:
            unjudged = True
        else:
            false_alarm = False
    result = item_result(
        findings.item,
        value=float(bool(hits)) if settled else None,
        false_alarm=false_alarm,
        unjudged=unjudged,
        evidence=_evidence(findings, hits),
        foils_named=tuple(sorted(foils_named)),
    )
    return _Outcome(result, hit, rates)


def score_findings(items: Sequence[Findings], foil_class: str, layers: Layers) -> ItemScores:
    outcomes = [_outcome(findings, layers) for findings in items]
    judged = [outcome for outcome in outcomes if outcome.rates and not outcome.result.unjudged]
    # The class that passes most over the whole family is subtracted. Taking the highest for each
    # item would push a reader at chance below 0, and pooling them would let a list gain.
    classes = sorted({name for outcome in judged for name in outcome.rates})
    hardest = min(classes, key=lambda name: sum(each.net(name) for each in judged), default="")
    hardest = foil_class or hardest
    rows = tuple(outcome.row(hardest) for outcome in outcomes)
    net_bounds = [
        (-row.net_weight, row.net_weight) if row.net is None else (row.net, row.net)
        for row, outcome in zip(rows, outcomes, strict=True)
        if outcome.rates
    ]
    return ItemScores(
        rows,
        foil_rate=fmean(each.foil_rate(hardest).rate for each in judged) if judged else None,
        foil_class=hardest,
        bounds=mean_bounds([(0.0, 1.0) if r.value is None else (r.value, r.value) for r in rows]),
        net_bounds=mean_bounds(net_bounds),
        details=_false_alarms(items, rows),
    )


def _false_alarms(items: Sequence[Findings], rows: Sequence[ItemResult]) -> dict[str, Estimate]:
    alarms, guesses = [], []
    for findings, row in zip(items, rows, strict=True):
        if row.false_alarm is not None:
            alarms.append(Observation(row.cluster, row.false_alarm))
            guesses.append(Observation(row.cluster, row.false_alarm or findings.any_on_control))
    if not alarms:
        return {}
    return {"false_alarm_rate": stats.estimate(alarms), "any_concept_rate": stats.estimate(guesses)}
