"""The activations that a fit trains on, and those that it is measured on."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest, shuffled
from workspacebench.readers.base import Settings
from workspacebench.readers.budget import Budget
from workspacebench.readers.corpus import Passage, load_corpus
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.readers.residuals import Capture, Captured, steps
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes, Request

_CACHE_BYTES = 2 << 30
"""Activations that take no more are captured once. Otherwise each batch captures its own."""
_SITES_A_CAPTURE = 16
_HELD_OUT_PASSAGES = 64


class Site(NamedTuple):
    passage: int
    position: int


class Activations:
    def __init__(
        self, subject: Subject, layers: Sequence[int], first_position: int, packed: dict[str, Any]
    ) -> None:
        self._subject, self._layers, self._first = subject, list(layers), first_position
        self._ids: Sequence[Tensor] = packed["ids"].split(packed["lengths"])
        self._cached = [Captured(*pair) for pair in packed["captured"]]
        self._passes = Passes(subject)

    def __len__(self) -> int:
        return len(self._ids)

    def ids(self, passage: int) -> Passage:
        return tuple(self._ids[passage].tolist())

    def positions(self, passage: int) -> range:
        """Those that are read. Each has a token after it."""
        return range(self._first, len(self._ids[passage]) - 1)

    def around(self, site: Site) -> str:
        """The text, with a bar after the token that is read."""
        ids, cut = self.ids(site.passage), site.position + 1
        return f"{self._subject.decode(ids[:cut][-12:])}|{self._subject.decode(ids[cut:][:4])}"

    def draw(self, rng: random.Random, count: int, among: range | None = None) -> list[Site]:
        among, run = among or range(len(self)), 1 if self._cached else _SITES_A_CAPTURE
        passages = rng.choices(among, k=math.ceil(count / run))
        chosen = (passages[n // run] for n in range(count))
        return [Site(passage, rng.choice(self.positions(passage))) for passage in chosen]

    def spread(self, count: int, seed: object) -> list[Site]:
        """Distinct sites, with each from another passage than its neighbours."""
        orders = [shuffled(self.positions(n), seed, n) for n in range(len(self))]
        rounds = range(max(map(len, orders)))
        every = (Site(n, at[k]) for k in rounds for n, at in enumerate(orders) if k < len(at))
        return [site for site, _ in zip(every, range(count), strict=False)]

    def at(self, sites: Sequence[Site], layer: int) -> Tensor:
        """fp32 [sites, d_model]. No adapter may be applied."""
        if self._cached:
            row = self._layers.index(layer)
            vectors = [self._cached[passage].vectors[row, position] for passage, position in sites]
            return torch.stack(vectors).to(self._subject.device, torch.float32)
        wanted: dict[int, list[int]] = defaultdict(list)
        for passage, position in sites:
            wanted[passage].append(position)
        requests = [Request(self.ids(n)[: max(at) + 1], tuple(at)) for n, at in wanted.items()]
        found = zip(wanted, self._passes.residuals(requests, [layer]), strict=True)
        rows = {passage: iter(vectors[0]) for passage, vectors in found}
        return torch.stack([next(rows[passage]) for passage, _ in sites]).to(self._subject.device)

    def whole(self, passages: range) -> Tensor:
        """fp32 [layers, tokens, d_model], without the attention sinks."""
        found = self._cached[passages.start : passages.stop]
        found = found or Capture(self._subject, self._layers)(list(map(self.ids, passages)))
        return torch.cat([vectors[:, usable] for vectors, usable in found], 1).float()


def gather_text(
    subject: Subject, settings: Settings, recipe: Recipe, layers: Sequence[int], budget: Budget
) -> dict[str, Any]:
    """The passages to train on and to hold out, each packed for `Activations`."""
    corpus = load_corpus(subject, settings, recipe.passages, recipe.tokens, budget.part(0.65))
    train, held_out = (
        [ids for ids in passages if len(ids) > recipe.first_position + 1]
        for passages in (corpus.train, corpus.held_out)
    )
    held_out = held_out[:_HELD_OUT_PASSAGES]
    if not train or not held_out:
        raise InputError(
            f"too few passages run past position {recipe.first_position};"
            " raise the option tokens, or lower first_position"
        )
    size = sum(map(len, train)) * len(layers) * subject.width * subject.dtype.itemsize
    packed: dict[str, Any] = {
        "held_out": _packed(subject, held_out, layers, budget.part(0.2)),
        "train": _packed(subject, train, layers if size <= _CACHE_BYTES else (), budget),
    }
    counts = {part: len(packed[part]["lengths"]) for part in packed}
    summary = {
        "train_passages": counts["train"],
        "train_tokens": len(packed["train"]["ids"]),
        "held_out_passages": counts["held_out"],
        "hash": digest(train[: counts["train"]], held_out[: counts["held_out"]]),
    }
    cut_short = corpus.cut_short or counts != {"train": len(train), "held_out": len(held_out)}
    packed["offered"] = sum(map(len, (*corpus.train, *corpus.held_out)))
    return packed | {"summary": summary, "hash": summary["hash"], "cut_short": cut_short}


def _packed(
    subject: Subject, passages: Sequence[Passage], layers: Sequence[int], budget: Budget
) -> dict[str, Any]:
    """With `layers`, only as many passages as there is time to capture."""
    captured: list[tuple[Tensor, Tensor]] = []
    if layers:
        capture = Capture(subject, layers)
        for start, end in steps("capture activations", 0, len(passages), capture.rows, budget):
            found = capture(passages[start:end])
            captured += [(v.to(subject.dtype, copy=True), usable) for v, usable in found]
        passages = passages[: len(captured)]
    ids = torch.cat([torch.tensor(passage, dtype=torch.int32) for passage in passages])
    return {"ids": ids, "lengths": list(map(len, passages)), "captured": captured}
