"""A saved fit serves only the model that it was made on, and only while it is whole."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model

from workspacebench.core.errors import InputError
from workspacebench.readers import checkpoints
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.corpus import load_corpus
from workspacebench.readers.factory import factory_for
from workspacebench.readers.opening import fit_reader, open_reader
from workspacebench.store.files import cache_dir
from workspacebench.subject.model import Subject

JLENS = ReaderSettings(options={"prompts": "2", "tokens": "16", "skip": "2"})
SAE = ReaderSettings(options=tiny.fit_options("sae"))


def cut(path):
    """At a line's end, where a text file may still parse."""
    content = path.read_bytes()
    path.write_bytes(content[: content.rfind(b"\n", 0, len(content) // 2) + 1])


def adapted():
    """The tiny model with two adapters, of which `default` is active."""
    lora = LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    model = get_peft_model(tiny.model(), lora)
    model.add_adapter("second", lora)
    return model.eval().requires_grad_(False)


def subject_of(model, tokenizer=None, name="tiny-llama-0"):
    return Subject(model, tokenizer or tiny.tokenizer(), name)


@pytest.mark.parametrize(
    ("name", "file", "damage"),
    [
        ("jlens", "fit.json", cut),
        ("jlens", "fit.json", lambda path: path.write_text("null")),
        ("jlens", "fit.json", lambda path: path.write_text("{}")),
        ("jlens", "lens.pt", cut),
        ("jlens", "lens.pt", lambda path: path.unlink()),
        ("sae", "labels.jsonl", cut),
        ("sae", "labels.jsonl", lambda path: path.unlink()),
    ],
)
def test_a_damaged_fit_in_the_cache_is_made_again(name, file, damage, caplog):
    settings = {"jlens": JLENS, "sae": SAE}[name]
    before = open_reader(name, tiny.subject(), settings).settings
    (folder,) = (cache_dir() / "readers").iterdir()
    damage(folder / file)
    assert open_reader(name, tiny.subject(), settings).settings == before
    assert "Rebuilding the damaged fit" in caplog.text


@pytest.mark.parametrize("content", ["null", "{}", '{"format": 1}', '{"format": 1, "rea'])
def test_the_users_damaged_record_is_refused_by_name(tmp_path, content):
    fit_reader("jlens", tiny.subject(), tmp_path, JLENS)
    (tmp_path / "fit.json").write_text(content)
    with pytest.raises(InputError, match=r"fit\.json"):
        open_reader(f"jlens@{tmp_path}", tiny.subject(), ReaderSettings())


@pytest.mark.parametrize("entry", ["[5, 6", "null", "{}", "[]"])
def test_a_damaged_passage_is_sampled_again(entry):
    before = load_corpus(tiny.subject(), ReaderSettings(), 6, 56)
    (path,) = cache_dir().glob("samples-*")
    with closing(sqlite3.connect(path)) as database, database:
        change = "UPDATE samples SET value = ? WHERE value = ?"
        assert database.execute(change, (entry, json.dumps(before.train[2]))).rowcount == 1
    assert load_corpus(tiny.subject(), ReaderSettings(), 6, 56) == before
    path.write_bytes(path.read_bytes()[:1000])
    assert load_corpus(tiny.subject(), ReaderSettings(), 6, 56) == before


def test_a_cached_corpus_does_not_run_the_model():
    subject = tiny.subject()
    before = load_corpus(subject, ReaderSettings(), 6, 56)
    with subject.hooked({0: lambda _: pytest.fail("it sampled again")}):
        assert load_corpus(subject, ReaderSettings(), 6, 56) == before


def test_each_state_of_a_model_has_its_own_cached_fit():
    model, weights = adapted(), set()
    weights.add(open_reader("jlens", subject_of(model), JLENS).settings["weights"])
    with model.disable_adapter():
        weights.add(open_reader("jlens", subject_of(model), JLENS).settings["weights"])
    model.set_adapter("second", inference_mode=True)
    weights.add(open_reader("jlens", subject_of(model), JLENS).settings["weights"])
    assert len(weights) == 3


def test_a_cached_fit_depends_on_the_content_of_the_files_that_its_options_name(tmp_path):
    for name, option in (("oracle", "prompt_file"), ("sae", "weights")):
        settings, keys = ReaderSettings(options={option: str(tmp_path / "file")}), []
        for content in ("a {marker}", "another {marker}"):
            (tmp_path / "file").write_text(content)
            keys.append(factory_for(name).fit_key(tiny.subject(), settings))
        assert keys[0] != keys[1]


def test_a_fit_is_refused_on_another_state_of_its_model(tmp_path, caplog):
    fit_reader("sae", tiny.subject(), tmp_path, SAE)
    spec, model = f"sae@{tmp_path}", adapted()
    with model.disable_adapter():
        open_reader(spec, subject_of(model), ReaderSettings())
    open_reader(spec, subject_of(tiny.model().bfloat16()), ReaderSettings())
    assert not caplog.text
    for other in (subject_of(model), subject_of(tiny.model(), tiny.tokenizer(adds_bos=True))):
        with pytest.raises(InputError, match="another adapter or another tokenizer"):
            open_reader(spec, other, ReaderSettings())
        with pytest.raises(InputError, match="choose another folder"):
            fit_reader("sae", other, tmp_path, SAE)
    open_reader(spec, subject_of(model), ReaderSettings(options={"any_model": "true"}))
    assert "which was fitted on tiny-llama-0" in caplog.text


def test_a_checkpoint_that_cannot_tell_an_adapter_from_its_base_gets_a_warning(tmp_path, caplog):
    provenance = {"model_id": "tiny-llama-0", "unembed_hash": tiny.subject().unembed_hash}
    torch.save({"J": {0: torch.eye(32)}, "provenance": provenance}, tmp_path / "lens.pt")
    open_reader(f"jlens@{tmp_path}", tiny.subject(), ReaderSettings())
    assert not caplog.text
    open_reader(f"jlens@{tmp_path}", subject_of(adapted()), ReaderSettings())
    assert "has an active adapter" in caplog.text


def test_a_bare_name_does_not_take_the_base_models_published_lens(hub, tmp_path):
    torch.save({"J": {0: torch.eye(32)}}, tmp_path / "lens.pt")
    file = "qwen3-8b/jlens/wikitext/Qwen3-8B_jacobian_lens.pt"
    hub.repos["neuronpedia/jacobian-lens"] = {file: (tmp_path / "lens.pt").read_bytes()}
    base, tuned = (subject_of(model, name="Qwen/Qwen3-8B") for model in (tiny.model(), adapted()))
    assert open_reader("jlens", base, ReaderSettings()).settings["estimator"] == "not recorded"
    assert open_reader("jlens", tuned, ReaderSettings()).settings["estimator"] == "chained"


def test_a_large_file_is_hashed_again_only_when_it_has_changed(tmp_path):
    path = tmp_path / "lens.pt"
    path.touch()
    os.truncate(path, checkpoints._LARGE_BYTES)
    before = path.stat()
    with patch.object(hashlib, "file_digest", wraps=hashlib.file_digest) as reading:
        first = checkpoints.file_hash(path)
        assert checkpoints.file_hash(path) == first and reading.call_count == 1
    with path.open("r+b") as file:
        file.write(b"1")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` would
    assert checkpoints.file_hash(path) != first


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.pt"])
def test_others_may_read_saved_weights_as_they_may_any_new_file(tmp_path, name):
    before = os.umask(0o027)
    try:
        checkpoints.save_tensors(tmp_path / name, {"weight": torch.ones(2)})
    finally:
        os.umask(before)
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o640
