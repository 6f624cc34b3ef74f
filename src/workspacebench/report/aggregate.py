"""Overall scores and rankings, and which results may be set side by side."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import hypot
from statistics import fmean

from workspacebench.core.results import Interval, Numbers, net_range
from workspacebench.report.sources import Entry
from workspacebench.report.wording import STATES, spaced, state
from workspacebench.stats import Observation, bootstrap, clipped, mean_bounds, wilson

_NO_NET = "it has no net"
_UNEQUAL_TRIES = 1.5
ROUNDING = 1e-9
"""Sums of fractions that are equal on paper differ by less than this."""


@dataclass(frozen=True)
class Overall:
    """The unweighted mean of `net` over `families`. None where there are none, and never 0."""

    reader: str
    net: float | None
    ci95: Interval | None
    families: tuple[str, ...]
    groups: Mapping[str, float]
    """The same mean within each group."""
    worst_group: str | None
    excluded: Mapping[str, str]
    """Each family that stays out, and why."""


@dataclass(frozen=True)
class Ranking:
    """Readers of one model and judge, best first, on the families that all of them measured."""

    model: str
    judge: str
    """Several, where the families were not all scored by the same one."""
    families: tuple[str, ...]
    readers: tuple[Overall, ...]


def side_of_zero(interval: Interval | None) -> int:
    """1 or -1 where the whole interval lies above or below 0, and else 0."""
    if interval is None:
        return 0
    low, high = interval
    if low > ROUNDING:
        return 1
    return -1 if high < -ROUNDING else 0


def exclusion(entry: Entry | None) -> str:
    """Why a family stays out of an overall figure, or nothing."""
    if entry is None:
        return STATES["not_run"]
    extras = entry.results.numbers.extras
    if extras.status != "measured":
        return ": ".join(filter(None, (STATES[extras.status], extras.reason)))
    return _NO_NET if extras.net is None else ""


def mismatch(a: Entry, b: Entry) -> str:
    """Why two results of one family cannot be compared, or nothing."""
    if reason := other_conditions(a, b):
        return reason
    if a.rungs and b.rungs and a.rungs != b.rungs:
        return "items of another rung"
    ours, theirs = a.results.config.bank_hash, b.results.config.bank_hash
    if not (ours and theirs):
        return "no record of the items scored"
    return "" if ours == theirs else "other items"


def other_conditions(a: Entry, b: Entry) -> str:
    """How two results of one family differ in model, judge, bank or rule, or nothing."""
    if a.model != b.model:
        return f"another model ({a.model or 'unknown'}, {b.model or 'unknown'})"
    if a.fingerprint and b.fingerprint:
        if a.fingerprint != b.fingerprint:
            return "another revision, dtype, tokenizer or adapter of the model"
    elif a.weights and b.weights and a.weights != b.weights:
        return "another revision or dtype of the model"
    if a.judge != b.judge:
        return f"another judge ({a.judge or 'unknown'}, {b.judge or 'unknown'})"
    ours, theirs = a.results.config, b.results.config
    if ours.split != theirs.split:
        return f"another split ({ours.split}, {theirs.split})"
    if ours.bank_version and theirs.bank_version and ours.bank_version != theirs.bank_version:
        return f"another bank version ({ours.bank_version}, {theirs.bank_version})"
    if ours.rule and theirs.rule and ours.rule != theirs.rule:
        return f"another rule ({ours.rule}, {theirs.rule})"
    options = ours.rule_options, theirs.rule_options
    if None not in options and options[0] != options[1]:
        return "other options of the rule"
    return ""


def other_judge_version(a: Entry, b: Entry) -> str:
    """How the models or prompts of one judge differ between two results, or nothing."""
    ours, theirs = (
        config.judge_settings | config.model_dump(include={"judge_model", "prompt_version"})
        for config in (a.results.config, b.results.config)
    )
    return ", ".join(
        f"{spaced(name)} ({value or 'unknown'}, {theirs[name] or 'unknown'})"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    )


def unequal_tries(entries: Iterable[Entry]) -> str:
    """The readers of one family with the fewest and most cells, or words, if they are far apart."""
    extras = {entry.reader: entry.results.numbers.extras for entry in entries}
    cells = {reader: n for reader, own in extras.items() if (n := own.cells_per_item)}
    words = {reader: n for reader, own in extras.items() if (n := own.words_per_cell)}
    found = []
    for unit, tries in (("cells an item", cells), ("words a cell", words)):
        if tries and max(tries.values()) > _UNEQUAL_TRIES * min(tries.values()):
            least, most = min(tries, key=tries.__getitem__), max(tries, key=tries.__getitem__)
            found.append(f"{least} {tries[least]:.0f} {unit}, {most} {tries[most]:.0f}")
    return "; ".join(found)


def best_of(entries: Sequence[Entry], score: Callable[[Entry], float | None]) -> set[Entry]:
    """Of one family's results, those with the top score among the ones they compare with."""
    scores = {entry: number for entry in entries if (number := score(entry)) is not None}
    return {
        entry
        for entry, own in scores.items()
        if is_best(own, [number for other, number in scores.items() if not mismatch(entry, other)])
    }


def is_best(score: float, among: Collection[float]) -> bool:
    """Scores that are written alike tie. None is best where they all do."""
    written = {round(number, 2) for number in among}
    return len(written) > 1 and round(score, 2) == max(written)


def is_hallucination(entry: Entry) -> bool:
    return entry.results.numbers.metric == "hallucination_rate"


def hallucination_rates(entries: Iterable[Entry], readers: Collection[str]) -> dict[str, Numbers]:
    """By reader: the largest set of rates that share a model, a judge and items.

    A weak judge's rates are among them, so whatever shows one must look at its status.
    """
    rated = [
        entry
        for entry in entries
        if entry.reader in readers and is_hallucination(entry)
        if state(entry.results) in ("measured", "weak_judge") and entry.results.value is not None
    ]
    comparable_sets = [
        [other for other in rated if other is entry or not mismatch(entry, other)]
        for entry in rated
    ]
    largest = max(comparable_sets, key=len, default=[])
    return {entry.reader: entry.results.numbers for entry in largest}


def weakness(rates: Iterable[Numbers]) -> str:
    """Why the judge of any of these rates is weak, or ""."""
    weak = (rate.extras.reason or "it errs" for rate in rates if rate.extras.status == "weak_judge")
    return next(weak, "").rstrip(".")


def widened(interval: Interval | None, strata: Iterable[Sequence[Observation]]) -> Interval | None:
    """Where every cluster agrees a bootstrap has no width, so Wilson's bound stands in for it."""
    if interval is None or interval[1] - interval[0] > ROUNDING:
        return interval
    clusters = sum(len({observation.cluster for observation in stratum}) for stratum in strata)
    point = interval[0]
    _, unseen = wilson(0, clusters) or (0.0, 1.0)  # the share that may differ, though none was seen
    return min(point, point - unseen * (1 + point)), max(point, point + unseen * (1 - point))


def mean_interval(estimates: Sequence[tuple[float, Interval | None]]) -> Interval:
    """Of the mean of independent figures, each given with its interval. Arms add in quadrature."""
    mean = fmean(point for point, _ in estimates)
    below = hypot(*(point - ends[0] for point, ends in estimates if ends)) / len(estimates)
    above = hypot(*(ends[1] - point for point, ends in estimates if ends)) / len(estimates)
    return mean - below, mean + above


def _covering_each(interval: Interval | None, nets: Mapping[Entry, float]) -> Interval | None:
    """No narrower than the families' own intervals imply."""
    if interval is None:
        return None
    low, high = mean_interval([(net, e.results.numbers.extras.net_ci95) for e, net in nets.items()])
    return min(interval[0], low), max(interval[1], high)


def overall(reader: str, entries: Sequence[Entry]) -> Overall:
    """`entries` are those with no `exclusion`."""
    nets = {entry: entry.results.net for entry in entries if entry.results.net is not None}
    by_group: dict[str, list[float]] = defaultdict(list)
    for entry, net in nets.items():
        by_group[entry.group].append(net)
    groups = {group: fmean(members) for group, members in by_group.items()}
    strata = [[Observation(*item) for item in entry.nets.values()] for entry in nets]
    mean = fmean(nets.values()) if nets else None
    scale = mean_bounds([net_range(entry.results.rows) for entry in nets]) or (-1.0, 1.0)
    return Overall(
        reader=reader,
        net=mean,
        ci95=clipped(_covering_each(widened(bootstrap(strata), strata), nets), scale, mean),
        families=tuple(entry.family for entry in nets),
        groups=groups,
        worst_group=min(groups, key=groups.__getitem__, default=None),
        excluded={},
    )
