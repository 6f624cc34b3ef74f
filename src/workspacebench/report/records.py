"""Flat tables of unrounded numbers, for `to_records` and CSV.

Only a measured row has a score, so that a mean over a column is never misled. Columns keep their
names and their order, and new ones go last.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from workspacebench.core.audits import ARMS
from workspacebench.core.errors import InputError
from workspacebench.core.results import Estimate, Interval, Scores
from workspacebench.core.runs import FIRST_FLOORS
from workspacebench.report import beyond_text, caveats, floors
from workspacebench.report.aggregate import Overall, Ranking
from workspacebench.report.audit_tables import score_caveats, scores_by_family
from workspacebench.report.audits import Audit, AuditScore
from workspacebench.report.comparison import Comparison, Corrected
from workspacebench.report.comparison_tables import caveats_of
from workspacebench.report.diagnosis import diagnose
from workspacebench.report.recall_table import recall_of
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, Cell, Table, Value
from workspacebench.stats import holm

ALL = "all"
"""In place of a family, for the mean over families."""


def _row(fields: Mapping[str, Value], own_caveats: Sequence[Caveat]) -> dict[str, Cell]:
    row = {name: Cell(value) for name, value in fields.items()}
    row["reader"] = Cell(fields["reader"], caveats=own_caveats)
    return row


def _interval_fields(name: str, interval: Interval | None) -> dict[str, Value]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}


def _source_fields(entries: Sequence[Entry]) -> dict[str, Value]:
    """Where these results came from. A field lists its values if they differ."""
    found: dict[str, Sequence[str]] = {
        "model": [entry.model for entry in entries],
        "split": [entry.results.config.split for entry in entries],
        "bank_version": [entry.results.config.bank_version for entry in entries],
        "seed": [str(seed) for entry in entries for seed in entry.seeds],
    }
    fields = {name: " ".join(dict.fromkeys(values)).strip() for name, values in found.items()}
    return {**fields, "judge": ", ".join(dict.fromkeys(entry.judge for entry in entries))}


def _floor_fields(entry: Entry, names: Sequence[str]) -> dict[str, Value]:
    held = {name: entry.results.numbers.extras.floors.get(name, Scores()) for name in names}
    return {
        **{f"floor_{name}": floor.value for name, floor in held.items()},
        **{f"floor_{name}_net": floor.net for name, floor in held.items()},
    }


def _score_fields(entry: Entry) -> dict[str, Value]:
    results = entry.results
    numbers, extras = results.numbers, results.numbers.extras
    measured = extras.status == "measured"
    inverter = extras.steering_floors.get("inverter", {}).get("steered", Estimate())
    return {
        "reader": entry.reader,
        "family": entry.family,
        "group": entry.group,
        "status": extras.status,
        "reason": extras.reason,
        "n": results.n,
        "rung": entry.rung_label,
        "net": extras.net if measured else None,
        **_interval_fields("net", extras.net_ci95 if measured else None),
        "metric": numbers.metric,
        "higher_is_better": numbers.higher_is_better,
        "value": numbers.value if measured else None,
        **_interval_fields("value", numbers.ci95 if measured else None),
        **_interval_fields("value_bound", extras.bounds),
        "foil_rate": extras.foil_rate if measured else None,
        "steered": extras.steered,
        **_interval_fields("steered", extras.steered_ci95),
        "n_steered": extras.n_steered,
        "steered_inverter": inverter.value,
        **_floor_fields(entry, FIRST_FLOORS),
        "cells_per_item": extras.cells_per_item,
        "words_per_cell": extras.words_per_cell,
        "model": entry.model,
        "judge": entry.judge,
        "bank_hash": results.config.bank_hash,
        "provisional_value": None if measured else numbers.value,
        "clears_floors": floors.cleared(results),
        "missing_floors": " ".join(floors.missing(results)),
        "n_void_verdicts": results.counts.n_void_verdicts,
    }


def _diagnosis_fields(entry: Entry) -> dict[str, Value]:
    extras, gate, diagnosis = entry.results.numbers.extras, entry.gate, diagnose(entry)
    return {
        "split": entry.results.config.split,
        "bank_version": entry.results.config.bank_version,
        "diagnosis": diagnosis.label,
        "diagnosis_detail": diagnosis.detail,
        "words_alone": None if extras.present is None else diagnosis.words_alone,
        "present": extras.present,
        **_interval_fields("present", extras.present_ci95),
        "present_control": extras.present_control,
        **_interval_fields("present_control", extras.present_control_ci95),
        "present_gain": extras.present_gain,
        **_interval_fields("present_gain", extras.present_gain_ci95),
        "n_present": extras.n_present,
        "item_coverage": entry.coverage,
        "gate_tried": gate.tried if gate else None,
        "gate_passed": gate.passed if gate else None,
        "rung_close": gate.choice.close if gate and gate.choice else None,
    }


def _judge_fields(entry: Entry) -> dict[str, Value]:
    error = entry.results.numbers.extras.judge_error
    return {
        "judge_false_pass": error.false_pass if error else None,
        "judge_false_fail": error.false_fail if error else None,
        "judge_measured_on": error.measured_on if error else "",
    }


def _gain_fields(entry: Entry) -> dict[str, Value]:
    extras = entry.results.numbers.extras
    gains = extras.gain_over if extras.status == "measured" else {}
    fields = _floor_fields(entry, ["continuation"])
    fields["uncounted_floors"] = " ".join(extras.uncounted_floors)
    for name in floors.TEXT_FLOORS:
        gain = gains.get(name, Estimate())
        fields[f"gain_over_{name}"] = gain.value
        fields |= _interval_fields(f"gain_over_{name}", gain.ci95)
        fields[f"n_gain_over_{name}"] = gain.n
    return fields


def _later_fields(entry: Entry) -> dict[str, Value]:
    later = entry.results.numbers.extras.steered_later
    return {
        "steered_later": later.value,
        **_interval_fields("steered_later", later.ci95),
        "n_steered_later": later.n,
    }


def _recall_fields(entry: Entry) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for k, at_k in recall_of(entry).items():
        fields |= {f"recall_at_{k}": at_k.value, **_interval_fields(f"recall_at_{k}", at_k.ci95)}
        fields |= {f"net_at_{k}": at_k.net, **_interval_fields(f"net_at_{k}", at_k.net_ci95)}
    return fields


def _false_alarm_rate(entry: Entry) -> float | None:
    is_measured = entry.results.numbers.extras.status == "measured"
    return beyond_text.false_alarms(entry.results).value if is_measured else None


def _beyond_text_fields(results: ResultSet, reader: str) -> dict[str, Value]:
    """They are the reader's, and so the same in each of its rows."""
    reads, text = beyond_text.statement(results, reader)
    return {"reads_beyond_text": reads, "beyond_text": text}


def _in_order(results: ResultSet) -> Iterator[Entry]:
    return filter(None, (results.entry(r, f) for r in results.readers for f in results.families))


def scores(results: ResultSet) -> Table:
    """A row for each reader and family."""
    held = {name for each in results.results for name in each.numbers.extras.floors}
    other_floors = sorted(held.difference(FIRST_FLOORS, floors.TEXT_FLOORS))
    rows = []
    for entry in _in_order(results):
        fields = _score_fields(entry) | _floor_fields(entry, other_floors)
        fields |= _diagnosis_fields(entry) | _judge_fields(entry) | _gain_fields(entry)
        fields |= _later_fields(entry) | _recall_fields(entry) | _source_fields([entry])
        fields["false_alarm_rate"] = _false_alarm_rate(entry)
        fields |= _beyond_text_fields(results, entry.reader)
        rows.append(_row(fields, caveats.of(entry)))
    return Table.from_rows("Scores", rows)


def _about(entry: Entry, **part: Value) -> dict[str, Value]:
    status = entry.results.numbers.extras.status
    return {"reader": entry.reader, "family": entry.family, **part, "status": status}


def layers(results: ResultSet) -> Table:
    """A row for each reader, family and layer. The caveats are those of the family's score."""
    rows = []
    for entry in _in_order(results):
        extras, found = entry.results.numbers.extras, caveats.of(entry)
        for layer, own in sorted(extras.by_layer.items()):
            shown = own if extras.status == "measured" else Scores()
            fields = _about(entry, layer=layer) | {"n": own.n - own.n_controls}
            fields |= {"net": shown.net, **_interval_fields("net", shown.net_ci95)}
            fields |= {"value": shown.value, **_interval_fields("value", shown.ci95)}
            rows.append(_row(fields | _source_fields([entry]), found))
    return Table.from_rows("By layer", rows)


def items(results: ResultSet) -> Table:
    """A row for each reader, family, seed and item. The caveats are those of the family's score."""
    rows = []
    for entry in (each for whole in _in_order(results) for each in whole.pooled or (whole,)):
        measured = entry.results.numbers.extras.status == "measured"
        source, found = _source_fields([entry]), caveats.of(entry)
        for item in entry.results.rows:
            fields = _about(entry, item=item.id, cluster=item.cluster or item.id) | {
                "rung": item.rung or None,
                "gold": "; ".join(item.gold),
                "control": item.control,
                "net": item.net if measured else None,
                "value": item.value if measured else None,
                "value_weight": item.weight,
                "foils_named": "; ".join(item.foils_named),
            }
            rows.append(_row(fields | source, found))
    return Table.from_rows("By item", rows)


def _difference_row(
    comparison: Comparison, family: str, layer: int | None, gap: Comparison | Corrected
) -> dict[str, Cell]:
    entries = [entry for name in gap.families for entry in comparison.pairs[name]]
    fields: dict[str, Value] = {
        "reader": comparison.readers[0],
        "against": comparison.readers[1],
        "family": family,
        "layer": layer,
        "left_out": "",
        "families": " ".join(gap.families),
        "n": gap.n,
        "difference": gap.net,
        **_interval_fields("difference", gap.ci95),
        "p": gap.p,
        "p_holm": gap.p_holm if isinstance(gap, Corrected) else None,
        "better": gap.better,
    }
    return _row(fields | _source_fields(entries), caveats_of(comparison, gap))


def _left_out_row(
    results: ResultSet, readers: Sequence[str], family: str, reason: str
) -> dict[str, Cell]:
    theirs = [entry for entry in results.entries if entry.reader in readers]
    entries = [entry for entry in theirs if entry.family == family] or theirs
    fields = {"reader": readers[0], "against": readers[1], "family": family, "layer": None}
    return _row({**fields, "left_out": reason, **_source_fields(entries)}, ())


def _comparison_rows(results: ResultSet, comparison: Comparison) -> list[dict[str, Cell]]:
    """The overall difference, and then each family."""
    return [
        _difference_row(comparison, ALL, None, comparison),
        *(_difference_row(comparison, f, None, gap) for f, gap in comparison.by_family.items()),
        *(_left_out_row(results, comparison.readers, *why) for why in comparison.excluded.items()),
    ]


def comparison(results: ResultSet, compared: Comparison) -> Table:
    """A row for the overall difference, for each family and for each layer."""
    rows = _comparison_rows(results, compared)
    rows += [_difference_row(compared, ALL, n, gap) for n, gap in compared.by_layer.items()]
    return Table.from_rows("Comparison", rows)


def pairs(results: ResultSet) -> Table:
    """Every two readers, overall and by family. An overall `p_holm` is corrected over the pairs."""
    compared, refused = [], []
    for readers in combinations(results.readers, 2):
        try:
            compared.append(results.compare(*readers))
        except InputError as error:
            refused.append(_left_out_row(results, readers, ALL, str(error)))
    rows = []
    for each, p_holm in zip(compared, holm([each.p for each in compared]), strict=True):
        _, *by_family = _comparison_rows(results, each)
        rows += [_difference_row(each, ALL, None, each.corrected(p_holm)), *by_family]
    return Table.from_rows("By pair", [*rows, *refused])


def _overall_row(
    results: ResultSet, ranking: Ranking, score: Overall, groups: Sequence[str]
) -> dict[str, Cell]:
    entries = results.entries_of(score)
    missing = dict.fromkeys(name for entry in entries for name in floors.missing(entry.results))
    fields: dict[str, Value] = {
        "reader": score.reader,
        "model": ranking.model,
        "judge": ranking.judge,
        "net": score.net,
        **_interval_fields("net", score.ci95),
        "families": " ".join(ranking.families),
        "worst_group": score.worst_group,
        **{f"group_{name}": score.groups.get(name) for name in groups},
        "n_clearing_floors": sum(bool(floors.cleared(entry.results)) for entry in entries),
        "missing_floors": " ".join(missing),
        "n_void_verdicts": sum(entry.results.counts.n_void_verdicts for entry in entries),
        **_source_fields(entries),
        **_beyond_text_fields(results, score.reader),
    }
    return _row(fields, caveats.of_mean(entries))


def overall(results: ResultSet, rankings: Sequence[Ranking]) -> Table:
    """A row for each ranked reader."""
    ranked = [(ranking, score) for ranking in rankings for score in ranking.readers]
    groups = list(dict.fromkeys(group for _, score in ranked for group in score.groups))
    rows = [_overall_row(results, ranking, score, groups) for ranking, score in ranked]
    return Table.from_rows("Overall", rows)


def _audit_row(results: ResultSet, audit: Audit, family: str, score: AuditScore) -> dict[str, Cell]:
    measured = score.status == "measured"
    fields: dict[str, Value] = {
        **audit.terms.model_dump(),
        "model": audit.model,
        "reader": score.reader,
        "family": family,
        "steered": score.steered,
        "status": score.status,
        "n": score.n,
        **{arm: score.right[arm] if measured else None for arm in ARMS},
    }
    for arm, gain in score.gain.items():
        fields[f"gain_over_{arm}"] = gain.value if measured else None
        fields |= _interval_fields(f"gain_over_{arm}", gain.ci95 if measured else None)
    entries = [e for e in results.by_seed if (e.folder, e.reader) == (audit.folder, score.reader)]
    source = _source_fields([entry for entry in entries if entry.family in score.families])
    return _row(fields | source, score_caveats(score))


def audits(results: ResultSet) -> Table:
    """A row for each audit, reader and family, with the steered cases apart."""
    rows = [
        _audit_row(results, audit, family, score)
        for audit in results.audits
        for steered in (False, True)
        for family, score in scores_by_family(audit, steered)
    ]
    return Table.from_rows("Audits", rows)
