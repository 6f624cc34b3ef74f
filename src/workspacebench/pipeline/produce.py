"""Reading: each item is run through the model once, however many readers there are."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.items import Item
from workspacebench.core.progress import Advance, stage
from workspacebench.core.readouts import Row
from workspacebench.core.runs import Decision, GatedFamily, Stamp
from workspacebench.core.seeds import digest
from workspacebench.pipeline.plan import Grid
from workspacebench.readers.base import Opened
from workspacebench.readers.opening import read_cells
from workspacebench.store.files import write_lines
from workspacebench.store.readouts import write_rows
from workspacebench.store.runs import read_stamp, stamp_path, write_stamp
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes, Request

_POSITIONS_PER_PART = 512
_ITEMS_PER_PART = 64
"""A part is held in memory whole, and is the most work that an interruption can lose."""


@dataclass(frozen=True)
class Job:
    """One readouts file."""

    opened: Opened
    grid: Grid
    path: Path
    stamp: Stamp

    @property
    def done(self) -> bool:
        return self.path.exists() and read_stamp(self.path) == self.stamp

    @property
    def parts_folder(self) -> Path:
        return self.path.with_name(f".{self.path.stem}.parts")

    def part(self, index: int) -> Path:
        return self.parts_folder / f"{self.stamp.key}-{index}.jsonl"


def job_for(opened: Opened, grid: Grid, gated: GatedFamily, path: Path) -> Job:
    positions = dict(grid.positions)
    key = digest(gated.key, dict(opened.settings), grid.layers, positions)
    return Job(opened, grid, path, Stamp(key=key, layers=grid.layers, positions=positions))


def _parts(kept: Sequence[Decision]) -> Iterator[Sequence[Decision]]:
    start = size = 0
    for index, decision in enumerate(kept):
        size += len(decision.positions)
        if size >= _POSITIONS_PER_PART or index + 1 - start >= _ITEMS_PER_PART:
            yield kept[start : index + 1]
            start, size = index + 1, 0
    if start < len(kept):
        yield kept[start:]


def read_parts(
    passes: Passes, gated: GatedFamily, jobs: Sequence[Job], is_mine: Callable[[], bool]
) -> None:
    """Reads what the jobs lack. `is_mine` is asked once for each part, done or not."""
    parts = {index: part for index, part in enumerate(_parts(gated.kept)) if is_mine()}
    if not (jobs := [job for job in jobs if not job.done]):
        return
    total = sum(map(len, parts.values())) * (1 + len(jobs))
    with stage(f"Reading {gated.family.name}", total) as advance:
        for index, part in parts.items():
            waiting = [job for job in jobs if not job.part(index).exists()]
            layers = sorted({layer for job in waiting for layer in job.grid.layers})
            captured = _capture(passes, part, layers, advance) if waiting else []
            for job in waiting:
                write_rows(
                    job.part(index), _read(job.opened, job.grid, part, captured, layers, advance)
                )
            advance(len(part) * (len(jobs) - len(waiting) + (not waiting)))


def join_parts(gated: GatedFamily, jobs: Sequence[Job]) -> None:
    """Writes each job's file, unless it is there already from the same settings."""
    parts = range(len(list(_parts(gated.kept))))
    for job in jobs:
        if not job.done:
            stamp_path(job.path).unlink(missing_ok=True)
            write_lines(job.path, (job.part(index).read_text("utf-8") for index in parts))
            write_stamp(job.path, job.stamp)
            shutil.rmtree(job.parts_folder, ignore_errors=True)


def _capture(
    passes: Passes, part: Sequence[Decision], layers: Sequence[int], advance: Advance
) -> list[Tensor]:
    prompts = [passes.subject.renderer.render(decision.item) for decision in part]
    requests = [Request(p.ids, d.positions, p.shared) for p, d in zip(prompts, part, strict=True)]
    return passes.residuals(requests, layers, advance)


def _read(
    opened: Opened,
    grid: Grid,
    part: Sequence[Decision],
    captured: Sequence[Tensor],
    layers: Sequence[int],
    advance: Advance,
) -> list[Row]:
    cells = [(d, pos) for d in part for pos in grid.positions[d.id]]
    labels = [f"item {decision.id}, position {pos}" for decision, pos in cells]
    vectors = torch.cat(  # [layers, cells, d_model]
        [
            residuals[:, [d.positions.index(pos) for pos in grid.positions[d.id]]]
            for d, residuals in zip(part, captured, strict=True)
        ],
        dim=1,
    )
    rows = []
    for layer in grid.layers:
        readouts = read_cells(opened, vectors[layers.index(layer)], layer, labels)
        for (decision, pos), readout in zip(cells, readouts, strict=True):
            rows.append(Row(decision.id, layer, pos, readout, decision.tokens[pos]))
        advance(len(part) / len(grid.layers))
    order = {decision.id: place for place, decision in enumerate(part)}
    return sorted(rows, key=lambda row: order[row.id])


def read_prompt(
    subject: Subject,
    opened: Opened,
    text: str,
    layers: tuple[int, ...],
    chat: bool,
    last: int | None,
) -> list[Row]:
    """Every token of one text, or the `last` so many."""
    item = Item(id="text", render="chat" if chat else "plain", text=text)
    ids = subject.renderer.render(item).ids
    if len(ids) > subject.context:
        raise InputError(f"the text has {len(ids)} tokens, and the model takes {subject.context}")
    positions = tuple(range(len(ids))[-(last or 0) :])
    tokens = tuple(subject.decode([token]) for token in ids)
    part = [Decision(id=item.id, kept=True, item=item, tokens=tokens, positions=positions)]
    with stage("Reading", 2) as advance:
        captured = _capture(Passes(subject), part, layers, advance)
        return _read(opened, Grid(layers, {item.id: positions}), part, captured, layers, advance)
