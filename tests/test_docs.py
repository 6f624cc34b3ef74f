"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tiny
from commands import apart, results_in, succeeds

from workspacebench.cli.main import app
from workspacebench.cli.spelling import normalized
from workspacebench.pipeline.gate import Gatekeeper

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TUTORIALS = [("first-run", "report"), ("your-reader",), ("your-model",), ("elsewhere",)]
"""Pages whose examples run in order, in one empty folder."""
BLOCK = re.compile(r"^```(sh|python)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)


def commands_in(text):
    lines = text.replace("\\\n", " ").replace(" && ", "\n").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("wsb ")]


@pytest.mark.parametrize("pages", TUTORIALS, ids=lambda pages: pages[0])
def test_a_tutorial_runs_in_an_empty_folder(pages, tmp_path, monkeypatch):
    model = tiny.save(tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for step in ("_check_answers", "_fill_own_gold"):  # a random model answers nothing
        monkeypatch.setattr(Gatekeeper, step, lambda *_: None)
    printed = ""
    for page in pages:
        text = (ROOT / "docs" / f"{page}.md").read_text()
        blocks = BLOCK.findall(text.replace("HuggingFaceTB/SmolLM2-360M-Instruct", model))
        assert blocks
        for language, file, code in blocks:
            if file:
                Path(file).write_text(code)
            elif language == "python":
                exec(code, {})
            for words in commands_in(code) if language == "sh" else ():
                printed += succeeds(*words).out
    if pages == ("your-reader",):
        assert "better or worse than logit: the difference in net is" in " ".join(printed.split())
        table = Path("paper/net.tex").read_text()
        assert "& Ours & Logit lens" in table and "test split" in table


def test_every_command_in_the_docs_is_well_formed():
    blocks = (code for page in PAGES for _, _, code in BLOCK.findall(page.read_text()))
    commands = [words for code in blocks for words in commands_in(code)]
    assert len(commands) > 20
    for words in commands:
        app.parse_args(normalized(words), exit_on_error=False, print_error=False)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_a_scorer_a_floor_and_a_reader_are_added_as_contributing_says(tmp_path, monkeypatch):
    page = (ROOT / "CONTRIBUTING.md").read_text()
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "src", "src")
    for file, code in re.findall(r"^```\w+ file=(\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        Path(file).write_text(code)
    catalog, opening = (
        Path("src/workspacebench/readers/catalog.py"),
        "READERS: dict[str, Entry] = {",
    )
    (entry,) = re.findall(r'^"cosine": .*', page, re.MULTILINE)
    catalog.write_text(catalog.read_text().replace(opening, opening + entry))

    (judging,) = (words for words in commands_in(page) if words[0] == "judge")
    assert (done := apart(*judging, PYTHONPATH="src")).code == 0, done.err
    assert results_in(Path("scored"))["numbers"]["value"] == 0.5 and "not known" not in done.err
    assert results_in(Path("scored"))["config"]["rule_options"] == {"letters": 5}

    chosen = ["--families", "typo", "--limit", 20, "--no-gate", "--judge", "match", "--out", "run"]
    run = ["run", "--model", tiny.save(tmp_path / "tiny"), "--reader", "cosine", *chosen]
    assert (done := apart(*run, PYTHONPATH="src")).code == 0, done.err
    floors = results_in(Path("run/scores/cosine/typo"))["numbers"]["extras"]["floors"]
    assert floors["last_word"]["n"] == 20
