"""The cases, the arithmetic on them, and the figures that ship."""

import json
import logging
from collections import Counter

import pytest

from benchmarks import judge_error
from workspacebench.core.errors import InputError
from workspacebench.core.judging import Pick, Verdict
from workspacebench.judges.calibration import calibrate, known_error, measuring
from workspacebench.judges.calibration.cases import RULES, TASKS, cases
from workspacebench.judges.calibration.outside import quotable
from workspacebench.judges.local import LocalJudge
from workspacebench.judges.match import MatchJudge
from workspacebench.scoring.scorers.regex import written_out
from workspacebench.stats import wilson

every_rule = pytest.mark.parametrize("rule", RULES)
STALE = "the judge or its cases changed; measure it again, as docs/judges.md says"


class Knowing(MatchJudge):
    """Passes the `choice` cases that `passes(case)` says, and leaves those for None unjudged."""

    name = "knowing"

    def __init__(self, passes, version="1"):
        self._passes, self._version = passes, version
        self._cases = {case.question: case for case in cases("choice")}

    def describe(self):
        return {"judge_model": "knowing", "prompt_version": self._version}

    def _answer(self, question):
        case = self._cases[question]
        if (passes := self._passes(case)) is None:
            return None
        return Verdict((Pick(case.golds[0], max(question.texts, key=len)),) * passes)


@every_rule
def test_each_rule_has_sixty_of_each_and_shares_none_with_tuning(rule):
    for right in (True, False):
        assert len({case.question for case in cases(rule) if case.right == right}) >= 60
    tested, tuned = ({case.question.texts for case in cases(rule, s)} for s in ("test", "tuning"))
    assert not tested & tuned


def test_every_kind_of_readout_is_built():
    built = {(case.construction, case.right) for rule in RULES for case in cases(rule)}
    assert {(kind, True) for kind in ("paraphrase", "translation", "denies_other")} <= built
    assert {
        (kind, False) for kind in ("other", "denied", "topic", "reversed", "addressed")
    } <= built


def test_the_gold_has_no_favourite_place():
    places = Counter(case.golds[0] for case in cases("choice"))
    assert max(places.values()) < places.total() / 2


def test_the_regex_rule_is_measured_as_it_is_scored():
    for case in cases("regex"):
        assert measuring.by_contract(case.question) == written_out(case.question)


@pytest.mark.parametrize(
    ("passes", "rates", "weak"),
    [
        (lambda case: case.right, (0, 0), False),
        (lambda case: True, (1, 0), True),
        (lambda case: False, (0, 1), True),
        (lambda case: case.right and case.construction != "translation", (0, 1 / 6), False),
    ],
)
def test_the_rates(passes, rates, weak):
    (error,) = calibrate(Knowing(passes), ["choice"]).values()
    assert (error.false_pass, error.false_fail) == pytest.approx(rates)
    assert error.false_fail_ci95 == wilson(round(rates[1] * 72), 72)
    assert error.false_pass_ci95 == wilson(rates[0] * 102, 102)
    assert error.weak == weak


def test_an_unjudged_case_is_no_error():
    judge = Knowing(lambda case: None if case.construction == "paraphrase" else case.right)
    (error,) = calibrate(judge, ["choice"]).values()
    assert (error.false_fail, error.n_right, error.n_unjudged) == (0, 60, 12)
    assert calibrate(Knowing(lambda case: None), ["choice"]) == {}


def test_the_figures_belong_to_one_version_of_one_judge(tmp_path, caplog):
    judge = Knowing(lambda case: case.right)
    measured = calibrate(judge, ["choice", "rubric"])
    assert measured == {"choice": known_error(judge, "choice")}
    (path,) = (tmp_path / "wsb-cache" / "calibration").glob("choice-*.json")
    counts = json.loads(path.read_text())["constructions"]
    assert sum(judged for _, _, _, judged, _ in counts) == len(cases("choice"))
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert known_error(Knowing(None, version="2"), "choice") is None
    assert caplog.text.count("`wsb calibrate`") == 1
    assert known_error(LocalJudge({"entailment": "another/model"}), "choice") is None


DAMAGE = ['{"rule": ', "null", "{}", "[]", ""]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_until_it_is_measured_again(tmp_path, damage):
    judge = Knowing(lambda case: True)
    calibrate(judge, ["choice"])
    (path,) = (tmp_path / "wsb-cache" / "calibration").glob("*.json")
    path.write_text(damage)
    with pytest.raises(InputError, match=f"damaged.*{path.name}.*wsb calibrate"):
        known_error(judge, "choice")
    calibrate(judge, ["choice"])
    assert known_error(judge, "choice").weak


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_shipped_figures_stand_in_for_a_damaged_file(tmp_path, caplog, damage):
    measured = calibrate(MatchJudge(), ["choice"])
    (path,) = (tmp_path / "wsb-cache" / "calibration").glob("*.json")
    path.write_text(damage)
    assert known_error(MatchJudge(), "choice") == measured["choice"]
    assert "damaged" in caplog.text


def test_an_unknown_rule():
    with pytest.raises(InputError, match="did you mean choice"):
        calibrate(MatchJudge(), ["choise"])


def shipped():
    judges = (LocalJudge(), MatchJudge())
    pairs = [(judge, rule) for judge in judges for rule in RULES if judge.supports(TASKS[rule])]
    return {(judge.name, rule): known_error(judge, rule) for judge, rule in pairs}


def test_the_shipped_figures_are_of_these_judges_and_no_others():
    assert [pair for pair, error in shipped().items() if error is None] == [], STALE
    assert len(list(measuring.SHIPPED.glob("*.json"))) == len(shipped()), STALE
    outside = [pair for pair, error in shipped().items() if error.source]
    assert len(list(measuring.SHIPPED.glob("outside/*.json"))) == len(outside), STALE
    assert {rule for name, rule in outside if name == "local"} >= judge_error.SETS.keys(), STALE
    for rule, found in judge_error.on_readouts().items():
        quoted = measuring.known_outside_error(LocalJudge(), rule)
        assert quoted == quotable(found, rule, judge_error.READOUTS), STALE
    assert ("match", "concept") in outside, STALE


def test_the_shipped_figures_of_match_are_what_it_gives():
    for rule, error in calibrate(MatchJudge()).items():
        path = measuring.SHIPPED / measuring.file_name(MatchJudge(), rule)
        assert measuring.Measurement.model_validate_json(path.read_text()).error == error


def test_the_docs_give_the_shipped_figures():
    page = judge_error.PAGE.read_text(encoding="utf-8")
    assert judge_error.with_tables(page) == page
