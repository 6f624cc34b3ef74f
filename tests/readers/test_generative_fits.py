"""Both fits from end to end, on a tiny model."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import safetensors.torch
import scripted_server
import tiny
import torch
from commands import torchrun

from workspacebench.core.errors import InputError
from workspacebench.readers import budget, trainer
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.generative import activations, oracle_fit, verbalizer_fit
from workspacebench.readers.generative.cards import MEANS_FILE
from workspacebench.readers.generative.descent import GradientDescent
from workspacebench.readers.generative.nla_fit import layer_to_fit
from workspacebench.readers.generative.objectives import cross_entropy
from workspacebench.readers.generative.recipes import NlaRecipe, OracleRecipe
from workspacebench.readers.leakage import is_bank_gold
from workspacebench.readers.opening import fit_reader, open_reader, read_cells
from workspacebench.subject.model import Subject

KINDS = ["oracle", "nla"]
WEIGHTS = "adapter_model.safetensors"
VECTORS = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
STAGES = {
    "oracle": ["text", "whitener", "head", "reconstructor", "inverter", "distil", "sft", "rl"],
    "nla": ["text", "explain", "head", "reconstructor", "sft", "rl"],
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generative")
    (folder / "corpus.txt").write_text("\n".join(tiny.CORPUS * 2))

    class Bench:
        corpus = folder / "corpus.txt"

        def fit(self, name, out, subject=None, minutes=None, **changes):
            settings = ReaderSettings(
                (2,), 0, self.corpus, minutes, tiny.fit_options(name, **changes)
            )
            return fit_reader(name, subject or tiny.subject(), out, settings)

        def fitted(self, name):
            if not (folder / name).exists():
                self.fit(name, folder / name)
            return folder / name

    return Bench()


@pytest.fixture
def server(monkeypatch):
    yield from scripted_server.serving(monkeypatch)


def weights(folder):
    tensors = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    return torch.cat([tensors[key].flatten() for key in sorted(tensors)])


def read(spec, rows=slice(None), seed=0):
    opened = open_reader(spec, tiny.subject(), ReaderSettings(seed=seed))
    return read_cells(opened, VECTORS[rows], 2, "abcd"[rows])


def before_each_step(monkeypatch, act):
    """Calls `act(descent, step)` ahead of every step of descent."""
    compute = GradientDescent.compute

    def watched(self, step):
        act(self, step)
        return compute(self, step)

    monkeypatch.setattr(GradientDescent, "compute", watched)


@pytest.mark.parametrize("name", KINDS)
def test_every_stage_is_recorded_with_its_curve_and_its_control(bench, name):
    record = json.loads((bench.fitted(name) / "fit.json").read_text())
    assert (list(record["stages"]), record["complete"]) == (STAGES[name], True)
    for stage in {"reconstructor", "inverter", "sft", "rl"} & set(STAGES[name]):
        assert [point["step"] for point in record["stages"][stage]["curve"]] == [1, 2]
        assert {"variance_explained", "shuffled"} <= record["stages"][stage]["held_out"].keys()
    measured = record["stages"]["reconstructor"]["held_out"]
    assert measured["variance_explained"] != measured["shuffled"]
    before, after = (record["stages"][stage]["held_out"] for stage in ("sft", "rl"))
    gain = after["variance_explained"] - before["variance_explained"]
    assert after["over_sft"]["difference"] == pytest.approx(gain, abs=2e-4)


@pytest.mark.parametrize("name", KINDS)
def test_it_reads_the_same_alone_batched_or_moved(bench, name, tmp_path):
    spec = f"{name}@{bench.fitted(name)}"
    together = read(spec)
    assert len(set(together)) > 1
    assert [read(spec, slice(row, row + 1))[0] for row in (0, 3)] == together[::3]
    assert read(spec, seed=1) != together
    moved = shutil.copytree(bench.fitted(name), tmp_path / "moved")
    shutil.rmtree(moved / "work")
    assert read(f"{name}@{moved}") == together
    with pytest.raises(InputError, match="fitted on tiny-llama-0"):
        open_reader(f"{name}-sft@{moved / 'sft'}", tiny.subject("llama", 1), ReaderSettings())
    with pytest.raises(InputError, match=f"a fit of {name}-sft, not of {name}"):
        read(f"{name}@{moved / 'sft'}")
    (moved / WEIGHTS).write_bytes((moved / WEIGHTS).read_bytes()[:-200])
    with pytest.raises(InputError, match=f"{WEIGHTS}.*cut off"):
        read(f"{name}@{moved}")


@pytest.mark.parametrize("name", KINDS)
def test_the_reader_before_rl_is_kept_and_can_be_fitted_alone(bench, name, tmp_path):
    assert list(bench.fit(f"{name}-sft", tmp_path)["stages"]) == STAGES[name][:-1]
    assert torch.equal(weights(tmp_path), weights(bench.fitted(name) / "sft"))
    assert read(f"{name}-sft@{tmp_path}") == read(f"{name}-sft@{bench.fitted(name) / 'sft'}")


@pytest.mark.parametrize("name", KINDS)
def test_a_fit_that_is_stopped_in_every_stage_equals_an_unbroken_one(
    bench, name, tmp_path, monkeypatch
):
    unbroken, seen = bench.fitted(name), []

    def stop_once(descent, step):
        seen.append((descent._name, step))
        if step == 1 and seen.count(seen[-1]) == 1:
            raise KeyboardInterrupt

    before_each_step(monkeypatch, stop_once)
    for _ in range(4 if name == "oracle" else 3):
        with pytest.raises(KeyboardInterrupt):
            bench.fit(name, tmp_path)
    ours, theirs = bench.fit(name, tmp_path), json.loads((unbroken / "fit.json").read_text())
    assert all(seen.count(entry) == 1 + entry[1] for entry in seen)
    assert torch.equal(weights(tmp_path), weights(unbroken))
    for stage in STAGES[name]:
        assert ours["stages"][stage] | {"seconds": 0} == theirs["stages"][stage] | {"seconds": 0}


def test_a_changed_option_redoes_its_stage_and_the_later_ones(bench, tmp_path, monkeypatch):
    folder, seen = shutil.copytree(bench.fitted("nla"), tmp_path / "fit"), []
    before_each_step(monkeypatch, lambda descent, step: seen.append((descent._name, step)))
    bench.fit("nla", folder, rl_steps=3)
    assert seen == [("rl", 2)]
    bench.fit("nla", folder, sft_rate=0.01)
    assert seen[1:] == [("sft", 0), ("sft", 1), ("rl", 0), ("rl", 1)]


@pytest.mark.parametrize("change", [{"rl_steps": 1}, {"first_position": 5}])
def test_saved_stages_of_other_options_are_not_used(bench, tmp_path, change):
    used = shutil.copytree(bench.fitted("nla"), tmp_path / "used")
    bench.fit("nla", used, **change)
    bench.fit("nla", tmp_path / "fresh", **change)
    assert torch.equal(weights(used), weights(tmp_path / "fresh"))
    assert not torch.equal(weights(used), weights(bench.fitted("nla")))


def test_explanations_are_written_again_when_their_model_has_new_weights(bench, tmp_path):
    found = []
    for seed, out in ((1, "used"), (2, "used"), (2, "fresh")):
        explainer = tiny.save(tmp_path / "explainer", seed=seed)
        bench.fit("nla-sft", tmp_path / out, explain_model=explainer)
        found.append(weights(tmp_path / out))
    assert not torch.equal(found[0], found[1])
    assert torch.equal(found[1], found[2])


@pytest.mark.parametrize("name", KINDS)
def test_damaged_work_is_done_again(bench, name, tmp_path):
    folder = shutil.copytree(bench.fitted(name), tmp_path / "fit")
    states = sorted(folder.glob("work/*/resume.state"))
    assert len(states) == len(STAGES[name])
    for number, path in enumerate(states):
        content, middle = path.read_bytes(), path.stat().st_size // 2
        zeroed = content[:middle] + bytes(256) + content[middle + 256 :]
        path.write_bytes(zeroed if number % 2 else content[:middle])
    assert bench.fit(name, folder)["complete"]
    assert torch.equal(weights(folder), weights(bench.fitted(name)))


@pytest.mark.parametrize("name", KINDS)
def test_a_fit_with_no_time_reads_and_more_time_completes_it(bench, name, tmp_path):
    record = bench.fit(name, tmp_path, minutes=1e-9)
    assert {"sft", "rl"} <= set(record["cut_short"])
    assert len(read(f"{name}@{tmp_path}")) == len(VECTORS)
    assert bench.fit(name, tmp_path, minutes=1e-9)["stages"] == record["stages"]
    assert bench.fit(name, tmp_path)["complete"]


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(bench, tmp_path, monkeypatch):
    unbroken, subject = bench.fitted("nla"), Subject(tiny.model(), tiny.tokenizer(), "tiny-llama-0")
    subject.model.requires_grad_(True)
    modules = dict(subject.model.named_modules())
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", -1)
    monkeypatch.setattr(trainer, "_MOST_TIME_SAVING", float("inf"))

    def spoil(descent, step):
        if (descent._name, step) == ("rl", 1):
            descent._groups[0].weights[0].data.fill_(torch.nan)

    with monkeypatch.context() as patch:
        before_each_step(patch, spoil)
        with pytest.raises(InputError, match="stage rl is not finite at step 2"):
            bench.fit("nla", tmp_path, subject)
    assert dict(subject.model.named_modules()) == modules
    assert not any(module._forward_hooks for module in modules.values())
    assert all(w.requires_grad and w.grad is None for w in subject.model.parameters())
    assert torch.equal(weights(tmp_path / "sft"), weights(unbroken / "sft"))
    bench.fit("nla", tmp_path, subject)
    assert torch.equal(weights(tmp_path), weights(unbroken))


def test_activations_that_are_too_many_to_keep_are_the_same(bench, monkeypatch):
    subject, settings = (
        tiny.subject(),
        ReaderSettings(corpus=bench.corpus, options=tiny.fit_options("nla")),
    )
    recipe, found = NlaRecipe.of(subject, settings, "nla"), []
    for room in (1 << 30, 0):
        monkeypatch.setattr(activations, "_CACHE_BYTES", room)
        packed = activations.gather_text(subject, settings, recipe, (1, 2), budget.Budget(None))
        assert bool(packed["train"]["captured"]) == bool(room)
        text = activations.Activations(subject, (1, 2), 3, packed["train"])
        sites = text.spread(40, 0)
        found.append(torch.cat([text.at(sites, 2), text.whole(range(2))[1]]))
    assert torch.allclose(*found, atol=1e-4)
    ids = torch.tensor([text.ids(sites[5].passage)])
    own = subject.model(ids, output_hidden_states=True).hidden_states[3]
    assert torch.allclose(found[0][5], own[0, sites[5].position], atol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_the_published_preset_runs_on_a_hybrid_model_and_its_own_samples(bench, name, tmp_path):
    subject = Subject(tiny.model("qwen3_5").bfloat16(), tiny.tokenizer(), "hybrid")
    steps = {key: 1 for key in tiny.fit_options(name) if key.endswith("_steps")}
    small = {"span": 2} if name == "oracle" else {"explain_prompt": "{text}"}
    options = tiny.fit_options(name, preset="published", passages=4, head_rows=0, **steps, **small)
    record = fit_reader(name, subject, tmp_path, ReaderSettings((1, 2), options=options))
    assert record["layers"] == ([1, 2] if name == "oracle" else [3])
    opened = open_reader(f"{name}@{tmp_path}", subject, ReaderSettings())
    assert opened.settings["injection"] == ("unit" if name == "oracle" else "add")


@pytest.fixture
def taught(monkeypatch):
    """Every text that a verbalizer is trained to write."""
    texts = []

    def watched(verbalizer, vectors, layer, answers):
        texts.extend(verbalizer.model.decode(ids).removesuffix("<|im_end|>") for ids in answers)
        return cross_entropy(verbalizer, vectors, layer, answers)

    for module in (oracle_fit, verbalizer_fit):
        monkeypatch.setattr(module, "cross_entropy", watched)
    return texts


@pytest.mark.parametrize("name", KINDS)
def test_the_long_preset_is_taught_phrases_and_reads_with_its_means(bench, name, tmp_path, taught):
    bench.fit(name, tmp_path, preset="cpu-long")
    if name == "oracle":
        phrases = {text.strip() for text in taught[:12]}
        assert {phrase.startswith("... ") for phrase in phrases} == {True, False}
        assert all(phrase.removeprefix("... ") in bench.corpus.read_text() for phrase in phrases)
    else:
        assert all(re.match(r' It has read "\w.*", and expects "\w', t) for t in taught)
    mean = safetensors.torch.load((tmp_path / MEANS_FILE).read_bytes())["layer_2"]
    for spec in (f"{name}@{tmp_path}", f"{name}-sft@{tmp_path / 'sft'}"):
        verbalizer = open_reader(spec, tiny.subject(), ReaderSettings()).reader._verbalizer
        # Only the direction from the mean counts.
        vectors = mean + torch.stack([VECTORS[0], 5 * VECTORS[0], VECTORS[1]])
        near, far, other = verbalizer.log_probs(vectors, 2, [[5]] * 3)
        assert (near - far).norm() < 0.01 * (near - other).norm()
    (tmp_path / MEANS_FILE).unlink()
    with pytest.raises(InputError, match=MEANS_FILE):
        read(f"{name}@{tmp_path}")


@pytest.mark.parametrize("preset", ["cpu", "cpu-long"])
def test_no_span_that_is_a_gold_is_taught(bench, tmp_path, taught, preset):
    (corpus := tmp_path / "corpus.txt").write_text("Paris or quokka or Rome or " * 200)
    options = tiny.fit_options("oracle", preset=preset, inverter_batch=48, part=48)
    fit_reader(
        "oracle-sft", tiny.subject(), tmp_path, ReaderSettings((2,), 0, corpus, None, options)
    )
    assert len(taught) >= 96
    assert not any(map(is_bank_gold, taught))


def test_a_preset_grows_with_its_size_and_shrinks_with_a_small_corpus():
    def recipe(text=float("inf"), **options):
        settings = ReaderSettings(options={"preset": "published", "sft_steps": "7"} | options)
        found = OracleRecipe.of(tiny.subject(), settings, "oracle", text)
        return found.rl_steps, found.rl_samples, found.sft_steps

    assert recipe() == (600, 64, 7)
    assert recipe(size="2") == (1200, 64, 7)
    assert recipe(text=65536 * 256 / 10) == (60, 64, 7)


def test_a_hosted_model_can_write_the_explanations(bench, tmp_path, server):
    server.script = [scripted_server.Said("", ending="refused")]
    server.default = scripted_server.Said({"explanation": "A <explanation>mill\nby a river"})
    hosted = {"explain_judge": "openai/test", "judge_url": server.url, "explain_rows": 8}
    hosted |= {"explain_prompt": "{text}", "tag": "explanation", "explain_quote": 0, "held_out": 2}
    stages = bench.fit("nla-sft", tmp_path, **hosted)["stages"]
    assert stages["explain"]["curve"] == [{"step": 1, "rows": 7}]
    assert stages["reconstructor"]["held_out"]["examples"][0]["words"] == "A mill by a river"
    assert all(call.user in bench.corpus.read_text() for call in server.calls)


def test_an_explanation_that_is_a_gold_is_not_trained_on(bench, tmp_path, server):
    server.default = scripted_server.Said({"explanation": "Cairo."})
    hosted = {"explain_judge": "openai/test", "judge_url": server.url, "explain_rows": 8}
    with pytest.raises(InputError, match="too few explanations to train on: 0 of 8"):
        bench.fit("nla-sft", tmp_path, **hosted)


def test_a_frame_quotes_the_tokens_that_end_at_its_site(tmp_path, server, taught):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("Millers wander upstream seeking lost ledgers " * 60)
    server.default = scripted_server.Said({"explanation": "a slow afternoon"})
    hosted = {"explain_judge": "openai/test", "judge_url": server.url, "explain_prompt": "{text}"}
    framed = {"explain_frame": "{explanation}|{quote}|{next}", "explain_quote": 3}
    options = tiny.fit_options("nla", explain_window=4, **hosted, **framed)
    fit_reader("nla-sft", tiny.subject(), tmp_path, ReaderSettings((2,), 0, corpus, None, options))
    encode = tiny.subject().renderer.encode
    assert max(len(encode(call.user)) for call in server.calls) == 4
    assert taught
    for explanation, quote, following in (text.split("|") for text in taught):
        assert explanation == "a slow afternoon"
        assert len(encode(quote)) <= 3
        assert re.search(rf"{quote}\w* {following}", corpus.read_text())


@pytest.mark.parametrize(
    ("options", "layers", "wanted"),
    [
        ({"preset": "cpu"}, (), 21),
        ({"preset": "cpu-long"}, (), 26),
        ({"preset": "cpu-long"}, (9,), 9),
        ({"preset": "cpu-long", "layer": "7"}, (), 7),
    ],
)
def test_the_long_preset_reads_a_later_layer_unless_told(options, layers, wanted):
    subject = SimpleNamespace(depth=32)
    settings = ReaderSettings(layers, options=options)
    assert layer_to_fit(subject, settings, NlaRecipe.of(subject, settings, "nla")) == wanted


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("oracle", {"marker": "㈜"}, "splits the marker"),
        ("oracle", {"inverter_prompt": "None here"}, "needs {marker}"),
        ("oracle", {"prefill": "So"}, "no prefill"),
        ("nla", {"prompt": "None here"}, "needs {marker}"),
        ("nla", {"explain_prompt": "None here"}, "needs {text}"),
        ("nla", {"verbalizer_share": 0.9}, "no passages for RL"),
        ("nla", {"rl_step": 3}, "did you mean rl_steps"),
        ("nla", {"sft_rate": "nan"}, "sft_rate"),
    ],
)
def test_a_bad_set_up_is_refused_before_any_work(bench, tmp_path, name, changes, message):
    with pytest.raises(InputError, match=message):
        bench.fit(name, tmp_path, **changes)
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize("name", [*KINDS, "nla-sft", "oracle-sft"])
def test_a_bare_name_gives_the_line_to_run(name):
    with pytest.raises(InputError, match=f"wsb fit {name} --model tiny-llama-0"):
        open_reader(name, tiny.subject(), ReaderSettings())


def test_two_processes_train_what_one_does(bench, tmp_path):
    fit = ["fit", "nla", "--model", tiny.save(tmp_path / "model"), "--out", tmp_path / "fit"]
    fit += ["--layers", 2, "--corpus", bench.corpus, "--device", "cpu", "--dtype", "float32"]
    done = torchrun(2, *fit, *(f"--opt={k}={v}" for k, v in tiny.fit_options("nla").items()))
    assert done.code == 0, done.err
    ours, alone = (
        json.loads((folder / "fit.json").read_text())
        for folder in (tmp_path / "fit", bench.fitted("nla"))
    )
    assert ours["processes"] == 2
    for stage in ("reconstructor", "sft", "rl"):
        last = (record["stages"][stage]["curve"][-1] for record in (ours, alone))
        assert next(last) == pytest.approx(next(last), abs=1e-3)
    assert torch.allclose(weights(tmp_path / "fit"), weights(bench.fitted("nla")), atol=2e-5)
