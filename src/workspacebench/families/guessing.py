"""Ways to pick an item's gold from its options with no readout, and how well they do."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from workspacebench.core.items import Forms, Item
from workspacebench.core.seeds import seed_for
from workspacebench.text.mentions import matcher
from workspacebench.text.words import key

Words = tuple[str, ...]

_MARGIN, _SIGMAS = 0.2, 3.0


class Guess(NamedTuple):
    role: str
    way: str
    won: float
    chance: float


def gold_name(forms: Forms) -> Words:
    return key(forms[0], keep_accents=True)


def gold_pools(items: Iterable[Item]) -> dict[tuple[str, str], list[Forms]]:
    """By kind and role, the different golds."""
    pools: dict[tuple[str, str], dict[Words, Forms]] = defaultdict(dict)
    for unit in (unit for item in items for unit in item.units):
        pools[unit.kind, unit.role].setdefault(gold_name(unit.forms), unit.forms)
    return {place: list(pool.values()) for place, pool in pools.items()}


def _merit_of_gold(merits: Sequence[float]) -> float:
    """The chance of picking the first option, where the best is picked and ties are drawn."""
    return (merits[0] == max(merits)) / merits.count(max(merits))


def _blind_merits(
    options: Sequence[Forms], elsewhere: Callable[[Words], int]
) -> dict[str, list[float]]:
    names = [gold_name(forms) for forms in options]
    words = Counter(word for name in names for word in set(name))
    return {
        "the commonest gold of the other items": [elsewhere(name) for name in names],
        "the longest option": [len(forms[0]) for forms in options],
        "the shortest option": [-len(forms[0]) for forms in options],
        "the option most like the rest": [sum(words[w] - 1 for w in set(name)) for name in names],
    }


def _echo_merits(options: Sequence[Forms], prompt: str) -> dict[str, list[float]]:
    starts = {mention.option: mention.start for mention in matcher(tuple(options)).find(prompt)}
    in_prompt = set(key(prompt))
    return {
        "the option that the prompt names last": [starts.get(n, -1) for n in range(len(options))],
        "the option that the prompt names first": [
            -starts.get(n, len(prompt)) for n in range(len(options))
        ],
        "the option with most words from the prompt": [
            sum(word in in_prompt for word in key(forms[0])) / max(1, len(key(forms[0])))
            for forms in options
        ],
    }


def _guesses(items: Sequence[Item], count: int) -> Iterator[tuple[str, str, list[float]]]:
    """For each unit and each way to guess: its role, the way, and each option's merit."""
    pools = gold_pools(items)
    golds = Counter((u.role, gold_name(u.forms)) for item in items for u in item.units)
    by_group = Counter((i.group, u.role, gold_name(u.forms)) for i in items for u in i.units)
    for item, unit in ((i, u) for i in items for u in i.units if not u.own):
        own = [unit.forms, *unit.decoys]
        pool = pools[unit.kind, unit.role]
        start = seed_for(item.id) % len(pool)
        drawn = [pool[(start + step) % len(pool)] for step in range(min(count, len(pool)))]
        options = list({gold_name(forms): forms for forms in own + drawn}.values())
        options = options[: max(count, len(own))]

        def elsewhere(name: Words, role: str = unit.role, group: str = item.group) -> int:
            return golds[role, name] - by_group[group, role, name]

        merits = _blind_merits(options, elsewhere) | _echo_merits(own, item.prompt)
        yield from ((unit.role, way, each) for way, each in merits.items() if len(each) > 1)


def winning_guesses(items: Sequence[Item], options: int) -> Iterator[Guess]:
    """Those that beat chance by a wide margin, and by more than noise."""
    tries: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
    for role, way, merits in _guesses(items, options):
        tries[role, way].append(merits)
    for (role, way), each in tries.items():
        won = sum(map(_merit_of_gold, each)) / len(each)
        chance = sum(1 / len(merits) for merits in each) / len(each)
        noise = math.sqrt(chance * (1 - chance) / len(each))
        if won - chance > max(_MARGIN, _SIGMAS * noise):
            yield Guess(role, way, won, chance)
