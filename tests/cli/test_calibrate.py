"""`wsb calibrate`, on a judge."""

from commands import refusal, succeeds


def test_a_rules_errors_are_printed_and_kept(tmp_path):
    assert "false passes" in succeeds("calibrate", "--judge", "match", "--rules", "concept").out
    assert len(list((tmp_path / "wsb-cache" / "calibration").glob("concept-*.json"))) == 1


def test_a_rule_that_the_judge_lacks_is_a_mistake_in_the_command():
    said = refusal("calibrate", "--judge", "match", "--rules", "rubric")
    assert "the match judge does not support rubric" in said
