"""A corpus as residuals, for the fits that need no gradient through the model."""

import time
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from workspacebench.readers.base import ReaderOptions, Settings
from workspacebench.readers.budget import Budget
from workspacebench.readers.corpus import Corpus, Passage, load_corpus
from workspacebench.subject.loading import load_subject
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes, Request

_QUICK_PASSAGES = 320
_FULL_PASSAGES = 16384
_SINK_NORM = 10
"""A residual this many times the passage's median is an attention sink, and would swamp a fit."""
_MOST_TOKENS_A_CHARACTER = 4


class CorpusOptions(ReaderOptions):
    passages: Annotated[int, Field(ge=2)] | None = None
    """By default 16,384; on a CPU with no time limit, 320."""
    tokens: Annotated[int, Field(ge=8)] = 128
    """In each passage."""

    def wanted(self, subject: Subject, settings: Settings) -> int:
        quick = subject.device.type == "cpu" and settings.minutes is None
        return self.passages or (_QUICK_PASSAGES if quick else _FULL_PASSAGES)

    def corpus(self, subject: Subject, settings: Settings, budget: Budget) -> Corpus:
        return load_corpus(subject, settings, self.wanted(subject, settings), self.tokens, budget)

    def flops(self, subject: Subject, settings: Settings) -> float:
        """To make the corpus and read it once. Sampling a token costs about three readings."""
        tokens = self.wanted(subject, settings) * self.tokens
        return float(2 * subject.model.num_parameters() * tokens * (1 if settings.corpus else 4))


def open_helper(subject: Subject, name: str) -> Subject:
    """A second model, on the subject's device and in its dtype. `self` is the subject."""
    if name == "self":
        return subject
    return load_subject(name, str(subject.device), str(subject.dtype).removeprefix("torch."))


def steps(
    description: str, start: int, stop: int, size: int, budget: Budget
) -> Iterator[tuple[int, int]]:
    """start..stop in spans of `size`, while there is time for one more. The first always comes."""
    with budget.stage(description, max(0, stop - start)) as advance:
        for first in range(start, stop, size):
            began, end = time.monotonic(), min(first + size, stop)
            yield first, end
            advance(end - first)
            if not budget.allows(time.monotonic() - began):
                return


class Captured(NamedTuple):
    vectors: Tensor
    """[layers, tokens, d_model]."""
    usable: Tensor
    """[tokens]: false at the first position, and at any other sink."""


class Capture:
    def __init__(self, subject: Subject, layers: Sequence[int]) -> None:
        self._passes = Passes(subject)
        self._layers = layers
        self.rows = self._passes.batch_tokens // 128
        """How many passages make a batch."""

    def __call__(self, passages: Sequence[Passage]) -> list[Captured]:
        requests = [Request(ids, tuple(range(len(ids)))) for ids in passages]
        captured = []
        for vectors in self._passes.residuals(requests, self._layers):
            norms = vectors.norm(dim=-1)
            usable = (norms <= _SINK_NORM * norms.median(dim=1, keepdim=True).values).all(0)
            usable[0] = False
            captured.append(Captured(vectors, usable))
        return captured


def spelled(subject: Subject, passage: Passage) -> tuple[str, list[int]]:
    """The passage's text, and where each token ends in it. A BOS has no text.

    The tokens that make up one character all end where it does.
    """
    skipped = len(subject.renderer.bos)
    text, ends, pending = "", [0] * skipped, []
    for token in passage[skipped:]:
        pending.append(token)
        piece = subject.decode(pending)
        if not piece.endswith("\ufffd") or len(pending) >= _MOST_TOKENS_A_CHARACTER:
            text += piece
            ends += [len(text)] * len(pending)
            pending.clear()
    return text + "\ufffd" * bool(pending), ends + [len(text) + 1] * len(pending)


def explained(guess: Tensor, truth: Tensor) -> float | None:
    """The share of the variance of `truth` [n, width]. None where it has none."""
    spread = float((truth - truth.mean(0)).square().sum())
    return round(1 - float((guess - truth).square().sum()) / spread, 4) if spread > 0 else None


class Moments:
    """Running means and covariances of pairs (x, y), each [layers, n, width]."""

    def __init__(self, device: torch.device, sums: dict[str, Tensor] | None = None) -> None:
        self._device = device
        self.sums = {name: total.to(device) for name, total in (sums or {}).items()}
        """All that a resumed fit needs."""

    def add(self, x: Tensor, y: Tensor | None = None) -> None:
        if not x.shape[1]:
            return
        x = self._shifted("x", x)
        terms = {"n": x.new_tensor(x.shape[1], dtype=torch.long), "x": x.sum(1), "xx": x.mT @ x}
        if y is not None:
            y = self._shifted("y", y)
            terms |= {"y": y.sum(1), "xy": x.mT @ y}
        for name, term in terms.items():
            self.sums[name] = self.sums[name] + term if name in self.sums else term

    def _shifted(self, name: str, values: Tensor) -> Tensor:
        # Some dimensions have means in the thousands, which would take all of fp32's digits.
        values = values.to(self._device)
        return values - self.sums.setdefault(f"{name}0", values.mean(1))[:, None]

    @property
    def count(self) -> int:
        return int(self.sums.get("n", 0))

    def mean(self, name: str) -> Tensor:
        """Of `x` or `y`: [layers, width]."""
        return self.sums[f"{name}0"] + self.sums[name] / self.count

    def covariance(self, name: str, row: int) -> Tensor:
        """Of x with `x` or `y`, at one layer."""
        means = (self.sums[side][row] / self.count for side in ("x", name))
        return self.sums[f"x{name}"][row] / self.count - torch.outer(*means)


class Ridge:
    """Solves with Σ + λI, for any number of λ = ridge · mean(diag Σ)."""

    CHOICES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
    DEFAULT = 1e-1
    """Where nothing held out can choose."""

    def __init__(self, covariance: Tensor) -> None:
        exact = covariance if covariance.is_cuda else covariance.cpu()  # MPS has no fp64
        values, vectors = torch.linalg.eigh(exact.double())
        self._values = values.clamp(min=0).float().to(covariance.device)
        self._basis = vectors.float().to(covariance.device)

    def solve(self, rows: Tensor, ridge: float) -> Tensor:
        """[n, width] -> rows · (Σ + λI)⁻¹."""
        shrunk = (self._values + ridge * self._values.mean()).clamp(min=1e-20)
        solved: Tensor = (rows @ self._basis / shrunk) @ self._basis.T
        return solved
