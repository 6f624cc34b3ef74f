"""Going back to a finished run with its model: to export its cells, or try the cheats on them."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.progress import stage
from workspacebench.judges.match import MatchJudge
from workspacebench.readers.checkpoints import save_tensors
from workspacebench.steering import scoring
from workspacebench.steering.arms import Activations, load_pushes
from workspacebench.steering.cases import Place, Steered, SteeringFolder
from workspacebench.steering.cheats import CHEATS
from workspacebench.steering.exports import EXPORT_FORMAT, ExportKey, key_path
from workspacebench.steering.reading import cheat_readings, parts_of, read_all
from workspacebench.store.files import write_json, write_jsonl
from workspacebench.store.readouts import read_rows
from workspacebench.subject.loading import load_subject
from workspacebench.subject.passes import Passes

ACTIVATIONS, INDEX = "activations.safetensors", "cells.jsonl"


def model_of(folder: SteeringFolder, model: str | None, device: str) -> Passes:
    info = folder.run.read_info()
    subject = load_subject(model or info.model, device, info.dtype)
    if subject.fingerprint != info.model_hash:
        raise InputError(f"{subject.name} has other weights than {folder.run.path} was run with")
    return Passes(subject)


def _cells(
    passes: Passes, folder: SteeringFolder, steered: Steered, layers: Sequence[int]
) -> Iterator[tuple[Place, Tensor]]:
    pushes = load_pushes(folder, steered)
    with stage(f"Exporting {steered.family.name}", len(steered.kept)) as advance:
        for cases in parts_of(steered):
            activations = Activations(passes, cases, pushes, layers)
            for case in cases:
                yield from activations.at(case, case.cells_at(layers), alone=False)
            advance(len(cases))


def export(passes: Passes, folder: SteeringFolder, layers: Sequence[int], out: Path) -> int:
    """The order is secret and random, and the index holds only an id, a layer and a row."""
    families = folder.verified()
    cells = [
        (steered.family.name, place, vector)
        for steered in families
        for place, vector in _cells(passes, folder, steered, sorted(set(layers)) or steered.layers)
    ]
    if not cells:
        raise InputError(f"{folder.run.path}: no verified cell is at those layers")
    secrets.SystemRandom().shuffle(cells)
    name, index = secrets.token_hex(4), []
    by_layer: dict[str, list[Tensor]] = {}
    for number, (_, place, vector) in enumerate(cells):
        rows = by_layer.setdefault(f"layer_{place.layer}", [])
        index.append({"id": f"{name}-{number}", "layer": place.layer, "pos": 0, "row": len(rows)})
        rows.append(vector)
    key = ExportKey(
        cases={steered.family.name: steered.key for steered in families},
        cells={f"{name}-{number}": cell[:2] for number, cell in enumerate(cells)},
    )
    write_json(key_path(folder, name), key.model_dump(mode="json"))
    facts = {"format": str(EXPORT_FORMAT), "export": name, "model": passes.subject.name}
    save_tensors(
        out / ACTIVATIONS, {key: torch.stack(rows) for key, rows in by_layer.items()}, facts
    )
    write_jsonl(out / INDEX, index)
    return len(cells)


def try_cheats(
    passes: Passes, folder: SteeringFolder
) -> Iterator[tuple[str, str, scoring.Standing]]:
    """(family, cheat, its figures), at the run's own cells."""
    for steered in folder.verified():
        readings = cheat_readings(passes, folder, steered, list(CHEATS))
        read_all(passes, steered, load_pushes(folder, steered), readings)
        for name, reading in zip(CHEATS, readings, strict=True):
            rows = (row for _, row in read_rows(reading.path) if row.layer in steered.layers)
            standing = scoring.score(steered, scoring.sheet_of(rows), MatchJudge(), {})
            yield steered.family.name, name, standing
