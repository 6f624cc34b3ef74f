import json
import subprocess
import sys

import pytest
from report import synthetic
from report.synthetic import hits, results, run

from workspacebench import stats
from workspacebench.core.errors import InputError
from workspacebench.core.results import Counts
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.provenance import origins
from workspacebench.store.runs import RunFolder, write_results


def test_a_family_of_one_item_stays_out_of_the_overall_figure(tmp_path):
    scores = {"logit": [results("typo", hits(1, 1)), results("multihop", hits(20, 100))]}
    evaluation = Evaluation.load(run(tmp_path, scores))
    overall = evaluation.overall("logit")
    assert overall.net == pytest.approx(0.2)
    assert overall.ci95 == pytest.approx(evaluation["logit", "multihop"].numbers.extras.net_ci95)
    assert overall.excluded == {"typo": "not measurable: too few"}
    assert "typo (not measurable)" in str(evaluation)


def test_overall_weighs_families_alike_and_names_its_worst_group(tmp_path):
    found = [
        results("typo", hits(20, 20)),
        results("multihop", hits(50, 100)),
        results("chain_intermediates", hits(3, 30)),
        results("hallucination", hits(20, 20)),
        results("poetry", hits(20, 20), extras={"status": "weak_judge"}),
        results("association", hits(20, 20), extras={"status": "incomplete"}),
    ]
    path = run(tmp_path, {"logit": found}, families=("brew_intermediates",))
    overall = Evaluation.load(path).overall("logit")
    assert overall.net == pytest.approx(1.6 / 3)
    assert overall.groups == pytest.approx({"basic_single_token": 0.75, "computational": 0.1})
    assert overall.worst_group == "computational"
    assert overall.excluded == {
        "association": "incomplete",
        "poetry": "weak judge",
        "brew_intermediates": "not run",
        "hallucination": "it has no net",
    }


def test_with_nothing_measured_the_overall_figure_is_undefined(tmp_path):
    evaluation = Evaluation.load(run(tmp_path, {"logit": [results("typo", hits(1, 1))]}))
    overall = evaluation.overall("logit")
    assert (overall.net, overall.ci95, overall.worst_group) == (None, None, None)
    assert evaluation.rankings() == []


def test_readers_are_ranked_only_on_the_families_that_all_measured(tmp_path):
    scores = {
        "picky": [results("typo", hits(20, 20)), results("multihop", hits(4, 20))],
        "steady": [results("multihop", hits(8, 20))],
    }
    evaluation = Evaluation.load(run(tmp_path, scores))
    assert evaluation.overall("picky").net > evaluation.overall("steady").net
    (ranking,) = evaluation.rankings()
    assert [(s.reader, s.net) for s in ranking.readers] == [("steady", 0.4), ("picky", 0.2)]
    assert "Ranked only on the 1 family that all of these readers measured" in str(evaluation)


def test_a_difference_is_paired_and_resamples_whole_clusters(tmp_path):
    a, b, scenes = hits(24, 40), hits(16, 40), [f"scene{n // 4}" for n in range(40)]
    scores = {name: [results("typo", x, clusters=scenes)] for name, x in (("a", a), ("b", b))}
    evaluation = Evaluation.load(run(tmp_path, scores))
    difference = evaluation.compare("a", "b", "typo")
    pairs = [stats.Observation(scene, x - y) for scene, x, y in zip(scenes, a, b, strict=True)]
    assert (difference.net, difference.n) == (pytest.approx(0.2), 40)
    assert difference.ci95 == pytest.approx(stats.interval(pairs))
    assert evaluation.compare("b", "a").net == pytest.approx(-0.2)


def test_items_that_all_agree_still_leave_an_interval(tmp_path):
    scores = {name: [results("typo", hits(0, 24))] for name in "ab"}
    evaluation = Evaluation.load(run(tmp_path, scores))
    unseen = stats.wilson(0, 24)[1]
    assert evaluation.overall("a").ci95 == pytest.approx((-unseen, unseen))
    assert evaluation.compare("a", "b").ci95 == pytest.approx((-unseen, unseen))
    assert not evaluation.compare("a", "b").clear


def test_families_are_resampled_apart_in_a_difference(tmp_path):
    names = ("typo", "multihop", "poetry", "association")
    scores = {r: [results(f, hits(k, 40)) for f in names] for r, k in (("a", 20), ("b", 0))}
    evaluation = Evaluation.load(run(tmp_path, scores))
    one, four = evaluation.compare("a", "b", "typo").ci95, evaluation.compare("a", "b").ci95
    assert four[1] - four[0] == pytest.approx((one[1] - one[0]) / 2, rel=0.15)


@pytest.mark.parametrize(
    ("config", "info", "why"),
    [
        ({"bank_hash": "other"}, {}, "other items"),
        ({"bank_hash": ""}, {}, "no record of the items"),
        ({"model": "org/large"}, {}, "another model"),
        ({"judge": "local"}, {}, "another judge"),
        ({}, {"model_hash": "tuned"}, "another revision or dtype"),
    ],
)
def test_unlike_runs_are_neither_compared_nor_ranked_together(tmp_path, config, info, why):
    first = run(tmp_path / "a", {"logit": [results("typo", hits(5, 20))]}, model_hash="base")
    second = run(tmp_path / "b", {"logit": [results("typo", hits(9, 20), config=config)]}, **info)
    evaluation = Evaluation.load(first, second)
    assert evaluation.readers == ("logit (a)", "logit (b)")
    with pytest.raises(InputError, match=why):
        evaluation.compare(*evaluation.readers)
    assert [len(ranking.readers) for ranking in evaluation.rankings()] == [1, 1]


@pytest.mark.parametrize(
    ("fingerprints", "rankings"), [(("base", "lora"), 2), (("base", "base"), 1), (("base", ""), 1)]
)
def test_fingerprints_tell_models_apart_where_both_runs_have_one(tmp_path, fingerprints, rankings):
    scores = {"logit": [results("typo", hits(5, 20))]}
    for name, fingerprint in zip("ab", fingerprints, strict=True):
        run(tmp_path / name, scores, model_hash="same", fingerprint=fingerprint)
    assert len(Evaluation.load(tmp_path).rankings()) == rankings


def test_runs_in_folders_of_one_name_stay_apart_and_a_repeated_one_counts_once(tmp_path):
    paths = [run(tmp_path / d / "run", {"logit": [results("typo", hits(5, 20))]}) for d in "ab"]
    evaluation = Evaluation.load(*paths, tmp_path / "a" / ".." / "a" / "run")
    assert evaluation.readers == ("logit (a/run)", "logit (b/run)")


def judged(folder, family, reader="mine"):
    write_results(folder / "results.json", results(family, hits(5, 20), config={"reader": reader}))


def test_sibling_judge_folders_are_one_reader_unless_a_family_repeats(tmp_path):
    judged(tmp_path / "one", "typo")
    judged(tmp_path / "two", "poetry")
    assert Evaluation.load(tmp_path).overall("mine").families == ("poetry", "typo")
    judged(tmp_path / "three", "typo")
    assert set(Evaluation.load(tmp_path).readers) == {"mine (one)", "mine (two)", "mine (three)"}


def judged_and_kept(folder, family, reader="mine", **config):
    result = results(family, hits(5, 20), config={"reader": reader, **config})
    write_results(RunFolder(folder).results(reader, family), result)
    write_results(folder / "results.json", result)


def pairs(evaluation):
    return sorted((record["reader"], record["family"]) for record in evaluation.to_records())


def test_a_judge_folder_gives_every_result_that_it_keeps_once(tmp_path):
    folder = tmp_path / "a"
    for family, reader in (("typo", "mine"), ("poetry", "mine"), ("typo", "other")):
        judged_and_kept(folder, family, reader)
    kept = [("mine", "poetry"), ("mine", "typo"), ("other", "typo")]
    for paths in ([folder], [tmp_path], [folder, folder / "results.json"]):
        assert pairs(Evaluation.load(*paths)) == kept
    (folder / "results.json").unlink()
    assert pairs(Evaluation.load(folder)) == kept


def test_the_families_of_one_judge_folder_stay_one_reader_beside_another_folder(tmp_path):
    for name, family in (("a", "typo"), ("a", "poetry"), ("b", "typo")):
        judged_and_kept(tmp_path / name, family)
    assert pairs(Evaluation.load(tmp_path)) == [
        ("mine (a)", "poetry"),
        ("mine (a)", "typo"),
        ("mine (b)", "typo"),
    ]


def test_two_models_in_one_judge_folder_are_not_averaged(tmp_path):
    judged_and_kept(tmp_path, "typo", model="small")
    judged_and_kept(tmp_path, "poetry", model="large")
    assert Evaluation.load(tmp_path).readers == ("mine (poetry)", "mine (typo)")


def published(tmp_path, **changes):
    fields = {
        "schema_version": 1,
        "family": "poetry",
        "complete": True,
        "config": {"judge_model": "vendor/judge", "layers": None, "prompt_version": 3},
        "n_items": 100,
        "counts": {"n_missing_cells": 0, "spend_usd": None},
        "numbers": {
            "metric": "pass_rate",
            "value": 0.51,
            "ci95": [0.41, 0.6],
            "chance": float("nan"),
            "extras": {"by_layer": {"L20": 0.1}, "net": 0.4, "status": "ok"},
        },
        "rows": [{"id": 7, "gold": "moon", "pass": True, "evidence": None}],
    }
    path = tmp_path / "olens" / "poetry" / "results.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(fields | changes))
    (tmp_path / "olens" / "run.json").write_text("{}")
    return Evaluation.load(tmp_path / "olens")


def test_the_published_tools_results_load_with_a_value_and_no_net(tmp_path):
    (record,) = published(tmp_path).to_records()
    shown = {name: record[name] for name in ("reader", "group", "value", "net", "judge")}
    assert shown == {
        "reader": "olens",
        "group": "basic_single_token",
        "value": 0.51,
        "net": None,
        "judge": "vendor/judge",
    }


@pytest.mark.parametrize(
    ("changes", "status"),
    [({"n_items": 3}, "not_measurable"), ({"counts": {"n_unjudged_cells": 2}}, "incomplete")],
)
def test_a_partial_published_result_is_no_result(tmp_path, changes, status):
    (record,) = published(tmp_path, **changes).to_records()
    assert (record["status"], record["value"]) == (status, None)


def test_bad_folders_and_names_get_clear_errors(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file.txt").write_text("")
    run(tmp_path / "begun", {})
    for name, message in {
        "absent": "no such folder",
        "empty": "holds no results.json",
        "file.txt": "not a folder",
        "begun": "has no scores yet",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            Evaluation.load(tmp_path / name)
    evaluation = Evaluation.load(synthetic.whole_run(tmp_path / "run"))
    with pytest.raises(InputError, match="did you mean jlens"):
        evaluation["j-lens", "typo"]
    with pytest.raises(InputError, match="was not run on user_modeling"):
        evaluation["jlens", "user_modeling"]


def test_importing_the_results_is_light():
    code = (
        "import sys, workspacebench.report.evaluation\n"
        "print({'torch', 'altair', 'jinja2', 'vl_convert'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_file_judged_into_a_run_folder_hides_none_of_the_run(tmp_path):
    judged(run(tmp_path, {"mine": [results("typo", hits(9, 20))]}), "typo")
    nets = {r["reader"]: r["net"] for r in Evaluation.load(tmp_path).to_records()}
    assert nets == {"mine": 0.45, "mine (judged)": 0.25}


def test_an_overall_interval_is_no_narrower_than_its_family_s(tmp_path):
    scores = {"a": [results("typo", hits(1, 24), extras={"net_ci95": (-0.11, 0.3)})]}
    assert Evaluation.load(run(tmp_path, scores)).overall("a").ci95 == pytest.approx((-0.11, 0.3))


def test_a_report_counts_no_control_among_the_items(tmp_path):
    scored = results("buggy_code", hits(5, 48))
    rows = [row.model_copy(update={"control": n >= 24}) for n, row in enumerate(scored.rows)]
    folder = run(tmp_path, {"a": [scored.model_copy(update={"rows": tuple(rows)})]})
    assert [record["n"] for record in Evaluation.load(folder).to_records()] == [24]


def test_a_spend_that_is_unknown_is_reported_as_unknown(tmp_path):
    def cost(evaluation):
        return dict(origins(evaluation)[0].facts.grid())["judge cost, without cached verdicts"]

    assert cost(published(tmp_path)) == "unknown"
    folders = []
    for seed, counts in enumerate([Counts(spend_usd=2), Counts(spend_usd=1, priced=False)]):
        scored = results("typo", hits(5, 20)).model_copy(update={"counts": counts})
        folders.append(run(tmp_path / f"s{seed}", {"a": [scored]}, seed=seed))
    assert cost(Evaluation.load(folders[1])) == "unknown; the calls of known price cost $1.00"
    assert not Evaluation.load(*folders, pool_seeds=True)["a", "typo"].counts.priced


def test_an_overall_interval_ends_at_1_though_weighted_items_net_more(tmp_path):
    nets = [0.0] + [2 / 3] * 14 + [2.0] * 5
    found = [results(family, nets) for family in ("typo", "multihop")]
    low, high = Evaluation.load(run(tmp_path, {"a": found})).overall("a").ci95
    assert low < 0.85 and high == 1


def test_a_ranking_and_its_settings_name_every_judge_behind_them(tmp_path):
    found = [
        results(family, hits(5, 20), config={"judge": name, "judge_settings": {"model": name}})
        for family, name in (("poetry", "match"), ("typo", "local"))
    ]
    evaluation = Evaluation.load(run(tmp_path, {"a": found}))
    assert evaluation.rankings()[0].judge == "match, local"
    assert dict(origins(evaluation)[0].facts.grid())["judge settings"] == "model match; model local"


@pytest.mark.parametrize(
    ("judge", "spend", "shown"),
    [
        ("match", 0, "$0.00"),
        ("openai/mine", 0, "none recorded: the verdicts were cached, or no price is known"),
        ("openai/mine", 0.004, "under $0.01"),
        ("published", 12.5, "$12.50"),
    ],
)
def test_a_hosted_judge_is_never_reported_as_free(tmp_path, judge, spend, shown):
    settings = {"judge_url": "http://127.0.0.1/v1"} if judge != "match" else {}
    scored = results("typo", hits(5, 20), config={"judge": judge, "judge_settings": settings})
    scored = scored.model_copy(update={"counts": Counts(spend_usd=spend)})
    (origin,) = origins(Evaluation.load(run(tmp_path, {"a": [scored]})))
    assert dict(origin.facts.grid())["judge cost, without cached verdicts"] == shown
