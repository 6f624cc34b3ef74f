"""One encoder that every published kind reduces to, and the SAE reader's options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from workspacebench.readers.lens import LensOptions
from workspacebench.readers.residuals import CorpusOptions

Normalisation = Literal["none", "constant_norm_rescale", "layer_norm"]


class SaeOptions(LensOptions, CorpusOptions):
    layer: Annotated[int, Field(ge=0)] | None = None
    """The one to fit, or to choose from a folder; or that of a file which does not say."""
    labels: str = ""
    """`logits`, or a label file or folder. By default, labels.jsonl beside the weights."""
    input_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The factor of SAELens's `expected_average_only_in`, which its files leave out."""
    k: Annotated[int, Field(ge=1)] | None = None
    """Active features: 32 in a fit; for Qwen-Scope, where neither config nor path says."""
    features: Annotated[int, Field(ge=1)] | None = None
    """By default one for every 16 tokens of the corpus, from 1 to 8 times the model's width."""
    epochs: Annotated[int, Field(ge=1)] = 20
    """The most passes over the same residuals. A fit moves on once held-out text gains nothing."""
    labeller: str = ""
    """A chat model that labels each feature from its top examples: a name, a folder or `self`."""
    weights: Path | None = None
    """An SAE to label, in place of training one."""


@dataclass(frozen=True)
class Autoencoder:
    """f = sparse(W_enc (normalise(h) - offset) + b_enc)."""

    encoder: Tensor
    """[features, d_model]."""
    bias: Tensor
    decoder: Tensor
    """[features, d_model]."""
    offset: Tensor | None = None
    threshold: Tensor | None = None
    """A feature counts only above this."""
    k: int | None = None
    """Only the strongest so many count."""
    grouped: bool = False
    """The features form `k` runs, and only the strongest of each counts."""
    normalisation: Normalisation = "none"
    centred: bool = False
    """It was trained on vectors less the mean of their own entries."""
    input_scale: float = 1.0

    def encode(self, vectors: Tensor) -> Tensor:
        """[n, d_model] -> [n, features]."""
        x = vectors.to(self.encoder) * self.input_scale
        if self.centred or self.normalisation == "layer_norm":
            x = x - x.mean(-1, keepdim=True)
        if self.normalisation == "layer_norm":
            x = x / (x.std(-1, keepdim=True) + 1e-5)
        elif self.normalisation == "constant_norm_rescale":
            x = torch.nn.functional.normalize(x, dim=-1) * x.shape[-1] ** 0.5
        if self.offset is not None:
            x = x - self.offset.to(x)
        before = x @ self.encoder.T + self.bias.to(x)
        active = before.relu()
        if self.threshold is not None:
            active = active * (before > self.threshold.to(x))
        if self.k is None:
            return active
        runs = active.unflatten(-1, (self.k if self.grouped else 1, -1))
        best, where = runs.topk(1 if self.grouped else min(self.k, runs.shape[-1]))
        return torch.zeros_like(runs).scatter(-1, where, best).flatten(-2)
