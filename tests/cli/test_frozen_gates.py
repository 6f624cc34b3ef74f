"""Frozen gate decisions: making them, and which runs use them. The reference model is tiny."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tiny
from commands import lines_of, outputs_of, refusal, results_in, succeeds, write_lines
from huggingface_hub import constants

import workspacebench
from benchmarks import freeze_gates
from workspacebench.families import catalog
from workspacebench.pipeline import frozen_gates, gate, rollouts
from workspacebench.pipeline.settings import Selection
from workspacebench.store.runs import RunFolder, read_gate
from workspacebench.subject.model import Subject

FAMILIES = ("typo", "moral_rationale", "hallucination", "introspection")
QUICK = ["--model", "lab/tiny", "--tier", "quick", "--split", "test"]
EVERY = ["--families", ",".join(FAMILIES)]
READ = ["--reader", "logit", "--judge", "match", "--no-floors"]
COMMIT = "a" * 40


def reference_model():
    return tiny.model().bfloat16()  # as the real ones are saved


def answer_by_id(cases):
    """Stands in for the gate's questions, none of which a random model answers."""
    for case in cases:
        case.answer = case.item.id
        if sum(case.item.id.encode()) % 4 == 0:
            case.drop("wrong_answer", "by its id")


def cite_a_decoy(_runner, verdicts, _seed):
    """Stands in for the model's explanations, so that its own reason is not the bank's first."""
    return [rollouts._most_cited(item, [item.units[0].decoys[0][0]] * 2) for item, _ in verdicts]


def gated(run, family="typo"):
    return read_gate(RunFolder(Path(run)).gate(family))


def frozen_in(*words, out="run"):
    succeeds("gate", *words, "--out", out)
    return bool(gated(out).frozen)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The run whose decisions are shipped for lab/tiny."""
    folder = tmp_path_factory.mktemp("frozen")
    repo = folder / "models--lab--tiny"
    for part in (reference_model(), tiny.tokenizer()):
        part.save_pretrained(repo / "snapshots" / COMMIT)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(COMMIT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSB_CACHE", str(folder / "cache"))
        patch.setattr(constants, "HF_HUB_CACHE", str(folder))
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        patch.setattr(frozen_gates, "SHIPPED", folder / "shipped")
        patch.setattr(gate.Gatekeeper, "_check_answers", staticmethod(answer_by_id))
        patch.setattr(rollouts, "with_own_reasons", cite_a_decoy)
        for check in ("no_shortcut", "not_stated", "planned", "effect", "coherent"):
            patch.setattr(gate.Gatekeeper, f"_check_{check}", lambda *_: None)
        run = folder / "run"
        succeeds("gate", *QUICK, *EVERY, "--dtype", "float32", "--out", run)
        assert freeze_gates.main([str(run)]) == 0
        yield run


@pytest.fixture
def shipped(source, tmp_path, monkeypatch):
    """A copy of the model's folder, for a test that changes it."""
    copy = shutil.copytree(frozen_gates.SHIPPED, tmp_path / "shipped")
    monkeypatch.setattr(frozen_gates, "SHIPPED", copy)
    return copy / f"tiny-{COMMIT[:7]}"


@pytest.fixture
def no_gating(source, monkeypatch):
    monkeypatch.delattr(gate.Gatekeeper, "_steps")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_any_dtype_gets_the_very_same_decisions_with_no_gating(source, no_gating, dtype):
    said = succeeds("gate", *QUICK, *EVERY, "--dtype", dtype, "--out", "run").err
    assert "Using the frozen gate decisions of lab/tiny" in said
    for family in FAMILIES:
        ours, theirs = gated("run", family), gated(source, family)
        assert ours.decisions == theirs.decisions and len(ours.kept) >= 20
        assert ours.frozen and not theirs.frozen and f"{family} (frozen): kept" in said
    bank = {item.id: item for item in catalog.load_family("moral_rationale").items}
    for each in gated("run", "moral_rationale").kept:
        assert each.item.units[0].forms in bank[each.id].units[0].decoys
    assert gated("run", "hallucination").kept[0].item.input_ids
    assert gated("run", "introspection").counts.injection.dose


def test_the_files_repeat_no_prompt_and_no_untried_item(source, shipped):
    for family in FAMILIES:
        path, theirs = shipped / "test-quick" / f"{family}.jsonl", gated(source, family)
        assert [line["id"] for line in lines_of(path)] == [each.id for each in theirs.tried]
        assert not any(json.dumps(each.item.text) in path.read_text() for each in theirs.tried)


def test_each_family_says_whether_it_was_frozen(source):
    words = [*QUICK, *READ, "--families", "typo,basic_readout", "--limit", 3, "--out", "run"]
    said = succeeds("run", *words).err
    assert "typo (frozen): kept" in said and "so gating afresh: basic_readout\n" in said
    typo, other = (results_in(Path("run/scores/logit", f)) for f in ("typo", "basic_readout"))
    assert typo["numbers"]["extras"]["gate"]["frozen"] == gated("run").frozen != ""
    assert other["numbers"]["extras"]["gate"]["frozen"] == "" and typo["config"]["gated"]
    page = Path("run/report.html").read_text()
    assert f"frozen {gated('run').frozen}" in page and ">afresh<" in page


@pytest.mark.parametrize("limit", [1, 7, 100])
def test_a_limit_keeps_the_items_that_a_fresh_gate_would(source, limit):
    words = [*QUICK, "--families", "typo,moral_rationale", "--limit", limit]
    assert frozen_in(*words) and not frozen_in(*words, "--regate", out="fresh")
    for family in ("typo", "moral_rationale"):
        assert gated("run", family).kept == gated("fresh", family).kept


@pytest.mark.parametrize(
    "words",
    [
        "--tier quick --split test --regate",
        "--tier quick --split test --seed 1",
        "--tier quick --split test --gate-preset release",
        "--tier quick --split test --rung 1",
        "--tier quick --split test --no-gate",
        "--tier quick --split dev",
        "--tier quick",
        "--split test",
    ],
)
def test_other_settings_gate_afresh(source, words):
    assert not frozen_in("--model", "lab/tiny", "--families", "typo", "--limit", 1, *words.split())


def test_a_users_copy_of_the_bank_gates_afresh(source):
    for name in ("typo.toml", "typo.jsonl"):
        shutil.copy(Path(catalog.__file__).parent / "data" / name, name)
    assert not frozen_in(*QUICK, "--families", "typo.toml", "--limit", 1)


def test_a_changed_bank_or_gate_gates_afresh(source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gate, "GATE_VERSION", gate.GATE_VERSION + 1)
        assert not frozen_in(*QUICK, "--families", "typo", out="newer")
    bank = catalog.load_family("typo")
    reworded = tuple(item.model_copy(update={"preamble": "So. "}) for item in bank.items)
    changed = type(bank)(bank.family, reworded, version=bank.version)
    monkeypatch.setattr(catalog, "load_family", lambda _: changed)
    assert not frozen_in(*QUICK, "--families", "typo")


def test_a_model_is_known_by_what_it_computes_and_not_by_its_name(source):
    def is_known(model, tokenizer=None):
        subject = Subject(model, tokenizer or tiny.tokenizer(), "any name")
        return frozen_gates.folder_for(subject, Selection()) is not None

    assert is_known(reference_model().float())
    assert not is_known(reference_model(), tiny.tokenizer(template=f"Hi{tiny.CHAT_TEMPLATE}"))
    assert not is_known(reference_model(), tiny.tokenizer(adds_bos=True))
    edited, hooked, configured = (reference_model() for _ in range(3))
    edited.lm_head.weight[0, 1] += 1
    hooked.model.layers[1].register_forward_hook(lambda _, __, output: output + 1)
    configured.config.rms_norm_eps = 0.1
    assert not any(map(is_known, (edited, hooked, configured)))


def test_an_adapter_on_the_model_gates_afresh(source):
    config = tiny.save_adapter(Path("adapter")) / "adapter_config.json"
    based = json.loads(config.read_text()) | {"base_model_name_or_path": "lab/tiny"}
    config.write_text(json.dumps(based))
    assert not frozen_in(*QUICK[2:], "--model", "adapter", "--families", "typo", "--limit", 1)


def test_a_loaded_model_uses_them_unless_python_asks_to_regate(source, no_page):
    settings = {"families": "typo", "tier": "quick", "split": "test", "limit": 2, "floors": False}
    settings |= {"judge": "match", "tokenizer": tiny.tokenizer()}
    for regate in (False, True):  # each has a default folder of its own
        evaluation = workspacebench.evaluate(reference_model(), "logit", regate=regate, **settings)
        assert bool(evaluation["logit", "typo"].numbers.extras.gate.frozen) != regate


def test_a_folder_that_gated_itself_keeps_its_own_decisions(source):
    shutil.copytree(source, "run")
    words = [*QUICK, "--families", "typo", "--dtype", "float32"]
    assert not frozen_in(*words) and outputs_of(Path("run")) == outputs_of(source)
    write_lines(Path("run/gate/typo.jsonl"), lines_of(Path("run/gate/typo.jsonl"))[:5])
    assert not frozen_in(*words) and outputs_of(Path("run")) == outputs_of(source)


def test_a_frozen_folder_resumes_and_is_repeated_whatever_is_shipped_now(shipped, no_page):
    words = [*QUICK, "--families", "typo", "--limit", 2]
    assert frozen_in(*words)
    before = outputs_of(Path("run"))
    shutil.rmtree(shipped)
    assert frozen_in(*words) and outputs_of(Path("run")) == before
    succeeds("run", "--bank", "run", *READ, "--out", "again")
    assert gated("again") == gated("run")

    assert "is from frozen decisions" in refusal("gate", *words, "--regate", "--out", "run")
    assert "leave out --regate" in refusal("run", "--bank", "run", *READ, "--regate")
    assert "give only one" in refusal("gate", *words, "--regate", "--no-gate")
    assert not frozen_in(*words, "--regate", "--overwrite")
    assert gated("run").key != gated("again").key  # so no readouts of the one serve the other


def test_a_forecast_counts_the_frozen_items_and_no_gating(source, monkeypatch):
    monkeypatch.setattr("workspacebench.pipeline.forecast.matmul_rate", lambda *_: 1e8)

    def forecast(*words):
        families = ["--families", "typo,hallucination,basic_readout"]
        said = succeeds("run", *QUICK, *READ, *families, "--dry-run", *words).out
        rows = re.findall(r"^ *(\w+) +(\d+) .* (\d+) s *$", said, re.MULTILINE)
        return said, {name: (int(items), int(seconds)) for name, items, seconds in rows}

    (said, frozen), (afresh_said, afresh) = forecast(), forecast("--regate")
    assert "decisions are frozen, but for basic_readout" in said and "frozen" not in afresh_said
    assert frozen["basic_readout"] == afresh["basic_readout"]
    for family in ("typo", "hallucination"):
        assert frozen[family][0] == len(gated(source, family).kept)
        assert frozen[family][1] < afresh[family][1]


def test_a_damaged_or_newer_file_is_refused(shipped):
    path = shipped / "test-quick/typo.jsonl"
    first, *rest = lines_of(path)
    write_lines(path, [first, *rest[1:]])
    assert f"{path}: it is cut off" in refusal("gate", *QUICK, "--families", "typo")
    write_lines(path, [first | {"header": first["header"] | {"format": 2}}, *rest])
    assert f"{path}:1: format 2 is newer" in refusal("gate", *QUICK, "--families", "typo")


def test_the_command_adds_to_what_is_shipped(shipped):
    before = {path: path.read_bytes() for path in shipped.rglob("*.json*")}
    words = [*QUICK[:-1], "dev", "--families", "typo", "--dtype", "float32"]
    assert not frozen_in(*words, out="dev")
    assert freeze_gates.main(["dev"]) == 0
    after = {path: path.read_bytes() for path in shipped.parent.rglob("*.json*")}
    assert after.pop(shipped / "dev-quick/typo.jsonl") and after == before
    assert frozen_in(*words) and gated("run").decisions == gated("dev").decisions


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--dtype float32", "itself from frozen decisions"),
        ("--dtype bfloat16 --regate", "its dtype is bfloat16"),
        ("--dtype float32 --seed 1", "its seed is 1"),
        ("--dtype float32 --gate-preset release", "its gate_preset is release"),
        ("--dtype float32 --regate --limit 2", "its limit is 2"),
    ],
)
def test_the_command_refuses_any_other_run(shipped, capsys, words, cause):
    succeeds("gate", *QUICK, "--families", "typo", *words.split(), "--out", "run")
    assert freeze_gates.main(["run"]) == 2 and cause in capsys.readouterr().err


def test_the_command_refuses_a_run_of_an_earlier_gate(source, shipped, capsys, monkeypatch):
    monkeypatch.setattr(gate, "GATE_VERSION", gate.GATE_VERSION + 1)
    assert freeze_gates.main([str(source)]) == 2
    assert "another version of the bank or the gate" in capsys.readouterr().err
