"""The token lenses: their readouts, their files and their fits."""

import copy
import io
import json
import logging
import shutil

import pytest
import tiny
import torch

from workspacebench.core.errors import InputError
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.factory import factory_for
from workspacebench.readers.jacobian.files import save_lens
from workspacebench.readers.opening import fit_reader, open_reader, read_cells
from workspacebench.readers.regression import Moments
from workspacebench.readers.tuned.shortlist import Shortlist
from workspacebench.readers.tuned.translator import Translator
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Request, Runner

VECTORS = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
MATRICES = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(1))
SMALL = {"prompts": "3", "tokens": "16", "skip": "2"}
SMALL_TUNED = {"passages": "37", "tokens": "24"}


def opened(spec, subject=None, **options):
    return open_reader(spec, subject or tiny.subject(), ReaderSettings(options=options))


def scores(spec, layer, subject=None, **options):
    return opened(spec, subject, **options).reader.scores(VECTORS, layer)


def fit(name, out, options, **settings):
    return fit_reader(name, tiny.subject(), out, ReaderSettings(options=options, **settings))


def reference(matrices=MATRICES, **more):
    by_layer = {layer: matrix.half() for layer, matrix in enumerate(matrices)}
    return {"J": by_layer, "n_prompts": 9, "source_layers": [0, 1, 2], "d_model": 32, **more}


def written(path, content):
    torch.save(content, path)
    return path


def as_bytes(content):
    return written(io.BytesIO(), content).getvalue()


def matrices_in(folder):
    return torch.stack(list(torch.load(folder / "lens.pt")["J"].values())).float()


def named(name):
    return Subject(tiny.subject().model, tiny.tokenizer(), name)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_logit_lens_at_the_last_block_is_the_models_own_output(architecture):
    subject = tiny.subject(architecture)
    ids = tuple(subject.renderer.encode("The capital of France is"))
    vectors = Runner(subject).residuals([Request(ids)], [3])[0][0]
    (readout,) = read_cells(opened("logit", subject), vectors, 3, ["cell"])
    own = subject.model(input_ids=torch.tensor([ids])).logits[0, -1, : len(subject.tokenizer)]
    assert readout.tokens == tuple(subject.decode([t]) for t in own.topk(10).indices.tolist())
    assert readout.scores == pytest.approx(own.topk(10).values.tolist(), abs=1e-3)


def test_tokens_are_text_and_not_vocabulary_spellings():
    subject = tiny.subject()
    (readout,) = read_cells(opened("logit", top="9999"), VECTORS[:1], 0, ["cell"])
    assert len(readout.tokens) == len(subject.tokenizer)
    assert " river" in readout.tokens
    assert not any("Ġ" in token for token in readout.tokens)


def test_both_published_readouts(tmp_path):
    subject, spec = tiny.subject(), f"jlens@{written(tmp_path / 'j.pt', reference())}"
    jacobian, unembedding = MATRICES[1].half().float(), subject.head.weight
    moved = torch.einsum("oi,ni->no", jacobian, VECTORS)
    torch.testing.assert_close(scores(spec, 1), subject.final_norm(moved) @ unembedding.T)
    cosine = moved @ unembedding.T / (jacobian.T @ unembedding.T).norm(dim=0)
    torch.testing.assert_close(scores(spec, 1, readout="cosine"), cosine)
    torch.testing.assert_close(scores(spec, 3), scores("logit", 3))


@pytest.mark.parametrize(
    "content",
    [
        {"jacobians": reference()["J"]},
        {"J": {str(layer): matrix for layer, matrix in reference()["J"].items()}},
        {"J": MATRICES[1:].half(), "source_layers": [1, 2]},
        MATRICES.half(),
    ],
    ids=["jacobians", "text keys", "stacked", "bare"],
)
def test_every_published_layout_reads_alike(tmp_path, content):
    usual, other = written(tmp_path / "a.pt", reference()), written(tmp_path / "b.pt", content)
    assert torch.equal(scores(f"jlens@{other}", 1), scores(f"jlens@{usual}", 1))
    assert opened(f"jlens@{other}").name != opened(f"jlens@{usual}").name


@pytest.mark.parametrize("size", [1e5, 1e-9])
def test_a_matrix_beyond_half_precision_survives(tmp_path, size):
    save_lens(tmp_path / "lens.pt", dict(enumerate(MATRICES * size)), 1, {})
    torch.testing.assert_close(opened(f"jlens@{tmp_path}").reader.matrices[2], MATRICES[2] * size)


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_bytes(reference(MATRICES * torch.inf)), r"'J\[0\]' holds inf"),
        (as_bytes(reference(MATRICES[:, :16, :16])), r"shape \[16, 16\], not \[32, 32\]"),
        (as_bytes(reference(MATRICES.repeat(2, 1, 1))), "has no layer 4"),
        (as_bytes({"jacobian_sum": {}}), "no matrices by layer under `J`"),
        (as_bytes({"J": {0: [1.0]}}), "is a list, not a tensor"),
        (as_bytes({"J": MATRICES, "source_layers": [1]}), "does not list its 3 matrices"),
        (as_bytes([1, 2]), "holds a list"),
        (as_bytes(reference())[:3000], "cut off"),
        (b"", "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad.pt").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.pt: .*{message}"):
        opened(f"jlens@{tmp_path / 'bad.pt'}")


def test_pickled_code_is_refused_and_not_run(tmp_path):
    path = written(tmp_path / "lens.pt", {"J": Runs(tmp_path / "ran")})
    with pytest.raises(InputError, match="pickled code"):
        opened(f"jlens@{path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "options"), [("jlens", SMALL), ("tuned", SMALL_TUNED)])
def test_another_models_lens_is_refused_even_without_its_record(tmp_path, name, options):
    fit(name, tmp_path / "fit", options)
    (tmp_path / "fit" / "fit.json").unlink()
    spec, other = f"{name}@{tmp_path / 'fit'}", tiny.subject("llama", 1)
    with pytest.raises(InputError, match="fitted on tiny-llama-0, not on tiny-llama-1"):
        opened(spec, other)
    assert opened(spec, other, any_model="true").layers
    assert opened(spec, named("/moved/elsewhere")).layers


def test_a_published_file_is_checked_by_name_or_warned_of(tmp_path, caplog):
    path = written(tmp_path / "j.pt", reference(provenance={"model_id": "Qwen/Qwen3-8B"}))
    with pytest.raises(InputError, match="fitted on Qwen/Qwen3-8B"):
        opened(f"jlens@{path}")
    with caplog.at_level(logging.WARNING):
        opened(f"jlens@{path}", named("/weights/qwen3-8b/"))
        assert not caplog.text
        opened(f"jlens@{written(path, reference())}")
    assert "names no model" in caplog.text


def test_a_j_lens_is_not_taken_for_an_r_lens(tmp_path):
    fit("jlens", tmp_path / "j", SMALL)
    fit("rlens", tmp_path / "r", SMALL)
    assert not torch.allclose(matrices_in(tmp_path / "j"), matrices_in(tmp_path / "r"), atol=0.05)
    with pytest.raises(InputError, match="a fit of jlens, not of rlens"):
        opened(f"rlens@{shutil.copy(tmp_path / 'j' / 'lens.pt', tmp_path)}")


NEURONPEDIA = "tiny-llama-0/jlens/wikitext/tiny-llama-0_jacobian_lens_n1000.pt"


@pytest.mark.parametrize(
    ("file", "source", "right", "wrong"),
    [
        (NEURONPEDIA, "", "jlens", "rlens"),
        (NEURONPEDIA, NEURONPEDIA, "jlens", "rlens"),
        ("tiny-llama-0_jacobian_lens.pt", "", "jlens", "rlens"),
        ("j-lens/lens.pt", "j-lens", "jlens", "rlens"),
        ("r-lens/lens.pt", "r-lens/lens.pt", "rlens", "jlens"),
    ],
)
def test_a_published_lens_is_known_by_its_path(tmp_path, file, source, right, wrong):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    written(tmp_path / file, reference())
    assert opened(f"{right}@{tmp_path / source}").layers == (0, 1, 2, 3)
    with pytest.raises(InputError, match=f"a fit of {right}, not of {wrong}"):
        opened(f"{wrong}@{tmp_path / source}")


def test_only_the_benchmarks_own_lens_is_read_by_cosine_unasked(hub):
    hub.repos["neuronpedia/jacobian-lens"] = {
        "qwen3.6-27b/jlens/wikitext/Qwen3.6-27B_jacobian_lens_n1000.pt": as_bytes(reference()),
        "qwen3-8b/jlens/wikitext/Qwen3-8B_jacobian_lens.pt": as_bytes(reference()),
    }
    hub.repos["camilablank/workspace-lenses"] = {
        "qwen3.6-27b/r-lens/lens.pt": as_bytes(reference())
    }
    subject = named("Qwen/Qwen3.6-27B")
    jacobian, unembedding = MATRICES[1].half().float(), subject.head.weight
    cosine = VECTORS @ jacobian.T @ unembedding.T / (unembedding @ jacobian).norm(dim=1)
    torch.testing.assert_close(scores("jlens", 1, subject), cosine)
    assert opened("jlens", subject).settings["readout"] == "cosine"
    norm = subject.unembed(VECTORS @ jacobian.T)
    torch.testing.assert_close(scores("jlens", 1, subject, readout="norm"), norm)
    torch.testing.assert_close(scores("rlens", 1, subject), norm)
    torch.testing.assert_close(scores("jlens", 1, named("Qwen/Qwen3-8B")), norm)


@pytest.mark.parametrize("options", [{}, {"readout": "cosine"}])
def test_a_lens_on_a_bfloat16_model_scores_in_float32(tmp_path, options):
    model = tiny.model("gpt_neox").bfloat16()
    half = Subject(model, tiny.tokenizer(), "tiny")
    widened = Subject(copy.deepcopy(model).float(), tiny.tokenizer(), "tiny")
    spec = f"jlens@{written(tmp_path / 'j.pt', reference())}"
    ours, exact = (scores(spec, 1, subject, **options) for subject in (half, widened))
    torch.testing.assert_close(ours, exact, atol=1e-4, rtol=1e-4)
    final, hidden = VECTORS, VECTORS.flip(0)
    losses = [Shortlist(subject, final, 200, 0).loss(hidden) for subject in (half, widened)]
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4)


def test_a_layer_past_the_target_is_not_read(tmp_path):
    fit("jlens", tmp_path, SMALL | {"target": "-2"})
    lens = opened(f"jlens@{tmp_path}")
    assert lens.layers == (0, 1, 2)
    with pytest.raises(InputError, match="cannot read layer 3"):
        read_cells(lens, VECTORS[:1], 3, ["cell"])


@pytest.mark.parametrize("name", ["jlens", "rlens"])
def test_corrected_on_every_prompt_is_exact(tmp_path, name):
    found = {}
    for estimator in ("chained", "exact", "corrected"):
        record = fit(name, tmp_path / estimator, SMALL | {"estimator": estimator})
        assert (record["estimator"], record["n_prompts"], record["complete"]) == (
            estimator,
            3,
            True,
        )
        assert opened(f"{name}@{tmp_path / estimator}").settings["estimator"] == estimator
        found[estimator] = matrices_in(tmp_path / estimator)
    torch.testing.assert_close(found["corrected"], found["exact"], atol=5e-3, rtol=2e-3)
    assert not torch.allclose(found["chained"], found["exact"], atol=0.05)


def test_the_fit_is_nearer_to_held_out_jacobians_than_the_identity_is(tmp_path):
    quality = fit("jlens", tmp_path, {})["held_out"]
    assert all(quality["cosine"][n] > quality["cosine_of_logit_lens"][n] for n in "012")


@pytest.mark.parametrize("estimator", ["chained", "exact", "corrected"])
def test_a_fit_that_runs_out_of_time_is_usable_honest_and_resumed(tmp_path, estimator, caplog):
    options = {"prompts": "3", "corrections": "2", "estimator": estimator}
    short = fit("jlens", tmp_path / "parts", options, minutes=1e-9)
    assert (short["estimator"], short["n_prompts"], short["complete"]) == ("chained", 1, False)
    assert scores(f"jlens@{tmp_path / 'parts'}", 1).isfinite().all()
    with caplog.at_level(logging.INFO):
        assert fit("jlens", tmp_path / "parts", options)["complete"]
    assert "Resuming" in caplog.text
    assert not (tmp_path / "parts" / "resume.state").exists()
    fit("jlens", tmp_path / "whole", options)
    torch.testing.assert_close(
        matrices_in(tmp_path / "parts"), matrices_in(tmp_path / "whole"), atol=2e-3, rtol=2e-3
    )


def test_saved_work_of_other_settings_is_not_resumed(tmp_path):
    fit("jlens", tmp_path / "parts", SMALL | {"skip": "5"}, minutes=1e-9)
    fit("jlens", tmp_path / "parts", SMALL)
    fit("jlens", tmp_path / "whole", SMALL)
    assert torch.equal(matrices_in(tmp_path / "parts"), matrices_in(tmp_path / "whole"))


def test_an_untrained_tuned_lens_is_the_logit_lens(tmp_path):
    fit("tuned", tmp_path, SMALL_TUNED | {"epochs": "0"})
    for layer in (1, 2, 3):
        assert torch.equal(scores(f"tuned@{tmp_path}", layer), scores("logit", layer))


def test_the_saved_tuned_lens_predicts_the_model_better(tmp_path):
    subject, quality = tiny.subject(), fit("tuned", tmp_path, SMALL_TUNED)["held_out"]
    assert all(quality["kl"][n] < quality["kl_of_logit_lens"][n] for n in ("1", "2"))
    ids = tuple(subject.renderer.encode(" ".join(tiny.CORPUS[:3])))[:24]
    early, last = Runner(subject).residuals([Request(ids, tuple(range(1, 24)))], [1, 3])[0]

    def surprise(spec):
        ours = opened(spec).reader.scores(early, 1)
        return torch.nn.functional.cross_entropy(ours, subject.unembed(last).softmax(-1))

    assert surprise(f"tuned@{tmp_path}") < surprise("logit")
    assert opened(f"tuned@{tmp_path}").layers == (1, 2, 3)
    assert len(torch.load(tmp_path / "params.pt")) == 2 * subject.depth


def test_a_translator_starts_at_the_regression_and_saves_what_it_computes():
    generator = torch.Generator().manual_seed(0)
    early = torch.randn(4000, 8, generator=generator) * torch.linspace(2, 3, 8) + 50
    added = early @ torch.randn(8, 8, generator=generator) + 7
    moments, translator = Moments(torch.device("cpu")), Translator(8)
    moments.add(torch.stack([early, early + added]), torch.stack([added, 0 * added]))
    translator.start_from(moments, 0)
    matrix, bias = translator.affine()
    torch.testing.assert_close(
        translator(early), early + early @ matrix.T + bias, atol=1e-3, rtol=0
    )
    shrunk = added.mean(0) + (added - added.mean(0)) / 1.1  # by a ridge of 0.1
    assert (translator(early) - early - shrunk).std() < 0.01 * added.std(0).mean()


@pytest.mark.parametrize("architecture", ["gpt2", "gemma3"])
def test_a_shortlist_gives_the_gradient_of_the_whole_kl_on_average(architecture):
    subject = tiny.subject(architecture)
    final, hidden = torch.randn(2, 16, 32, generator=torch.Generator().manual_seed(0))
    truth, ours = subject.unembed(final).softmax(-1), subject.unembed(hidden.requires_grad_())
    loss = torch.nn.functional.kl_div(ours.log_softmax(-1), truth, reduction="batchmean")
    (whole,) = torch.autograd.grad(loss, hidden)

    def error(size, draws):
        losses = sum(Shortlist(subject, final, size, n).loss(hidden) for n in range(draws))
        return (torch.autograd.grad(losses / draws, hidden)[0] - whole).norm() / whole.norm()

    assert error(tiny.VOCABULARY, 1) < 1e-5
    assert error(200, 64) < 0.05 < error(200, 1)


def translators():
    biases = {f"{i}.bias": MATRICES[0, i] for i in range(4)}
    return biases | {f"{i}.weight": MATRICES[i % 3] * (i + 1) for i in range(4)}


def test_layer_l_takes_translator_l_plus_one(tmp_path):
    state = translators()
    spec = f"tuned@{written(tmp_path / 'params.pt', state)}"
    moved = VECTORS + torch.nn.functional.linear(VECTORS, state["2.weight"], state["2.bias"])
    torch.testing.assert_close(scores(spec, 1), tiny.subject().unembed(moved))
    assert torch.equal(scores(spec, 3), scores("logit", 3))
    del state["2.bias"]
    with pytest.raises(InputError, match=r"no tensor '2\.bias'"):
        opened(f"tuned@{written(tmp_path / 'params.pt', state)}")


def test_turning_a_tuned_lens_s_biases_off_changes_its_settings(tmp_path):
    spec = f"tuned@{written(tmp_path / 'params.pt', translators())}"
    before, settings = scores(spec, 1), opened(spec).settings
    (tmp_path / "config.json").write_text('{"bias": false}')
    assert not torch.allclose(scores(spec, 1), before)
    assert opened(spec).settings != settings


def test_a_bare_name_fetches_only_this_models_published_lens(hub):
    folder = "qwen3.6-27b/jlens/Salesforce-wikitext"
    hub.repos["neuronpedia/jacobian-lens"] = {
        f"{folder}/Qwen3.6-27B_jacobian_lens.pt": b"the smaller fit",
        f"{folder}/Qwen3.6-27B_jacobian_lens_n1000.pt": as_bytes(reference()),
        "qwen3-8b/jlens/Salesforce-wikitext/Qwen3-8B_jacobian_lens.pt": as_bytes(reference()),
    }
    hub.repos["camilablank/workspace-lenses"] = {
        "qwen3.6-27b/j-lens/lens.pt": b"the other kind",
        "qwen3.6-27b/r-lens/lens.pt": as_bytes(reference(provenance={"target_layer": 2})),
    }
    subject = named("Qwen/Qwen3.6-27B")
    assert opened("jlens", subject).settings["prompts"] == "9"
    assert opened("rlens", subject).layers == (0, 1, 2)
    assert opened("jlens", subject, **SMALL).settings["estimator"] == "chained"
    assert hub.sent == [
        f"{folder}/Qwen3.6-27B_jacobian_lens_n1000.pt",
        "qwen3.6-27b/r-lens/lens.pt",
    ]
    other = "qwen3-8b/jlens/Salesforce-wikitext/Qwen3-8B_jacobian_lens.pt"
    with pytest.raises(InputError, match="fitted on Qwen3-8B"):
        opened(f"jlens@neuronpedia/jacobian-lens/{other}", subject)
    hub.repos.clear()  # the Hub is gone, and the download is in the cache
    assert opened("jlens", subject).settings["prompts"] == "9"


def test_the_published_tuned_lens_is_found_in_its_space(hub):
    config = {"base_model_name_or_path": "gpt2", "num_hidden_layers": 4, "unembed_hash": "theirs"}
    hub.repos["spaces/AlignmentResearch/tuned-lens"] = {
        "lens/gpt2-xl/params.pt": b"another model's",
        "lens/gpt2/params.pt": as_bytes(translators()),
        "lens/gpt2/config.json": json.dumps(config).encode(),
    }
    assert opened("tuned", named("openai-community/gpt2")).layers == (0, 1, 2, 3)
    assert hub.sent == ["lens/gpt2/params.pt", "lens/gpt2/config.json"]


def test_a_repository_that_is_missing_or_has_no_lens(hub):
    hub.repos["someone/notes"] = {"README.md": b"text"}
    with pytest.raises(InputError, match="holds no checkpoint"):
        opened("jlens@someone/notes")
    with pytest.raises(InputError, match="the Hub did not give it"):
        opened("jlens@someone/else")


@pytest.mark.parametrize("name", ["logit", "tuned", "jlens", "rlens"])
def test_words_only_drops_each_token_with_no_letter_or_digit_and_nothing_else(tmp_path, name):
    content = translators() if name == "tuned" else reference()
    spec = name if name == "logit" else f"{name}@{written(tmp_path / 'lens.pt', content)}"
    plain, masked = opened(spec, top="9999"), opened(spec, top="9999", words_only="true")
    (whole,), (words,) = (read_cells(lens, VECTORS[:1], 1, ["cell"]) for lens in (plain, masked))
    ranked = zip(whole.tokens, whole.scores, strict=True)
    kept = [(token, score) for token, score in ranked if any(c.isalnum() for c in token)]
    assert list(zip(words.tokens, words.scores, strict=True)) == kept
    assert {" river", "7", "<s>"} <= set(words.tokens) == set(masked.reader.vocabulary)
    assert {",", " ", "\n", "\ufffd"} <= set(whole.tokens) - set(words.tokens)
    assert masked.settings == {**plain.settings, "words_only": "true"} != plain.settings


def centred(spec, path, texts):
    path.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    settings = ReaderSettings(corpus=path, options={"centre": "true"})
    return open_reader(spec, tiny.subject(), settings)


@pytest.mark.parametrize("name", ["logit", "tuned", "jlens", "rlens"])
def test_a_centred_lens_reads_the_activation_less_its_layers_mean(tmp_path, name):
    content = translators() if name == "tuned" else reference()
    spec = name if name == "logit" else f"{name}@{written(tmp_path / 'lens.pt', content)}"
    subject, texts = tiny.subject(), ["The river", "held out", "The capital of France is"]
    seen = []
    for text in texts[::2]:
        ids = torch.tensor([[*subject.renderer.bos, *subject.renderer.encode(text)]])
        seen.append(subject.model(ids, output_hidden_states=True).hidden_states[2][0, 1:])
    plain, lens = opened(spec), centred(spec, tmp_path / "text.jsonl", texts)
    expected = plain.reader.scores(VECTORS - torch.cat(seen).mean(0), 1)
    torch.testing.assert_close(lens.reader.scores(VECTORS, 1), expected)
    assert not torch.allclose(expected, plain.reader.scores(VECTORS, 1))
    assert lens.settings.keys() - plain.settings.keys() == {"centre"}
    assert centred(spec, tmp_path / "text.jsonl", texts).settings == lens.settings
    assert centred(spec, tmp_path / "text.jsonl", texts[:2]).settings != lens.settings


def test_centring_takes_the_models_own_samples_and_refuses_a_bank_or_no_blocks(tmp_path):
    assert sorted(opened("logit", centre="true").reader.means) == [0, 1, 2, 3]
    (bank := tmp_path / "bank.jsonl").write_text('{"text": "It has a trunk.", "units": []}')
    with pytest.raises(InputError, match="this is a bank of items"):
        open_reader("logit", tiny.subject(), ReaderSettings(corpus=bank, options={"centre": "1"}))
    (partial := named("tiny")).has_blocks = False
    with pytest.raises(InputError, match="centre=true needs the model's blocks"):
        opened("logit", partial, centre="true")


@pytest.mark.parametrize("option", ["words_only", "centre"])
@pytest.mark.parametrize("name", ["tuned", "jlens"])
def test_an_option_of_reading_shares_the_fit_of_the_plain_lens(name, option):
    factory, masked = factory_for(name), ReaderSettings(options={option: "true"})
    subject = named("openai-community/gpt2" if name == "tuned" else "Qwen/Qwen3-8B")
    assert factory.fit_key(subject, masked) == factory.fit_key(subject, ReaderSettings())
    assert factory.published(subject, masked)


def jpp_file(**config):
    """As the J++ authors' library saves one."""
    config = {
        "hf_model_name": "Qwen/Qwen3.5-9B",
        "lens_type": "jacobian",
        "lrp_mode": "rlens",
        "relative_end_transport_layer": -1,
        "num_prompts_trained_on": 64,
    } | config
    jacobians = dict(enumerate(MATRICES.half().float()))
    return {"parameters": {"jacobians": jacobians}, "source_layers": [0, 1, 2], "config": config}


def test_both_published_jpp_layouts_read_alike_and_only_the_models_own_is_fetched(hub):
    folder, subject = "qwen3.5-9b/{}/Salesforce-wikitext/Qwen3.5-9B_{}.pt", named("Qwen/Qwen3.5-9B")
    hub.repos["neuronpedia/jacobian-lens"] = {
        folder.format("jlens", "jacobian_lens_n1000"): b"another reader's",
        folder.format("jpp", "jpp_lens"): as_bytes(reference(provenance={"method": "jpp"})),
        folder.format("rlens", "rlens"): as_bytes(reference()),
    }
    hub.repos["koayon/jpp-lenses"] = {
        "qwen3.5-9b/lens.pt": as_bytes(jpp_file()),
        "qwen3.6-27b/lens.pt": b"another model's",
    }
    expected = subject.unembed(VECTORS @ MATRICES[1].half().float().T)
    for spec in ("jpp", "jpp@koayon/jpp-lenses"):
        torch.testing.assert_close(scores(spec, 1, subject), expected)
        assert opened(spec, subject).reader.words_only
    assert hub.sent == [folder.format("jpp", "jpp_lens"), "qwen3.5-9b/lens.pt"]
    assert opened("jpp@koayon/jpp-lenses", subject).settings["prompts"] == "64"
    for spec, held in [
        ("rlens@koayon/jpp-lenses/qwen3.5-9b", "jpp"),
        (f"jlens@neuronpedia/jacobian-lens/{folder.format('jpp', 'jpp_lens')}", "jpp"),
        (f"jpp@neuronpedia/jacobian-lens/{folder.format('rlens', 'rlens')}", "rlens"),
    ]:
        with pytest.raises(InputError, match=f"it holds a fit of {held}, not of"):
            opened(spec, subject)


@pytest.mark.parametrize(
    ("config", "message"),
    [({}, "fitted on Qwen/Qwen3.5-9B"), ({"lrp_mode": "none"}, "a fit of jlens, not of jpp")],
)
def test_a_jpp_files_config_says_whose_lens_it_is(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        opened(f"jpp@{written(tmp_path / 'lens.pt', jpp_file(**config))}")
