"""One layer's affine map, in the form in which it is trained."""

import torch
from torch import Tensor, nn

from workspacebench.readers.regression import Moments, Ridge


class Translator(nn.Module):
    """h + A·h + b from zero, held in standardised units, so that one rate suits every model."""

    mean: Tensor
    spread: Tensor
    reach: Tensor
    """The spread of each dimension of the last block's output."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("reach", torch.ones(width))
        self.weight = nn.Parameter(torch.zeros(width, width))
        self.bias = nn.Parameter(torch.zeros(width))

    @torch.no_grad()
    def start_from(self, moments: Moments, row: int) -> None:
        """The ridge regression of y, what later blocks add, on x. The last row of x is theirs."""
        width, covariance = len(self.bias), moments.covariance("x", row)
        self.mean.copy_(moments.mean("x")[row])
        self.spread.copy_(_spread(covariance))
        self.reach.copy_(_spread(moments.covariance("x", -1)))
        solver = Ridge(covariance / torch.outer(self.spread, self.spread))
        cross = moments.covariance("y", row).T / torch.outer(self.reach, self.spread)
        ridge = max(Ridge.DEFAULT, width / moments.count)
        self.weight.copy_(solver.solve(cross, ridge) * width**0.5)
        self.bias.copy_(moments.mean("y")[row] / self.reach)

    @torch.no_grad()
    def affine(self) -> tuple[Tensor, Tensor]:
        """A and b, on the CPU."""
        matrix = self.reach[:, None] * self.weight / (self.spread * len(self.bias) ** 0.5)
        return matrix.cpu(), (self.reach * self.bias - matrix @ self.mean).cpu()

    def forward(self, hidden: Tensor) -> Tensor:
        standard = (hidden - self.mean) / (self.spread * len(self.bias) ** 0.5)
        change: Tensor = self.reach * (standard @ self.weight.T + self.bias)
        return hidden + change


def _spread(covariance: Tensor) -> Tensor:
    spread = covariance.diag().clamp(min=0).sqrt()
    return spread.clamp(min=max(spread.median().item() / 2, 1e-6))
