"""The two kinds of stage: descending a loss, and collecting rows."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import seed_for
from workspacebench.core.workers import Workers
from workspacebench.readers.generative.trainer import Notes

_WARM_UP_STEPS = 5
_LEAST_RATE = 0.05
_CLIP = 1.0


@dataclass
class Part:
    """A share of a step's batch. It is the same whichever process takes it."""

    number: int
    """Counted over the whole stage."""
    size: int
    rng: random.Random
    notes: Notes = field(default_factory=dict)
    """For the curve."""


Losses = Callable[[Part], Iterator[Tensor]]
"""Terms that add up to the part's mean loss. Each is freed before the next is made."""


class Group(NamedTuple):
    """Weights that share a learning rate, and are clipped together."""

    weights: Sequence[Tensor]
    rate: float


@dataclass(frozen=True)
class Batching:
    batch: int
    part: int
    """The most that one part holds."""
    seed: object

    def parts(self, step: int) -> list[Part]:
        sizes = [min(self.part, self.batch - start) for start in range(0, self.batch, self.part)]
        numbered = enumerate(sizes, step * len(sizes))
        return [Part(n, size, random.Random(seed_for(self.seed, n))) for n, size in numbered]


class Descent:
    """Adam on fp32 copies of the weights, whose bf16 originals would round small updates away."""

    def __init__(
        self,
        name: str,
        groups: Sequence[Group],
        losses: Losses,
        batching: Batching,
        workers: Workers,
        decays: bool = True,
    ) -> None:
        self._name, self._groups, self._losses = name, groups, losses
        self._batching, self._workers, self._decays = batching, workers, decays
        self._masters = [nn.Parameter(_flat(group.weights)) for group in groups]
        self._adam = torch.optim.Adam([{"params": [m]} for m in self._masters], betas=(0.9, 0.95))

    @property
    def state(self) -> Any:
        adam = self._adam.state_dict()
        moments = {n: {k: v.cpu() for k, v in each.items()} for n, each in adam["state"].items()}
        masters = [master.detach().cpu() for master in self._masters]
        return {"weights": masters, "adam": adam | {"state": moments}}

    @state.setter
    def state(self, state: Any) -> None:
        for master, saved in zip(self._masters, state["weights"], strict=True):
            master.data.copy_(saved)
        self._adam.load_state_dict(state["adam"])
        self._publish()

    def prepare(self, step: int) -> Notes:
        totals = [torch.zeros_like(master) for master in self._masters]
        own = self._batching.parts(step)[self._workers.rank :: self._workers.size]
        for part in own:
            part.notes["loss"] = 0.0
            with torch.enable_grad():
                for loss in self._losses(part):
                    self._accumulate(loss * (part.size / self._batching.batch), totals)
                    part.notes["loss"] += loss.item()
        noted: dict[str, list[float]] = defaultdict(list)
        for notes in self._workers.joined([part.notes for part in own]):
            for key, value in notes.items():
                noted[key].append(value)
        means = {key: fmean(values) for key, values in noted.items()}
        for master, total in zip(self._masters, totals, strict=True):
            master.grad = self._workers.summed(total)
        norms = [float(nn.utils.clip_grad_norm_(master, _CLIP)) for master in self._masters]
        if not all(map(math.isfinite, [*means.values(), *norms])):
            raise InputError(
                f"the loss of the stage {self._name} is not finite at step {step + 1};"
                " the last good checkpoint is kept; try a lower rate"
            )
        return means

    def _accumulate(self, loss: Tensor, totals: Sequence[Tensor]) -> None:
        weights = [weight for group in self._groups for weight in group.weights]
        gradients = iter(torch.autograd.grad(loss, weights, allow_unused=True))
        for group, total in zip(self._groups, totals, strict=True):
            for piece in total.split([weight.numel() for weight in group.weights]):
                if (gradient := next(gradients)) is not None:
                    piece.add_(gradient.flatten().to(piece.device))

    def commit(self, step: int, progress: float) -> None:
        factor = min(1.0, (step + 1) / _WARM_UP_STEPS)
        factor *= max(_LEAST_RATE, min(1.0, 2 * (1 - progress))) if self._decays else 1.0
        for settings, group in zip(self._adam.param_groups, self._groups, strict=True):
            settings["lr"] = group.rate * factor
        self._adam.step()
        self._publish()

    @torch.no_grad()
    def _publish(self) -> None:
        for group, master in zip(self._groups, self._masters, strict=True):
            pieces = master.split([weight.numel() for weight in group.weights])
            for weight, piece in zip(group.weights, pieces, strict=True):
                weight.copy_(piece.view_as(weight))


def _flat(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([w.detach().flatten().to(weights[0].device, torch.float32) for w in weights])


class Collecting:
    """Each step gives every process one part, and keeps the rows that they make."""

    def __init__(
        self, make: Callable[[Part], list[Any]], batching: Batching, workers: Workers
    ) -> None:
        self._make, self._batching, self._workers = make, batching, workers
        self.state: list[Any] = []
        self._new: list[Any] = []

    def prepare(self, step: int) -> Notes:
        own = self._batching.parts(step)[self._workers.rank :: self._workers.size]
        made = sorted(self._workers.joined([(part.number, self._make(part)) for part in own]))
        self._new = [row for _, rows in made for row in rows]
        return {"rows": len(self._new)}

    def commit(self, step: int, progress: float) -> None:
        self.state += self._new
