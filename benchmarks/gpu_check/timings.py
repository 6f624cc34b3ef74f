"""Each stage of a run, timed through `evaluate` on a model with random weights."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu_check import models
from benchmarks.gpu_check.profiling import profiled
from workspacebench import evaluate
from workspacebench.core.progress import Advance, shown_by
from workspacebench.subject.borrowing import borrowed
from workspacebench.subject.runner import Runner

Facts = dict[str, Any]
READ_ITEMS = 100
PROSE_ITEMS = 24


@dataclass(frozen=True)
class Timing:
    name: str
    weight: float
    """The stages still to come share the time that is left in proportion to this."""
    measure: Callable[[str], Facts]
    """Takes the device."""


@cache
def _subject(device: str) -> tuple[Any, Any]:
    on_gpu = device != "cpu"
    shape, dtype = (models.QWEN_27B, torch.bfloat16) if on_gpu else (models.SMALL, torch.float32)
    return models.hybrid(shape, device, dtype), models.tokenizer(shape["vocab_size"])


def _evaluate(device: str, stage: str, readers: Any, out: str, **settings: Any) -> Facts:
    """The seconds of one stage, as run.json gives them, and the readouts in the run's folder."""
    model, tokenizer = _subject(device)
    usual: dict[str, Any] = {
        "families": "multihop",
        "gate": False,
        "floors": False,
        "judge": "match",
    }
    evaluate(model, readers, tokenizer=tokenizer, out=out, device=device, **usual | settings)
    seconds = json.loads(Path(out, "run.json").read_text())["seconds"]
    cells = sum(path.read_bytes().count(b"\n") for path in Path(out).glob("readouts/*/*.jsonl"))
    return {"stage_seconds": seconds[stage], "cells": cells}


def _local_judge(folder: str, shapes: dict[str, models.Shape], device: str) -> dict[str, Any]:
    models.save_judge(Path(folder), shapes, device)
    return {"judge": "local", "local_model": {role: f"{folder}/{role}" for role in shapes}}


def _load(device: str) -> Facts:
    """The weights are drawn on the device, so no time goes on reading them from a disk."""
    with borrowed(*_subject(device)) as subject:
        if not Runner(subject).pads_anywhere:
            raise RuntimeError("its rows cannot share a batch, so every later stage will be slow")
        return {"parameters": subject.model.num_parameters(), "dtype": str(subject.dtype)}


def _gate(device: str) -> Facts:
    """A lower bound: random weights fail each item's first question, and are asked no other."""
    return _evaluate(device, "gate", "logit", "gate", gate=True, rung=3)


def _fit(device: str) -> Facts:
    models.write_corpus(corpus := Path("corpus.txt"))
    facts = _evaluate(device, "fit", "jlens", "fit", limit=1, corpus=corpus)
    record = json.loads(_fit_records()[0].read_text())
    return facts | {"prompts": record["n_prompts"], "methods": record["methods"]}


def _fit_records() -> list[Path]:
    return list(Path(os.environ["WSB_CACHE"]).rglob("fit.json"))


def _read_with_lenses(device: str) -> Facts:
    """With the J-lens too, unless its fit was cut."""
    lenses = ["logit", *(f"jlens@{record.parent}" for record in _fit_records())]
    facts = _evaluate(device, "read", lenses, "lenses", families=models.FAMILIES, limit=READ_ITEMS)
    return facts | {"lenses": len(lenses)}


def _floors(device: str) -> Facts:
    """The folder already holds the logit lens's readouts, so only the floors are read."""
    settings = {"families": models.FAMILIES, "limit": READ_ITEMS, "floors": True}
    return _evaluate(device, "read", "logit", "lenses", **settings)


def _read_prose(device: str) -> Facts:
    depth = _subject(device)[0].config.get_text_config().num_hidden_layers
    layers = (depth // 2, depth * 3 // 4)
    judge = _local_judge("tiny-judge", models.TINY_JUDGE, "cpu")
    settings = {"limit": PROSE_ITEMS, "layers": layers, **judge}
    return _evaluate(device, "read", "patchscopes", "prose", **settings)


class _Sentences:
    """A reader that costs nothing, and gives the judge prose that it has not yet seen."""

    def read(self, vectors: torch.Tensor, layer: int) -> list[str]:
        seeds = range(layer * len(vectors), (layer + 1) * len(vectors))
        return [" ".join(models.sentences(3, seed)) for seed in seeds]


def _judge(device: str) -> Facts:
    """With the time to load the judge's models."""
    shapes = models.TINY_JUDGE if device == "cpu" else models.FULL_JUDGE
    judge = _local_judge("judge", shapes, device)
    settings = {"families": "conjunctive_association", "limit": PROSE_ITEMS, **judge}
    return _evaluate(device, "judge", _Sentences(), "judged", **settings)


TIMINGS = (
    Timing("load", 45, _load),
    Timing("gate", 40, _gate),
    Timing("J-lens fit", 130, _fit),
    Timing("capture and lens reading", 50, _read_with_lenses),
    Timing("floors", 30, _floors),
    Timing("prose reader", 30, _read_prose),
    Timing("judging", 40, _judge),
)


@contextmanager
def _progress(description: str, total: float) -> Iterator[Advance]:
    """Logs how far a step came, which is what a stage that is cut has to show."""
    began, done = time.monotonic(), 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount

    try:
        yield advance
    finally:
        seconds = time.monotonic() - began
        sys.stderr.write(f"{description}: {done:.4g} of {total:.4g} in {seconds:.1f} s\n")


def run_timing(timing: Timing, device: str, profile: Path) -> Facts:
    on_gpu = device != "cpu"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    with profiled(timing.name, profile), shown_by(_progress):
        facts = timing.measure(device)
    if on_gpu:
        facts["peak_gpu_gigabytes"] = round(torch.cuda.max_memory_allocated() / 1e9, 1)
    return facts
