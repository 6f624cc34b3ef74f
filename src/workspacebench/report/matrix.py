"""The family by reader table, in each of its views, and all the figures behind one cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from workspacebench.core.errors import InputError
from workspacebench.core.results import Estimate, Results, Scores
from workspacebench.families.catalog import GROUPS
from workspacebench.report.aggregate import has_figures, highest_floor, uncleared
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.formats import Cell, Table
from workspacebench.report.sources import Entry
from workspacebench.report.tabular import rungs
from workspacebench.report.wording import (
    FLOORS,
    STATES,
    UNDEFINED,
    State,
    aside,
    bounds,
    count,
    estimate,
    figure,
    span,
    state,
    steering_state,
)

SINGLE_TOKEN = GROUPS[0]
_MAX_BASELINES = 12
"""The page holds differences from so many readers, since pairs grow as the square."""


@dataclass(frozen=True)
class Tile:
    text: str
    interval: str = ""
    remark: str = ""
    state: State = "measured"
    shade: float = 0.0
    """From -1 to 1."""
    flagged: bool = False
    """It does not clear its floor."""

    @property
    def cell(self) -> Cell:
        return Cell(f"{self.text} {self.interval}".strip(), self.state)


@dataclass(frozen=True)
class View:
    name: str
    label: str
    caption: str
    rows: dict[str, list[Tile]]
    """By family, a tile for each reader."""
    totals: dict[str, list[Tile]]
    """For `all` families and for the `single`-token subset, where the view has a mean."""


def subsets(evaluation: Evaluation) -> dict[str, Sequence[str]]:
    single = [name for name, group in evaluation.groups.items() if group == SINGLE_TOKEN]
    proper = 0 < len(single) < len(evaluation.families)
    return {"all": evaluation.families} | ({"single": single} if proper else {})


def sizes(evaluation: Evaluation, family: str) -> tuple[str, str]:
    """A family's n and rung. Where readers differ, each distinct one."""
    entries = evaluation.family_entries(family)
    counts = dict.fromkeys(str(entry.results.n_items) for entry in entries)
    return " / ".join(counts), " / ".join(filter(None, dict.fromkeys(map(rungs, entries))))


def _score(results: Results | None, net: bool) -> Tile:
    status = state(results)
    if results is None:
        return Tile(STATES[status], state=status)
    numbers, extras = results.numbers, results.numbers.extras
    if status == "incomplete":
        known = extras.net_bounds if net else extras.bounds
        return Tile(STATES[status], bounds(known) if known else "", state=status)
    number, interval = (extras.net, extras.net_ci95) if net else (numbers.value, numbers.ci95)
    if status != "measured":
        return Tile(STATES[status], aside(number), state=status)
    if number is None:
        return Tile(UNDEFINED, remark=f"value {figure(numbers.value)}" * net)
    floor = highest_floor(results, net)
    remark = f"floor {figure(floor[1])}" if floor else ""
    shade = number if numbers.higher_is_better and abs(number) <= 1 else 0.0
    remark = remark if numbers.higher_is_better else "lower is better"
    return Tile(figure(number), span(interval), remark, status, shade, bool(uncleared(results)))


def _steered(results: Results | None) -> Tile:
    extras = results.numbers.extras if results else None
    if extras is None or extras.steered is None:
        status = steering_state(results)
        return Tile(STATES[status], state=status)
    floor = extras.steering_floors.get("inverter", {}).get("steered")
    remark = f"n {extras.n_steered}" + (f", inverter {figure(floor.value)}" if floor else "")
    return Tile(figure(extras.steered), span(extras.steered_ci95), remark, shade=extras.steered)


def _view(
    evaluation: Evaluation, name: str, caption: str, tile: Callable[[Results | None], Tile]
) -> View:
    rows = {}
    for family in evaluation.families:
        entries = (evaluation.entry(reader, family) for reader in evaluation.readers)
        rows[family] = [tile(entry.results if entry else None) for entry in entries]
    return View(name, name, caption, rows, {})


def _overall(evaluation: Evaluation, reader: str, families: Sequence[str]) -> Tile:
    score = evaluation.overall(reader, families)
    over = count(len(score.families), "family")
    return Tile(figure(score.net), span(score.ci95), over, shade=score.net or 0.0)


def views(evaluation: Evaluation) -> list[View]:
    caption = "Net: the family's rule with denied mentions left out, less the rate at which wrong "
    caption += (
        "answers of the same kind pass. Each reader's mean is over its own measured families."
    )
    net = _view(evaluation, "net", caption, lambda results: _score(results, net=True))
    for subset, families in subsets(evaluation).items():
        net.totals[subset] = [_overall(evaluation, r, families) for r in evaluation.readers]
    caption = "Value: the family's published rule, with nothing subtracted."
    found = [net, _view(evaluation, "value", caption, lambda results: _score(results, net=False))]
    caption = "Steered: how often the reader follows an intermediate that was swapped inside the "
    caption += "model, with the text unchanged."
    return [*found, _view(evaluation, "steered", caption, _steered)]


def _gap(evaluation: Evaluation, reader: str, baseline: str, families: Sequence[str]) -> Tile:
    if reader == baseline:
        return Tile("baseline", state="not_run")
    try:
        gap = evaluation.compare(reader, baseline, families)
    except InputError:
        return Tile("no pair", state="not_run")
    over = count(len(gap.families), "family") if len(families) > 1 else f"n {gap.n}"
    return Tile(figure(gap.net, signed=True), span(gap.ci95), over, shade=gap.net * gap.clear)


def differences(evaluation: Evaluation) -> Iterator[View]:
    readers = evaluation.readers
    for place, baseline in enumerate(readers[:_MAX_BASELINES] if len(readers) > 1 else ()):
        caption = f"Each reader's net less that of {baseline}, on the same items. A cell is shaded "
        caption += "where its paired interval leaves out 0, with no allowance for many comparisons."
        parts = {family: [family] for family in evaluation.families}, subsets(evaluation)
        rows, totals = (
            {key: [_gap(evaluation, r, baseline, part[key]) for r in readers] for key in part}
            for part in parts
        )
        yield View(f"difference-{place}", baseline, caption, rows, totals)


def as_table(evaluation: Evaluation, view: View) -> Table:
    rows = [
        [Cell(family), *map(Cell, sizes(evaluation, family)), *(tile.cell for tile in tiles)]
        for family, tiles in view.rows.items()
    ]
    for subset, tiles in view.totals.items():
        label = "mean" if subset == "all" else "mean, single-token subset"
        totals = (Cell(f"{tile.cell.text} {tile.remark}") for tile in tiles)
        rows.append([Cell(label), Cell(""), Cell(""), *totals])
    header = ["family", "n", "rung", *evaluation.readers]
    return Table(f"{view.name.capitalize()}, with 95% intervals", header, rows, [view.caption])


def _scores_row(label: str, scores: Scores) -> list[Cell]:
    net, value = estimate(scores.net, scores.net_ci95), estimate(scores.value, scores.ci95)
    return [Cell(text) for text in (label, net, value, str(scores.n or ""))]


def _scores_table(results: Results) -> Table:
    numbers, extras = results.numbers, results.numbers.extras
    own = Scores(
        value=numbers.value,
        ci95=numbers.ci95,
        net=extras.net,
        net_ci95=extras.net_ci95,
        n=results.n_items,
    )
    lines: dict[str, Scores | None] = {"provisional, and no result": extras.provisional}
    if has_figures(results):
        lines |= {"this reader": own, "at its best layer, chosen on other items": extras.best_layer}
        lines |= {f"floor: {FLOORS[name]}": floor for name, floor in extras.floors.items()}
        lines |= {f"rung {n}": s for n, s in extras.by_rung.items() if len(extras.by_rung) > 1}
        lines |= {f"layer {n}": scores for n, scores in sorted(extras.by_layer.items())}
    rows = [_scores_row(label, scores) for label, scores in lines.items() if scores]
    return Table("Scores", ["", "net", f"value ({numbers.metric})", "n"], rows)


def _facts_table(entry: Entry) -> Table:
    extras, counts = entry.results.numbers.extras, entry.results.counts
    steered = Estimate(value=extras.steered, ci95=extras.steered_ci95, n=extras.n_steered)
    rates = {"foil rate": Estimate(value=extras.foil_rate), **extras.details, "steered": steered}
    rates |= {f"steering: {name}": rate for name, rate in extras.steering.items()}
    for floor, figures in extras.steering_floors.items():
        shown = (name for name in ("value", "net", "steered") if name in figures)
        rates |= {f"steering floor, {floor}: {name}": figures[name] for name in shown}
    rates["distinct readouts"] = Estimate(value=extras.distinct_share)
    if error := extras.judge_error:
        passes = Estimate(value=error.false_pass, ci95=error.false_pass_ci95, n=error.n_wrong)
        fails = Estimate(value=error.false_fail, ci95=error.false_fail_ci95, n=error.n_right)
        rates |= {"judge's false passes": passes, "judge's false fails": fails}
    facts = {
        name.replace("_", " "): estimate(rate.value, rate.ci95) + f", n {rate.n}" * bool(rate.n)
        for name, rate in rates.items()
        if rate.value is not None
    }
    amounts = {
        "cells an item": extras.cells_per_item,
        "words a cell": extras.words_per_cell,
        "cells missing": counts.n_missing_cells,
        "cells unjudged": counts.n_unjudged_cells,
        "cells empty": counts.n_empty_cells,
    }
    facts |= {name: f"{round(amount, 1):,}" for name, amount in amounts.items() if amount}
    facts |= {"value's bounds": bounds(extras.bounds)} if extras.bounds else {}
    if not error and extras.status == "measured":
        facts["judge's error"] = "not measured; `wsb calibrate` measures it"
    steps = (f"{n} {step.replace('_', ' ')}" for step, n in extras.steering_steps.items() if n)
    facts |= {"clues for steering": ", ".join(steps)}
    facts |= {"steering": extras.steering_reason, "judge": entry.judge, "model": entry.model}
    return Table("Other figures", ["", ""], [[Cell(k), Cell(v)] for k, v in facts.items() if v])


def details(entry: Entry) -> tuple[str, list[Table]]:
    """A sentence on the result's standing, and its figures."""
    extras, standing = entry.results.numbers.extras, ""
    if extras.status != "measured":
        standing = f"{STATES[extras.status].capitalize()}. {extras.reason}"
    elif reason := uncleared(entry.results):
        standing = f"It does not clear its floor: {reason}."
    return standing, [t for t in (_scores_table(entry.results), _facts_table(entry)) if t.rows]
