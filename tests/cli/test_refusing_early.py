"""What can be known without weights is said before they load, and by --dry-run."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from commands import refusal, succeeds, wsb

ITEMS = ["--families", "typo", "--limit", 3, "--no-gate", "--judge", "match", "--out", "run"]
both_ways = pytest.mark.parametrize("how", ["--dry-run", "--no-dry-run"])


@pytest.fixture
def weightless(model):
    """Any step that gets as far as loading it fails with another message."""
    return shutil.copytree(model, "weightless", ignore=shutil.ignore_patterns("*.safetensors"))


@both_ways
@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (["--reader", "logit", "--opt", "tpo=3"], "did you mean top"),
        (["--reader", "jlens", "--minutes", "0"], "--minutes must be above 0"),
        (["--reader", "logit", "--rung", "9"], "no rung 9"),
        (["--reader", "logit", "--layers", "9"], "has 0 to 3"),
    ],
)
def test_bad_settings(weightless, extra, said, how):
    assert said in refusal("run", "--model", weightless, *ITEMS, *extra, how)


@both_ways
def test_a_fit_that_would_take_too_long(weightless, how):
    config = tiny.model().config
    config.num_hidden_layers, config.hidden_size, config.intermediate_size = 36, 2048, 11008
    config.save_pretrained(weightless)
    words = ["--model", weightless, "--reader", "tuned", "--device", "cpu"]
    assert "has to be fitted" in refusal("run", *words, *ITEMS, how)


@both_ways
def test_other_settings_in_a_used_folder(model, weightless, how):
    succeeds("gate", "--model", model, *ITEMS[:5], "--dtype", "float32", "--out", "run")
    run = ["run", "--model", weightless, "--reader", "logit", *ITEMS, how]
    assert "seed 0, not 1" in refusal(*run, "--dtype", "float32", "--seed", 1)
    assert "in float32, not in bfloat16" in refusal(*run, "--dtype", "bfloat16")
    assert "seed" not in wsb(*run, "--seed", 1, "--overwrite").err


@both_ways
def test_a_judge_that_cannot_vouch_for_the_scores(weightless, how):
    def warnings(reader):
        words = ["--families", "user_modeling,hallucination", "--limit", 2, "--judge", "match", how]
        return wsb("run", "--model", weightless, "--reader", reader, *words).err

    assert "user_modeling will be marked as having a weak judge" in warnings("patchscopes")
    assert "weak" not in (said := warnings("logit")) and "hallucination will not be scored" in said


def test_the_outside_error_does_not_warn_of_a_spelling_family(weightless):
    words = ["--families", "poetry,typo", "--limit", 2, "--judge", "local", "--dry-run"]
    said = wsb("run", "--model", weightless, "--reader", "patchscopes", *words).err
    (warning,) = (line for line in said.splitlines() if "weak judge" in line)
    assert "poetry" in warning and "typo" not in warning


def test_a_revision_is_loaded_and_recorded():
    name, commit = "HuggingFaceTB/SmolLM2-135M-Instruct", "main"
    gate = ["gate", "--model", name, *ITEMS[:5], "--out", "run"]
    succeeds(*gate, "--revision", commit)
    commit = json.loads(Path("run/run.json").read_text())["revision"]
    succeeds(*gate, "--revision", commit)
    info = json.loads(Path("run/run.json").read_text())
    assert len(commit) == 40 and info["revision"] == info["settings"]["revision"] == commit
    assert "no-such-branch" in refusal(*gate, "--revision", "no-such-branch")
