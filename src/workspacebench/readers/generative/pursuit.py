"""Explaining a vector as a non-negative mix of a few others."""

import torch
from torch import Tensor

MOST_ATOMS = 8
_JITTER = 1e-9  # an atom may be repeated, or be zero for padding


def best_mix(atoms: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Exact non-negative least squares, for atoms [..., k, d] and targets [..., d].

    It gives the weights [..., k], and the share [...] of each target's square that they explain.
    The optimum is the plain least-squares fit on its own support, so every support is tried.
    """
    atoms, targets = atoms.cpu().double(), targets.cpu().double()
    count = atoms.shape[-2]
    supports = (torch.arange(1 << count)[:, None] >> torch.arange(count)) & 1  # [2^k, k]
    gram = (atoms @ atoms.mT)[..., None, :, :] * supports[:, :, None] * supports[:, None, :]
    overlaps = (atoms @ targets[..., None]).mT * supports
    gram = gram + torch.diag_embed(1.0 - supports.double() + _JITTER)
    weights = torch.linalg.solve(gram, overlaps[..., None])[..., 0]
    gains = (weights * overlaps).sum(-1).masked_fill((weights < 0).any(-1), 0)
    gain, best = gains.max(-1)
    chosen = weights.take_along_dim(best[..., None, None], -2)[..., 0, :]
    return chosen.float(), (gain / targets.square().sum(-1).clamp(min=1e-30)).float()


def pursue(atoms: Tensor, target: Tensor, most: int, least_gain: float) -> list[int]:
    """Non-negative orthogonal matching pursuit over unit atoms [m, d]: those kept, in order.

    After the first, an atom is kept only if it explains `least_gain` more of the target.
    """
    kept: list[int] = []
    residual, explained = target, 0.0
    while len(kept) < min(most, len(atoms)):
        overlaps = atoms @ residual
        overlaps[kept] = -torch.inf
        trial = [*kept, int(overlaps.argmax())]
        weights, share = best_mix(atoms[trial], target)
        if float(share) <= explained + (least_gain if kept else 0.0):
            break
        kept, explained = trial, float(share)
        residual = target - weights.to(atoms) @ atoms[kept]
    return kept
