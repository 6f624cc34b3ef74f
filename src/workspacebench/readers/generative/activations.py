"""The activations that a fit trains on, and those that it is measured on."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest, shuffled
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.budget import Budget
from workspacebench.readers.corpus import Passage, load_corpus, without_bank_prompts
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.readers.phrases import Around, around
from workspacebench.readers.residuals import Capture, Captured, spelled
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Request, Runner

_CACHE_BYTES = 2 << 30
"""Activations up to this size are captured once. Beyond it, each batch captures its own."""
_SITES_PER_PASSAGE = 16
"""Where activations are not cached, this many share the cost of reading one passage."""
_HELD_OUT_PASSAGES = 64
_SPELLED_PASSAGES = 4096


class Site(NamedTuple):
    passage: int
    position: int


class Activations:
    """Passages, and the subject's residuals in them. `packed` is made by `gather_text`."""

    def __init__(
        self, subject: Subject, layers: Sequence[int], first_position: int, packed: dict[str, Any]
    ) -> None:
        self._subject, self._layers, self._first = subject, list(layers), first_position
        self._ids: Sequence[Tensor] = packed["ids"].split(packed["lengths"])
        self._cached = [Captured(*pair) for pair in packed["captured"]]
        self._runner = Runner(subject)
        self._spelled = lru_cache(_SPELLED_PASSAGES)(lambda at: spelled(subject, self.ids(at)))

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

    def phrases(self, site: Site) -> Around:
        text, ends = self._spelled(site.passage)
        return around(text, ends[site.position])

    def draw(self, rng: random.Random, count: int, among: range | None = None) -> list[Site]:
        """Random sites, in the passages `among` or in any."""
        per_passage = 1 if self._cached else _SITES_PER_PASSAGE
        passages = rng.choices(among or range(len(self)), k=math.ceil(count / per_passage))
        chosen = (passages[n // per_passage] for n in range(count))
        return [Site(passage, rng.choice(self.positions(passage))) for passage in chosen]

    def spread(self, count: int, seed: object) -> list[Site]:
        """Distinct sites: a random one from each passage, then a second from each, and so on."""
        by_passage = [
            [
                Site(passage, position)
                for position in shuffled(self.positions(passage), seed, passage)
            ]
            for passage in range(len(self))
        ]
        interleaved = chain.from_iterable(zip_longest(*by_passage))
        return [site for site in interleaved if site is not None][:count]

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
        found = zip(wanted, self._runner.residuals(requests, [layer]), strict=True)
        rows = {passage: iter(vectors[0]) for passage, vectors in found}
        return torch.stack([next(rows[passage]) for passage, _ in sites]).to(self._subject.device)

    def whole(self, passages: range) -> Tensor:
        """fp32 [layers, tokens, d_model], without the attention sinks."""
        if self._cached:
            found = self._cached[passages.start : passages.stop]
        else:
            found = Capture(self._subject, self._layers)(list(map(self.ids, passages)))
        return torch.cat([vectors[:, usable] for vectors, usable in found], 1).float()


def gather_text(
    subject: Subject,
    settings: ReaderSettings,
    recipe: Recipe,
    layers: Sequence[int],
    budget: Budget,
) -> dict[str, Any]:
    """`train` and `held_out`, packed for `Activations`; a `summary`; and `corpus_tokens`."""
    corpus = load_corpus(subject, settings, recipe.passages, recipe.tokens, budget.part(0.65))
    corpus = without_bank_prompts(corpus, subject)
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
    corpus_tokens = sum(map(len, (*corpus.train, *corpus.held_out)))
    return packed | {"summary": summary, "corpus_tokens": corpus_tokens}


def _packed(
    subject: Subject, passages: Sequence[Passage], layers: Sequence[int], budget: Budget
) -> dict[str, Any]:
    """As tensors that can be saved. With `layers`, only the passages captured in time are kept."""
    captured: list[tuple[Tensor, Tensor]] = []
    if layers:
        capture = Capture(subject, layers)
        for batch in budget.batches("capture activations", passages, capture.rows):
            for vectors, usable in capture(batch):
                captured.append((vectors.to(subject.dtype, copy=True), usable))
        passages = passages[: len(captured)]
    ids = torch.cat([torch.tensor(passage, dtype=torch.int32) for passage in passages])
    return {"ids": ids, "lengths": list(map(len, passages)), "captured": captured}
