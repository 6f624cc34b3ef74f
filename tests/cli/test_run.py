"""`wsb run`: its folder, and that nothing in it is lost or goes stale."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import tiny
from commands import apart, lines_of, outputs_of, refusal, results_in, succeeds, wsb

from workspacebench.families.catalog import load_family
from workspacebench.store.runs import RunFolder
from workspacebench.subject.runner import Runner

FRAIL = """
import os, signal
from pathlib import Path

class Frail:
    calls = 0

    def read(self, vectors, layer):
        with Path("calls").open("a") as log:
            log.write("x")
        self.calls += 1
        if self.calls == int(os.environ.get("FAIL_AT", 0)):
            {
                "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "interrupt": lambda: signal.default_int_handler(signal.SIGINT, None),
                "raise": lambda: 1 / 0,
            }[os.environ["FAIL_BY"]]()
        return [f"{vector.sum():.3f}" for vector in vectors]
"""


@pytest.fixture
def run(model):
    def words(out="run", reader="logit", families="typo", limit=24):
        given = ["--model", model, "--reader", reader, "--families", families, "--limit", limit]
        return ["run", *given, "--no-gate", "--judge", "match", "--out", out]

    return words


def test_the_folder_holds_the_contract(run):
    printed = succeeds(*run(reader="logit,jlens", families="typo,poetry"))
    folder = Path("run")
    assert "Overall net" in printed.out and "\x1b" not in printed.out + printed.err
    for name in ("summary.md", "report.html", "gate/typo.jsonl", "readouts/jlens/poetry.jsonl"):
        assert (folder / name).stat().st_size
    info = json.loads((folder / "run.json").read_text())
    assert (info["format"], info["seed"], info["depth"]) == (1, 0, 4)
    assert info["bank_hash"] and info["model_hash"] and "torch" in info["versions"]
    assert sum(line["kept"] for line in lines_of(folder / "gate/typo.jsonl")) == 24
    rows = lines_of(folder / "readouts/logit/typo.jsonl")
    assert set(rows[0]) == {"id", "layer", "pos", "token", "tokens", "scores"}
    assert {row["layer"] for row in rows} == {1, 2, 3} and len(rows) == 24 * 3
    results = results_in(folder / "scores/logit/typo")
    assert results["complete"] and results["n_items"] == 24
    floors = {"lucky_guess", "prompt_only", "prompt_echo", "shuffled", "final_layer"}
    assert set(results["numbers"]["extras"]["floors"]) == {*floors, "continuation"}


def test_the_recorded_command_repeats_the_run(run):
    succeeds(*run(reader="logit,patchscopes"), "--seed", 3, "--layers", "1,2")
    command = shlex.split(json.loads(Path("run/run.json").read_text())["command"])
    succeeds(*command[1:], "--out", "again")
    assert outputs_of(Path("again")) == outputs_of(Path("run"))


@pytest.mark.parametrize(
    ("how", "code"), [("kill", -signal.SIGKILL), ("interrupt", 4), ("raise", 2)]
)
def test_a_run_that_stops_resumes_to_the_same_result(run, monkeypatch, how, code):
    Path("my.py").write_text(FRAIL)

    def words(out):  # 100 items are read in two parts, each at three layers
        return [*run(out, "my.py:Frail", limit=100), "--no-floors"]

    succeeds(*words("unbroken"))
    with monkeypatch.context() as patch:
        patch.setenv("FAIL_AT", "5")
        patch.setenv("FAIL_BY", how)
        stopped = (apart if how == "kill" else wsb)(*words("run"))
    assert stopped.code == code and "Traceback" not in stopped.err
    Path("calls").unlink()
    succeeds(*words("run"))
    assert Path("calls").read_text() == "xxx"
    assert outputs_of(Path("run")) == outputs_of(Path("unbroken"))


def test_the_golds_that_a_vocabulary_holds_are_counted(run):
    golds = [item.units[0].forms[0] for item in load_family("typo").items if item.rung == 3]
    Path("my.py").write_text(f"{FRAIL}\n    vocabulary = {golds[:6]!r}")
    succeeds(*run(reader="my.py:Frail"))
    extras = results_in(Path("run/scores/my.Frail/typo"))["numbers"]["extras"]
    assert extras["details"]["gold_coverage"]["value"] == extras["item_coverage"] == 6 / 24


def test_a_reader_that_raises_is_named_with_its_cell(run, monkeypatch):
    Path("my.py").write_text("class Broken:\n    def read(self, vectors, layer): return 1 / 0")
    message = refusal(*run(reader="my.py:Broken"))
    assert all(part in message for part in ("my.Broken", "layer 1", "item ", "ZeroDivisionError"))


def test_a_dry_run_needs_no_weights_and_counts_what_a_run_then_does(run, model):
    shutil.copytree(model, "hollow", ignore=shutil.ignore_patterns("*.safetensors"))
    words = run(families="typo,chain_intermediates")
    said = succeeds(*("hollow" if word == model else word for word in words), "--dry-run").out
    assert not Path("run").exists()
    assert all(f"{name}:" in said for name in ("Memory", "Disk", "Judge", "Time"))
    succeeds(*words)
    cells = sum(len(lines_of(file)) for file in Path("run/readouts/logit").glob("*.jsonl"))
    assert f"Cells:  {cells:,}," in said


def test_a_dry_run_counts_no_control_as_an_item(model):
    words = ["--model", model, "--reader", "logit", "--families", "introspection", "--limit", 20]
    assert re.search(r"introspection\s+20\s", succeeds("run", *words, "--dry-run").out)


def test_a_dry_run_counts_a_hosted_judge_s_calls(model):
    words = ["--model", model, "--reader", "patchscopes", "--families", "typo", "--limit", 48]
    said = succeeds("run", *words, "--judge", "published", "--no-floors", "--dry-run").out
    # One for each item and layer. The call that checks the set-up is scaled up with the sample.
    assert f"Judge:  {48 * 3 + 2} calls" in said


def test_two_runs_in_one_folder_are_refused(run):
    with RunFolder(Path("run")).locked():
        assert "another run" in refusal(*run())


def test_other_items_or_another_model_are_refused_until_overwrite(run, model, tmp_path):
    succeeds(*run())
    before = outputs_of(Path("run"))
    assert "limit 24, not 21" in refusal(*run(limit=21))
    assert "seed 0, not 1" in refusal(*run(), "--seed", 1)
    other = [tiny.save(tmp_path / "other", seed=1) if word == model else word for word in run()]
    assert "weights differ" in refusal(*other)
    assert outputs_of(Path("run")) == before
    succeeds(*run(limit=21), "--overwrite")
    assert results_in(Path("run/scores/logit/typo"))["n_items"] == 21


def test_other_layers_or_an_edited_reader_are_read_afresh(run):
    source = "class Mine:\n    def read(self, vectors, layer): return ['one'] * len(vectors)"
    for text, layers in (("one", "1"), ("two", "1"), ("two", "2")):
        Path("my.py").write_text(source.replace("one", text))
        succeeds(*run(reader="my.py:Mine"), "--layers", layers, "--no-floors")
        rows = lines_of(Path("run/readouts/my.Mine/typo.jsonl"))
        assert {(row["samples"][0], row["layer"]) for row in rows} == {(text, int(layers))}
        assert results_in(Path("run/scores/my.Mine/typo"))["config"]["layers"] == [int(layers)]


def test_one_more_reader_costs_no_further_pass_of_the_model(run, monkeypatch):
    Path("my.py").write_text(FRAIL)
    fed, feed = [], Runner.feed
    monkeypatch.setattr(Runner, "feed", lambda *a, **k: (fed.append(1), feed(*a, **k))[1])
    counts = []
    for out, reader in (("one", "logit"), ("two", "logit,my.py:Frail")):
        monkeypatch.setenv("WSB_CACHE", f"cache-{out}")
        succeeds(*run(out, reader))
        counts.append(len(fed) - sum(counts))
    assert counts[0] == counts[1] > 0


def test_a_model_that_can_do_nothing_is_not_measurable_and_never_0(model):
    words = ["--model", model, "--families", "multihop", "--tier", "quick", "--out", "run"]
    assert "not measurable" in succeeds("run", "--reader", "logit", *words).out
    numbers = results_in(Path("run/scores/logit/multihop"))["numbers"]
    assert numbers["value"] is None and numbers["extras"]["net"] is None
    assert all(line["reason"] for line in lines_of(Path("run/gate/multihop.jsonl")))


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (["--families", "multihp"], "did you mean multihop"),
        (["--reader", "jlenz"], "did you mean jlens"),
        (["--reader", "jlens@missing.pt"], "no file or folder missing.pt"),
        (["--layers", "60"], "has 0 to 3"),
        (["--layers", "two"], "two"),
        (["--judge", "locl"], "did you mean local"),
        (["--device", "tpu"], "unknown device"),
        (["--dtype", "int3"], "unknown dtype"),
        (["--tier", "fast"], "quick"),
        (["--limit", "0"], "1 or more"),
        (["--rung", "9", "--families", "typo", "--reader", "logit"], "no rung 9"),
        (["--bank", "missing.json"], "missing.json"),
    ],
)
def test_bad_usage_gets_one_line(model, extra, said):
    assert said in refusal("run", "--model", model, *extra)


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    assert "cannot load the model" in refusal("run", "--model", tmp_path)


def test_a_model_too_large_is_refused_with_its_size_before_loading(tmp_path):
    config = tiny.model().config
    config.num_hidden_layers, config.hidden_size, config.intermediate_size = 64, 2**16, 2**18
    config.save_pretrained(tmp_path / "huge")
    assert "3299.4B parameters" in refusal("run", "--model", tmp_path / "huge", "--device", "cpu")


def test_the_reference_is_read_at_a_prose_readers_own_layer(model):
    Path("first.py").write_text(
        "class First:\n    layers = [0]\n\n"
        "    def read(self, vectors, layer):\n        return ['The old mill.'] * len(vectors)\n"
    )
    words = ["--model", model, "--families", "jlens_concept_pr", "--limit", 2]
    succeeds("produce", *words, "--reader", "mine=first.py:First", "--out", "run")
    own, reference = (
        {(row["id"], row["layer"], row["pos"]) for row in lines_of(Path("run", folder, name))}
        for folder in ("readouts/mine", "floors/reference")
        for name in ["jlens_concept_pr.jsonl"]
    )
    assert {layer for _, layer, _ in own} == {0}
    assert own < reference
