"""The mean Jacobian of f, in a branch W_out·f(W_in·n), from a few backward passes through f."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from workspacebench.readers.jacobian.anatomy import Call
from workspacebench.readers.jacobian.prompts import gradients


@dataclass(frozen=True)
class Inner:
    """f between p = W_in·n [rows, tokens, P] and its output [rows, tokens, F]."""

    branch: Call
    inputs: tuple[Call, ...]
    """The projections, whose outputs are p when joined."""
    output: Tensor
    weight: Tensor
    """W_in [P, d]."""
    unbiased: Tensor
    """The part of p that grows when ĥ is scaled."""
    targets: Tensor
    sources: Tensor
    """Weights m_t and u_s [rows, tokens]."""

    def gradient(self, cotangent: Tensor) -> Tensor:
        """With respect to p, of Σ_t m_t · cotangent·f_t."""
        weighted = (self.targets[..., None] * cotangent).expand_as(self.output)
        return torch.cat(gradients(self.output, [c.output for c in self.inputs], weighted), -1)


class Slopes(NamedTuple):
    """Of F = Σ_t m_t f_t."""

    linear: Tensor
    """Σ_s u_s ∂F/∂n_s [F, d]."""
    radial: Tensor
    """The response of F to scaling ĥ_s [rows, tokens, F]."""


def head_size(module: nn.Module) -> int | None:
    sizes = (getattr(module, name, None) for name in ("head_v_dim", "head_dim", "head_size"))
    return next((size for size in sizes if isinstance(size, int)), None)


def elementwise(inner: Inner) -> Slopes | None:
    """An MLP: neuron i reads channel i of each projection, so one pass gives every derivative."""
    width = inner.output.shape[-1]
    if head_size(inner.branch.module) or len(inner.weight) % width:
        return None
    grad = inner.gradient(inner.weight.new_ones(width))
    mean = torch.einsum("bs,bsp->p", inner.sources, grad)
    linear = (mean[:, None] * inner.weight).unflatten(0, (-1, width)).sum(0)
    return Slopes(linear, (grad * inner.unbiased).unflatten(-1, (-1, width)).sum(-2))


def head_probes(inner: Inner) -> Slopes | None:
    """Any mixer with heads. One pass sets one coordinate in all heads that share no input."""
    size, width = head_size(inner.branch.module), inner.output.shape[-1]
    if not size or width % size:
        return None
    reads = _channels_read(inner, size)
    blocks = inner.weight.new_zeros(width, len(inner.weight))
    radial = inner.weight.new_zeros(inner.output.shape)
    for heads in _disjoint(reads):
        masks = reads[heads].float()
        for offset in range(size):
            channels = [head * size + offset for head in heads]
            cotangent = inner.weight.new_zeros(width)
            cotangent[channels] = 1
            grad = inner.gradient(cotangent)
            blocks[channels] = masks * torch.einsum("bs,bsp->p", inner.sources, grad)
            radial[..., channels] = (grad * inner.unbiased) @ masks.T
    return Slopes(blocks @ inner.weight, radial)


def _channels_read(inner: Inner, size: int) -> Tensor:
    """[heads, P]: whether that head's output depends on that channel of p."""
    width = inner.output.shape[-1]
    noise = torch.randn(width, generator=torch.Generator().manual_seed(0))
    heads = torch.arange(width) // size
    probes = ((noise * (heads == head)).to(inner.weight) for head in range(width // size))
    return torch.stack([inner.gradient(probe).flatten(0, 1).ne(0).any(0) for probe in probes])


def _disjoint(reads: Tensor) -> list[list[int]]:
    clash = (reads.float() @ reads.float().T > 0).tolist()
    groups: list[list[int]] = []
    for head in range(len(reads)):
        free = (group for group in groups if not any(clash[head][other] for other in group))
        if (group := next(free, None)) is None:
            groups.append([head])
        else:
            group.append(head)
    return groups
