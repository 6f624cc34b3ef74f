from collections import Counter

import pytest
import toy_world as toy

from workspacebench.adapt import search, sources
from workspacebench.adapt.card import shortfall_of
from workspacebench.adapt.examples import gold_named
from workspacebench.adapt.pool import Pool, size_of
from workspacebench.adapt.renderings import changed, renderings_for
from workspacebench.core.family import Bank
from workspacebench.core.seeds import seed_for
from workspacebench.families import catalog
from workspacebench.families.lint import lint
from workspacebench.families.splits import splits_of
from workspacebench.pipeline import tiers


def filled(bank, passes, target=40, tries=400):
    pool = Pool(bank.family, toy.deciding(passes), target)
    bank_sources = sources.bank_sources(pool, bank, renderings_for(chat_template=True))
    generator_sources = (
        sources.generator_sources(bank_sources, tries) if bank.family.generator else []
    )
    search.fill(pool, [*bank_sources, *generator_sources], tries)
    return pool


def kept(pool):
    return [item for candidate in pool.chosen for item in candidate.items]


def rungs(pool):
    return Counter(item.rung for item in kept(pool))


def at_rates(rates):
    return lambda item: seed_for(item.id) % 1000 < 1000 * rates.get(item.rung, 0)


def chains():
    return catalog.load_family("chain_intermediates")


def ladder(**counts):
    numbers = iter(range(400))
    return toy.bank(
        *(toy.item(next(numbers), rung=int(r[1:])) for r, n in counts.items() for _ in range(n))
    )


@pytest.mark.parametrize(
    ("rates", "rung"),
    [({1: 1, 3: 1, 4: 0.7}, 4), ({1: 1, 3: 1}, 3), ({1: 1, 3: 0.5}, 3), ({1: 0.6}, 1)],
)
def test_the_bank_is_of_the_hardest_rung_that_the_model_can_do(rates, rung):
    assert rungs(filled(chains(), at_rates(rates))) == {rung: 40}


@pytest.mark.parametrize(("lucky", "rung"), [(1, 3), (0, 1)])
def test_one_pass_in_the_probe_earns_a_rung_more_tries(lucky, rung):
    seen = []

    def passes(item):
        if item.rung != 3 or "rendering" in item.notes:
            return item.rung == 1
        seen.append(item)
        return not lucky < len(seen) <= tiers.PROBE

    assert rungs(filled(ladder(r3=60, r1=60), passes)) == {rung: 40}


def test_easier_rungs_are_not_tried_when_a_hard_one_will_do():
    assert {c.variant.rung for c in filled(chains(), at_rates({1: 1, 3: 0.5})).tried} == {3}


def test_a_generator_draws_past_the_built_in_items_and_none_twice():
    pool = filled(chains(), at_rates({1: 1}), target=200, tries=250)
    assert len(kept(pool)) == 104  # every puzzle that the rung has
    assert {candidate.variant.origin for candidate in pool.chosen} == {"bank", "generator"}
    assert not [p for p in lint(Bank(pool.family, tuple(kept(pool)))) if p.level == "error"]


def test_a_generator_is_not_drawn_on_for_what_guessing_would_pass():
    brews = catalog.load_family("brew_intermediates")
    pool = filled(brews, at_rates({1: 0.25}), target=100, tries=1000)
    assert 0 < len(kept(pool)) < 100 and pool.gated < 1000
    assert {candidate.variant.origin for candidate in pool.tried} == {"bank"}


def test_the_budget_holds_and_the_card_says_so():
    pool = filled(chains(), at_rates({}), tries=50)
    assert (pool.gated, kept(pool)) == (50, [])
    assert shortfall_of(pool, 50) == "40 short: the 50 tries are spent"


def test_an_item_is_kept_in_one_rendering_only():
    pool = filled(ladder(r3=12), lambda item: True)
    assert len({item.text for item in kept(pool)}) == len(kept(pool)) == 12
    assert shortfall_of(pool, 400) == "28 short: no candidates are left"


def test_an_item_keeps_its_split_in_another_rendering():
    bank = ladder(r3=30)
    items = kept(filled(bank, lambda item: "rendering" in item.notes))
    splits = {id.split(".")[0]: split for id, split in splits_of(items).items()}
    assert splits == splits_of(bank.items)


def test_examples_lower_the_rung_and_show_no_gold_or_answer_of_the_bank():
    bank = toy.bank(
        *(changed(i, units=[{"forms": i.checks[0].answers}]) for i in ladder(r3=40).items)
    )
    family = bank.family.model_copy(
        update={"gate": bank.family.gate.model_copy(update={"target_in_continuation": True})}
    )
    pool = filled(Bank(family, bank.items), lambda item: item.preamble.count("\n") > 1)
    assert rungs(pool) == {2: 35}
    assert not gold_named(kept(pool), "".join(item.preamble for item in kept(pool)))


def test_an_item_that_another_shows_as_an_example_is_refused_in_any_rendering():
    items = [changed(i, units=[{"forms": i.checks[0].answers}]) for i in ladder(r1=30).items]
    gate = toy.FAMILY.gate.model_copy(update={"target_in_continuation": True})
    bank = Bank(toy.FAMILY.model_copy(update={"gate": gate}), tuple(items))
    pool = Pool(bank.family, toy.deciding(lambda item: True), 40)
    as_written, with_examples = sources.bank_sources(pool, bank, {})
    pool.add(with_examples.take(1), with_examples.last_check)
    pool.add(as_written.take(30), as_written.last_check)
    assert Counter(c.rejection.reason for c in pool.tried if c.rejection) == {"gold_in_examples": 5}


def test_items_that_a_habit_passes_are_withheld():
    same = [changed(toy.item(n), checks=[{"answers": ["Paris"]}]) for n in range(25)]
    bank = toy.bank(*same, *map(toy.item, range(25, 60)))
    pool = filled(bank, lambda item: item.checks[0].answers == ("Paris",))
    assert size_of(pool.passed) >= 25 and not kept(pool)
    assert "a model that always says so passes" in shortfall_of(pool, 400)


def test_an_item_with_a_lint_error_never_reaches_the_gates():
    leaky = changed(
        toy.item(0), text=f"{toy.fact(0)[0]}, from {toy.fact(0)[1]}, has its capital at"
    )
    pool = filled(toy.bank(leaky), lambda item: True)
    assert (pool.gated, {c.rejection.reason for c in pool.tried}) == (0, {"leak"})


@pytest.mark.parametrize("counts", [{"r3": 45, "r1": 60}, {"r3": 20, "r2": 25, "r1": 60}])
def test_a_full_run_reads_every_item_of_the_bank(counts):
    pool = filled(ladder(**counts), lambda item: "." not in item.id, target=100, tries=1000)
    bank = Bank(pool.family, tuple(kept(pool)), "adapted")
    decisions = tiers.select(bank, tiers.Tier(), toy.deciding(lambda item: True))
    assert len(decisions) == 45 and all(decision.kept for decision in decisions)
    assert "a run would not read easier items" in shortfall_of(pool, 1000)
