"""A verified case's arms (unsteered, each swap, the controls) and their activations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.readers.checkpoints import load_tensors, take
from workspacebench.steering.cases import ALONE, Case, Cell, Place, Steered, SteeringFolder
from workspacebench.store.runs import RunFolder
from workspacebench.subject.passes import Passes, Push, Request

Pushes = Mapping[str, Push]
"""By arm."""


def load_pushes(folder: SteeringFolder, steered: Steered) -> dict[str, Push]:
    path, pushes = folder.pushes(steered.family.name), {}
    vectors = load_tensors(path) if steered.kept else {}
    for case in steered.kept:
        if case.layer is None or not case.positions:
            raise InputError(f"{folder.cases(steered.family.name)}: {case.id} has no push site")
        for arm in (*map(case.arm, case.swaps), case.random_arm):
            pushes[arm] = Push(case.layer, case.positions[0], take(vectors, arm, [None], path))
    return pushes


@dataclass(frozen=True)
class Swapped:
    """A prompt about `original`, and a push under which the model was verified to think `rival`."""

    family: str
    id: str
    """Its readouts' id: `item~rival`."""
    text: str
    ids: tuple[int, ...]
    push: Push
    cells: tuple[Cell, ...]
    """At the run's layers, those from which the original text can still be recovered."""
    original: tuple[str, ...]
    rival: tuple[str, ...]


def verified_swaps(run: str | os.PathLike[str]) -> list[Swapped]:
    """Two for each verified item of a run with `--steer`."""
    folder, swaps = SteeringFolder(RunFolder(Path(run))), []
    for steered in folder.verified():
        pushes = load_pushes(folder, steered)
        swaps += [
            Swapped(
                family=steered.family.name,
                id=case.arm(swap),
                text=case.item.prompt,
                ids=case.ids,
                push=pushes[case.arm(swap)],
                cells=tuple(case.cells_at(steered.layers)),
                original=case.original,
                rival=swap.forms,
            )
            for case in steered.kept
            for swap in case.swaps
        ]
    return swaps


def _arms(case: Case) -> list[str]:
    return [case.id, *map(case.arm, case.swaps), case.random_arm]


class Activations:
    """Of some cases, in every arm."""

    def __init__(
        self, passes: Passes, cases: Sequence[Case], pushes: Pushes, layers: Sequence[int]
    ) -> None:
        arms = {arm: case for case in cases for arm in _arms(case)}
        render = passes.subject.renderer.render
        shared = {case.id: render(case.item).shared for case in cases}
        requests = [
            Request(c.ids, c.positions, shared[c.id], (pushes[arm],) if arm != c.id else ())
            for arm, c in arms.items()
        ]
        self._captured = dict(zip(arms, passes.residuals(requests, layers), strict=True))
        self._pushes, self._layers = pushes, list(layers)

    def at(self, case: Case, cells: Sequence[Cell], alone: bool) -> Iterator[tuple[Place, Tensor]]:
        """With `alone`, also each swap's push added straight to the unsteered cell of its token."""
        for arm in _arms(case):
            for layer, pos in cells:
                yield Place(arm, layer, pos), self._vector(case, arm, layer, pos)
        for arm in map(case.arm, case.swaps if alone else ()):
            push = self._pushes[arm]
            for layer, pos in cells:
                if pos == push.position:
                    plain = self._vector(case, case.id, layer, pos)
                    yield Place(arm + ALONE, layer, pos), plain + push.vector

    def _vector(self, case: Case, arm: str, layer: int, pos: int) -> Tensor:
        return self._captured[arm][self._layers.index(layer), case.positions.index(pos)]
