"""KL on a sample of the vocabulary, whose size is nearly all the cost of training a translator."""

import copy

import torch
from torch import Tensor, nn

from workspacebench.subject.model import Subject


class Shortlist:
    """About `size` tokens for one batch: all that the model finds likely, and a draw of the rest.

    Each token stands for 1/π tokens, where π is its chance of being drawn, so sums over the
    vocabulary keep their expected values. With `size` at or above the vocabulary's, it is exact.
    """

    @torch.no_grad()
    def __init__(self, subject: Subject, final: Tensor, size: int, seed: int) -> None:
        logits = subject.unembed(final)
        count = logits.shape[1]
        chance = torch.ones(count)
        if size < count:
            share = logits.softmax(-1).mean(0).sqrt().cpu()
            chance = (size * (0.75 * share / share.sum() + 0.25 / count)).clamp(max=1)
        drawn = torch.rand(count, generator=torch.Generator().manual_seed(seed)) < chance
        self._stands_for = -chance[drawn].log().to(logits.device)
        self._truth = (logits[:, drawn] + self._stands_for).softmax(-1)
        self._narrowed = copy.copy(subject)
        self._narrowed.head = _rows_of(subject.head, drawn)

    def loss(self, hidden: Tensor) -> Tensor:
        """The cross-entropy from the model to the lens, which is their KL plus a constant."""
        logits = self._narrowed.unembed(hidden) + self._stands_for
        return nn.functional.cross_entropy(logits, self._truth)


def _rows_of(head: nn.Linear, rows: Tensor) -> nn.Linear:
    part = nn.Linear(head.in_features, int(rows.sum()), head.bias is not None, device="meta")
    for name, _ in list(part.named_parameters()):
        setattr(part, name, nn.Parameter(getattr(head, name)[rows], requires_grad=False))
    # Split over GPUs, the final norm may be on another than the head.
    part.register_forward_pre_hook(lambda _, inputs: inputs[0].to(head.weight.device))
    return part
