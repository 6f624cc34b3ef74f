"""Whether a shortcut gives a plain pass's residuals, as far as rounding allows.

Kernels round each shape of batch differently, and a deep model in half precision can amplify that
far beyond any fixed tolerance. So we measure how far rounding moves these very residuals.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from workspacebench.subject.model import Subject

_MARGIN = 2
"""A shortcut may differ by this many times the one drift that was measured."""


class PlainPass:
    def __init__(self, subject: Subject, run: Callable[[], Tensor]) -> None:
        """`run` returns some of the last block's residuals, computed with no shortcut."""
        self._subject, self._residuals = subject, run().float()
        self._drift = 0.0
        # Not later, on demand: by then `run` may take the very shortcut that is being tested.
        if subject.rounds_coarsely:
            self._drift = self._distance(_rounded_otherwise(subject, run))

    def _distance(self, residuals: Tensor) -> float:
        return float((residuals.float() - self._residuals).norm())

    def agrees_with(self, residuals: Tensor) -> bool:
        is_close = self._subject.agree(residuals, self._residuals)
        return is_close or self._distance(residuals) <= _MARGIN * self._drift


def _rounded_otherwise(subject: Subject, run: Callable[[], Tensor]) -> Tensor:
    """With an error of about one rounding in each value that each block puts out."""
    generator, error = torch.Generator().manual_seed(0), torch.finfo(subject.dtype).eps / 2

    def perturb(hidden: Tensor) -> Tensor:
        noise = torch.randn(hidden.shape, generator=generator).to(hidden.device)
        return (hidden * (1 + error * noise)).to(hidden.dtype)

    with subject.hooked(dict.fromkeys(range(subject.depth), perturb)):
        return run()
