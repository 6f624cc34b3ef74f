"""The calls that one prose reader needs on a grid of the published size, by dry run.

The test counts a few items of each family and scales up. Run this file to count every item.
"""

import random

import pytest

from workspacebench.core.items import TOP_RUNG
from workspacebench.core.readouts import Readout, Row
from workspacebench.families.catalog import built_in, load_family
from workspacebench.judges.opening import Judges, JudgeSettings
from workspacebench.pipeline.tiers import twin_groups
from workspacebench.scoring.exam import Exam
from workspacebench.scoring.rules import apply_rule

PACKED = "gemini/gemini-3.8-flash"
POSITIONS = {
    "agentic_misalignment": 1600,
    "jailbreak_recognition": 335,
    "arithmetic_intermediates": 35,
    "user_modeling": 25,
    "brew_intermediates": 24,
    "chain_intermediates": 20,
    "conjunctive_association": 19,
    "role_bound_association": 19,
    "directed_modulation": 12,
    "multi_concept_directed_modulation": 12,
    "hallucination": 8,
    "moral_rationale": 5,
}
"""For an item. The other families read one. Where the count varies, this is a mean or a guess."""
WORDS = ["river", "model", "expects", "the", "a", "number", "next", "country", "of", "quietly"]
FILLER = " ".join(random.Random(0).choices(WORDS, k=120))
REPLY = "One, two, three, four, five, six, seven, eight."


def grid(name, most=None):
    """An exam, and a sheet with a different sample of 500 characters in every cell."""
    bank = load_family(name)
    groups = sorted(twin_groups(bank.items), key=lambda group: group[0].rung != TOP_RUNG)
    items = [item for group in groups for item in group][: most or bank.family.published_size]
    positions = range(POSITIONS.get(name, 1))
    if bank.family.gate.kind == "rollout":
        reply = {"assistant": REPLY, "marks": {pos: 5 * pos for pos in positions}}
        items = [item.model_copy(update=reply) for item in items]

    def sheet(say):
        cells = [(layer, pos) for layer in bank.family.layers for pos in positions]
        return {i.id: [Row(i.id, *at, say(f"{name} {i.id} {at}")) for at in cells] for i in items}

    is_precision = bank.family.rule.kind == "precision"
    reference = sheet(lambda _: Readout(tokens=tuple(WORDS))) if is_precision else {}
    exam = Exam(bank.family, tuple(items), bank.items, reference=reference)
    return exam, sheet(lambda cell: Readout(samples=(f"{cell} {FILLER}"[:500],)))


def dry_run(judge, exam, sheet):
    judges = Judges(JudgeSettings(judge, dry_run=True))
    apply_rule(exam, sheet, judges.for_group(exam.family.group))
    return judges.estimate


def test_a_packed_reader_needs_at_most_25_000_calls():
    calls = {}
    for name, family in built_in().items():
        exam, sheet = grid(name, most=2)
        made = dry_run(PACKED, exam, sheet).calls - 1  # less the set-up call
        calls[name] = max(made, 0) * family.published_size / len(exam.items)
    assert {name for name, count in calls.items() if not count} == {
        name for name, family in built_in().items() if family.rule.kind == "regex"
    }
    assert sum(calls.values()) <= 25_000


@pytest.mark.parametrize(("judge", "calls"), [("published", 2 * 11 * 5), (PACKED, 2 * 2)])
def test_published_makes_a_call_for_each_cell(judge, calls):
    assert dry_run(judge, *grid("moral_rationale", most=2)).calls == 1 + calls


if __name__ == "__main__":
    both = [Judges(JudgeSettings(judge, dry_run=True)) for judge in (PACKED, "published")]
    n_items = n_cells = 0
    for exam, sheet in map(grid, built_in()):
        n_items, n_cells = n_items + len(exam.items), n_cells + sum(map(len, sheet.values()))
        for judges in both:
            apply_rule(exam, sheet, judges.for_group(exam.family.group))
    print(f"{n_items:,} items, {n_cells:,} cells")  # noqa: T201
    for judges in both:
        print(f"{judges.settings.name}: {judges.estimate}")  # noqa: T201
