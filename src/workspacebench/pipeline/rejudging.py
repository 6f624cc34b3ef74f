"""Judge a sample of a run's readouts again, and compare with the scores that the run holds.

Items are sampled whole, since any one cell can pass an item. The other items stay in the dataset
with no readouts, so that each question has the options that it had in the run.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from workspacebench import stats
from workspacebench.core.errors import InputError, unknown
from workspacebench.core.items import Item
from workspacebench.core.readouts import Readouts, by_item
from workspacebench.core.results import Estimate, ItemResult, Results
from workspacebench.core.seeds import digest
from workspacebench.judges.asking import Asker
from workspacebench.judges.opening import Judges
from workspacebench.pipeline.checking import read_saved
from workspacebench.pipeline.score_run import reference_of
from workspacebench.pipeline.status import cannot_judge
from workspacebench.scoring.dataset import Dataset
from workspacebench.scoring.scorer import Scorer
from workspacebench.scoring.scorers import scorer_for
from workspacebench.scoring.scorers.rubric import with_controls
from workspacebench.store.banks import hash_of
from workspacebench.store.readouts import read_rows
from workspacebench.store.runs import RunFolder, read_gate, read_results

logger = logging.getLogger(__name__)


class Shift(NamedTuple):
    """A score of the sampled items under each judge."""

    before: float | None
    after: float | None
    change: Estimate


@dataclass(frozen=True)
class Rejudged:
    """One reader on one family. Items that either judge left unjudged are in no figure."""

    reader: str
    stored: Results
    ratings: Sequence[stats.Rating]
    """Whether each item earns anything under each judge. Empty for `precision`, where all do."""
    value: Shift
    net: Shift
    n_items: int
    n_unjudged: int
    n_void: int
    is_unreliable: bool


def saved_results(
    run: RunFolder, readers: Collection[str] = (), families: Collection[str] = ()
) -> list[tuple[str, Results]]:
    """Each result of a run folder or a judge folder, with its reader."""
    paths = sorted(run.path.glob("scores/*/*/results.json"))
    if not paths:
        raise InputError(f"{run.path}: holds no scores; give the --out of `wsb run` or `wsb judge`")
    found = [(path.parents[1].name, read_results(path)) for path in paths]
    for what, wanted, held in (
        ("reader", readers, {reader for reader, _ in found}),
        ("family", families, {results.family for _, results in found}),
    ):
        if strangers := sorted(set(wanted) - held):
            raise unknown(f"{what} of {run.path}:", strangers[0], sorted(held))
    return [
        (reader, results)
        for reader, results in found
        if reader in (readers or [reader]) and results.family in (families or [results.family])
    ]


def rejudge(
    run: RunFolder, saved: Sequence[tuple[str, Results]], judges: Judges, limit: int, seed: int
) -> Iterator[Rejudged]:
    """It writes nothing in the run. A result that cannot be compared is named in a warning."""
    for reader, stored in saved:
        gated = read_gate(run.gate(stored.family))
        dataset = Dataset.of(gated, reference_of(run, gated)[0])
        scorer, asker = scorer_for(gated.family.rule), Asker(judges.for_group(gated.family.group))
        unsupported = cannot_judge(dataset, scorer, asker.judge, stored.config.readout_kind)
        # What follows the semicolon advises flags of `wsb judge`, which do nothing here.
        if reason := _incomparable(stored, dataset) or unsupported.partition(";")[0]:
            logger.warning("%s on %s is left out: %s", reader, stored.family, reason)
            continue
        sample = _sample(dataset, stored, limit, seed)
        if len(sample) < len(dataset.items):  # a sample alone might choose another class
            dataset = replace(dataset, foil_class=stored.numbers.extras.foil_class)
        judged = scorer.judge(dataset, _readouts(run, reader, stored, sample), asker)
        ids, again = {item.id for item in sample}, {row.id: row for row in judged.score(None).rows}
        pairs = [(row, again[row.id]) for row in stored.rows if row.id in ids]
        yield _compared(reader, stored, scorer, pairs, asker)


def _incomparable(stored: Results, dataset: Dataset) -> str:
    if all(row.missing for row in stored.rows):
        return f"it has no scored items ({stored.numbers.extras.reason})"
    if stored.config.bank_hash != hash_of(dataset.items):
        return "it was scored on other items than the folder now holds"
    return ""


def _sample(dataset: Dataset, stored: Results, limit: int, seed: int) -> list[Item]:
    """So many of the scored items, and their controls. Readers that are whole get the same ones."""
    whole = [row.id for row in stored.rows if not (row.control or row.missing)]
    ids = set(sorted(whole, key=lambda id: digest(seed, stored.family, id))[:limit])
    pairs = with_controls(dataset.items)
    ids |= {control.id for item, control in pairs if control and item.id in ids}
    return [item for item in dataset.items if item.id in ids]


def _readouts(run: RunFolder, reader: str, stored: Results, sample: Sequence[Item]) -> Readouts:
    path = run.readouts(reader, stored.family)
    saved = dict(read_saved(path, [item.id for item in sample if not item.control]))
    if controls := {item.id for item in sample if item.control}:  # the rule allows for absent ones
        saved |= by_item(row for _, row in read_rows(path) if row.id in controls)
    layers = {item.id: (*stored.config.layers, item.layer) for item in sample}
    return {id: [row for row in rows if row.layer in layers[id]] for id, rows in saved.items()}


def _compared(
    reader: str,
    stored: Results,
    scorer: Scorer,
    pairs: Sequence[tuple[ItemResult, ItemResult]],
    asker: Asker,
) -> Rejudged:
    judged = [pair for pair in pairs if not any(row.unjudged for row in pair)]
    before, after = [old for old, _ in judged], [new for _, new in judged]

    def earns(row: ItemResult) -> bool:
        return row.value is not None and row.value > scorer.value_range[0]

    rated = [pair for pair in judged if not (pair[0].control or scorer.needs_reference)]
    return Rejudged(
        reader=reader,
        stored=stored,
        ratings=[stats.Rating(old.cluster, earns(old), earns(new)) for old, new in rated],
        value=_shift(scorer.values(before), scorer.values(after), scorer.value_range),
        net=_shift(scorer.nets(before), scorer.nets(after), (0.0, 1.0)),
        n_items=sum(not row.control for row in before),
        n_unjudged=len(pairs) - len(judged),
        n_void=asker.n_void,
        is_unreliable=asker.is_unreliable,
    )


def _shift(
    before: Sequence[stats.Observation],
    after: Sequence[stats.Observation],
    scale: tuple[float, float],
) -> Shift:
    change = stats.difference(before, after, scale[1] - scale[0])
    return Shift(stats.rate(before), stats.rate(after), change)
