"""Readouts that do not fit in memory score as those that do."""

import random

import pytest
from marking import Literal, exam_of, sheet_of, the_answer

from workspacebench.core.readouts import Readout, Row
from workspacebench.core.results import Config
from workspacebench.pipeline.score import score
from workspacebench.pipeline.sheets import Expected, Gathered, hand_in
from workspacebench.scoring import passages
from workspacebench.store import spool


def test_lists_come_back_whole_and_in_order(monkeypatch):
    monkeypatch.setattr(spool, "HELD", 20)
    spooled = spool.Spool()
    readouts = [Readout(samples=("a \ud800",)), Readout(tokens=("b", "c"), scores=(0.5, 0.1))]
    lines = [(n, Row("id", n, -n, readouts[n % 2], "t" if n % 3 else None)) for n in range(100)]
    for number, line in enumerate(lines):
        spooled.add(str(number % 7), line)
        assert spooled["0"] == lines[: number + 1 : 7]
    assert dict(spooled) == {str(key): lines[key::7] for key in range(7)}
    assert spooled["1"][0][1].readout.texts == ("b", "c")
    assert sum(map(len, spooled._held.values())) <= 2 and "7" not in spooled


@pytest.mark.parametrize("name", ["multihop", "brew_intermediates", "buggy_code"])
def test_the_results_are_the_same(name, tmp_path, monkeypatch):
    exam, rng = exam_of(name, most=40), random.Random(0)
    rule = exam.family.rule
    sheet = sheet_of(exam, lambda i: the_answer(rule, rng.choice([i, *exam.items[:2]])), (20, 24))
    rows = [row for rows in sheet.values() for row in rows]
    rng.shuffle(rows)

    def scored():
        handed = hand_in(Gathered(tmp_path, enumerate(rows)), exam, Expected())
        return score(exam, handed, Literal(), Config(), {})

    whole = scored()
    monkeypatch.setattr(spool, "HELD", 10)
    monkeypatch.setattr(passages, "ROWS_AT_ONCE", 5)
    assert scored() == whole and 0 < whole.numbers.extras.net < 1
