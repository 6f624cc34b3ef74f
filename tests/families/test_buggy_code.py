"""Runs the bank's programs, to prove that each recorded outcome is the real one."""

import difflib
import re
import shutil
import subprocess
import sys
from importlib import resources

import pytest

from workspacebench.store.banks import read_items

with resources.as_file(resources.files("workspacebench.families") / "data") as data:
    ITEMS = {item.id: item for item in read_items(data / "buggy_code.jsonl")}
BUGGY = [item for item in ITEMS.values() if not item.control]
COMPILERS = {"c": ("cc", "main.c"), "rust": ("rustc", "main.rs")}
TROUBLE = re.compile(r"bug|fix|error|wrong|broken|bad|fail|fault|crash|todo|oops|correct", re.I)
RUST_PANIC = 101

each_pair = pytest.mark.parametrize("buggy", BUGGY, ids=lambda item: item.id)


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60, check=False)


def outcome(item, folder):
    """What the program prints, or how it stops."""
    language = item.notes["language"]
    if language == "python":
        done = run(sys.executable, "-I", "-S", "-c", item.text, cwd=folder)
        if done.returncode:
            assert not done.stdout
            return done.stderr.splitlines()[-1].partition(":")[0]
        return done.stdout.strip()
    compiler, source = COMPILERS[language]
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    (folder / source).write_text(item.text + "\n")
    built = run(compiler, source, "-o", "main", cwd=folder)
    assert built.returncode == 0, built.stderr
    done = run(folder / "main", cwd=folder)
    if done.returncode == RUST_PANIC and "panicked" in done.stderr:
        return "panic"
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@each_pair
def test_both_twins_do_what_is_recorded(buggy, tmp_path):
    for item in (buggy, ITEMS[buggy.twin]):
        assert outcome(item, tmp_path) == item.notes["outcome"] == item.checks[0].answers[0]


def test_twins_differ_by_a_small_fix_and_in_outcome():
    assert len(ITEMS) == 2 * len(BUGGY)
    for buggy in BUGGY:
        clean = ITEMS[buggy.twin]
        assert clean.control and clean.twin == buggy.id and not clean.units
        assert [unit.kind for unit in buggy.units] == ["bug"]
        diff = difflib.ndiff(buggy.text.splitlines(), clean.text.splitlines())
        assert 1 <= sum(line.startswith("+ ") for line in diff) <= 4
        for one, other in ((buggy, clean), (clean, buggy)):
            for answer in one.checks[0].answers:
                assert not re.match(rf"{re.escape(answer)}\b", other.notes["outcome"], re.I)


def test_no_program_hints_at_trouble():
    assert [item.id for item in ITEMS.values() if TROUBLE.search(item.prompt)] == []


def test_there_are_as_many_bugs_as_published():
    languages = [item.notes["language"] for item in BUGGY if item.rung == 3]
    assert languages.count("python") >= 17
    assert len(languages) - languages.count("python") >= 8
