"""Missing floors, void verdicts and incomplete results, in everything that shows a score."""

import csv
import html
import io
import json
import re

import pytest
from marking import dataset_of
from report.synthetic import hits, results, run

from workspacebench.core.results import Counts, JudgeError
from workspacebench.pipeline.status import status_of
from workspacebench.report import charts, claims, details, drawing, writing
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.gains_table import gains_tables
from workspacebench.scoring.scorers.hallucination import Hallucination

LOW = {"value": 0.1, "net": 0.0}
FLOORS = {"floors": {"shuffled": LOW, "prompt_echo": LOW}}
MISSING = {"prompt_only": "it needs the model", "prompt_echo": "1 cell is unjudged"}
SCORE = ".90 [.84, .95]"
TEXTS = ("terminal", "summary.md", "report.html", "scores.md", "scores.tex", "scores.csv")
OVERALL = ("overall.md", "overall.tex", "overall.csv")


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """The figures take seconds, and are checked here by their specs."""
    monkeypatch.setattr(drawing, "_run", lambda jobs: [drawing.Drawing(error="off")] * len(jobs))


def typo(extras, **counts):
    result = results("typo", hits(90, 100), extras={"net_ci95": (0.84, 0.95)} | extras)
    return result.model_copy(update={"counts": Counts(**counts)})


def evaluated(path, **by_reader):
    return Evaluation.load(run(path, {reader: [each] for reader, each in by_reader.items()}))


def outputs(evaluation, folder):
    files = writing.export(evaluation, folder)
    writing.write_summary(evaluation, folder / "summary.md")
    writing.write_report(evaluation, folder / "report.html")
    texts = {path.name: path.read_text() for path in [*files, folder / "summary.md"]}
    page, _, _downloads = (folder / "report.html").read_text().partition('<script id="data"')
    return texts | {"terminal": str(evaluation), "report.html": html.unescape(page)}


def test_a_score_above_all_its_floors_has_no_mark(tmp_path):
    evaluation = evaluated(tmp_path, a=typo(FLOORS))
    (record,) = evaluation.to_records()
    assert (record["clears_floors"], record["missing_floors"], record["caveats"]) == (True, "", "")
    for name, text in outputs(evaluation, tmp_path / "out").items():
        assert not any(mark in text for mark in ("†", "‡", "§", "dagger")), name


def test_a_missing_floor_is_named_everywhere_and_never_cleared(tmp_path):
    lacking = typo(FLOORS | {"missing_floors": MISSING})
    evaluation = evaluated(tmp_path, lacking=lacking, whole=typo(FLOORS))
    texts = outputs(evaluation, tmp_path / "out")
    for name in (*TEXTS, *OVERALL):
        named = "prompt only (it needs the model), prompt echo (1 cell is unjudged)"
        assert f"lacking on typo: {named}" in texts[name], name
    assert f"{SCORE}†‡" in texts["terminal"]
    assert f"| {SCORE}†‡ floor .00 | {SCORE} floor .00 |" in texts["scores.md"]
    assert rf"{SCORE}$^\dagger$$^\ddagger$ & {SCORE} \\" in texts["scores.tex"]
    assert [row[2] for row in evaluation.tables()[-1].grid()[1:]] == ["0 of 1‡", "1 of 1"]
    assert "clears its floors: 0 of 1" in claims.notes(evaluation)[0].text

    ranked = csv.DictReader(io.StringIO(texts["overall.csv"]))
    assert [row["n_clearing_floors"] for row in ranked] == ["0", "1"]
    records = [(r["net"], r["clears_floors"], r["missing_floors"]) for r in evaluation.to_records()]
    assert records == [(0.9, False, "prompt_only prompt_echo"), (0.9, True, "")]

    labels = [row[0] for row in details.tables(evaluation.entries[0])[0].grid()[2:]]
    assert labels == ["floor: shuffled", "floor: prompt echo‡", "floor: prompt only‡"]
    (figure,) = charts.by_family(evaluation)
    assert [datum["marks"] for datum in figure.spec["datasets"]["rows"]] == ["†‡", ""]
    assert figure.spec["title"]["subtitle"][-1].startswith("‡ Floors are missing")
    (figure,) = charts.ranked(evaluation, evaluation.rankings()[0])
    assert [datum["label"] for datum in figure.spec["datasets"]["rows"]] == [".90‡", ".90"]
    subtitle = " ".join(figure.spec["title"]["subtitle"])
    assert "cleared: lacking 0 of 1, whole 1 of 1. ‡ Floors are missing" in subtitle


def test_the_table_of_gains_keeps_the_marks(tmp_path):
    evaluation = evaluated(tmp_path, a=typo({"floors": {"continuation": LOW}}, n_void_verdicts=7))
    (table,) = gains_tables(evaluation)
    assert table.grid()[1][1] == "a§" and "7 void verdicts" in table.notes[0]


@pytest.mark.parametrize("status", ["incomplete", "weak_judge"])
def test_a_result_that_is_not_measured_still_names_its_missing_floors(tmp_path, status):
    evaluation = evaluated(tmp_path, a=typo({"status": status, "missing_floors": MISSING}))
    assert "prompt only (it needs the model)" in str(evaluation)
    assert evaluation.to_records()[0]["clears_floors"] is False


def test_a_rate_where_lower_is_better_has_no_floor_to_clear(tmp_path):
    evaluation = evaluated(tmp_path, a=results("hallucination", hits(5, 20)))
    assert evaluation.to_records()[0]["clears_floors"] is None
    assert "†" not in str(evaluation)


def test_void_verdicts_are_counted_everywhere(tmp_path):
    evaluation = evaluated(tmp_path, a=typo(FLOORS, n_void_verdicts=7))
    texts = outputs(evaluation, tmp_path / "out")
    for name in (*TEXTS, *OVERALL):
        assert "a on typo: 7 void verdicts" in texts[name], name
    assert f"{SCORE}§" in texts["terminal"]
    assert evaluation.to_records()[0]["n_void_verdicts"] == 7


def test_a_floor_of_any_name_is_shown_and_counts(tmp_path):
    novel = typo({"floors": {"coin_toss": {"value": 0.95, "net": 0.92}}})
    evaluation = evaluated(tmp_path, novel=novel, usual=typo(FLOORS))
    texts = outputs(evaluation, tmp_path / "out")
    assert f"{SCORE}†  .90    .95 coin toss" in texts["terminal"]
    assert "against .92 for coin toss" in texts["summary.md"]
    assert "floor: coin toss" in texts["report.html"]
    assert [record["floor_coin_toss_net"] for record in evaluation.to_records()] == [0.92, None]


def published(path, unjudged):
    numbers = {"metric": "pass_rate", "value": 0.62, "ci95": [0.52, 0.71], "extras": {}}
    fields = {"family": "poetry", "n_items": 100, "counts": {"n_unjudged_cells": unjudged}}
    (path / "results.json").write_text(json.dumps(fields | {"numbers": numbers}))
    return Evaluation.load(path)


def test_a_result_of_the_published_tool_does_not_clear_floors_that_it_lacks(tmp_path):
    evaluation = published(tmp_path, unjudged=0)
    assert evaluation.tables()[0].grid()[1][:4] == ["poetry", "–", ".62†‡", "missing‡"]
    (record,) = evaluation.to_records()
    assert (record["value"], record["clears_floors"]) == (0.62, False)
    assert record["missing_floors"] == "all"


def test_an_incomplete_published_value_is_shown_in_parentheses(tmp_path):
    evaluation = published(tmp_path, unjudged=1)
    assert evaluation.tables()[0].grid()[1][:3] == ["poetry", "incomplete", "(.62)"]
    texts = outputs(evaluation, tmp_path / "out")
    for name in ("terminal", "summary.md", "report.html", "scores.md", "scores.tex"):
        assert "(.62)" in texts[name], name
        assert "A figure in ( ) is no result" in texts[name], name
    (record,) = evaluation.to_records()
    assert (record["value"], record["provisional_value"]) == (None, 0.62)


@pytest.mark.parametrize(("items", "gaps"), [(20, ""), (20, "1 cell is unjudged"), (5, "")])
def test_every_hallucination_rate_of_a_weak_judge_says_so(tmp_path, items, gaps):
    rates = {"false_pass": 0.02, "false_fail": 0.72, "n_wrong": 50, "n_right": 50}
    error = JudgeError(**rates, false_pass_ci95=(0, 1), false_fail_ci95=(0, 1), source="a set")
    dataset, made = dataset_of("hallucination", most=items), results("hallucination", hits(5, 20))
    config = made.config.model_copy(update={"gated": False})
    status, reason = status_of(dataset, Hallucination(kind=""), config, made.rows, gaps, error)
    weak = made.with_extras(status=status, reason=reason, judge_error=error)
    evaluation = Evaluation.load(run(tmp_path, {name: [typo(FLOORS), weak] for name in "ab"}))
    said = "misses 72.0% of false statements and flags 2.0% of true ones, as measured on a set"
    texts = outputs(evaluation, tmp_path / "out")
    for name in TEXTS:
        assert said.replace("%", "") in re.sub(r"\\?%", "", " ".join(texts[name].split())), name
    record = next(r for r in evaluation.to_records() if r["family"] == "hallucination")
    assert (record["value"], record["judge_false_fail"]) == (None, 0.72)
    if status == "weak_judge":
        (ranking,) = evaluation.rankings()
        assert "(.25) weak judge" in texts["terminal"]
        assert said in claims.headline(evaluation, ranking)
        figure = charts.net_and_hallucination(evaluation, ranking)
        assert said in figure.caption and "weak judge" in json.dumps(figure.spec)


def test_a_rate_that_was_stored_as_measured_stays_so_with_a_warning(tmp_path):
    evaluation = evaluated(tmp_path, a=results("hallucination", hits(5, 20)))
    assert evaluation.to_records()[0]["value"] == 0.25
    assert "Hallucination rates that may be too low" in [n.title for n in claims.notes(evaluation)]
