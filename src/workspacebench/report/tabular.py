"""An evaluation as tables and flat records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from workspacebench.core.results import Estimate, Interval, Results
from workspacebench.report.aggregate import (
    Overall,
    Ranking,
    hallucination_rates,
    has_figures,
    highest_floor,
    is_hallucination,
    uncleared,
)
from workspacebench.report.formats import Cell, Table, Value
from workspacebench.report.sources import Entry
from workspacebench.report.wording import (
    FLOORS,
    STATES,
    UNDEFINED,
    aside,
    bounds,
    count,
    estimate,
    figure,
    group_name,
    state,
    steering_state,
)

if TYPE_CHECKING:
    from workspacebench.report.evaluation import Evaluation

_SHORT_FLOORS = dict(zip(FLOORS, ("guess", "prompt", "echo", "shuffle", "final"), strict=True))
_BESIDE_STEERED = {
    "value": "value",
    "net": "net",
    "at_push": "at push",
    "after_push": "later",
    "unsteered": "no push",
    "random": "random",
}


def interval_fields(name: str, interval: Interval | None) -> dict[str, Value]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def record(entry: Entry) -> dict[str, Value]:
    """Only a measured family has `net` and `value`, so a mean over a column is never misled."""
    numbers, extras = entry.results.numbers, entry.results.numbers.extras
    measured = extras.status == "measured"
    floors = {name: extras.floors.get(name) for name in FLOORS}
    inverter = extras.steering_floors.get("inverter", {}).get("steered", Estimate())
    return {
        "reader": entry.reader,
        "family": entry.family,
        "group": entry.group,
        "status": extras.status,
        "reason": extras.reason,
        "n": entry.results.n_items,
        "rung": rungs(entry),
        "net": extras.net if measured else None,
        **interval_fields("net", extras.net_ci95 if measured else None),
        "metric": numbers.metric,
        "higher_is_better": numbers.higher_is_better,
        "value": numbers.value if measured else None,
        **interval_fields("value", numbers.ci95 if measured else None),
        **interval_fields("value_bound", extras.bounds),
        "foil_rate": extras.foil_rate if measured else None,
        "steered": extras.steered,
        **interval_fields("steered", extras.steered_ci95),
        "n_steered": extras.n_steered,
        "steered_inverter": inverter.value,
        **{f"floor_{name}": floor.value if floor else None for name, floor in floors.items()},
        **{f"floor_{name}_net": floor.net if floor else None for name, floor in floors.items()},
        "cells_per_item": extras.cells_per_item,
        "words_per_cell": extras.words_per_cell,
        "model": entry.model,
        "judge": entry.judge,
        "bank_hash": entry.results.config.bank_hash,
    }


def rungs(entry: Entry) -> str:
    return ",".join(map(str, entry.rungs))


def net_cell(results: Results | None) -> Cell:
    if results is None or state(results) != "measured":
        return Cell(STATES[state(results)], state(results))
    extras = results.numbers.extras
    return Cell(estimate(extras.net, extras.net_ci95) + "†" * bool(uncleared(results)))


def _value_cell(results: Results | None) -> Cell:
    """An incomplete result gives its bounds. Other figures that are no result get parentheses."""
    status = state(results)
    if results and status == "incomplete":
        return Cell(bounds(results.numbers.extras.bounds), status)
    if results and status == "measured":
        return Cell(figure(results.numbers.value))
    return Cell(aside(results.numbers.value) if results else "", status)


def steered_cell(results: Results) -> Cell:
    extras, status = results.numbers.extras, steering_state(results)
    if status != "measured":
        return Cell(STATES[status], status)
    return Cell(estimate(extras.steered, extras.steered_ci95))


def mentions_steering(results: Results) -> bool:
    """It has a steered figure, or says why not."""
    extras = results.numbers.extras
    return extras.steered is not None or bool(extras.steering_reason)


def _family_row(family: str, entry: Entry | None) -> list[Cell]:
    results = entry.results if entry else None
    floor = highest_floor(results) if has_figures(results) else None
    return [
        Cell(family),
        net_cell(results),
        _value_cell(results),
        Cell(f"{figure(floor[1])} {_SHORT_FLOORS[floor[0]]}" if floor else ""),
        Cell(str(results.n_items) if results else ""),
        Cell(rungs(entry) if entry else ""),
    ]


def _left_out(excluded: Mapping[str, str]) -> str:
    """The families, by the first part of their reason."""
    by_reason = defaultdict(list)
    for family, reason in excluded.items():
        by_reason[reason.partition(":")[0].removeprefix("it has ")].append(family)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())


def _worst_group(score: Overall) -> str:
    if score.worst_group is None:
        return UNDEFINED
    return f"{group_name(score.worst_group)} {figure(score.groups[score.worst_group])}"


def _overall_lines(score: Overall) -> list[str]:
    lines = ["Overall net: undefined, as no family with a net was measured."]
    if score.families:
        groups = ", ".join(f"{group_name(name)} {figure(x)}" for name, x in score.groups.items())
        lines = [
            f"Overall net {estimate(score.net, score.ci95)} on "
            f"{count(len(score.families), 'family')}. Worst group: {_worst_group(score)}.",
        ]
        lines += [f"Groups: {groups}."] * (len(score.groups) > 1)
    return lines + ([f"Left out: {_left_out(score.excluded)}."] if score.excluded else [])


def _why(entry: Entry) -> str:
    extras = entry.results.numbers.extras
    return f"{STATES[extras.status].capitalize()}: {extras.reason.rstrip('.')}."


def _reader_table(evaluation: "Evaluation", reader: str) -> Table:
    entries = {family: evaluation.entry(reader, family) for family in evaluation.families}
    found = [entry for entry in entries.values() if entry]
    header = ["family", "net [95%]", "value", "its floor", "n", "rung"]
    rows = [_family_row(family, entry) for family, entry in entries.items()]
    models = ", ".join(dict.fromkeys(entry.model for entry in found if entry.model))
    lower = [entry.family for entry in found if not entry.results.numbers.higher_is_better]
    notes = [f"Lower is better for {', '.join(lower)}."] if lower else []
    notes += [
        _why(entry) for entry in found if len(found) == 1 and entry.results.numbers.extras.reason
    ]
    notes += ["† It does not clear 0 or a floor."] * any(uncleared(e.results) for e in found)
    notes += _overall_lines(evaluation.overall(reader))
    return Table(f"{reader} on {models}" if models else reader, header, rows, notes)


def _steering_row(
    names: Sequence[str], steered: Cell, figures: Mapping[str, Estimate], n: int
) -> list[Cell]:
    beside = (figure(figures[name].value) if name in figures else "" for name in _BESIDE_STEERED)
    size = "" if steered.state == "not_run" else str(n)
    return [*map(Cell, names), steered, Cell(size), *map(Cell, beside)]


def _steering_rows(family: str, entries: Sequence[Entry]) -> list[list[Cell]]:
    """The readers, then the floors. A floor has a row for each set of cells that was read."""
    rows: list[list[Cell]] = []
    floors: dict[tuple[str, str], tuple[dict[str, Estimate], list[str]]] = {}
    for entry in entries:
        extras, cell = entry.results.numbers.extras, steered_cell(entry.results)
        rows.append(_steering_row([entry.reader, family], cell, extras.steering, extras.n_steered))
        for name, figures in extras.steering_floors.items():
            floors.setdefault((name, repr(figures)), (figures, []))[1].append(entry.reader)
    for (name, _), (figures, readers) in floors.items():
        several = sum(other == name for other, _ in floors) > 1
        label = f"floor: {name.replace('_', ' ')}" + f" (for {', '.join(readers)})" * several
        own = figures.get("steered", Estimate())
        rows.append(
            _steering_row([label, family], Cell(estimate(own.value, own.ci95)), figures, own.n)
        )
    return rows


def steering_table(evaluation: "Evaluation") -> Table:
    rows: list[list[Cell]] = []
    notes = [
        "Value and net are of the same items and cells with no push. At push and later are steered"
        " by token. No push and random are how often a rival is named without its own push."
    ]
    for family in evaluation.families:
        entries = [e for e in evaluation.family_entries(family) if mentions_steering(e.results)]
        rows += _steering_rows(family, entries)
        reasons = (entry.results.numbers.extras.steering_reason for entry in entries)
        notes += [f"{family}: {reason}." for reason in dict.fromkeys(reasons) if reason]
    title = "Steered: how often a reader follows an intermediate that is swapped inside the model"
    header = ["reader", "family", "steered [95%]", "n", *_BESIDE_STEERED.values()]
    return Table(title, header, rows, notes)


def _hallucination_cells(evaluation: "Evaluation", ranking: Ranking) -> list[Cell]:
    """One for each reader, or none if the family was not run."""
    readers = [score.reader for score in ranking.readers]
    run = {e.reader: e.results for e in evaluation.entries if is_hallucination(e)}
    rates = hallucination_rates(evaluation.entries, readers)
    cells = []
    for reader in readers if run else ():
        results = run.get(reader)
        if results is None or state(results) != "measured":
            cells.append(net_cell(results))
        else:
            apart = reader not in rates and results.numbers.value is not None
            rate = estimate(results.numbers.value, results.numbers.ci95)
            cells.append(Cell(rate + " (not comparable)" * apart))
    return cells


def has_floors(evaluation: "Evaluation", ranking: Ranking) -> bool:
    found = (evaluation[s.reader, family] for s in ranking.readers for family in ranking.families)
    return all(results.numbers.extras.floors for results in found)


def cleared(evaluation: "Evaluation", score: Overall) -> str:
    """In how many of its families a reader clears 0 and each floor that was measured."""
    clear = sum(not uncleared(evaluation[score.reader, family]) for family in score.families)
    return f"{clear} of {len(score.families)}"


def ranking_basis(ranking: Ranking) -> str:
    families = count(len(ranking.families), "family")
    several = len(ranking.readers) > 1
    return f"the {families} that all of these readers measured" if several else families


def ranking_table(evaluation: "Evaluation", ranking: Ranking, groups: bool = False) -> Table:
    scores = ranking.readers
    floored = has_floors(evaluation, ranking)
    columns = {
        "reader": [Cell(score.reader) for score in scores],
        "kind": [Cell(evaluation.kind(score.reader)) for score in scores if groups],
        "net [95%]": [Cell(estimate(score.net, score.ci95)) for score in scores],
        "clears floors": [Cell(cleared(evaluation, score)) for score in scores if floored],
        "hallucination": _hallucination_cells(evaluation, ranking),
        "worst group": [Cell(_worst_group(score)) for score in scores],
    }
    header = [name for name, cells in columns.items() if cells]
    cells = [columns[name] for name in header]
    for group in scores[0].groups if groups and len(scores[0].groups) > 1 else ():
        header.append(group_name(group))
        cells.append([Cell(figure(score.groups.get(group))) for score in scores])
    title = f"Readers of {ranking.model or 'an unknown model'}, judge {ranking.judge or 'unknown'}"
    verb = "Ranked only on" if len(scores) > 1 else "The mean of"
    note = f"{verb} {ranking_basis(ranking)}: {', '.join(ranking.families)}."
    return Table(title, header, list(zip(*cells, strict=True)), [note])


def ranking_records(rankings: Sequence[Ranking]) -> list[dict[str, Value]]:
    return [
        {
            "reader": score.reader,
            "model": ranking.model,
            "judge": ranking.judge,
            "net": score.net,
            **interval_fields("net", score.ci95),
            "families": " ".join(ranking.families),
            "worst_group": score.worst_group,
            **{f"group_{name}": net for name, net in score.groups.items()},
        }
        for ranking in rankings
        for score in ranking.readers
    ]


def digest(evaluation: "Evaluation") -> list[Table]:
    """Each reader's families, then steering, then the readers against each other."""
    tables = [_reader_table(evaluation, reader) for reader in evaluation.readers]
    tables += [steering_table(evaluation)] if evaluation.steered else []
    rankings = evaluation.rankings() if len(evaluation.readers) > 1 else []
    return tables + [ranking_table(evaluation, r) for r in rankings if len(r.readers) > 1]
