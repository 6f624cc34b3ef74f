"""Putting an activation into a verbalizer, at its prompt's marker."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import normalize

from workspacebench.core.errors import InputError
from workspacebench.readers.checkpoints import load_tensors, save_tensors, take
from workspacebench.readers.generative.cards import MEANS_FILE, Card
from workspacebench.subject.model import Subject

_ADDING_BLOCK = 1
Means = Mapping[int, Tensor]
"""By layer: the mean activation [d_model] over the text of the fit."""


def save_means(folder: Path, means: Means) -> None:
    tensors = {f"layer_{layer}": mean.cpu().clone() for layer, mean in means.items()}
    save_tensors(folder / MEANS_FILE, tensors, {})


def load_means(folder: Path, layers: Sequence[int], width: int) -> Means:
    path = folder / MEANS_FILE
    tensors = load_tensors(path)
    return {layer: take(tensors, f"layer_{layer}", (width,), path) for layer in layers}


@contextmanager
def injected(
    model: Subject, card: Card, norms: Sequence[float], columns: Sequence[int], vectors: Tensor
) -> Iterator[None]:
    """The markers are at these columns of each row, and take `vectors` in order."""
    vectors = vectors.float() if card.injection == "scaled" else normalize(vectors.float(), dim=-1)

    def put(hidden: Tensor, norm: float = 0.0) -> Tensor:
        own = hidden[:, list(columns)].float()  # [rows, columns, d_model]
        given = vectors.to(own.device).view_as(own)
        if card.injection == "add":
            new = own + own.norm(dim=-1, keepdim=True) * given
        elif card.injection == "blocks":
            new = own + card.injection_scale * norm * given
        else:
            new = card.injection_scale * given
            if not new.to(hidden.dtype).isfinite().all():
                raise InputError(
                    f"the injected vector is not finite in {hidden.dtype}; try --dtype"
                )
        hidden = hidden.clone()
        hidden[:, list(columns)] = new.to(hidden.dtype)
        return hidden

    def after_embedding(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        return put(output)

    if card.injection == "add":
        with model.hooked({_ADDING_BLOCK: put}):
            yield
    elif card.injection == "blocks":
        with model.hooked({block: partial(put, norm=norm) for block, norm in enumerate(norms)}):
            yield
    else:
        with model.model.get_input_embeddings().register_forward_hook(after_embedding):
            yield
