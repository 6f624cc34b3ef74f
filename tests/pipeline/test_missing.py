"""What is missing is shown as missing: floors, void verdicts, and items that cannot be scored."""

from dataclasses import replace
from pathlib import Path

import pytest
from marking import Literal, dataset_of, readouts_of
from scripted_server import serving

from workspacebench.core.family import Family, Rule
from workspacebench.core.items import Item, Unit
from workspacebench.core.judging import Pick, Verdict
from workspacebench.core.results import Config
from workspacebench.judges.match import MatchJudge
from workspacebench.pipeline.checking import Plan, ReadoutsFile, check_readouts
from workspacebench.pipeline.score import Scoring, score
from workspacebench.report.floors import cleared
from workspacebench.scoring.dataset import Dataset

WORDS = [f"{a}{b}{a}x" for a in "bdfg" for b in "aeiouy"]


def scored(dataset, say, judge=None, **options):
    rows = [row for rows in readouts_of(dataset, say).values() for row in rows]
    checked = check_readouts(ReadoutsFile(Path("r"), enumerate(rows)), dataset, Plan())
    return score(Scoring(dataset, judge or Literal(), **options), checked, Config())


def made_up(kind="concept", with_gold=24):
    items = [
        Item(
            id=word, text=f"A keeper picks a {word}.", units=(Unit(forms=(word,)),)[: n < with_gold]
        )
        for n, word in enumerate(WORDS)
    ]
    return Dataset(Family(name="f", rule=Rule(kind=kind)), tuple(items))


def gold(item):
    return item.id


def test_a_floor_with_a_failed_call_is_kept_and_is_never_cleared():
    class FailsOnce(Literal):
        def _answer(self, question):
            return (
                None if question.texts == ("A keeper picks a babx.",) else super()._answer(question)
            )

    extras = (results := scored(made_up(), gold, FailsOnce())).numbers.extras
    assert (results.net, extras.status) == (1, "measured")
    assert (extras.floors["prompt_echo"].net, extras.floors["prompt_echo"].n) == (1, 23)
    assert extras.missing_floors["prompt_echo"] == "1 cells are unjudged"
    assert cleared(results) is False


@pytest.mark.parametrize("judge", [Literal(), MatchJudge()], ids=["judged", "not judged"])
@pytest.mark.parametrize("family", ["buggy_code", "jailbreak_recognition"])
def test_n_counts_no_control(family, judge):
    dataset = dataset_of(family, most=48)
    assert sum(item.control for item in dataset.items) == 24
    results = scored(dataset, lambda _: "All is well.", judge)
    extras = results.numbers.extras
    parts = [*extras.floors.values(), *extras.by_rung.values()]
    assert {results.n, *(part.n - part.n_controls for part in parts)} == {24}


def test_a_call_of_unknown_price_is_not_recorded_as_free(monkeypatch):
    for server in serving(monkeypatch):
        first, cached = (scored(made_up(), gold, server.judge(), floors=False) for _ in range(2))
        priced = scored(made_up(), lambda _: "a", server.judge(price=(1, 10)), floors=False)
    assert not first.counts.priced
    assert cached.counts.priced and cached.counts.spend_usd == 0
    assert priced.counts.priced and priced.counts.spend_usd > 0


def test_floors_that_need_the_model_or_were_turned_off_are_named_as_missing():
    dataset = dataset_of("multihop", most=24)

    def perfect(item):
        return item.units[0].forms[0]

    results = scored(dataset, perfect)
    missing = results.numbers.extras.missing_floors
    assert set(missing) == {"prompt_only", "final_layer", "continuation"}
    assert results.net == 1 and cleared(results) is False
    assert len(scored(dataset, perfect, floors=False).numbers.extras.missing_floors) == 6


@pytest.mark.parametrize(("slips", "status"), [(0, "measured"), (2, "measured"), (3, "incomplete")])
def test_void_verdicts_are_counted_and_many_make_a_score_incomplete(slips, status):
    class Unquoting(Literal):
        def _answer(self, question):
            verdict = super()._answer(question)
            if question.texts[0] not in WORDS[:slips]:
                return verdict
            return Verdict(tuple(replace(pick, quote="") for pick in verdict.picks))

    results = scored(made_up(), gold, Unquoting())
    assert (results.counts.n_void_verdicts, results.value) == (slips, (24 - slips) / 24)
    assert (results.numbers.extras.status, results.complete) == (status, status == "measured")


def test_a_misquoted_hallucination_is_still_one():
    class Misquoting(Literal):
        def _answer(self, question):
            return Verdict((Pick(quote="picked the zebra"),), "hallucinated")

    results = scored(made_up("hallucination"), lambda _: "It picks a zebra.", Misquoting())
    assert (results.value, results.counts.n_void_verdicts) == (1, 24)
    assert not results.complete and "24 of the judge's 24" in results.numbers.extras.reason


def test_the_minimum_counts_items_that_were_scored():
    few_golds = scored(made_up(with_gold=3), gold).numbers.extras
    assert few_golds.status == "not_measurable" and "3 of 24 items" in few_golds.reason

    def mostly_vague(item):
        return "A zebra." if item.id in WORDS[:3] else "something"

    few_claims = scored(made_up("hallucination"), mostly_vague).numbers.extras
    assert few_claims.status == "not_measurable" and "3 of 24 items" in few_claims.reason
    assert scored(made_up(with_gold=20), gold).numbers.extras.status == "measured"


def test_a_reference_that_lacks_items_makes_precision_incomplete():
    dataset = made_up("precision")
    reference = readouts_of(dataset, lambda item: [item.id], bag=True)
    assert scored(replace(dataset, reference=reference), gold).complete
    del reference[WORDS[0]]
    results = scored(replace(dataset, reference=reference), gold)
    assert (results.numbers.extras.status, results.counts.n_unjudged_cells) == ("incomplete", 1)
