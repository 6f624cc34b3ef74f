"""The token lenses: one unembedding, after a linear map that each kind supplies."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from workspacebench.core.readouts import Readout
from workspacebench.readers.base import ReaderOptions
from workspacebench.subject.model import Subject

_VOCABULARY_CHUNK = 8192


class LensOptions(ReaderOptions):
    top: Annotated[int, Field(ge=1)] = 10
    """How many tokens a readout has."""


class TokenLensOptions(LensOptions):
    words_only: bool = False
    """Leave out each token that has no letter or digit, whether or not it is some item's gold."""
    centre: bool = False
    """Subtract the layer's mean activation first. `open_reader` applies it."""

    @property
    def settings(self) -> dict[str, str]:
        """For `LoadedReader`. With no mask there is no entry, as in runs from before the option."""
        return {"top": str(self.top)} | ({"words_only": "true"} if self.words_only else {})


def token_texts(subject: Subject) -> tuple[str, ...]:
    """Each token's text, by id. The unembedding's padding rows are left out."""
    count = min(len(subject.tokenizer), len(subject.head.weight))
    return tuple(subject.decode([token]) for token in range(count))


def word_tokens(subject: Subject) -> Tensor:
    """The ids of the tokens that have a letter or digit, in any script."""
    texts = enumerate(token_texts(subject))
    return torch.tensor([token for token, text in texts if any(map(str.isalnum, text))])


class Lens:
    """Scores the vocabulary from M h + b. A layer with no matrix is read as it stands.

    logit lens  no M               tuned lens  M = I + A, and b
    J-lens      M = mean Jacobian  R-lens      the same under other backward rules
    J++ lens    M = a mix of R-lens Jacobians
    """

    def __init__(
        self,
        subject: Subject,
        top: int,
        matrices: Mapping[int, Tensor] | None = None,
        biases: Mapping[int, Tensor] | None = None,
        cosine: bool = False,
        words_only: bool = False,
    ) -> None:
        self.subject = subject
        self.top = top
        self.matrices = matrices or {}
        self.biases = biases or {}
        self.cosine = cosine
        """Score W_U[v]·M·h / ‖Mᵀ·W_U[v]‖, with no norm, in place of W_U·norm(M·h)."""
        self.words_only = words_only
        self.means: Mapping[int, Tensor] = {}
        """By layer, for a centred lens: what is subtracted from h before anything else."""
        self._device = subject.head.weight.device
        self._lengths: dict[int, Tensor] = {}
        self._text: Callable[[int], str] = cache(lambda token: subject.decode([token]))

    @cached_property
    def _tokens(self) -> Tensor:
        """The ids that are ranked. The unembedding's padding rows never are."""
        if self.words_only:
            return word_tokens(self.subject)
        return torch.arange(min(len(self.subject.tokenizer), len(self.subject.head.weight)))

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        """Every text that a readout could hold."""
        return tuple(map(self._text, self._tokens.tolist()))

    def scores(self, vectors: Tensor, layer: int) -> Tensor:
        """[n, d_model] -> fp32 [n, vocabulary]."""
        moved = vectors.to(self._device, torch.float32)
        if layer in self.means:
            moved = moved - self.means[layer].to(moved)
        if layer in self.matrices:
            moved = moved @ self.matrices[layer].to(moved).T
        if layer in self.biases:
            moved = moved + self.biases[layer].to(moved)
        if not self.cosine:
            return self.subject.unembed(moved)
        parts = self.subject.head.weight.split(_VOCABULARY_CHUNK)
        return torch.cat([moved @ part.float().T for part in parts], -1) / self._length(layer)

    def _length(self, layer: int) -> Tensor:
        """‖Mᵀ·W_U[v]‖ for every token v."""
        if layer not in self._lengths:
            parts = (part.float() for part in self.subject.head.weight.split(_VOCABULARY_CHUNK))
            if layer in self.matrices:
                matrix = self.matrices[layer].to(self._device, torch.float32)
                parts = (part @ matrix for part in parts)
            self._lengths[layer] = torch.cat([part.norm(dim=1) for part in parts]).clamp(min=1e-12)
        return self._lengths[layer]

    def vocabulary_scores(self, vectors: Tensor, layer: int) -> Tensor:
        """[n, d_model] -> [n, len(vocabulary)]."""
        scores = self.scores(vectors, layer)
        # Indexing copies every score, and a slice does not.
        return scores[:, self._tokens] if self.words_only else scores[:, : len(self._tokens)]

    @torch.no_grad()
    def read(self, vectors: Tensor, layer: int) -> list[Readout]:
        scores = self.vocabulary_scores(vectors, layer)
        best, columns = scores.topk(min(self.top, scores.shape[1]))
        tokens = self._tokens[columns.cpu()]
        return [
            Readout(tokens=tuple(map(self._text, ids)), scores=tuple(round(s, 4) for s in values))
            for ids, values in zip(tokens.tolist(), best.tolist(), strict=True)
        ]
