"""The tables of scores: one reader's families, and readers against each other."""

from collections import defaultdict
from collections.abc import Sequence

from workspacebench.report import beyond_text, caveats, floors
from workspacebench.report.aggregate import (
    Overall,
    Ranking,
    hallucination_rates,
    is_best,
    is_hallucination,
)
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Cell, Table
from workspacebench.report.wording import (
    STATES,
    UNDEFINED,
    bounds,
    count,
    estimate,
    figure,
    group_name,
    items_of,
    left_out,
    provisional,
    spaced,
    state,
)

_NOT_RUN = Cell(STATES["not_run"], "not_run")


def net_cell(entry: Entry | None) -> Cell:
    """Net with its interval and caveats, or the reason why there is none."""
    if entry is None:
        return _NOT_RUN
    extras = entry.results.numbers.extras
    if extras.status != "measured":
        return Cell(STATES[extras.status], extras.status, caveats.of(entry))
    if extras.net is None:
        return Cell(UNDEFINED)
    return Cell(estimate(extras.net, extras.net_ci95), caveats=caveats.of(entry))


def _value_cell(entry: Entry) -> Cell:
    """In a family that has no net, this is the figure that carries the caveats."""
    results, extras = entry.results, entry.results.numbers.extras
    if extras.status == "measured":
        return Cell(figure(results.value), caveats=caveats.of(entry) if extras.net is None else ())
    if extras.status == "incomplete" and extras.bounds:
        return Cell(bounds(extras.bounds), extras.status)
    return Cell(provisional(results.value), extras.status)


def _floor_cell(entry: Entry) -> Cell:
    floor, missing = floors.highest(entry.results), caveats.missing_floors(entry)
    if floor and state(entry.results) in ("measured", "weak_judge"):
        return Cell(f"{figure(floor.level)} {spaced(floor.name)}", caveats=missing)
    return Cell("missing" if missing else "", caveats=missing)


def _family_row(family: str, entry: Entry | None) -> dict[str, Cell]:
    row = {"family": Cell(family), "net [95%]": net_cell(entry)}
    if entry:
        row["value"] = _value_cell(entry)
        row["value's floor"] = _floor_cell(entry)
        row["n"] = Cell(entry.results.n)
        row["rung"] = Cell(entry.rung_label, caveats=caveats.close_choice(entry.gate))
    return row


def _worst_group(score: Overall) -> str:
    if score.worst_group is None:
        return UNDEFINED
    return f"{group_name(score.worst_group)} {figure(score.groups[score.worst_group])}"


def _overall_remarks(score: Overall) -> list[str]:
    if score.families:
        families = count(len(score.families), "family")
        remarks = [f"Overall net {estimate(score.net, score.ci95)} on {families}."]
    else:
        remarks = ["Overall net: undefined, as no family that enters it has a measured net."]
    if len(score.groups) > 1:
        groups = (f"{group_name(name)} {figure(net)}" for name, net in score.groups.items())
        remarks.append(f"Groups: {', '.join(groups)}. Worst group: {_worst_group(score)}.")
    if score.excluded:
        remarks.append(f"Left out: {left_out(score.excluded)}.")
    return remarks


def _mixed_splits(entries: Sequence[Entry]) -> list[str]:
    mixed = caveats.mixed_splits(entries)
    return [f"The splits are mixed: {mixed}."] if mixed else []


def _judge_errors(entries: Sequence[Entry]) -> list[str]:
    """For the scores of a reader that writes prose, which is what the errors were measured on."""
    rates: dict[str, dict[str, None]] = defaultdict(dict)
    for results in (entry.results for entry in entries):
        error, config = results.numbers.extras.judge_error, results.config
        if error and config.readout_kind == "samples" and results.net is not None:
            text = "on labelled text" if error.source else "on our own, easier cases"
            rates[text][f"{config.rule} {error.false_pass:.0%}/{error.false_fail:.0%}"] = None
    parts = (f"{', '.join(rules)} {text}" for text, rules in rates.items())
    return [f"The judge's false passes/false fails, by rule: {'; '.join(parts)}."] if rates else []


def reader_table(scores: ResultSet, reader: str) -> Table:
    entries = {family: scores.entry(reader, family) for family in scores.families}
    found = [entry for entry in entries.values() if entry]
    remarks = []
    if lower := [entry.family for entry in found if not entry.results.numbers.higher_is_better]:
        remarks.append(f"Lower is better for {', '.join(lower)}.")
    extras = found[0].results.numbers.extras
    if len(found) == 1 and extras.status == "not_measurable" and extras.reason:
        remarks.append(f"{found[0].family}: {extras.reason.rstrip('.')}.")
    remarks += _overall_remarks(scores.overall(reader))
    remarks.append(beyond_text.statement(scores, reader).text)
    remarks += _mixed_splits(found)
    remarks += _judge_errors(found)
    models = ", ".join(dict.fromkeys(entry.model for entry in found if entry.model))
    rows = [_family_row(family, entry) for family, entry in entries.items()]
    title = f"{reader} on {models}" if models else reader
    return Table.from_rows(f"{title} ({items_of(e.results for e in found)})", rows, remarks)


def _hallucination_cells(scores: ResultSet, ranking: Ranking) -> dict[str, Cell]:
    """By reader. It is empty if no reader was run on that family."""
    entries = {entry.reader: entry for entry in scores.entries if is_hallucination(entry)}
    if not entries:
        return {}
    readers = [score.reader for score in ranking.readers]
    comparable = hallucination_rates(scores.entries, readers)
    lows = {
        reader: -(rate.value or 0.0)
        for reader, rate in comparable.items()
        if rate.extras.status == "measured"
    }
    cells = {}
    for reader in readers:
        entry = entries.get(reader)
        if entry is None or state(entry.results) not in ("measured", "weak_judge"):
            cells[reader] = net_cell(entry)
            continue
        rate = estimate(entry.results.value, entry.results.numbers.ci95)
        if state(entry.results) == "weak_judge":
            rate = f"{provisional(entry.results.value)} {STATES['weak_judge']}"
        if reader not in comparable and entry.results.value is not None:
            rate += " (not comparable)"
        best = reader in lows and is_best(lows[reader], lows.values())
        cells[reader] = Cell(rate, state(entry.results), caveats.of(entry), best=best)
    return cells


def cleared_share(scores: ResultSet, score: Overall) -> str:
    """In how many of its families a reader clears its floors, such as "2 of 7"."""
    cleared = [entry for entry in scores.entries_of(score) if floors.cleared(entry.results)]
    return f"{len(cleared)} of {len(score.families)}"


def overall_cell(scores: ResultSet, score: Overall, rivals: Sequence[Overall] = ()) -> Cell:
    """A mean with its caveats, for a table that has no column of floors."""
    return Cell(
        estimate(score.net, score.ci95),
        caveats=caveats.of_mean(scores.entries_of(score)),
        remark=f"clears floors in {cleared_share(scores, score)}" if score.families else "",
        best=leads(score, rivals),
    )


def leads(score: Overall, rivals: Sequence[Overall]) -> bool:
    return is_best(score.net or 0.0, [rival.net or 0.0 for rival in rivals])


def ranking_basis(ranking: Ranking) -> str:
    families = count(len(ranking.families), "family")
    several = len(ranking.readers) > 1
    return f"the {families} that all of these readers measured" if several else families


def ranking_table(scores: ResultSet, ranking: Ranking, wide: bool = False) -> Table:
    """A `wide` table also has each reader's kind, and a column for each group of families."""
    hallucination = _hallucination_cells(scores, ranking)
    rows = []
    for score in ranking.readers:
        entries = scores.entries_of(score)
        void = [caveat for entry in entries for caveat in caveats.void_verdicts(entry)]
        missing = [caveat for entry in entries for caveat in caveats.missing_floors(entry)]
        row = {"reader": Cell(score.reader)}
        if wide:
            row["kind"] = Cell(scores.kind(score.reader))
        net, best = estimate(score.net, score.ci95), leads(score, ranking.readers)
        row["net [95%]"] = Cell(net, caveats=void, best=best)
        row["clears floors"] = Cell(cleared_share(scores, score), caveats=missing)
        if hallucination:
            row["hallucination"] = hallucination[score.reader]
        row["worst group"] = Cell(_worst_group(score))
        if wide and len(score.groups) > 1:
            for group, mean in score.groups.items():
                name = group_name(group)
                best = is_best(mean, [rival.groups[group] for rival in ranking.readers])
                row[f"{name} group" if name in row else name] = Cell(figure(mean), best=best)
        rows.append(row)
    title = f"Readers of {ranking.model or 'an unknown model'}, judge {ranking.judge or 'unknown'}"
    opening = "Ranked only on" if len(ranking.readers) > 1 else "The mean of"
    remarks = [f"{opening} {ranking_basis(ranking)}: {', '.join(ranking.families)}."]
    ranked = scores.entries_of(ranking.readers[0])
    title += f" ({items_of(entry.results for entry in ranked)})"
    remarks += _mixed_splits(ranked)
    if hallucination:
        remarks.append("Hallucination is how often a readout makes things up. Lower is better.")
    return Table.from_rows(title, rows, remarks)
