"""Readouts that read nothing, scored by the same rule as a reader's."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from workspacebench.core.items import Item
from workspacebench.core.judging import Judge
from workspacebench.core.readouts import Readout, Row
from workspacebench.core.results import FloorName, Scores
from workspacebench.core.seeds import digest, shuffled
from workspacebench.pipeline.tiers import QUICK_ITEMS, first_items, twin_groups
from workspacebench.scoring import rules
from workspacebench.scoring.exam import Exam, Sheet
from workspacebench.scoring.foils import foils_for
from workspacebench.store.spool import Derived


def sample_of(items: Sequence[Item]) -> tuple[Item, ...]:
    """The items that a floor is measured on where it costs a model's time, or money."""
    groups = sorted(twin_groups(items), key=lambda group: digest("floor", group[0].id))
    chosen = {item.id for group in first_items(groups, QUICK_ITEMS) for item in group}
    return tuple(item for item in items if item.id in chosen)


def _saying(exam: Exam, sheet: Sheet, text: Callable[[Item], str]) -> Sheet:
    """One sample for each item, at its last read position in every layer."""
    said = {}
    for item in exam.items:
        rows = sheet.get(item.id, ())
        last = max((row.pos for row in rows), default=0)
        readout = Readout(samples=(text(item),))
        said[item.id] = [Row(item.id, at, last, readout) for at in sorted({r.layer for r in rows})]
    return said


def prompt_echo(exam: Exam, sheet: Sheet) -> Sheet:
    return _saying(exam, sheet, lambda item: f"{item.prompt}\n{item.assistant}".strip())


def lucky_guess(exam: Exam, sheet: Sheet) -> Sheet:
    """Names the option that is most often the gold of other items, or else one at random."""
    rule, foils = exam.family.rule, foils_for(exam)
    golds = Counter((unit.role, unit.forms[0]) for item in exam.items for unit in item.units)

    def guess(item: Item) -> str:
        names: dict[str, str] = {}
        for unit in foils[item.id]:
            options = shuffled((forms[0] for forms in unit.options), "guess", item.id, unit.role)
            # Every foil is some other item's gold once, so only more than that tells anything.
            seen = {n: max(1, golds[unit.role, n] - (n == unit.gold[0])) for n in options}
            names[unit.role] = max(seen, key=seen.__getitem__)
        text = rule.statement or ", ".join(names.values())
        for role, name in names.items() if rule.statement else ():
            text = text.replace(f"{{{role}}}", name)
        return text

    return _saying(exam, sheet, guess)


def _shuffled_readouts(exam: Exam, sheet: Sheet) -> Sheet:
    """Each item has the readouts of the next in a ring that is not of its own cluster."""
    ring = shuffled((item for item in exam.items if sheet.get(item.id)), "shuffled floor")
    donors: dict[str, str] = {}
    for at, item in enumerate(ring):
        following = (ring[(at + step) % len(ring)] for step in range(1, len(ring)))
        if donor := next((other for other in following if other.group != item.group), None):
            donors[item.id] = donor.id

    def borrowed(id: str) -> list[Row]:
        theirs: dict[int, list[Readout]] = {}
        for row in sorted(sheet[donors[id]], key=lambda row: row.pos):
            theirs.setdefault(row.layer, []).append(row.readout)
        rows, taken = [], Counter[int]()
        for row in sorted(sheet[id], key=lambda row: -row.pos):  # the two ends line up
            if readouts := theirs.get(row.layer):
                readout = readouts[-1 - taken[row.layer] % len(readouts)]
                rows.append(Row(id, row.layer, row.pos, readout))
                taken[row.layer] += 1
        return rows

    return Derived(donors, borrowed)


def score_floors(
    exam: Exam, sheet: Sheet, judge: Judge, produced: Mapping[FloorName, Sheet]
) -> dict[FloorName, Scores]:
    """`produced` has the floors that need the model: `prompt_only` and `final_layer`."""
    rule = exam.family.rule
    by_words = judge.name == "local" and rule.kind in ("concept", "regex")
    sampled = replace(exam, items=sample_of(exam.items))
    exam = exam if by_words or judge.is_free(rules.task(rule)) else sampled
    sheets: dict[FloorName, Sheet] = {
        "prompt_echo": prompt_echo(exam, sheet),
        "shuffled": _shuffled_readouts(exam, sheet),
        **produced,
    }
    if rules.is_keyed(rule):
        sheets["lucky_guess"] = lucky_guess(exam, sheet)
    floors = {}
    for name, floor in sheets.items():
        judged = rules.apply_rule(sampled if name == "prompt_only" else exam, floor, judge)
        if any(floor.values()) and not judged.unjudged_cells:
            floors[name] = rules.scores(rule, judged.mark(None).rows)
    return floors
