"""From one reader's readouts on one family to its results. It needs no torch."""

from array import array
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workspacebench.core.judging import Judge
from workspacebench.core.results import (
    MIN_ITEMS,
    Config,
    Counts,
    Extras,
    FloorName,
    JudgeError,
    Numbers,
    Results,
    Scores,
    Status,
)
from workspacebench.core.seeds import digest
from workspacebench.judges.calibration import known_error
from workspacebench.pipeline.floors import score_floors
from workspacebench.pipeline.sheets import Handed
from workspacebench.scoring import rules
from workspacebench.scoring.exam import Exam, Judged, Marks, Sheet
from workspacebench.scoring.passages import written
from workspacebench.store.banks import dump_item


class _Texts(NamedTuple):
    """Counts over a sheet's readouts."""

    cells: int
    empty: int
    words: int
    distinct: int


def _count_texts(sheet: Sheet) -> _Texts:
    hashes, empty, words = array("q"), 0, 0
    for rows in sheet.values():
        for texts in map(written, rows):
            hashes.append(hash(texts))
            empty += not texts
            words += len(" ".join(texts).split())
    return _Texts(len(hashes), empty, words, len(np.unique(np.asarray(hashes))))


def score(
    exam: Exam,
    handed: Handed,
    judge: Judge,
    config: Config,
    floors: Mapping[FloorName, Sheet] | None,
) -> Results:
    """`config` names the reader and the model. `floors` is None to leave the floors out."""
    rule, spent = exam.family.rule, judge.spend_usd
    config = _completed(config, exam, handed, judge)
    judged, extras = None, Extras(status="not_judged", reason=_cannot_judge(exam, judge, config))
    if not extras.reason:
        judged = rules.apply_rule(exam, handed.sheet, judge)
    marks = judged.mark(None) if judged else Marks(())
    totals, texts = rules.scores(rule, marks.rows), _count_texts(handed.sheet)
    if judged:
        extras = _extras(exam, handed, judged, marks, totals, texts)
        error = known_error(judge, rule.kind)
        status, reason = _status(exam, handed, judged, config, error)
        changes = {"status": status, "reason": reason, "judge_error": error}
        if floors is not None and status != "not_measurable":
            extras = extras.model_copy(
                update={"floors": score_floors(exam, handed.sheet, judge, floors)}
            )
        extras = extras.model_copy(update=changes)
    if extras.status == "not_measurable" and config.gated:
        # So few items say nothing of the reader on this model, and must not be read as a score.
        extras = Extras(status=extras.status, reason=extras.reason, provisional=totals)
        totals = Scores()
    chance, label = rules.chance(rule, max((len(item.units) for item in exam.items), default=1))
    unjudged = judged.unjudged_cells if judged else texts.cells
    return Results(
        family=exam.family.name,
        complete=bool(judged and exam.items) and not unjudged and not handed.missing,
        pinned_instrument=judge.name == "published",
        config=config,
        n_items=len(marks.rows) if judged else len(exam.items),
        counts=Counts(
            n_expected_cells=handed.expected_cells,
            n_missing_cells=sum(handed.missing.values()),
            n_unjudged_cells=unjudged,
            n_empty_cells=texts.empty,
            skipped_rows=handed.skipped_rows,
            spend_usd=judge.spend_usd - spent,
        ),
        numbers=Numbers(
            metric=rules.metric(rule),
            value=totals.value,
            ci95=totals.ci95,
            chance=chance,
            chance_label=label,
            higher_is_better=rule.kind != "hallucination",
            extras=extras,
        ),
        rows=tuple(r.model_copy(update={"missing": r.id in handed.missing}) for r in marks.rows),
    )


def _completed(config: Config, exam: Exam, handed: Handed, judge: Judge) -> Config:
    first = next((row for rows in handed.sheet.values() for row in rows), None)
    described = judge.describe()
    changes = {
        "judge": judge.name,
        "judge_model": described.get("judge_model", judge.name),
        "prompt_version": described.get("prompt_version", ""),
        "judge_settings": described,
        "group": exam.family.group,
        "rule": exam.family.rule.kind,
        "readout_kind": ("samples" if first.readout.tokens is None else "tokens") if first else "",
        "bank_hash": digest([dump_item(item) for item in exam.items]),
        "layers": handed.layers,
    }
    return config.model_copy(update=changes)


def _cannot_judge(exam: Exam, judge: Judge, config: Config) -> str:
    rule = exam.family.rule
    if not exam.items:
        return ""
    if rule.kind == "precision" and config.readout_kind == "tokens":
        return "this family is for readers that write prose"
    if rule.kind == "precision" and not exam.reference:
        return "there are no J-lens readouts to compare with; give them with --reference"
    if not judge.supports(rules.task(rule)):
        return f"the {judge.name} judge cannot apply the {rule.kind} rule; use --judge local"
    return ""


def _status(
    exam: Exam, handed: Handed, judged: Judged, config: Config, error: JudgeError | None
) -> tuple[Status, str]:
    count = sum(not item.control for item in exam.items)
    passed = "passed the gate" if config.gated else "were given"
    few = f"{count} items {passed}, and a score needs {MIN_ITEMS}" if count < MIN_ITEMS else ""
    gaps = [f"{sum(handed.missing.values())} cells are missing"] * bool(handed.missing)
    gaps += [f"{judged.unjudged_cells} cells are unjudged"] * bool(judged.unjudged_cells)
    if few and (config.gated or not gaps):
        return "not_measurable", few
    if gaps:
        return "incomplete", " and ".join(gaps)
    # Calibration is on prose. Whether a bag of tokens holds a word is not open to its errors.
    applies = config.readout_kind == "samples" or not rules.is_keyed(exam.family.rule)
    if error and error.weak and applies:
        return "weak_judge", (
            f"on this rule the {config.judge} judge passes {error.false_pass:.0%} of wrong readouts"
            f" and fails {error.false_fail:.0%} of right ones"
        )
    return "measured", ""


def _extras(
    exam: Exam, handed: Handed, judged: Judged, marks: Marks, totals: Scores, texts: _Texts
) -> Extras:
    rule = exam.family.rule
    layers = handed.layers if rule.scope != "item" and exam.items else ()
    by_layer = {layer: judged.mark([layer]).rows for layer in layers}
    rungs = sorted({row.rung for row in marks.rows})
    return Extras(
        net=totals.net,
        net_ci95=totals.net_ci95,
        n_net=sum(row.net is not None for row in marks.rows),
        foil_rate=marks.foil_rate,
        bounds=marks.bounds if judged.unjudged_cells else None,
        net_bounds=marks.net_bounds if judged.unjudged_cells else None,
        by_layer={layer: rules.scores(rule, rows) for layer, rows in by_layer.items()},
        best_layer=rules.best_layer(rule, by_layer),
        by_rung={n: rules.scores(rule, [r for r in marks.rows if r.rung == n]) for n in rungs},
        cells_per_item=texts.cells / len(exam.items) if exam.items else None,
        words_per_cell=texts.words / texts.cells if texts.cells else None,
        distinct_share=texts.distinct / texts.cells if texts.cells else None,
        details=dict(marks.details),
    )
