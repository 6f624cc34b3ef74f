"""Our SelfIE adapter: its training text, its decoding and its fit."""

import json
import logging
import random
from dataclasses import replace
from itertools import product

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from workspacebench.families.catalog import load_family
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.checkpoints import read_fit
from workspacebench.readers.fits import check_files
from workspacebench.readers.leakage import has_bank_prompt, is_bank_gold
from workspacebench.readers.opening import check_reader, fit_reader, open_reader
from workspacebench.readers.selfie import decoding, examples, factory
from workspacebench.readers.selfie.adapter import WEIGHTS_FILE, Adapter
from workspacebench.readers.selfie.decoding import ROLES, Decoder
from workspacebench.readers.selfie.examples import (
    Task,
    misspelt,
    running_examples,
    written_examples,
)
from workspacebench.subject.model import Subject


def labelled(text):
    """Each label of running text, as (the text up to its cell, its task, its phrase)."""
    subject = tiny.subject()
    ids = (*subject.renderer.bos, *subject.renderer.encode(text))
    return [
        (subject.decode(ids[len(subject.renderer.bos) : at + 1]), task, phrase)
        for example in running_examples(subject, [ids])
        for at, task, phrase in example.labels
    ]


def test_a_phrase_labels_the_cell_before_it_its_last_token_and_the_sentences_end():
    assert labelled("It was a quokka burrow. So") == [
        ("It was a ", Task.NEXT, "quokka burrow"),  # this tokenizer splits off the space
        ("It was a quokka burrow", Task.READ, "quokka burrow"),
        ("It was a quokka burrow.", Task.TOPIC, "quokka burrow"),
    ]


def test_running_text_may_hold_a_gold_which_is_then_no_label():
    assert {phrase for *_, phrase in labelled("It was in Cairo, with a quokka. So")} == {"quokka"}


def test_no_written_example_has_a_bank_prompt_or_a_gold_for_a_label(monkeypatch):
    """A gold and a prompt are put among the scenes, so that there is something to keep out."""
    subject, pairs = tiny.subject(), examples._pairs
    prompt = load_family("association").items[0].text
    planted = [("quokka", prompt), ("Cairo", "It lies on a long river.")]
    scenes = pairs("scenes")[:18] + planted
    monkeypatch.setattr(
        examples, "_pairs", lambda name: scenes if name == "scenes" else pairs(name)
    )
    made = written_examples(subject, 0, 0.05)
    phrases = {label.phrase for example in made for label in example.labels}
    assert phrases & dict(scenes).keys()
    assert "quokka" not in phrases
    assert not any(map(is_bank_gold, phrases))
    assert not any(has_bank_prompt(subject.decode(example.ids)) for example in made)
    assert {label.task for example in made for label in example.labels} == set(Task)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("abcéü ", min_size=1, max_size=12), st.integers(0, 99))
def test_a_misspelling_is_one_small_slip(phrase, seed):
    slip = misspelt(phrase, random.Random(seed))
    assert abs(len(slip) - len(phrase)) <= 1
    assert slip != phrase or len(phrase.rpartition(" ")[2]) < 4


def additions(subject, rows):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, subject.depth, ROLES, subject.width, generator=generator)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen3_5"])
@pytest.mark.parametrize("has_cache", [True, False])
def test_the_search_gives_each_phrase_the_probability_that_training_does(
    architecture, has_cache, monkeypatch
):
    monkeypatch.setattr(decoding, "LONGEST_PHRASE", 3)
    subject = tiny.subject(architecture)
    decoder, added = Decoder(subject), additions(subject, 2)
    decoder._runner.shares_prefixes &= has_cache
    end = decoder.target("a")[-1]
    added[:, -1, 2] += 60 * subject.head.weight[end]  # so that every phrase ends after a token
    for row, phrases in enumerate(decoder.search(added, 3)):
        assert len({phrase.ids for phrase in phrases}) > 1
        assert phrases == sorted(phrases, reverse=True)
        losses = decoder.losses(added[[row] * len(phrases)], [[*p.ids, end] for p in phrases])
        assert (-losses).tolist() == pytest.approx([p.log_prob for p in phrases], abs=1e-3)


def test_saving_in_int8_keeps_what_the_adapter_adds(tmp_path):
    subject = tiny.subject()
    adapter = Adapter((1, 2), subject.depth, subject.width, 8)
    torch.manual_seed(0)
    for tensor in adapter.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
    adapter.save(tmp_path / WEIGHTS_FILE, subject)
    rows, tasks = torch.tensor(list(product(range(2), Task))).T
    cells = torch.randn(len(rows), subject.width)
    before = adapter(cells, rows, tasks)
    after = Adapter.load(tmp_path / WEIGHTS_FILE, subject)(cells, rows, tasks)
    assert (before - after).norm() < 0.02 * before.norm()


def test_a_bare_name_fits_however_long_it_takes_and_says_how_long(weightless, tmp_path, caplog):
    check_reader("selfie", weightless, ReaderSettings(), torch.device("cpu"))
    with caplog.at_level(logging.INFO):
        opened = open_reader("selfie", tiny.subject(), tiny.fit_settings("selfie", tmp_path))
    assert "The fit will take about 1 min" in caplog.text
    assert opened.layers == (2,)


def test_a_shipped_adapter_is_taken_for_its_own_weights_in_either_dtype(tmp_path, monkeypatch):
    subject, fitting = tiny.subject(), tiny.fit_settings("selfie", tmp_path)
    folder = tmp_path / "shipped" / "tiny"
    fit_reader("selfie", subject, folder, fitting)
    assert {path.name for path in folder.glob("[!.]*")} == {"fit.json", WEIGHTS_FILE}
    monkeypatch.setattr(factory, "SHIPPED", folder.parent)
    shipped_for = factory.SelfieFactory("selfie").published
    half = Subject(tiny.model().bfloat16(), subject.tokenizer, "a local copy")
    assert shipped_for(subject, ReaderSettings()) == shipped_for(half, ReaderSettings()) == folder
    weights = json.loads((folder / "fit.json").read_text())["files"][WEIGHTS_FILE]
    assert open_reader("selfie", half, ReaderSettings()).settings["weights"] == weights
    assert shipped_for(tiny.subject(seed=1), ReaderSettings()) is None
    assert shipped_for(subject, ReaderSettings((2, subject.depth - 1))) == folder
    for other in (
        ReaderSettings((1,)),
        ReaderSettings((subject.depth - 1,)),
        replace(fitting, options={}),
        replace(fitting, corpus=None),
    ):
        assert shipped_for(subject, other) is None


@pytest.mark.parametrize("folder", list(factory.SHIPPED.iterdir()), ids=lambda path: path.name)
def test_a_shipped_adapter_is_whole_and_small(folder):
    check_files(folder, read_fit(folder)["files"])
    assert (folder / WEIGHTS_FILE).stat().st_size <= 2_000_000
