"""`wsb calibrate`, on a judge."""

import re

from commands import refusal, results_in, succeeds, write_lines

from workspacebench.families.catalog import load_family


def test_a_rules_errors_are_printed_and_kept(tmp_path):
    assert "false passes" in succeeds("calibrate", "--judge", "match", "--rules", "concept").out
    assert len(list((tmp_path / "wsb-cache" / "calibration").glob("concept-*.json"))) == 1


def test_a_rule_that_the_judge_lacks_is_a_mistake_in_the_command():
    said = refusal("calibrate", "--judge", "match", "--rules", "rubric")
    assert "the match judge does not support rubric" in said


def test_labelled_rows_are_counted_by_file_and_by_gold(tmp_path):
    rows = [
        {"task": "names", "text": f"{word} {n}", "gold": [gold], "label": label}
        for n in range(10)
        for gold, word, label in [
            ("red", "red", True),
            ("red", "not red", False),
            ("sad", "sad" if n < 4 else "grief", True),
            ("sad", "sad" if n == 9 else "glad", False),
        ]
    ]
    path = write_lines(tmp_path / "mine.jsonl", rows)
    out = succeeds("calibrate", "--judge", "match", "--cases", path).out
    # Without the intervals.
    lines = [re.sub(r"\[.*?\]", "", line).split() for line in out.splitlines()]
    assert ["mine.jsonl", ".65", "5.0%", "of", "20", "30.0%", "of", "20", "0"] in lines
    assert ["sad", ".30", "10.0%", "of", "10", "60.0%", "of", "10", "0"] in lines
    assert not (tmp_path / "wsb-cache" / "calibration").exists()


def test_a_spelling_family_quotes_our_own_cases(tmp_path):
    ids = [item.id for item in load_family("typo").items]
    readouts = [{"id": id, "layer": 1, "pos": -1, "samples": ["A word."]} for id in ids]
    path = write_lines(tmp_path / "mine.jsonl", readouts)
    flags = ["--readouts", path, "--judge", "local", "--no-floors", "--out", tmp_path]
    assert "on our own, easier cases" in succeeds("judge", "--family", "typo", *flags).out
    extras = results_in(tmp_path)["numbers"]["extras"]
    assert extras["status"] == "measured" and not extras["judge_error"]["source"]


def test_results_quote_the_outside_error_or_the_users_kept_one(tmp_path):
    ids = [item.id for item in load_family("poetry").items if item.rung == 3]
    readouts = [{"id": id, "layer": 1, "pos": -1, "samples": ["A word."]} for id in ids]
    judge = ["judge", "--family", "poetry", "--judge", "match", "--no-floors", "--out", tmp_path]
    judge += ["--readouts", write_lines(tmp_path / "mine.jsonl", readouts)]
    assert "on labelled text" in succeeds(*judge).out
    extras = results_in(tmp_path)["numbers"]["extras"]
    assert extras["status"] == "weak_judge" and "EVOUNA" in extras["reason"]

    rows = [
        {"task": "names", "text": f"{word} {n}", "gold": "red", "label": word == "red"}
        for n in range(20)
        for word in ("red", "blue")
    ]
    path = write_lines(tmp_path / "easy.jsonl", rows)
    succeeds("calibrate", "--judge", "match", "--cases", path, "--keep")
    succeeds(*judge)
    extras = results_in(tmp_path)["numbers"]["extras"]
    assert (extras["status"], extras["judge_error"]["source"]) == ("measured", "easy.jsonl")


def test_rows_of_one_label_have_an_error_rate_and_no_kappa(tmp_path):
    texts = ["crimson", *(f"red {n}" for n in range(19))]
    rows = [{"task": "names", "text": text, "gold": "red", "label": True} for text in texts]
    path = write_lines(tmp_path / "mine.jsonl", rows)
    out = succeeds("calibrate", "--judge", "match", "--cases", path).out
    assert re.search(r"mine.jsonl +\u2013 +\u2013 +5.0%", out)
