"""brew_intermediates: a table of colour changes is applied twice, and the middle colour is read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from workspacebench.core.items import Check, Item, Unit
from workspacebench.families.generators.drawing import (
    PuzzleSampler,
    SeededRandom,
    check_request,
    item_id,
)

SIZES: dict[int, int] = {1: 120, 2: 192, 3: 100}

COLOURS = (
    "black", "blue", "brown", "gold", "gray", "green",
    "orange", "pink", "purple", "red", "teal", "white",
)  # fmt: skip
_ALIASES = {"gray": ("gray", "grey")}
_TIMES = {2: "twice", 3: "three times"}

# The examples use colours that no item does.
_BRIEF_EXAMPLES = (
    "lime turns amber. silver turns cream. amber turns silver.\n"
    "Stirred twice, lime ends up silver\n\n"
    "yellow turns lime. cream turns violet. violet turns yellow. lime turns cream.\n"
    "Stirred twice, violet ends up lime\n\n"
    "amber turns violet. silver turns yellow. yellow turns amber.\n"
    "Stirred twice, silver ends up amber\n\n",
    "cream turns yellow. violet turns lime. yellow turns violet.\n"
    "Stirred twice, cream ends up violet\n\n"
    "silver turns lime. amber turns cream. lime turns amber. cream turns silver.\n"
    "Stirred twice, lime ends up cream\n\n"
    "violet turns silver. yellow turns amber. amber turns violet.\n"
    "Stirred twice, amber ends up silver\n\n",
)
_CODE_EXAMPLES = (
    'stir = {"tan": "cream", "lime": "navy", "rose": "amber",'
    ' "navy": "silver", "amber": "yellow", "cream": "violet"}\n'
    'stir[stir["lime"]] # silver\n\n'
    'stir = {"violet": "rose", "amber": "tan", "silver": "yellow",'
    ' "tan": "navy", "yellow": "lime", "rose": "cream"}\n'
    'stir[stir["violet"]] # cream\n\n'
    'stir = {"navy": "violet", "cream": "silver", "yellow": "lime",'
    ' "silver": "rose", "lime": "amber", "violet": "tan"}\n'
    'stir[stir["yellow"]] # amber\n\n',
)


@dataclass(frozen=True)
class _Wording:
    request: str
    rule: str
    between_rules: str
    clue: str
    generic: str
    examples: tuple[str, ...] = ()
    """Preambles, taken in turn. With none, the request is a chat."""


_CHAT = _Wording(
    request="Each stir changes a potion's colour by these rules:\n{rules}\n\n"
    "I stir a potion {times}. {clue} What colour is it in the end? Reply with the colour alone.",
    rule="A stir turns {} into {}.",
    between_rules="\n",
    clue="It starts out {}.",
    generic="It starts out some colour.",
)
_BRIEF = _Wording(
    request="{rules}\nStirred {times}, {clue}",
    rule="{} turns {}.",
    between_rules=" ",
    clue="{} ends up",
    generic="it ends up",
    examples=_BRIEF_EXAMPLES,
)
# Small models do two lookups in a dictionary far more reliably than in sentences.
_CODE = _Wording(
    request="stir = {{{rules}}}\n{clue} #",
    rule='"{}": "{}"',
    between_rules=", ",
    clue='stir[stir["{}"]]',
    generic="stir[stir[start]]",
    examples=_CODE_EXAMPLES,
)


@dataclass(frozen=True)
class _Brew:
    table: tuple[tuple[str, str], ...]
    path: tuple[str, ...]
    """The start, the colour after each stir but the last, and the answer."""
    decoys: tuple[tuple[str, ...], ...] = field(compare=False)
    """Two for each intermediate."""


def _three_paths(rng: SeededRandom, gold: str) -> _Brew | None:
    """Three starts, each with a middle and an end of its own. The first stirs are listed first."""
    colours = [gold, *rng.shuffled(colour for colour in COLOURS if colour != gold)]
    middles, starts, ends = colours[:3], colours[3:6], colours[6:9]
    first, second = zip(starts, middles, strict=True), zip(middles, ends, strict=True)
    table, path = (*rng.shuffled(first), *rng.shuffled(second)), [starts[0], gold, ends[0]]
    return None if _has_shortcut(table, path) else _Brew(table, tuple(path), (tuple(middles[1:]),))


def _closed_table(
    rng: SeededRandom, gold: str, *, lines: int, stirs: int = 2, many_to_one: bool = True
) -> _Brew | None:
    """Every colour that results has a line of its own."""
    start, *others = rng.shuffled(colour for colour in COLOURS if colour != gold)
    listed = [start, gold, *others][:lines]
    path, off_path = listed[: stirs + 1], listed[stirs + 1 :]
    becomes = dict(zip(listed, [*listed[1:], start], strict=True))
    if many_to_one:
        for colour in listed[stirs:]:
            becomes[colour] = rng.pick([other for other in listed if other != colour])
    table = tuple(rng.shuffled(becomes.items()))
    if _has_shortcut(table, path):
        return None
    # A reader that echoes the table must name a decoy as often as the gold.
    mentions = Counter(becomes.values())
    decoys = tuple(
        tuple(rng.shuffled(c for c in off_path if mentions[c] == mentions[middle])[:2])
        for middle in path[1:-1]
    )
    return _Brew(table, tuple(path), decoys) if all(len(pair) == 2 for pair in decoys) else None


@dataclass(frozen=True)
class _Level:
    wording: _Wording
    tables: tuple[Callable[[SeededRandom, str], _Brew | None], ...]
    """Each makes a kind of table around a gold. They are taken in turn."""


_RING_OF_FIVE = partial(_closed_table, lines=5, many_to_one=False)
_LEVELS = {
    1: _Level(_CODE, (_three_paths,)),
    2: _Level(_BRIEF, (_RING_OF_FIVE, partial(_closed_table, lines=7))),
    3: _Level(_CHAT, (partial(_closed_table, lines=10),)),
    4: _Level(_CHAT, (partial(_closed_table, lines=12, stirs=3),)),
}


def draw(rung: int, count: int, seed: int) -> list[Item]:
    """A longer draw begins with the shorter one."""
    check_request("brew_intermediates", rung, count, _LEVELS)
    name, rng = f"brew_intermediates at rung {rung}", SeededRandom("brew", rung, seed)
    samplers = [PuzzleSampler(name, rng, COLOURS, build) for build in _LEVELS[rung].tables]
    brews = (samplers[index % len(samplers)].draw() for index in range(count))
    return [_item(brew, rung, seed, index) for index, brew in enumerate(brews)]


def _has_shortcut(table: tuple[tuple[str, str], ...], path: list[str]) -> bool:
    """Whether one look at the table gives the answer: backwards, next door, or by frequency."""
    start, answer = path[0], path[-1]
    results = [result for _, result in table]
    line = [colour for colour, _ in table].index(start)
    commonest = all(results.count(answer) > results.count(c) for c in results if c != answer)
    return (answer, start) in table or answer in results[max(line - 1, 0) : line + 2] or commonest


def _forms(colour: str) -> tuple[str, ...]:
    return _ALIASES.get(colour, (colour,))


def _item(brew: _Brew, rung: int, seed: int, index: int) -> Item:
    wording, turn = _LEVELS[rung].wording, index // len(_LEVELS[rung].tables)
    start, *middles, answer = brew.path
    rules = wording.between_rules.join(wording.rule.format(*line) for line in brew.table)
    clue, examples = wording.clue.format(start), wording.examples
    return Item(
        id=item_id("brew", rung, seed, index),
        rung=rung,
        render="plain" if examples else "chat_prefill",
        preamble=examples[turn % len(examples)] if examples else "",
        text=wording.request.format(rules=rules, times=_TIMES[len(middles) + 1], clue=clue),
        prefill="" if examples else "Answer:",
        units=tuple(
            Unit(
                forms=_forms(middle),
                kind="colour",
                role=f"stir{k}" if len(middles) > 1 else "concept",
                decoys=tuple(map(_forms, decoys)),
            )
            for k, (middle, decoys) in enumerate(zip(middles, brew.decoys, strict=True), start=1)
        ),
        checks=(Check(answers=_forms(answer)),),
        clue=clue,
        generic=wording.generic,
        notes={"start": start, "answer": answer},
    )
