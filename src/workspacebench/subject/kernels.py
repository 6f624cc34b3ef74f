"""Which attention kernels run on a GPU.

transformers uses Gated DeltaNet's fast kernels wherever they are installed. We keep them only if
they give what its plain torch code gives, and in a fit only if their gradients do too.
"""

import importlib.util
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.integrations import hub_kernels

from workspacebench.subject.memory import is_out_of_memory

if TYPE_CHECKING:
    from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
PACKAGES = {"fla": "flash-linear-attention", "causal_conv1d": "causal-conv1d"}
"""The name to import, and the name to install."""
_SWITCH = "is_torchdynamo_exporting"
"""While this function of `hub_kernels` is true, it takes the plain code. It has no other switch."""
_PASSES = (70, 9, 1)
"""Tokens: more than a chunk, then some after a cache, then a step of decoding."""


@contextmanager
def restored() -> Iterator[None]:
    """Undoes what `choose` does, which holds for the whole process."""
    before, with_cudnn = getattr(hub_kernels, _SWITCH), torch.backends.cuda.cudnn_sdp_enabled()
    try:
        yield
    finally:
        setattr(hub_kernels, _SWITCH, before)
        torch.backends.cuda.enable_cudnn_sdp(with_cudnn)


def choose(subject: "Subject") -> None:
    # torch prefers cuDNN's attention on recent GPUs. It compiles a plan for each new shape, and
    # nearly every pass of ours has a new shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    _choose_linear_attention(subject)


def _choose_linear_attention(subject: "Subject") -> None:
    """Warns of kernels that are missing, and switches off any that are wrong."""
    mixers = (m for m in subject.blocks.modules() if type(m).__name__.endswith("GatedDeltaNet"))
    if (mixer := next(mixers, None)) is None:
        return
    missing = [name for module, name in PACKAGES.items() if not importlib.util.find_spec(module)]
    if missing:
        logger.warning(
            "%s runs its linear attention in plain torch, which is right but slower; for the fast"
            " kernels, run `pip install %s`",
            subject.name,
            " ".join(missing),
        )
    if len(missing) == len(PACKAGES):
        return
    logger.info("Checking the fast kernels; the first time, compiling them can take minutes")
    for probe, plain_when, what in (
        (_outputs, lambda: True, "results, so they are not used"),
        (_gradient, torch.is_grad_enabled, "gradients, so no fit uses them"),
    ):
        with restored():
            setattr(hub_kernels, _SWITCH, lambda: True)
            plain = probe(subject, mixer)
        try:
            if subject.agree(probe(subject, mixer), plain):
                continue
        except Exception as error:  # a kernel that cannot compile or run may raise anything
            if is_out_of_memory(error):
                raise
            logger.debug("The kernels raised:", exc_info=True)
        logger.warning("The fast kernels for linear attention do not give plain torch's %s", what)
        setattr(hub_kernels, _SWITCH, plain_when)
        return


def _noise(subject: "Subject", mixer: nn.Module, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(2, sum(_PASSES), subject.width, generator=generator)
    return noise.to(next(mixer.parameters()).device, subject.dtype)


@torch.no_grad()
def _outputs(subject: "Subject", mixer: nn.Module) -> Tensor:
    """Each pass is scaled to count alike, so that a fault in the shortest shows."""
    cache = DynamicCache(config=subject.config)
    parts = _noise(subject, mixer, 0).split(_PASSES, 1)
    return torch.cat([mixer(part, cache=cache) / part.shape[1] ** 0.5 for part in parts], 1)


@torch.enable_grad()
def _gradient(subject: "Subject", mixer: nn.Module) -> Tensor:
    hidden = _noise(subject, mixer, 0).requires_grad_()
    return torch.autograd.grad(mixer(hidden), hidden, _noise(subject, mixer, 1))[0]
