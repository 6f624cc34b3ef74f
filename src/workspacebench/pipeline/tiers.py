"""Which candidates a tier tries, and when it stops. It looks at the gate alone, never a reader.

The full tier gates every item of the hardest rung, and goes on to easier rungs while it has fewer
than `FULL_ITEMS`. The quick tier probes for a rung that the model can do, and starts there.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.gate_counts import RungChoice, RungCount
from workspacebench.core.items import TOP_RUNG, Item
from workspacebench.core.progress import stage
from workspacebench.core.results import MIN_ITEMS
from workspacebench.core.runs import Decision
from workspacebench.core.seeds import digest
from workspacebench.pipeline.settings import FULL_ITEMS, Selection

QUICK_ITEMS = 24
QUICK_TRIES = 80
PROBE = 8
"""Items tried on a rung at a time. The quick tier takes a rung where half of those tried pass."""
PROBE_CAP = 40
_CLEAR_LEAD = 6
"""A probe ends once passes and failures differ by this much, as with 1 or 7 of the first 8."""
_CLEAR_GAP = 0.15
"""Two pass rates that differ by less are close, and so is one that is this near to a half."""
_LARGEST_BATCH = 48

Group = tuple[Item, ...]
"""An item, or twins, which are kept or dropped together."""
Decide = Callable[[Sequence[Group]], list[list[Decision]]]
DecideTogether = Callable[[Mapping[int, Sequence[Group]]], Mapping[int, list[list[Decision]]]]
"""`Decide` for several banks at once, each by its index."""


@dataclass(frozen=True)
class Tier:
    quick: bool = False
    limit: int | None = None
    rung: int | None = None
    gated: bool = True
    seed: int = 0
    """For a family whose items are drawn."""

    @classmethod
    def of(cls, chosen: Selection) -> "Tier":
        return cls(chosen.tier == "quick", chosen.limit, chosen.rung, chosen.gate, chosen.seed)


class Selected(NamedTuple):
    decisions: tuple[Decision, ...]
    """One on every candidate, in the bank's order."""
    choice: RungChoice | None


def twin_groups(items: Sequence[Item]) -> list[Group]:
    """The items in groups: two that name each other as twins, or else one alone."""
    by_id = {item.id: item for item in items}
    groups: dict[str, list[Item]] = {}
    for item in items:
        mutual = item.twin in by_id and by_id[item.twin].twin == item.id
        groups.setdefault(min(item.id, item.twin) if mutual else item.id, []).append(item)
    return [tuple(group) for group in groups.values()]


def _size(group: Group) -> int:
    """How many items the group counts as. Controls are not counted."""
    return sum(not item.control for item in group)


class _Undecided(Exception):
    """A search cannot go on until the gates have decided on these groups."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups


class _Search:
    """The search of one bank, with the gates' decisions so far.

    `_select` stops at the first groups that have none, and is called afresh once they do. So the
    searches of several banks can take turns, and share the model's batches.
    """

    def __init__(self, bank: Bank, tier: Tier, largest_batch: int) -> None:
        self.bank = bank
        # Where the items are an earlier run's, its tier has already chosen.
        self.tier = Tier(gated=False) if bank.earlier else tier
        self.rungs = by_rung(bank, self.tier)
        self.largest_batch = largest_batch
        """Of a rung whose items are all wanted. Elsewhere it would change which are tried."""
        self.decided: dict[str, list[Decision]] = {}
        sizes = [sum(map(_size, groups)) for groups in self.rungs]
        self.limit = math.inf if bank.earlier else tier.limit or bank.family.draws or math.inf
        most = QUICK_TRIES if self.tier.quick else self.limit
        self.expected = min(sizes[0], most) if sizes else 0
        """About how many items it will try."""

    def passes(self, groups: Sequence[Group]) -> list[bool]:
        if fresh := [group for group in groups if group[0].id not in self.decided]:
            raise _Undecided(fresh)
        return [self.decided[group[0].id][0].kept for group in groups]

    @property
    def progress(self) -> float:
        """In items, and short of `expected` since it may yet go on to an easier rung."""
        return min(sum(map(len, self.decided.values())), 0.9 * self.expected)

    def count(self, groups: Sequence[Group], items: int) -> RungCount:
        """How a rung's first so many items fare."""
        first = first_items(groups, items)
        passed = compress(first, self.passes(first))
        tried = sum(map(_size, first))
        return RungCount(rung=groups[0][0].rung, tried=tried, passed=sum(map(_size, passed)))

    def extended(self, groups: Sequence[Group], probe: RungCount) -> RungCount:
        """With more items. It is unchanged at the cap, or once the rung has no more."""
        return self.count(groups, min(probe.tried + PROBE, PROBE_CAP))

    def first_passing(self, groups: Sequence[Group], wanted: float) -> list[Group]:
        """The first groups that pass, up to `wanted` items."""
        kept: list[Group] = []
        at = tried = found = 0
        while at < len(groups) and found < wanted:
            expected = (wanted - found) * (tried + 1) / (found + 1)
            largest = self.largest_batch if wanted == math.inf else _LARGEST_BATCH
            batch = first_items(groups[at:], min(largest, max(PROBE, expected)))
            for group, passed in zip(batch, self.passes(batch), strict=True):
                if passed and found < wanted:
                    kept.append(group)
                    found += _size(group)
            at += len(batch)
            tried += sum(map(_size, batch))
        return kept


def first_items(groups: Sequence[Group], items: float) -> Sequence[Group]:
    """The first groups, as many as it takes to hold that many items."""
    count = 0
    for index, group in enumerate(groups):
        if count >= items:
            return groups[:index]
        count += _size(group)
    return groups


def by_rung(bank: Bank, tier: Tier) -> list[list[Group]]:
    """The groups that the tier may try, by rung, hardest first.

    For a gate, each rung is in a fixed order that mixes its subfamilies. In a family whose items
    are drawn, the seed sets the order.
    """
    if bank.earlier:
        return [twin_groups([item for item in bank.items if item.id in bank.earlier.kept])]
    groups = twin_groups(bank.items)
    if bank.family.draws:
        groups.sort(key=lambda group: digest(bank.family.name, group[0].id, tier.seed))
    elif tier.gated or tier.quick:
        groups.sort(key=lambda group: digest(bank.family.name, group[0].id))
    rungs = sorted({group[0].rung for group in groups}, reverse=True)
    if tier.rung is not None and tier.rung not in rungs:
        have = ", ".join(map(str, reversed(rungs)))
        raise InputError(f"{bank.family.name} has no rung {tier.rung}; it has {have}")
    if tier.rung is not None:
        rungs = [tier.rung]
    elif not tier.gated and bank.source == "built-in":
        rungs = [TOP_RUNG]
    elif not tier.gated:
        return [groups]
    return [[group for group in groups if group[0].rung == rung] for rung in rungs]


def _is_clear(probe: RungCount) -> bool:
    """Whether the rung's pass rate is plainly above a half, or plainly below."""
    failed = probe.tried - probe.passed
    return abs(probe.passed - failed) >= _CLEAR_LEAD


def _is_near_half(probe: RungCount) -> bool:
    """A small rung may run out of items before it is clear, and yet be far from a half."""
    return not _is_clear(probe) and abs(probe.rate - 0.5) < _CLEAR_GAP


def _probe(search: _Search, groups: Sequence[Group]) -> RungCount:
    """A sequential test: more items are tried until the result is clear, or up to the cap."""
    probe = search.count(groups, PROBE)
    while not _is_clear(probe) and (longer := search.extended(groups, probe)) != probe:
        probe = longer
    return probe


def _ranked(probes: Sequence[RungCount]) -> list[int]:
    """Their indices by pass rate, with the easiest first of those that tie."""
    return sorted(range(len(probes)), key=lambda at: (probes[at].rate, at), reverse=True)


def _leaders_are_close(probes: Sequence[RungCount]) -> bool:
    """If even the best rung could not give a score, it does not matter which is taken."""
    best, second = (probes[at].rate for at in _ranked(probes)[:2])
    return best >= MIN_ITEMS / QUICK_TRIES and best - second < _CLEAR_GAP


def _choose_rung(search: _Search, rungs: list[list[Group]]) -> RungChoice:
    """The hardest rung where half of the probe passes, or else the one where most passes."""
    probes: list[RungCount] = []
    for groups in rungs:
        probes.append(_probe(search, groups))
        if probes[-1].rate >= 0.5:
            # The easiest rung has none below it to lose to, so its own margin does not count.
            close = any(map(_is_near_half, probes[: len(rungs) - 1]))
            return RungChoice(rung=probes[-1].rung, probes=tuple(probes), close=close)
    while _leaders_are_close(probes):
        before = list(probes)
        for at in _ranked(before)[:2]:
            probes[at] = search.extended(rungs[at], probes[at])
        if probes == before:
            break
    best = probes[_ranked(probes)[0]]
    return RungChoice(rung=best.rung, probes=tuple(probes), close=_leaders_are_close(probes))


def _starting_at(rung: int, rungs: list[list[Group]]) -> list[list[Group]]:
    """That rung, and in case it has too few candidates the easier ones, and then the harder."""
    start = [groups[0][0].rung for groups in rungs].index(rung)
    return rungs[start:] + rungs[:start][::-1]


def _full(search: _Search, rungs: list[list[Group]], limit: float) -> list[Group]:
    kept: list[Group] = []
    for groups in rungs:
        found = sum(map(_size, kept))
        if found < min(FULL_ITEMS, limit):
            kept += search.first_passing(groups, limit - found)
    return kept


def within_limit(
    bank: Bank, tier: Tier, kept: Container[str], choice: RungChoice | None
) -> set[str]:
    """Of the ids that the tier keeps with no limit, those that it keeps with its limit."""
    rungs = by_rung(bank, tier)
    rungs = _starting_at(choice.rung, rungs) if choice else rungs
    groups = [group for groups in rungs for group in groups if group[0].id in kept]
    return {item.id for group in first_items(groups, tier.limit or math.inf) for item in group}


def select(bank: Bank, tier: Tier, decide: Decide) -> tuple[Decision, ...]:
    """A decision on every candidate, in the bank's order."""
    return select_with_choice(bank, tier, decide).decisions


def select_with_choice(bank: Bank, tier: Tier, decide: Decide) -> Selected:
    ((_, selected),) = select_together([bank], tier, lambda asked: {0: decide(asked[0])})
    return selected


def select_together(
    banks: Sequence[Bank], tier: Tier, decide: DecideTogether, pooled_items: int = 0
) -> Iterator[tuple[int, Selected]]:
    """Each bank's index and selection, as soon as it is made. It is what the bank alone would get.

    `decide` is given the groups of as many banks as it takes to have `pooled_items`.
    """
    largest_batch = max(_LARGEST_BATCH, pooled_items)
    searches = {at: _Search(bank, tier, largest_batch) for at, bank in enumerate(banks)}
    title = f"Gating {banks[0].family.name if len(banks) == 1 else f'{len(banks)} families'}"
    with stage(title, sum(search.expected for search in searches.values())) as advance:
        while searches:
            asked: dict[int, Sequence[Group]] = {}
            for at, search in list(searches.items()):
                try:
                    selected = _select(search)
                except _Undecided as undecided:
                    asked[at] = undecided.groups
                    if sum(_size(g) for groups in asked.values() for g in groups) >= pooled_items:
                        break
                else:
                    advance(searches.pop(at).expected - search.progress)
                    yield at, selected
            for at, decisions in decide(asked).items() if asked else ():
                search, before = searches[at], searches[at].progress
                search.decided.update(zip((g[0].id for g in asked[at]), decisions, strict=True))
                advance(search.progress - before)


def _select(search: _Search) -> Selected:
    bank, tier, rungs, limit = search.bank, search.tier, search.rungs, search.limit
    choice = _choose_rung(search, rungs) if tier.quick and len(rungs) > 1 else None
    if choice:
        rungs = _starting_at(choice.rung, rungs)
    if tier.quick:
        order = first_items([group for groups in rungs for group in groups], QUICK_TRIES)
        kept = search.first_passing(order, min(QUICK_ITEMS, limit))
    else:
        kept = _full(search, rungs, limit)
    used = {item.id for group in kept for item in group}
    made = {d.id: d for decisions in search.decided.values() for d in decisions}

    def decision(item: Item) -> Decision:
        if item.id in used or (item.id in made and not made[item.id].kept):
            return made[item.id]
        reason = "unused" if item.id in made else "not_tried"
        return Decision(id=item.id, kept=False, reason=reason, item=item)

    return Selected(tuple(map(decision, bank.items)), choice if tier.gated else None)
