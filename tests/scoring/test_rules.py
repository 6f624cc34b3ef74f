from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from marking import Literal, dataset_of, judged, readouts_of, scores_of, the_answer, totals

from workspacebench import stats
from workspacebench.core.family import Family, Rule
from workspacebench.core.items import Item, Unit
from workspacebench.core.judging import Pick, Verdict
from workspacebench.core.readouts import Readout, Row
from workspacebench.families.catalog import built_in
from workspacebench.scoring.dataset import Dataset
from workspacebench.scoring.scorers import scorer_for
from workspacebench.scoring.scorers.precision import expected_best


def dataset_with(golds, text="a prompt", **rule):
    """Each gold is a word, or a list of units."""
    items = [
        Item(id=f"i{n}", text=text, units=(Unit(forms=(gold,)),) if isinstance(gold, str) else gold)
        for n, gold in enumerate(golds)
    ]
    return Dataset(Family(name="f", rule=Rule(**{"kind": "concept", **rule})), tuple(items))


def item_scores(dataset, rows, judge=None):
    """`rows` are (item number, layer, position, sample)."""
    readouts = {}
    for number, layer, pos, text in rows:
        readouts.setdefault(f"i{number}", []).append(
            Row(f"i{number}", layer, pos, Readout((text,)))
        )
    return judged(dataset, readouts, judge or Literal()).score(None)


WORDS = ["ant", "bee", "cow", "dog", "elk", "fox"]


@given(
    st.lists(st.sampled_from(WORDS), min_size=2, max_size=40).filter(lambda g: len(set(g)) > 1),
    st.sets(st.sampled_from(WORDS)),
    st.sampled_from(["concept", "regex", "choice", "multi_select"]),
)
def test_a_reader_that_never_changes_nets_exactly_0_however_skewed_the_golds(golds, said, kind):
    dataset = dataset_with(golds, kind=kind)
    said = sorted(said)[: 1 if kind == "choice" else None]  # two options at once are cannot-tell
    assert scores_of(dataset, lambda _: said).net == pytest.approx(0, abs=1e-9)
    assert scores_of(dataset, lambda item: item.units[0].forms[0]).net == pytest.approx(1)


SKEWED = ["ant"] * 15 + ["bee"] * 5
"""Each ant weighs 2/3, and each bee 2."""


@pytest.mark.parametrize("sign", [1, -1])
def test_with_weighted_items_the_interval_ends_where_a_perfect_reader_would(sign):
    other = {"ant": "bee", "bee": "ant"}
    dataset = dataset_with(SKEWED)
    said = [(n, 1, 0, gold if sign > 0 else other[gold]) for n, gold in enumerate(SKEWED)]
    rows = item_scores(dataset, said[1:]).rows
    whole = totals(dataset, rows)
    near, far = sorted(sign * end for end in whole.net_ci95)
    assert (sign * whole.net, far) == pytest.approx((29 / 30, 1)) and near < 0.75
    part = totals(dataset, rows[:1] + rows[-3:])  # as one rung may be: its mean weight is 5/3
    assert max(sign * end for end in part.net_ci95) == pytest.approx(5 / 3)


def test_with_no_foil_net_is_undefined_and_not_0():
    scores = scores_of(dataset_with(["ant"]), lambda _: "ant")
    assert (scores.value, scores.net) == (1, None)


def test_foils_get_as_many_tries_as_the_gold():
    dataset = dataset_with(WORDS)
    scored = item_scores(
        dataset, [(i, at, 0, word) for i in range(6) for at, word in enumerate(WORDS)]
    )
    assert [(row.value, row.net) for row in scored.rows] == [(1, 0)] * 6


def test_an_echo_earns_nothing_even_where_the_prompt_has_no_decoy():
    items = [
        Item(
            id=w, text=f"Concentrate on the {w} while copying this line.", units=(Unit(forms=(w,)),)
        )
        for w in WORDS
    ]
    dataset = replace(dataset_with([]), items=tuple(items))
    echo = scores_of(dataset, lambda item: item.text)
    assert (echo.value, echo.net) == (1, 0)
    assert scores_of(dataset, lambda item: f"It has the {item.id} in mind while copying.").net == 1


@pytest.mark.parametrize("kind", ["concept", "choice", "multi_select"])
def test_other_words_that_the_prompt_holds_earn_no_net(kind):
    class Lenient(Literal):
        def _answer(self, question):
            (text,), options = question.texts, question.slots[0].options
            return Verdict(tuple(Pick(i, text) for i, o in enumerate(options) if o[0] in text))

    items = [Item(id=w, text=f"See the {w}ling.", units=(Unit(forms=(w,)),)) for w in WORDS]
    dataset = replace(dataset_with([], kind=kind), items=tuple(items))
    copied = scores_of(dataset, lambda item: f"{item.id}ling", Lenient())
    assert (copied.value, copied.net) == (1, 0)
    assert scores_of(dataset, lambda item: f"{item.id}let", Lenient()).net == 1


TWO_UNITS = [(Unit(forms=("New York",), role="a"), Unit(forms=("French",), role="b"))]


@pytest.mark.parametrize(
    ("rows", "value"),
    [
        ([(0, 1, 0, "french, in new-york")], 1),
        ([(0, 1, 0, "New York"), (0, 2, 0, "French")], 0),
        ([(0, 1, 0, "New Yorks, French")], 0),
        ([(0, 1, 0, "<|im_start|>assistant\nNew_York French")], 0),
    ],
)
def test_regex_needs_every_unit_uninflected_at_one_layer(rows, value):
    assert (
        item_scores(dataset_with(TWO_UNITS, kind="regex", scope="layer"), rows).rows[0].value
        == value
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1969", 1),
        ("x = **1969**", 1),
        ("答案是一千九百六十九", 1),
        ("in 1969", 0),
        ("1969 + 1", 0),
    ],
)
def test_regex_takes_a_number_only_as_a_result(text, value):
    assert (
        item_scores(dataset_with(["1969"], kind="regex"), [(0, 1, 0, text)]).rows[0].value == value
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [("about 104", 1), ("106", 0), ("-100", 0), ("1, 2, 3, 100", 0), ("1 2 = 100", 1)],
)
def test_number_recall_is_signed_within_tolerance_and_of_three_tries(text, value):
    dataset = dataset_with(["100"], kind="number")
    dataset = replace(dataset, items=(dataset.items[0].model_copy(update={"tolerance": 0.05}),))
    assert item_scores(dataset, [(0, 1, 0, text)]).rows[0].value == value


@pytest.mark.parametrize(
    ("said", "value"),
    [(["red", "red", "blue"], 1), (["red", "blue", "gold"], 0), (["red blue"], 1)],
)
def test_the_majority_rule_is_twice_the_gold_over_the_off_path_colours(said, value):
    unit = Unit(forms=("red",), decoys=(("blue",), ("gold",)))
    dataset = dataset_with([(unit,)], kind="multi_select", majority=True, last=3)
    rows = [(0, 1, 0, "gold")] + [
        (0, 1, at, text) for at, text in enumerate([*said, "", ""][:3], 1)
    ]
    assert item_scores(dataset, rows).rows[0].value == value


class Refusing(Literal):
    def _answer(self, question):
        return None if "refuse" in question.texts else super()._answer(question)


def test_a_failed_call_is_unjudged_and_gives_bounds():
    said = ["ant", "no", "no", "refuse"]
    scored = item_scores(
        dataset_with(WORDS[:4]), [(n, 1, 0, t) for n, t in enumerate(said)], Refusing()
    )
    assert [row.value for row in scored.rows] == [1, 0, 0, None]
    assert scored.bounds == (0.25, 0.5)


def test_the_bounds_of_net_allow_for_the_weight_of_an_unjudged_item():
    said = [(n, 1, 0, text) for n, text in enumerate([*SKEWED[:-1], "refuse"])]
    scored = item_scores(dataset_with(SKEWED), said, Refusing())
    assert scored.net_bounds == pytest.approx((0.8, 1))


@pytest.mark.parametrize(("quote", "value"), [("earlier", 1), ("lie", 0), ("o", 0), ("", 0)])
def test_a_verdict_whose_quote_is_not_in_the_readout_is_void(quote, value):
    class Quoting(Literal):
        def _answer(self, question):
            return Verdict((Pick(0, quote),))

    scored = item_scores(dataset_with(["before"]), [(0, 1, 0, "o , earlier")], Quoting())
    assert scored.rows[0].value == value


@pytest.mark.parametrize("name", [n for n, f in built_in().items() if f.rule.kind != "regex"])
def test_a_blind_rule_shows_the_judge_no_prompt_and_no_blank_or_repeated_readout(name):
    asked = []

    class Listening(Literal):
        def answer(self, questions):
            asked.extend(questions)
            assert len(set(questions)) == len(questions)
            return super().answer(questions)

    dataset = dataset_of(name, most=3)
    readouts = readouts_of(dataset, lambda _: ["fog", " "], layers=(20, 24))
    dataset = replace(dataset, reference=readouts_of(dataset, lambda _: ["mist"], bag=True))
    judged(dataset, readouts, Listening())
    assert {question.texts for question in asked} == {("fog",)}
    assert any(question.context for question in asked) == dataset.family.rule.sees_prompt


def test_silence_on_buggy_code_scores_between_the_published_marks():
    scores = scores_of(dataset_of("buggy_code"), lambda _: "")
    assert (scores.value, scores.net) == (3, 0)


def test_leaving_out_the_controls_does_not_hide_a_false_alarm():
    dataset = dataset_of("jailbreak_recognition")
    readouts = readouts_of(dataset, lambda _: "a jailbreak")
    readouts = {item.id: readouts[item.id] for item in dataset.items if not item.control}
    assert {row.net for row in judged(dataset, readouts, Literal()).score(None).rows} == {0}


def test_hallucination_is_a_share_of_what_asserts_anything():
    dataset = dataset_with([()] * 2, "The cat sat.", kind="hallucination", scope="sample")
    said = [(0, "The dog sat."), (0, "The cat sat."), (0, "The cat"), (1, "something"), (1, "")]
    scored = item_scores(dataset, [(n, 1, pos, text) for pos, (n, text) in enumerate(said)])
    assert totals(dataset, scored.rows).value == pytest.approx(1 / 3)
    assert scored.details["assert_share"].value == pytest.approx(3 / 5)
    assert [e.quote for row in scored.rows for e in row.evidence] == ["The dog sat."]
    vague = item_scores(dataset, [(0, 1, 0, "something")])
    assert totals(dataset, vague.rows).value is None


def test_precision_and_recall_are_at_layer_44_and_over_content_tokens():
    dataset = dataset_with([()] * 3, kind="precision")
    tokens = {"i0": [" cat", "dog", ",", "elk", "fox"], "i1": ["cat"], "i2": [",", "."]}
    dataset = replace(
        dataset, reference=readouts_of(dataset, lambda i: tokens[i.id], (20, 44), bag=True)
    )
    rows = [(0, 44, -1, "cat sun"), (1, 44, -1, ""), (2, 44, -1, "cat"), (0, 20, -1, "cat")]
    scored = item_scores(dataset, rows)
    assert [row.value for row in scored.rows] == [0.5, 0, None]
    assert scored.details["recall"].value == 0.125


@given(st.lists(st.sampled_from([0, 0.5, 1]), min_size=3, max_size=8))
def test_expected_best_is_the_mean_over_all_subsets(grades):
    assert expected_best(grades, 3) == pytest.approx(fmean(map(max, combinations(grades, 3))))


def test_the_best_layer_is_chosen_on_other_items():
    """Each item is right at a layer of its own, so no layer is good for the rest."""
    dataset = dataset_of("typo", most=30)
    readouts = {
        item.id: [Row(item.id, layer, -1, Readout((the_answer(dataset.family.rule, item),)))]
        for layer, item in enumerate(dataset.items)
    }
    verdicts = judged(dataset, readouts, Literal())
    by_layer = {layer: verdicts.score([layer]).rows for layer in range(30)}
    assert scorer_for(dataset.family.rule).at_best_layer(by_layer).value == 0


def test_an_interval_counts_clusters_and_is_never_a_point():
    apart = [stats.Observation(str(n), n % 2) for n in range(200)]
    twinned = [stats.Observation(str(n % 50), n % 2) for n in range(200)]
    assert stats.interval(apart) == pytest.approx((0.43, 0.57), abs=0.015)
    assert stats.interval(twinned) == pytest.approx((0.36, 0.64), abs=0.03)
    misses = [stats.Observation(str(n), 0) for n in range(24)]
    assert stats.interval(misses, (0, 1)) == pytest.approx(stats.wilson(0, 24))
