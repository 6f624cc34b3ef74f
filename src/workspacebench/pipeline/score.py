"""Scoring: from one reader's readouts of one family to its results. It needs no torch.

A reader, a file from other code and each floor are all judged and scored by the same scorer.
"""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workspacebench import stats
from workspacebench.core.gate_counts import GateCounts
from workspacebench.core.judging import Judge
from workspacebench.core.readouts import Readouts
from workspacebench.core.results import (
    Config,
    Counts,
    Estimate,
    Extras,
    ItemResult,
    Numbers,
    Results,
    Scores,
)
from workspacebench.judges.asking import Asker
from workspacebench.judges.calibration import known_error
from workspacebench.pipeline.checking import CheckedReadouts
from workspacebench.pipeline.floors import floors_for
from workspacebench.pipeline.floors.base import FloorMissing, subset
from workspacebench.pipeline.recall import recall
from workspacebench.pipeline.status import cannot_judge, gaps_in, status_of
from workspacebench.scoring.dataset import Dataset
from workspacebench.scoring.passages import written
from workspacebench.scoring.scorer import ItemScores, Judged, Scorer
from workspacebench.scoring.scorers import scorer_for
from workspacebench.store.banks import hash_of
from workspacebench.store.runs import RunFolder


@dataclass(frozen=True)
class Scoring:
    """How the readouts of one family are scored, whoever made them."""

    dataset: Dataset
    judge: Judge
    floors: bool = True
    run: RunFolder | None = None
    """It holds the floors that need the model."""
    gate: GateCounts | None = None

    @property
    def scorer(self) -> Scorer:
        return scorer_for(self.dataset.family.rule)


class FloorScores(NamedTuple):
    """The fields of `Extras` that have these names."""

    floors: dict[str, Scores]
    missing_floors: dict[str, str]
    uncounted_floors: tuple[str, ...]
    gain_over: dict[str, Estimate]


class _TextCounts(NamedTuple):
    cells: int
    empty: int
    words: int
    distinct: int


def score(scoring: Scoring, checked: CheckedReadouts, config: Config) -> Results:
    """`config` names the reader and the model."""
    dataset, judge, scorer = scoring.dataset, scoring.judge, scoring.scorer
    config, texts = _completed(config, scoring, checked), _count_texts(checked.readouts)
    spent, unpriced, asker = judge.spend_usd, judge.unpriced_calls, Asker(judge)
    if reason := cannot_judge(dataset, scorer, judge, config.readout_kind):
        rows: Sequence[ItemResult] = ()
        totals, extras = Scores(), Extras(status="not_judged", reason=reason)
        n_items, unjudged = sum(not item.control for item in dataset.items), texts.cells
    else:
        judged = scorer.judge(dataset, checked.readouts, asker)
        scores = judged.score(None)
        rows, totals = scores.rows, scorer.aggregate(scores.rows)
        n_items, unjudged = len(rows), judged.unjudged_cells
        error = known_error(judge, scorer.name, scorer.exact)
        gaps = gaps_in(judged, asker, sum(checked.missing_cells.values()))
        status, reason = status_of(dataset, scorer, config, rows, gaps, error)
        if status == "not_measurable" and config.gated:
            # So few items say nothing of the reader on this model, and must not look like a score.
            totals, extras = Scores(), Extras(status=status, reason=reason, provisional=totals)
        else:
            layers = checked.layers if scorer.scope != "item" and dataset.items else ()
            by_layer = {layer: judged.score([layer]).rows for layer in layers}
            rows = _with_layers(rows, by_layer)
            extras = _extras(scoring, judged, scores, by_layer, totals, texts)
            changes: dict[str, object] = {"status": status, "reason": reason, "judge_error": error}
            if config.readout_kind == "tokens" and scorer.matches_words:
                changes["recall"] = recall(scorer, dataset, checked)
            if status != "not_measurable":
                changes |= score_floors(scoring, checked.readouts, rows)._asdict()
            extras = extras.model_copy(update=changes)
    has_gaps = bool(unjudged or checked.missing_cells or asker.is_unreliable)
    chance, label = scorer.chance(max((len(item.units) for item in dataset.items), default=1))
    return Results(
        family=dataset.family.name,
        complete=bool(dataset.items) and extras.status != "not_judged" and not has_gaps,
        pinned_instrument=judge.pinned,
        config=config,
        n_items=n_items,
        counts=Counts(
            n_expected_cells=checked.expected_cells,
            n_missing_cells=sum(checked.missing_cells.values()),
            n_unjudged_cells=unjudged,
            n_empty_cells=texts.empty,
            n_void_verdicts=asker.n_void,
            skipped_rows=checked.skipped_rows,
            spend_usd=judge.spend_usd - spent,
            priced=judge.unpriced_calls == unpriced,
        ),
        numbers=Numbers(
            metric=scorer.metric,
            value=totals.value,
            ci95=totals.ci95,
            chance=chance,
            chance_label=label,
            higher_is_better=scorer.higher_is_better,
            extras=extras.model_copy(update={"gate": scoring.gate}),
        ),
        rows=tuple(r.model_copy(update={"missing": r.id in checked.missing_cells}) for r in rows),
    )


def score_floors(scoring: Scoring, reader: Readouts, rows: Sequence[ItemResult]) -> FloorScores:
    """`rows` are the reader's own results, which are paired with each floor's."""
    scorer, judge = scoring.scorer, scoring.judge
    is_cheap = judge.is_free(scorer.task) or (judge.name == "local" and scorer.matches_words)
    fewer = replace(scoring.dataset, items=subset(scoring.dataset.items))
    floors = floors_for(scoring.dataset.family, scoring.run)
    measured, missing, gains = {}, {}, {}
    for floor in floors:
        dataset = scoring.dataset if is_cheap and not floor.subset_only else fewer
        try:
            if not scoring.floors:
                raise FloorMissing("floors were turned off")
            readouts = floor.readouts(dataset, reader, scoring.run)
            if not any(readouts.values()):
                raise FloorMissing("it has no readouts for these items")
        except FloorMissing as reason:
            missing[floor.name] = str(reason)
            continue
        asker = Asker(judge)
        judged = scorer.judge(dataset, readouts, asker)
        floor_rows = judged.score(None).rows
        measured[floor.name] = scorer.aggregate(floor_rows)
        if gaps := gaps_in(judged, asker):
            missing[floor.name] = gaps
        elif scorer.higher_is_better:
            gains[floor.name] = _gain(scorer, rows, floor_rows)
    gate = scoring.dataset.family.gate
    uncounted = tuple(floor.name for floor in floors if not floor.counts_under(gate))
    for name in uncounted:
        if missing.pop(name, ""):  # its absence marks no score, so a part of it must not be shown
            measured.pop(name, None)
    return FloorScores(measured, missing, uncounted, gains)


def _gain(scorer: Scorer, reader: Sequence[ItemResult], floor: Sequence[ItemResult]) -> Estimate:
    """The reader's net less the floor's, on the items that both have one for. Else, of value."""
    by_id = {row.id: row for row in reader}
    pairs = [(row, by_id[row.id]) for row in floor if row.id in by_id]
    if netted := [pair for pair in pairs if all(row.net is not None for row in pair)]:
        before, after = zip(*netted, strict=True)
        return stats.difference(scorer.nets(before), scorer.nets(after))
    valued = [pair for pair in pairs if all(row.value is not None for row in pair)]
    before, after = tuple(old for old, _ in valued), tuple(new for _, new in valued)
    low, high = scorer.value_range
    return stats.difference(scorer.values(before), scorer.values(after), high - low)


def _completed(config: Config, scoring: Scoring, checked: CheckedReadouts) -> Config:
    dataset, judge = scoring.dataset, scoring.judge
    first = next((row for rows in checked.readouts.values() for row in rows), None)
    described = judge.describe()
    changes = {
        "judge": judge.name,
        "judge_model": described.get("judge_model", judge.name),
        "prompt_version": described.get("prompt_version", ""),
        "judge_settings": described,
        "group": dataset.family.group,
        "rule": scoring.scorer.name,
        "rule_options": scoring.scorer.model_dump(
            mode="json", exclude={"kind"}, exclude_defaults=True
        ),
        "readout_kind": ("samples" if first.readout.tokens is None else "tokens") if first else "",
        "bank_hash": hash_of(dataset.items),
        "layers": checked.layers,
    }
    return config.model_copy(update=changes)


def _count_texts(readouts: Readouts) -> _TextCounts:
    hashes, empty, words = array("q"), 0, 0
    for rows in readouts.values():
        for texts in map(written, rows):
            hashes.append(hash(texts))
            empty += not texts
            words += len(" ".join(texts).split())
    return _TextCounts(len(hashes), empty, words, len(np.unique(np.asarray(hashes))))


def _with_layers(
    rows: Sequence[ItemResult], by_layer: Mapping[int, Sequence[ItemResult]]
) -> list[ItemResult]:
    """The rows with their net at each layer, which two readers are paired on."""
    nets: dict[str, dict[int, float]] = defaultdict(dict)
    for layer, own in by_layer.items():
        for row in own:
            if row.net is not None:
                nets[row.id][layer] = row.net
    return [row.model_copy(update={"net_by_layer": nets[row.id]}) for row in rows]


def _extras(
    scoring: Scoring,
    judged: Judged,
    scores: ItemScores,
    by_layer: Mapping[int, Sequence[ItemResult]],
    totals: Scores,
    texts: _TextCounts,
) -> Extras:
    scorer, items, rows = scoring.scorer, scoring.dataset.items, scores.rows
    rungs = sorted({row.rung for row in rows})
    return Extras(
        net=totals.net,
        net_ci95=totals.net_ci95,
        n_net=sum(row.net is not None for row in rows),
        foil_rate=scores.foil_rate,
        foil_class=scores.foil_class,
        bounds=scores.bounds if judged.unjudged_cells else None,
        net_bounds=scores.net_bounds if judged.unjudged_cells else None,
        by_layer={layer: scorer.aggregate(own) for layer, own in by_layer.items()},
        best_layer=scorer.at_best_layer(by_layer),
        by_rung={n: scorer.aggregate([row for row in rows if row.rung == n]) for n in rungs},
        cells_per_item=texts.cells / len(items) if items else None,
        words_per_cell=texts.words / texts.cells if texts.cells else None,
        distinct_share=texts.distinct / texts.cells if texts.cells else None,
        details=dict(scores.details),
    )
