"""Reading every arm of the verified cases. A part is the most that an interruption can lose."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import torch

from workspacebench.core.progress import stage
from workspacebench.core.readouts import Row
from workspacebench.core.runs import Stamp
from workspacebench.core.seeds import shuffled
from workspacebench.readers.base import Opened
from workspacebench.readers.opening import read_cells
from workspacebench.steering.arms import Activations, Pushes
from workspacebench.steering.cases import Case, Cell, Steered, SteeringFolder, floor_key, is_current
from workspacebench.steering.cheats import CHEATS
from workspacebench.steering.scene import Scene
from workspacebench.store.files import read_text, write_lines
from workspacebench.store.readouts import write_rows
from workspacebench.store.runs import stamp_path, write_stamp
from workspacebench.subject.passes import Passes

_CASES_PER_PART = 16


@dataclass(frozen=True)
class Reading:
    """One readouts file."""

    reader: Callable[[Case], Opened]
    """For the cases of that one's clue set."""
    cells: Mapping[str, Sequence[Cell]]
    """By case."""
    path: Path
    key: str
    alone: bool = False

    @property
    def parts_folder(self) -> Path:
        return self.path.with_suffix(".parts")

    def part(self, index: int) -> Path:
        return self.parts_folder / f"{self.key}-{index}.jsonl"


def cheat_readings(
    passes: Passes, folder: SteeringFolder, steered: Steered, names: Sequence[str]
) -> list[Reading]:
    """At every verified cell, so that each reader can be held against its own.

    `next_token` is `works_back` on the model's own output at those cells' positions.
    """
    sets, depth = {each.name: each for each in steered.sets}, passes.subject.depth
    anywhere = {case.id: case.cells_at(range(depth)) for case in steered.kept}
    last = {id: sorted({(depth - 1, pos) for _, pos in cells}) for id, cells in anywhere.items()}

    @lru_cache(maxsize=1)
    def scene(clue_set: str) -> Scene:
        return Scene(passes, sets[clue_set], steered.seed)

    @lru_cache(maxsize=len(names))
    def made(name: str, clue_set: str, push_layer: int) -> Opened:
        return Opened(name, CHEATS[name](scene(clue_set), push_layer))

    def reading(name: str) -> Reading:
        cheat, cells = ("works_back", last) if name == "next_token" else (name, anywhere)
        return Reading(
            lambda case: made(cheat, case.item.subfamily, case.layer or 0),
            cells,
            folder.inner.floor(name, steered.family.name),
            floor_key(steered, name),
        )

    return [reading(name) for name in names]


def parts_of(steered: Steered) -> Iterator[list[Case]]:
    """Each is of one clue set."""
    for _, alike in groupby(steered.kept, key=lambda case: case.item.subfamily):
        cases = list(alike)
        for start in range(0, len(cases), _CASES_PER_PART):
            yield cases[start : start + _CASES_PER_PART]


def rows_of(reading: Reading, cases: Sequence[Case], activations: Activations) -> list[Row]:
    found = [
        (case, place, vector)
        for case in cases
        for place, vector in activations.at(case, reading.cells[case.id], reading.alone)
    ]
    rows = {}
    for layer in sorted({place.layer for _, place, _ in found}):
        # Shuffled, so that a vector's place in a batch does not tell a reader its arm.
        batch = shuffled((each for each in found if each[1].layer == layer), reading.key, layer)
        labels = [f"item {place.id}, position {place.pos}" for _, place, _ in batch]
        vectors = torch.stack([vector for _, _, vector in batch])
        readouts = read_cells(reading.reader(cases[0]), vectors, layer, labels)
        for (case, place, _), readout in zip(batch, readouts, strict=True):
            rows[place] = Row(*place, readout, case.tokens[place.pos])
    return [rows[place] for _, place, _ in found]


def read_all(passes: Passes, steered: Steered, pushes: Pushes, readings: Sequence[Reading]) -> None:
    """Writes each file, unless it is there already from the same settings."""
    readings = [each for each in readings if not is_current(each.path, each.key)]
    parts = list(parts_of(steered)) if readings else []
    with stage(f"Reading {steered.family.name}, steered", len(parts) * len(readings)) as advance:
        for index, cases in enumerate(parts):
            waiting = [each for each in readings if not each.part(index).exists()]
            advance(len(readings) - len(waiting))
            if waiting:
                activations = Activations(passes, cases, pushes, range(passes.subject.depth))
            for each in waiting:
                write_rows(each.part(index), rows_of(each, cases, activations))
                advance(1)
    for each in readings:
        stamp_path(each.path).unlink(missing_ok=True)
        write_lines(each.path, map(read_text, map(each.part, range(len(parts)))))
        write_stamp(each.path, Stamp(key=each.key))
        shutil.rmtree(each.parts_folder, ignore_errors=True)
