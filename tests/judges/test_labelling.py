"""Real readouts: sampled from a run, labelled blind, and then quoted as the judge's error."""

import shutil
from collections import Counter

import pytest
import tiny
from commands import lines_of, write_lines, wsb
from marking import Literal

from benchmarks import judge_error, labelling
from workspacebench.core.errors import InputError
from workspacebench.core.items import Item, Unit
from workspacebench.core.judging import Question, Slot
from workspacebench.judges.calibration import known_error, measuring
from workspacebench.judges.local import LocalJudge
from workspacebench.judges.match import MatchJudge
from workspacebench.store.runs import RunFolder

FAMILIES = "moral_rationale,role_bound_association,brew_intermediates,buggy_code"
READER = """
class Prose:
    def read(self, vectors, layer):
        return [f"It is red, at {vector[0]}." for vector in vectors]
"""
COLOURS = Slot((("red",), ("blue",), ("dark green",)))
PEOPLE = Slot((("poet",), ("sailor",), ("doctor",)))


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    monkeypatch.setattr(labelling, "ROWS", tmp_path / "rows.jsonl")
    monkeypatch.setattr(judge_error, "AGREEMENT", tmp_path / "agreement.json")


def row(n, text="red", rule="choice", stratum="all", slots=(COLOURS,), **fields):
    task = {"multi_select": "mentions", "rubric": "grade"}.get(rule, "choice")
    given = {"family": "f", "reader": "r", "cluster": str(n), "target": (0,)} | fields
    question = Question(task, (text,), slots=slots)
    return labelling.Row(id=f"{rule}{n}", rule=rule, question=question, stratum=stratum, **given)


def test_the_sheet_has_the_scorers_questions_and_nothing_else(tmp_path, monkeypatch, no_page):
    asked, run = [], tmp_path / "run"
    monkeypatch.setattr(MatchJudge, "supports", lambda *_: True)
    monkeypatch.setattr(MatchJudge, "answer", lambda _, qs: asked.extend(qs) or [None] * len(qs))
    (tmp_path / "mine.py").write_text(READER)
    flags = ["--model", tiny.save(tmp_path / "model"), "--reader", tmp_path / "mine.py:Prose"]
    flags += ["--no-gate", "--limit", 3, "--layers", 1, "--judge", "match", "--no-floors"]
    wsb("run", *flags, "--families", FAMILIES, "--split", "dev", "--out", run)
    assert {each.question for each in labelling.candidates(RunFolder(run))} == set(asked)

    sheets = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        labelling.main(f"sample {run} {tmp_path / name} --size 12 --seed {seed}".split())
        sheets.append(lines_of(tmp_path / name / "sheet" / "sheet.jsonl"))
    assert sheets[0] == sheets[1] != sheets[2]
    key = labelling.read(tmp_path / "a" / "key.jsonl")
    assert Counter(each.rule for each in key) == dict.fromkeys(labelling.RULES, 3)
    shown = "id task readout question questions options statement description"
    assert {name for line in sheets[0] for name in line} == set(shown.split())
    with pytest.raises(InputError, match="already holds a sample"):
        labelling.sample(run, tmp_path / "a")
    with pytest.raises(InputError, match="no prose short enough"):
        labelling.sample(run, tmp_path / "d", longest=5)
    wsb("run", *flags, "--families", "moral_rationale", "--out", tmp_path / "both")
    with pytest.raises(InputError, match="not run with --split dev"):
        labelling.sample(tmp_path / "both", tmp_path / "d")


@pytest.mark.parametrize(
    ("text", "slots", "golds", "share", "target"),
    [
        ("It is red.", (COLOURS,), ["blue"], 1, (0,)),
        ("It is green.", (COLOURS,), ["blue"], 0.5, (2,)),
        ("It is nothing.", (COLOURS,), ["blue"], 0, (1,)),
        ("A poet and a sailor.", (PEOPLE, PEOPLE), ["sailor", "poet"], 1, (1, 0)),
        ("A doctor.", (PEOPLE, PEOPLE), ["sailor", "poet"], 0.5, (2, 0)),
    ],
)
def test_the_target_goes_by_shared_words_and_then_by_the_gold(text, slots, golds, share, target):
    item = Item(id="a", text="A riddle.", units=[Unit(forms=[gold]) for gold in golds])
    found = labelling.target_in(text, Question("choice", (text,), slots=slots), item)
    assert (found[0], found[2]) == (share, target)


def test_rare_rows_get_their_turns():
    kinds = [("none", "r")] * 500 + [(s, "r") for s in ("all", "half", "some") for _ in range(20)]
    rows = [row(n, stratum=s, reader=r) for n, (s, r) in enumerate([*kinds, ("none", "rare")])]
    drawn = labelling.draw(rows * 2, 20, 0)
    assert Counter(each.stratum for each in drawn) == {"all": 8, "half": 4, "some": 4, "none": 4}
    assert rows[-1] in drawn and len(labelling.draw(rows * 2, 999, 0)) == len(rows)


def joined(folder, rows, labels):
    write_lines(folder / "key.jsonl", [each.model_dump(mode="json") for each in rows])
    labelling.join(folder, write_lines(folder / "labels.jsonl", labels), "a model")
    return labelling.read(labelling.ROWS)


ORDER = {"rule": "all_choices", "slots": (PEOPLE, PEOPLE), "target": (1, 0)}


@pytest.mark.parametrize(
    ("fields", "true", "false", "unfit"),
    [
        ({}, [[1]], [[0], [2]], [[], [4], [1, 2], [-1], [True]]),
        ({"rule": "multi_select"}, [[1], [3, 1]], [[], [2, 3]], [[0], [4]]),
        (ORDER, [[2, 1]], [[1, 2], [2, 0]], [[2]]),
        ({"rule": "rubric"}, [[2], [3]], [[0], [1]], [[], [4]]),
    ],
)
def test_an_answer_becomes_a_label(tmp_path, fields, true, false, unfit):
    one = row(0, **fields)
    for answer in true + false:
        (found,) = joined(tmp_path, [one], [{"id": one.id, "answer": answer}])
        assert (found.label, found.labelled_by) == (answer in true, "a model")
    for answer in unfit:
        with pytest.raises(InputError, match=r"labels.jsonl:1: .*`answer"):
            joined(tmp_path, [one], [{"id": one.id, "answer": answer}])


@pytest.mark.parametrize(
    ("ids", "cause"),
    [("0", "1 rows have no label"), ("00", ":2: .* twice"), ("012", ":3: the sheet has no row")],
)
def test_each_row_takes_one_label(tmp_path, ids, cause):
    with pytest.raises(InputError, match=cause):
        joined(tmp_path, [row(0), row(1)], [{"id": f"choice{n}", "answer": [0]} for n in ids])
    assert not labelling.ROWS.exists()


def test_results_quote_a_rule_only_while_it_has_enough_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "SHIPPED", shutil.copytree(measuring.SHIPPED, tmp_path / "m"))
    monkeypatch.setattr(LocalJudge, "answer", lambda _, questions: Literal().answer(questions))
    said = [("red", 1)] * 15 + [("crimson", 1)] * 5 + [("blue", 2)] * 18 + [("red", 0)] * 2
    rows = [row(n, text) for n, (text, _) in enumerate(said)]
    labels = [{"id": f"choice{n}", "answer": [answer]} for n, (_, answer) in enumerate(said)]
    joined(tmp_path, rows, labels)
    judge_error.measure_readouts()
    error, tables = known_error(LocalJudge(), "choice"), judge_error.tables()
    assert (error.false_pass, error.false_fail, error.weak) == (0.1, 0.25, True)
    assert "`choice` | .65 [" in tables["readouts"] and "`choice` | readouts" in tables["rules"]
    assert not known_error(LocalJudge(), "rubric").source

    joined(tmp_path, rows[1:], labels[1:])
    with pytest.raises(ValueError, match="measure it again"):
        judge_error.tables()
    judge_error.measure_readouts()
    assert not known_error(LocalJudge(), "choice").source
    assert "of 19 |" in judge_error.tables()["readouts"]
