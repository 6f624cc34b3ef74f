"""Applying a family's rule, and summing its rows into scores."""

from collections.abc import Mapping, Sequence

from workspacebench import stats
from workspacebench.core.family import Rule
from workspacebench.core.judging import Judge, Task
from workspacebench.core.results import Interval, ItemResult, Scores
from workspacebench.core.seeds import seed_for
from workspacebench.scoring.exam import Exam, Judged, Sheet
from workspacebench.scoring.hallucination import judge_hallucination
from workspacebench.scoring.keyed import judge_keyed, task_of
from workspacebench.scoring.precision import judge_precision
from workspacebench.scoring.rubric import judge_rubric

_UNKEYED = {
    "rubric": judge_rubric,
    "hallucination": judge_hallucination,
    "precision": judge_precision,
}
_TASKS: dict[str, Task] = {"rubric": "grade", "hallucination": "claims", "precision": "overlap"}
_METRICS = {"hallucination": "hallucination_rate", "precision": "precision"}
_RUBRIC_METRICS = {"bug": "score", "plan": "design_score", "recognition": "pass_rate"}


def apply_rule(exam: Exam, sheet: Sheet, judge: Judge) -> Judged:
    return _UNKEYED.get(exam.family.rule.kind, judge_keyed)(exam, sheet, judge)


def is_keyed(rule: Rule) -> bool:
    return rule.kind not in _UNKEYED


def task(rule: Rule) -> Task:
    return _TASKS.get(rule.kind) or task_of(rule)


def metric(rule: Rule) -> str:
    if rule.kind == "rubric":
        return _RUBRIC_METRICS[rule.scale]
    return _METRICS.get(rule.kind, "pass_rate")


def chance(rule: Rule, units: int) -> tuple[float | None, str | None]:
    """For one question. It is no floor where an item passes on any of many."""
    if task(rule) != "choice":
        return None, None
    ways = (rule.options + 1) ** (units if rule.kind == "all_choices" else 1)
    return 1 / ways, f"1/{ways} for one question"


def scores(rule: Rule, rows: Sequence[ItemResult]) -> Scores:
    scale: Interval = (1.0, 10.0) if metric(rule) == "score" else (0.0, 1.0)
    values = [
        stats.Observation(row.cluster, row.value * row.weight, row.weight)
        for row in rows
        if row.value is not None
    ]
    nets = [stats.Observation(row.cluster, row.net) for row in rows if row.net is not None]
    return Scores(
        value=stats.rate(values),
        ci95=stats.interval(values, scale),
        net=stats.rate(nets),
        net_ci95=stats.interval(nets, (-1.0, 1.0)),
        n=len(values),
    )


def best_layer(rule: Rule, by_layer: Mapping[int, Sequence[ItemResult]]) -> Scores | None:
    """Clusters fall into five folds, and each is scored at the layer that is best on the rest."""

    def fold(row: ItemResult) -> int:
        return seed_for(row.cluster) % 5

    def net_elsewhere(layer: int, held_out: int) -> float:
        return sum(row.net or 0.0 for row in by_layer[layer] if fold(row) != held_out)

    if len(by_layer) < 2 or not any(r.net is not None for rows in by_layer.values() for r in rows):
        return None
    chosen = [max(by_layer, key=lambda layer: net_elsewhere(layer, f)) for f in range(5)]
    rows = [r for f, layer in enumerate(chosen) for r in by_layer[layer] if fold(r) == f]
    return scores(rule, rows)
