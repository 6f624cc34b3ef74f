"""A corpus as residuals, for the fits that need no gradient through the model."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from workspacebench.readers.base import ReaderOptions, ReaderSettings
from workspacebench.readers.budget import Budget
from workspacebench.readers.corpus import Corpus, Passage, load_corpus
from workspacebench.subject.loading import load_subject
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Request, Runner

_QUICK_PASSAGES = 320
_FULL_PASSAGES = 16384
_SINK_NORM = 10
"""A residual this many times the passage's median is an attention sink, and would swamp a fit."""
_MOST_TOKENS_PER_CHARACTER = 4


class CorpusOptions(ReaderOptions):
    passages: Annotated[int, Field(ge=2)] | None = None
    """By default 16,384; on a CPU with no time limit, 320."""
    tokens: Annotated[int, Field(ge=8)] = 128
    """In each passage."""

    def wanted(self, subject: Subject, settings: ReaderSettings) -> int:
        """How many passages to ask for."""
        quick = subject.device.type == "cpu" and settings.minutes is None
        return self.passages or (_QUICK_PASSAGES if quick else _FULL_PASSAGES)

    def corpus(self, subject: Subject, settings: ReaderSettings, budget: Budget) -> Corpus:
        return load_corpus(subject, settings, self.wanted(subject, settings), self.tokens, budget)

    def flops(self, subject: Subject, settings: ReaderSettings) -> float:
        """To make the corpus and read it once. Sampling a token costs about three readings."""
        tokens = self.wanted(subject, settings) * self.tokens
        return float(2 * subject.model.num_parameters() * tokens * (1 if settings.corpus else 4))


def open_helper(subject: Subject, name: str, device: str = "") -> Subject:
    """A second model, in the subject's dtype and by default beside it. `self` is the subject."""
    if name == "self":
        return subject
    dtype = str(subject.dtype).removeprefix("torch.")
    return load_subject(name, device or str(subject.device), dtype)


class Captured(NamedTuple):
    vectors: Tensor
    """[layers, tokens, d_model]."""
    usable: Tensor
    """[tokens]: false at the first position, and at any other sink."""


class Capture:
    """Reads passages, and gives the residuals of `layers` at every position."""

    def __init__(self, subject: Subject, layers: Sequence[int]) -> None:
        self._runner = Runner(subject)
        self._layers = layers
        self.rows = self._runner.batch_tokens // 128
        """How many passages make a batch."""

    def __call__(self, passages: Sequence[Passage]) -> list[Captured]:
        requests = [Request(ids, tuple(range(len(ids)))) for ids in passages]
        captured = []
        for vectors in self._runner.residuals(requests, self._layers):
            norms = vectors.norm(dim=-1)
            usable = (norms <= _SINK_NORM * norms.median(dim=1, keepdim=True).values).all(0)
            usable[0] = False
            captured.append(Captured(vectors, usable))
        return captured


@torch.no_grad()
def usual_norms(subject: Subject, ids: Sequence[int]) -> list[float]:
    """The median norm of each block's output over these tokens."""
    norms: list[float] = []

    def measure(hidden: Tensor) -> None:
        norms.append(float(hidden.float().norm(dim=-1).median()))

    with subject.hooked(dict.fromkeys(range(subject.depth), measure)):
        subject.decoder(input_ids=torch.tensor([ids], device=subject.device), use_cache=False)
    return norms


def spelled(subject: Subject, passage: Passage) -> tuple[str, list[int]]:
    """The passage's text, and where each token ends in it. A BOS has no text.

    The tokens that make up one character all end where it does.
    """
    skipped = len(subject.renderer.bos)
    text, ends, pending = "", [0] * skipped, []
    for token in passage[skipped:]:
        pending.append(token)
        piece = subject.decode(pending)
        if not piece.endswith("\ufffd") or len(pending) >= _MOST_TOKENS_PER_CHARACTER:
            text += piece
            ends += [len(text)] * len(pending)
            pending.clear()
    return text + "\ufffd" * bool(pending), ends + [len(text) + 1] * len(pending)
