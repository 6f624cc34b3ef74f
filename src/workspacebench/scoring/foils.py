"""Foils: wrong answers of the same kind as the gold, which get the same tries.

The golds of a kind are sorted into a ring, and each item takes those that lie a fixed set of steps
further on. Every gold is then a foil exactly as often as it is a gold, so a reader that says the
same thing everywhere has a `net` of 0, however common its words.

Where only one option can be picked, that is not enough: a list could name each gold and none of
its foils. There the ring is cut into blocks, whose items all have each other's golds for options.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from workspacebench.core.family import Rule
from workspacebench.core.items import Item, Unit
from workspacebench.core.seeds import shuffled
from workspacebench.scoring.exam import Exam
from workspacebench.text.mentions import overlap
from workspacebench.text.numbers import is_close, value_of
from workspacebench.text.words import key

Forms = tuple[str, ...]
_OPEN_FOILS = 20
"""For each unit, under the rules that show a judge no fixed number of options."""
_ONE_PICK = ("choice", "all_choices")


@dataclass(frozen=True)
class Foils:
    """For one unit of one item."""

    gold: Forms
    role: str
    own: tuple[Forms, ...] = ()
    """Its decoys, and its twin's gold."""
    others: tuple[Forms, ...] = ()
    """Other items' golds. One that is common appears more than once."""
    kin: tuple[Forms, ...] = ()
    """Golds of the same kind from the whole bank, where no other gated item has one."""
    fillers: tuple[Forms, ...] = ()
    """Options that only bring a list up to its size."""
    weight: float = 1.0
    """Differs from 1 only where one gold holds over half of its kind, and so has fewer foils."""

    @property
    def options(self) -> tuple[Forms, ...]:
        return tuple(dict.fromkeys([self.gold, *self.own, *self.others, *self.kin, *self.fillers]))


@lru_cache(maxsize=1 << 16)
def _confusable(first: Forms, second: Forms, tolerance: float) -> bool:
    a, b = value_of(first[0]), value_of(second[0])
    if a is not None and b is not None:
        return is_close(a, b, tolerance) or is_close(b, a, tolerance)
    return overlap(first, second)


def _wrong(rule: Rule, item: Item, unit: Unit, answers: Iterable[Forms]) -> tuple[Forms, ...]:
    """Those of `answers` that a right readout would not name."""
    # Under all_choices, another slot's gold is the very mistake that is looked for.
    golds = [unit.forms] if rule.kind == "all_choices" else [each.forms for each in item.units]
    return tuple(a for a in answers if not any(_confusable(a, g, item.tolerance) for g in golds))


def _own(rule: Rule, item: Item, index: int, twin: Item | None) -> tuple[Forms, ...]:
    unit, own = item.units[index], list(item.units[index].decoys)
    for other in twin.units[index : index + 1] if twin else ():
        if not any(_confusable(other.forms, decoy, item.tolerance) for decoy in own):
            own.append(other.forms)
    return _wrong(rule, item, unit, dict.fromkeys(own))


def _room(rule: Rule, item: Item, own: int) -> int:
    if rule.kind in _ONE_PICK:
        # At least one, or else a list of the family's golds would name no option but the right one.
        return max(1, rule.options - 1 - own)
    if rule.kind == "multi_select":
        return max(1, rule.options // len(item.units) - 1 - own)
    return _OPEN_FOILS


def _spread(steps: Sequence[int], count: int) -> list[int]:
    count = min(count, len(steps))
    return [steps[(2 * i + 1) * len(steps) // (2 * count)] for i in range(count)]


_Place = tuple[Item, int]


def _name(place: _Place) -> tuple[str, ...]:
    return key(place[0].units[place[1]].forms[0])


def _in_own_wording(golds: Iterable[Forms], own: Sequence[Forms]) -> Iterator[Forms]:
    """A gold that is one of the item's own foils is shown once. One that is only like it is not."""
    for gold in golds:
        alike = [forms for forms in own if _confusable(forms, gold, 0.0)]
        same = (forms for forms in alike if _confusable(forms, gold[:1], 0.0))
        yield from islice(same, 1) if alike else [gold]


def _ring(rule: Rule, places: Sequence[_Place], foils: dict[str, list[Foils]]) -> None:
    ring = sorted(places, key=lambda place: (_name(place), place[0].id))
    golds = [item.units[index].forms for item, index in ring]
    size, commonest = len(ring), max(Counter(map(_name, ring)).values())
    lopsided = 2 * commonest > size
    # Equal golds are neighbours, so a step of `commonest` or more never lands on the item's own.
    steps = range(1, size) if lopsided else range(commonest, size - commonest + 1)
    rooms = [_room(rule, item, len(foils[item.id][index].own)) for item, index in ring]
    blocks = max(commonest, min(math.ceil(size / (min(rooms) + 1)), size // 2))
    drawn = []
    for at, (item, index) in enumerate(ring):
        unit, own = item.units[index], foils[item.id][index].own
        if rule.kind in _ONE_PICK and not lopsided:
            taken = [golds[mate] for mate in range(at % blocks, size, blocks) if mate != at]
        else:
            taken = [golds[(at + step) % size] for step in _spread(steps, rooms[at])]
        others = _wrong(rule, item, unit, _in_own_wording(taken, own))
        if not others and not lopsided:  # with no foil at all, a list of every gold would pass
            onward = (golds[(at + step) % size] for step in steps)
            others = _wrong(rule, item, unit, _in_own_wording(onward, own))[:1]
        drawn.append(others)
    mean = sum(map(len, drawn)) / size
    for (item, index), others in zip(ring, drawn, strict=True):
        weight = len(others) / mean if lopsided and mean else 1.0
        foils[item.id][index] = replace(foils[item.id][index], others=others, weight=weight)


def _kinds(items: Iterable[Item]) -> dict[tuple[str, str], list[_Place]]:
    kinds: dict[tuple[str, str], list[_Place]] = {}
    for item in items:
        for index, unit in enumerate(item.units):
            kinds.setdefault((unit.role, unit.kind), []).append((item, index))
    return kinds


def _from_bank(
    rule: Rule, place: _Place, known: Foils, kin: Sequence[_Place], count: int
) -> list[Forms]:
    item, index = place
    found: list[Forms] = []
    block = sorted(key(forms[0]) for forms in (known.gold, *known.others))
    for other, at in shuffled(kin, str(block)) if count > 0 else ():
        for forms in _wrong(rule, item, item.units[index], [other.units[at].forms]):
            if not any(_confusable(forms, shown, 0.0) for shown in (*known.options, *found)):
                found.append(forms)
        if len(found) >= count:
            break
    return found


def _rings(items: Iterable[Item]) -> tuple[list[list[_Place]], set[tuple[str, int]]]:
    """A ring for each kind, and the (id, unit) of golds that are the only one of their kind."""
    by_role: dict[str, list[list[_Place]]] = {}
    alone: dict[str, list[_Place]] = {}
    for (role, _), places in _kinds(items).items():
        if len(set(map(_name, places))) > 1:
            by_role.setdefault(role, []).append(places)
        else:
            alone.setdefault(role, []).extend(places)
    for role, places in alone.items():  # they are each other's foils, or one joins another kind
        if len(set(map(_name, places))) == 1 and role in by_role:
            max(by_role[role], key=len).extend(places)
        else:
            by_role.setdefault(role, []).append(places)
    lonely = {(item.id, index) for places in alone.values() for item, index in places}
    return [ring for rings in by_role.values() for ring in rings], lonely


def foils_for(exam: Exam) -> dict[str, list[Foils]]:
    """By item, for each of its units."""
    rule, by_id = exam.family.rule, {item.id: item for item in (*exam.candidates, *exam.items)}
    foils = {
        item.id: [
            Foils(unit.forms, unit.role, _own(rule, item, index, by_id.get(item.twin)))
            for index, unit in enumerate(item.units)
        ]
        for item in exam.items
    }
    rings, lonely = _rings(exam.items)
    for places in rings:
        _ring(rule, places, foils)
    in_bank = _kinds(by_id.values())
    for item in exam.items:
        for index, unit in enumerate(item.units):
            known, kin = foils[item.id][index], in_bank[unit.role, unit.kind]
            if (item.id, index) in lonely:
                count = _room(rule, item, len(known.own))
                known = replace(
                    known, kin=tuple(_from_bank(rule, (item, index), known, kin, count))
                )
            if rule.kind in _ONE_PICK:
                spare = rule.options - len(known.options)
                fillers = _from_bank(rule, (item, index), known, kin, spare)
                known = replace(known, fillers=tuple(fillers))
            foils[item.id][index] = known
    return foils
