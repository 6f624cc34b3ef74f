"""Pooling a reader's runs that differ only in their seed.

Seeds share items, so they are no fresh evidence. Each item gets its mean over the seeds that kept
it and counts once, and intervals resample clusters of items as they do for one run.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from workspacebench import stats
from workspacebench.core.errors import InputError
from workspacebench.core.family import Rule
from workspacebench.core.results import Counts, ItemResult, Record, Results, Scores, net_range
from workspacebench.core.seeds import digest
from workspacebench.report.aggregate import other_conditions, other_judge_version
from workspacebench.report.sources import Entry
from workspacebench.report.wording import listing, spaced, state
from workspacebench.scoring.scorer import net_interval
from workspacebench.scoring.scorers import scorer_for

_RUN_SETTINGS = ("tier", "steer", "limit", "rung", "gate", "gate_preset", "corpus")
_BY_SEED = ("seed", "opt.seed", "weights", "checkpoint", "labels", "labelled", "fingerprint")
"""A reader's settings that a seed may change: itself, and what is fitted or drawn with it."""


def pool_seeds(entries: Sequence[Entry]) -> list[Entry]:
    """One entry for each model, reader and family. Runs that differ in more are refused."""
    groups: dict[str, dict[tuple[str, str], list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.run is None:
            raise InputError(f"cannot pool {entry.folder.path}: `wsb judge` records no seed")
        groups[entry.model][entry.name, entry.family].append(entry)
    if all(len(group) == 1 for model in groups.values() for group in model.values()):
        raise InputError(
            "no seeds to pool: give runs of one model and reader that differ in --seed"
        )
    pooled = {}
    for model, own in groups.items():
        seeds = {seed for group in own.values() for entry in group for seed in entry.seeds}
        for (name, _), group in own.items():
            _check(group, seeds)
            is_shared = any(e.name == name and e.model != model for e in entries)
            pooled[group[0]] = _pooled(group, f"{name} ({model})" if is_shared else name)
    return [pooled[entry] for entry in entries if entry in pooled]


def _check(group: Sequence[Entry], seeds: set[int]) -> None:
    """`group` is one reader's results on one family, and `seeds` are all those of its model."""
    what = f"{group[0].name} on {group[0].family}"
    for place, a in enumerate(group):
        for b in group[place + 1 :]:
            if why := _obstacle(a, b):
                raise InputError(
                    f"cannot pool {what} from {a.folder.path} and {b.folder.path}: {why}"
                )
    if lacking := seeds.difference(*(entry.seeds for entry in group)):
        raise InputError(
            f"cannot pool {what}: it was not run with seed {listing(map(str, sorted(lacking)))};"
            " run it, or leave the reader out with --reader"
        )


def _obstacle(a: Entry, b: Entry) -> str:
    if why := other_conditions(a, b):
        return why
    if why := other_judge_version(a, b):
        return f"another version of the judge: {why}"
    ours, theirs = _settings(a), _settings(b)
    for name in dict.fromkeys([*ours, *theirs]):
        if ours.get(name) != theirs.get(name):
            return f"their {spaced(name)} differs ({ours.get(name)}, {theirs.get(name)})"
    return f"both have seed {a.seeds[0]}" if a.seeds == b.seeds else ""


def _settings(entry: Entry) -> dict[str, object]:
    run, config = entry.run.settings if entry.run else {}, entry.results.config
    reader = {f"reader's {k}": v for k, v in config.reader_settings.items() if k not in _BY_SEED}
    chosen = {name: run.get(name) for name in _RUN_SETTINGS}
    return chosen | reader | {"set of layers": config.layers}


def _pooled(group: Sequence[Entry], reader: str) -> Entry:
    parts = tuple(replace(entry, reader=reader) for entry in sorted(group, key=lambda e: e.seeds))
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        if state(part.results) != "measured":  # to keep only the other seeds would be to choose
            reason = f"with seed {part.seeds[0]}, {part.results.numbers.extras.reason}"
            return replace(parts[0], results=part.results.with_extras(reason=reason), pooled=parts)
    return replace(parts[0], results=_results([part.results for part in parts]), pooled=parts)


def _results(seeds: Sequence[Results]) -> Results:
    by_item = defaultdict(list)
    for row in (row for results in seeds for row in results.rows):
        by_item[row.id].append(row)
    rows = tuple(map(_item, by_item.values()))
    first = seeds[0]
    rule = Rule.model_validate({"kind": first.config.rule, **(first.config.rule_options or {})})
    totals = scorer_for(rule, f"the results of {first.family}").aggregate(rows)

    extras = [results.numbers.extras for results in seeds]
    averaged = _mean(extras)
    changes = {
        "net": totals.net,
        "net_ci95": totals.net_ci95,
        "n_net": sum(row.net is not None for row in rows),
        "by_layer": {n: _at_layer(n, own, rows) for n, own in averaged.by_layer.items()},
        "missing_floors": {k: why for each in extras for k, why in each.missing_floors.items()},
        "gate": extras[0].gate,
        "present_reason": max(each.present_reason for each in extras),
        "steering_reason": max(each.steering_reason for each in extras),
    }
    numbers = {"value": totals.value, "ci95": totals.ci95}
    numbers["extras"] = averaged.model_copy(update=changes)
    counts = {name: sum(getattr(r.counts, name) for r in seeds) for name in Counts.model_fields}
    counts["priced"] = all(results.counts.priced for results in seeds)
    bank_hash = digest([results.config.bank_hash for results in seeds])
    return first.model_copy(
        update={
            "config": first.config.model_copy(update={"bank_hash": bank_hash}),
            "n_items": len(rows),
            "counts": Counts(**counts),
            "numbers": first.numbers.model_copy(update=numbers),
            "rows": rows,
        }
    )


def _item(rows: Sequence[ItemResult]) -> ItemResult:
    """Its scores are means over the seeds in which it has one."""
    valued = [row for row in rows if row.value is not None]
    netted = [row for row in rows if row.net is not None]
    weighted = [stats.Observation("", (r.value or 0.0) * r.weight, r.weight) for r in valued]
    scores = {
        "value": stats.rate(weighted),
        "weight": sum(row.weight for row in valued) / len(rows),
        "net": _mean([row.net for row in netted]),
        "net_weight": _mean([row.net_weight for row in netted or rows]),
        "net_by_layer": _mean([row.net_by_layer for row in netted]) or {},
    }
    return rows[0].model_copy(update=scores)


def _at_layer(layer: int, averaged: Scores, rows: Sequence[ItemResult]) -> Scores:
    nets = [
        stats.Observation(r.cluster, r.net_by_layer[layer]) for r in rows if layer in r.net_by_layer
    ]
    if not nets:
        return averaged
    pooled = {"net": stats.rate(nets), "net_ci95": net_interval(nets, net_range(rows))}
    return averaged.model_copy(update=pooled)


def _mean(values: Sequence[Any]) -> Any:
    """The mean over seeds of figures that are not stored by item, such as floors and `present`.

    An interval gets the mean of its ends, which assumes that the seeds add no evidence at all.
    What some seed lacks is dropped, and so is anything but a figure on which they differ.
    """
    if not values or any(value is None for value in values):
        return None
    first = values[0]
    if all(value == first for value in values):
        return first
    if isinstance(first, Record):
        fields = {
            name: _mean([getattr(v, name) for v in values]) for name in type(first).model_fields
        }
        return type(first).model_construct(**{k: v for k, v in fields.items() if v is not None})
    if isinstance(first, dict):
        means = {key: _mean([value.get(key) for value in values]) for key in first}
        return {key: mean for key, mean in means.items() if mean is not None}
    if isinstance(first, tuple) and [type(end) for end in first] == [float, float]:
        return tuple(map(fmean, zip(*values, strict=True)))
    if type(first) not in (int, float):
        return None
    return round(fmean(values)) if all(isinstance(v, int) for v in values) else fmean(values)
