"""Training a TopK autoencoder on residuals that are held in memory."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from workspacebench.core.seeds import seed_for
from workspacebench.readers.budget import Budget
from workspacebench.readers.regression import explained
from workspacebench.readers.residuals import steps
from workspacebench.readers.sae.autoencoder import Autoencoder

_WARM_UP_STEPS = 20
_LEAST_GAIN = 2e-3
"""An epoch that adds less than this to the held-out variance explained halves the rate."""
_HALVINGS = 3
_CHUNK = 1024


def variance_explained(sae: Autoencoder, vectors: Tensor) -> float | None:
    assert sae.offset is not None and sae.k is not None
    rebuilt = [vectors[:0]]
    for part in vectors.split(_CHUNK) if len(vectors) else ():
        active, features = sae.encode(part).topk(sae.k)
        summed = embedding_bag(features, sae.decoder, per_sample_weights=active, mode="sum")
        rebuilt.append((summed + sae.offset).cpu())
    return explained(torch.cat(rebuilt), vectors)


@dataclass
class Schedule:
    """Progress on the residuals in hand. It starts again when more come."""

    epochs: int = 0
    halvings: int = 0


class Trainer:
    """It works on vectors divided by `scale`, so that one learning rate suits every model."""

    def __init__(
        self, weights: dict[str, Tensor], k: int, scale: float, device: torch.device
    ) -> None:
        self._weights = {name: w.to(device).clone().requires_grad_() for name, w in weights.items()}
        self._best = {name: w.detach().clone() for name, w in self._weights.items()}
        self._k, self._scale, self._device = k, scale, device
        self._optimiser = torch.optim.Adam(self._weights.values(), fused=True)
        features, width = weights["decoder"].shape
        self._rate = 1e-3 * (2**20 / (features * width)) ** 0.25
        self._batch = 256 if device.type == "cpu" else 2048
        self.steps = 0
        self.schedule = Schedule()

    @classmethod
    def begin(
        cls, vectors: Tensor, features: int, k: int, seed: int, device: torch.device
    ) -> "Trainer":
        """Each feature starts between a vector of the data and noise, so that few start dead."""
        generator = torch.Generator().manual_seed(seed_for("sae", seed))
        mean = vectors.mean(0)
        scale = float((vectors[:8192] - mean).square().mean().sqrt()) or 1.0
        picked = vectors[torch.randint(len(vectors), (features,), generator=generator)] - mean
        noise = torch.randn(picked.shape, generator=generator)
        decoder = normalize(normalize(picked, dim=1) + normalize(noise, dim=1), dim=1)
        # Features overlap, so their plain sum overshoots. The encoder starts at the best gain.
        sample = (vectors[:256] - mean) / scale
        active, chosen = (sample @ decoder.T).relu().topk(k)
        rebuilt = embedding_bag(chosen, decoder, per_sample_weights=active, mode="sum")
        gain = (rebuilt * sample).sum() / rebuilt.square().sum().clamp(min=1e-12)
        weights = {"encoder": gain * decoder, "bias": torch.zeros(features), "decoder": decoder}
        return cls(weights | {"offset": mean / scale}, k, scale, device)

    def state(self) -> dict[str, Any]:
        return {
            "weights": {name: weight.detach() for name, weight in self._weights.items()},
            "best": self._best,
            "optimiser": self._optimiser.state_dict(),
            "numbers": (self._k, self._scale, self.steps),
            "schedule": asdict(self.schedule),
        }

    @classmethod
    def resume(cls, state: dict[str, Any], device: torch.device) -> "Trainer":
        k, scale, steps_done = state["numbers"]
        trainer = cls(state["weights"], k, scale, device)
        trainer._best = {name: weight.to(device) for name, weight in state["best"].items()}
        trainer._optimiser.load_state_dict(state["optimiser"])
        trainer.steps, trainer.schedule = steps_done, Schedule(**state["schedule"])
        return trainer

    def _unscaled(self, weights: dict[str, Tensor]) -> Autoencoder:
        encoder, bias, decoder, offset = (
            weights[name].detach() for name in ("encoder", "bias", "decoder", "offset")
        )
        return Autoencoder(encoder, bias * self._scale, decoder, offset * self._scale, k=self._k)

    @property
    def best(self) -> Autoencoder:
        """The weights that did best on held-out text, in the model's own units."""
        return self._unscaled(self._best)

    def settled(self, epochs: int) -> bool:
        return self.schedule.epochs >= epochs or self.schedule.halvings > _HALVINGS

    def epoch(self, vectors: Tensor, held_out: Tensor, seed: int, budget: Budget) -> None:
        generator = torch.Generator().manual_seed(seed_for("sae", seed, self.steps))
        order = torch.randperm(len(vectors), generator=generator)
        title = f"train the SAE, epoch {self.schedule.epochs + 1}"
        for first, end in steps(title, 0, len(order), self._batch, budget):
            self._step(vectors[order[first:end]].to(self._device) / self._scale)
        before = variance_explained(self.best, held_out)
        after = variance_explained(self._unscaled(self._weights), held_out)
        if before is None or after is None or after > before:
            self._best = {name: weight.detach().clone() for name, weight in self._weights.items()}
        if end == len(order):
            self.schedule.epochs += 1
            self.schedule.halvings += (after or 0) - (before or 0) < _LEAST_GAIN

    @torch.enable_grad()
    def _step(self, x: Tensor) -> None:
        self.steps += 1
        warmth = min(1, self.steps / _WARM_UP_STEPS)
        self._optimiser.param_groups[0]["lr"] = self._rate * warmth / 2**self.schedule.halvings
        weights = self._weights
        centred = x - weights["offset"]
        before = centred.detach() @ weights["encoder"].T + weights["bias"]
        active, features = before.topk(self._k, sorted=False)
        decoder = weights["decoder"]
        rebuilt = embedding_bag(features, decoder, per_sample_weights=active.relu(), mode="sum")
        self._optimiser.zero_grad()
        (rebuilt - centred).square().mean().backward()
        self._optimiser.step()
        with torch.no_grad():
            decoder /= decoder.norm(dim=1, keepdim=True)
