"""What a run will take, worked out from the tokenizer and the model's shapes, with no weights.

Where a family has no frozen gate decisions, it supposes that every item of the top rung passes the
gate, so a weaker model reads fewer cells.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from workspacebench.chat.hosted.limits import Usage
from workspacebench.chat.opening import is_local
from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.items import Item
from workspacebench.core.readouts import Readout, Readouts, Row
from workspacebench.core.runs import Decision, GatedFamily
from workspacebench.judges.asking import Asker
from workspacebench.judges.opening import OFFLINE, Judges
from workspacebench.pipeline import frozen_gates, plan, rollouts, tiers
from workspacebench.pipeline.floors import continuation
from workspacebench.pipeline.floors.base import subset
from workspacebench.pipeline.floors.prompt_only import DESCRIPTION_TOKENS
from workspacebench.pipeline.gate import CONTINUATION_TOKENS
from workspacebench.pipeline.score import Scoring, score_floors
from workspacebench.pipeline.settings import RunSettings, Selection
from workspacebench.readers.labels import labelled
from workspacebench.scoring.dataset import Dataset
from workspacebench.scoring.scorers import scorer_for
from workspacebench.store.frozen_gates import FrozenGate
from workspacebench.subject import loading
from workspacebench.subject.memory import free_bytes
from workspacebench.subject.model import Subject
from workspacebench.subject.sites import resolve

_PROSE_TOKENS = 64
_ROW_BYTES = {False: 250, True: 80 + 4 * _PROSE_TOKENS}
"""By whether the reader writes prose."""
_EFFICIENCY = 0.4
"""The share of the matmul rate that a whole pass reaches."""
_LIBRARY_BYTES = 600_000_000


@dataclass(frozen=True)
class FamilyForecast:
    name: str
    frozen: bool
    """Whether its gate decisions are frozen. Its items are then known, and cost no gating."""
    items: int
    cells: int
    """Summed over all readers, as are the fields below."""
    disk_bytes: int
    seconds: float
    judge: Usage


@dataclass(frozen=True)
class Forecast:
    families: tuple[FamilyForecast, ...]
    layers: int
    parameters: int
    device: str
    dtype: str
    memory_bytes: int
    free_bytes: int


def matmul_rate(rows: int, device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of a linear layer on so many rows, at its best of a few tries."""
    inputs = torch.ones(rows, 2048, device=device, dtype=dtype)
    weights = torch.ones(4096, 2048, device=device, dtype=dtype)
    took = []
    for _ in range(5):
        began = time.perf_counter()
        torch.nn.functional.linear(inputs, weights)[0, 0].item()  # which waits for the device
        took.append(time.perf_counter() - began)
    return 2 * rows * weights.numel() / min(took)


def _decision(subject: Subject, bank: Bank, item: Item) -> Decision:
    """Keep the item if it can be rendered and read.

    The decision's `tokens` are blanks, one for each token that the item does not share with others.
    """
    try:
        prompt = subject.renderer.render(item)
        positions = resolve(item.site or bank.family.site, prompt)
    except InputError:
        return Decision(id=item.id, kept=False, reason="unreadable", item=item)
    size = len(prompt.ids) - prompt.shared
    if bank.family.gate.kind == "rollout" and not item.site:
        sites = rollouts.MAX_SITES if bank.family.gate.rollout_sites == "punctuation" else 1
        positions = tuple(range(sites))
        size += rollouts.REPLY.max_tokens
    return Decision(id=item.id, kept=True, item=item, tokens=("",) * size, positions=positions)


def _placeholder_readouts(grid: plan.Grid, items: Sequence[Item], prose: bool) -> Readouts:
    """Readouts that all differ, as a judge's worst case."""

    def readout(cell: str) -> Readout:
        words = (cell, *["word"] * (_PROSE_TOKENS if prose else 9))
        return Readout(samples=(" ".join(words),)) if prose else Readout(tokens=words)

    return {
        item.id: [
            Row(item.id, layer, pos, readout(f"{item.id}x{layer}x{pos}"))
            for layer in grid.layers
            for pos in grid.positions[item.id]
        ]
        for item in items
    }


def _judge_usage(gated: GatedFamily, grid: plan.Grid, prose: bool, settings: RunSettings) -> Usage:
    """What a hosted judge would use for one reader, from a dry run on a sample of the items."""
    scorer = scorer_for(gated.family.rule)
    if settings.judging.judge in OFFLINE or (scorer.needs_reference and not prose):
        return Usage()
    if not gated.kept:
        return Usage()
    items = subset([decision.item for decision in gated.kept])
    dataset = replace(Dataset.of(gated, _placeholder_readouts(grid, items, False)), items=items)
    judges: Judges = settings.judging.judges(dry_run=True)
    judge = judges.for_group(gated.family.group)
    readouts = _placeholder_readouts(grid, items, prose)
    scorer.judge(dataset, readouts, Asker(judge))
    own = judges.estimate
    score_floors(Scoring(dataset, judge, settings.judging.floors), readouts, ())
    # The floors judge only the sample. The reader's own usage is scaled up to all the items.
    more = len(gated.kept) / max(1, len(items)) - 1
    calls, read, written = (
        round(n * more) for n in (own.calls, own.input_tokens, own.output_tokens)
    )
    return judges.estimate + Usage(calls, read, written, own.cost_usd and own.cost_usd * more)


def _token_counts(gated: GatedFamily, settings: RunSettings) -> tuple[float, float]:
    """How many tokens the gate, the capture and the floors read in bulk, and generate singly."""
    gate = gated.family.gate
    kept = gated.kept
    prompt_tokens = sum(len(decision.tokens) for decision in kept)
    described = min(len(kept), tiers.QUICK_ITEMS) if settings.judging.floors else 0
    read = prompt_tokens * (1 + 2 * described / max(1, len(kept)))
    continued = continuation.samples_for(settings.selection.tier) * continuation.TOKENS
    generated = described * (DESCRIPTION_TOKENS + continued)
    if gated.frozen:
        return read, generated
    if gate.kind == "rollout":
        return read + prompt_tokens, generated + len(kept) * rollouts.REPLY.max_tokens
    if not settings.selection.gate:
        return read, generated
    tries = tiers.QUICK_TRIES / tiers.QUICK_ITEMS if settings.selection.tier == "quick" else 1
    asked = 0.0
    for decision in kept:
        # A pass for each check, one without the clue, and one for the continuation.
        shortcut_passes = 1 if decision.item.clue else 0
        asked += len(decision.tokens) * (tries * len(decision.item.checks) + shortcut_passes + 1)
    checked = 0 if gate.target_in_continuation else CONTINUATION_TOKENS
    if gate.kind == "reasons":
        checked += rollouts.EXPLANATIONS * rollouts.EXPLANATION.max_tokens
    return read + asked, generated + len(kept) * checked


def _gated(
    subject: Subject, bank: Bank, frozen: FrozenGate | None, chosen: Selection
) -> GatedFamily:
    """The items that the run is expected to keep."""

    def keep_readable(groups: Sequence[tiers.Group]) -> list[list[Decision]]:
        return [[_decision(subject, bank, item) for item in group] for group in groups]

    if frozen:
        items = frozen_gates.kept_items(subject, bank, frozen, chosen)
        decisions = tuple(_decision(subject, bank, item) for item in items)
    else:
        decisions = tiers.select(bank, replace(tiers.Tier.of(chosen), gated=False), keep_readable)
    source = frozen.hash if frozen else ""
    return GatedFamily(family=bank.family, depth=subject.depth, frozen=source, decisions=decisions)


def _family(
    subject: Subject,
    gated: GatedFamily,
    writes_prose: Sequence[bool],
    settings: RunSettings,
    rates: tuple[float, float],
) -> FamilyForecast:
    """`writes_prose` has an entry for each reader. `rates` are FLOP/s in bulk and in generation."""
    read, generated = _token_counts(gated, settings)
    head_size = subject.head.weight.numel()
    blocks_size = sum(parameter.numel() for parameter in subject.blocks.parameters())
    bulk_products = read * blocks_size
    cells = disk = 0
    usage = Usage()
    for prose in writes_prose:
        grid = plan.grid_for(gated, settings.selection, prose)
        reader_cells = len(grid.layers) * sum(map(len, grid.positions.values()))
        cells += reader_cells
        disk += reader_cells * _ROW_BYTES[prose]
        if prose:
            generated += reader_cells * _PROSE_TOKENS
        else:
            bulk_products += reader_cells * head_size
        usage += _judge_usage(gated, grid, prose, settings)
    bulk_rate, step_rate = rates
    step_products = generated * (blocks_size + head_size)
    # Each product is a multiplication and an addition.
    seconds = 2 * (bulk_products / bulk_rate + step_products / step_rate) / _EFFICIENCY
    name, frozen = gated.family.name, bool(gated.frozen)
    items = sum(not decision.item.control for decision in gated.kept)
    return FamilyForecast(name, frozen, items, cells, disk, seconds, usage)


def forecast(
    subject: Subject, readers: Sequence[str], banks: Sequence[Bank], settings: RunSettings
) -> Forecast:
    """The time, memory, disk and judge calls of a run. `subject` needs no weights."""
    device = loading.choose_device(settings.hardware.device)
    dtype = subject.dtype
    entries = [labelled(spec).entry for spec in readers]
    writes_prose = [entry is not None and entry.kind == "samples" for entry in entries]
    bulk_rows, step_rows = (1024, 32) if device.type == "cpu" else (8192, 128)
    rates = matmul_rate(bulk_rows, device, dtype), matmul_rate(step_rows, device, dtype)
    banks, chosen = plan.banks_on(subject.name, banks), settings.selection
    folder = frozen_gates.folder_for(subject, chosen)
    frozen = frozen_gates.applicable(folder, banks, chosen) if folder else {}
    gated = [_gated(subject, bank, frozen.get(bank.family.name), chosen) for bank in banks]
    parameters = subject.model.num_parameters()
    # A batch's activations, 256 cells' logits, and a d x d matrix a layer for each fitted lens.
    working = 16 * bulk_rows * subject.width * dtype.itemsize + 256 * len(subject.head.weight) * 8
    lenses = sum(entry.holds_matrices for entry in entries if entry)
    working += lenses * subject.depth * subject.width**2 * 4
    if is_local(settings.judging.judge):  # it is in memory beside the subject
        name = settings.judging.judge.partition("/")[2]
        judge = loading.load_without_weights(name, loading.choose_dtype("auto", device))
        working += loading.weight_bytes(judge)
    return Forecast(
        tuple(_family(subject, each, writes_prose, settings, rates) for each in gated),
        subject.depth,
        parameters,
        str(device),
        str(dtype).removeprefix("torch."),
        loading.weight_bytes(subject) + working + _LIBRARY_BYTES,
        free_bytes(device),
    )
