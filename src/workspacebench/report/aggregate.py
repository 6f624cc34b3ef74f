"""Figures over several families or two readers: overall scores, rankings and differences."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import hypot
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from workspacebench.core.results import FloorName, Interval, Numbers, Results
from workspacebench.report.sources import Entry
from workspacebench.report.wording import FLOORS, STATES, estimate, figure, state
from workspacebench.stats import DRAWS, Observation, mean_interval, wilson

_NO_NET = "it has no net"
_ROUNDING = 1e-9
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


@dataclass(frozen=True)
class Difference:
    """The first reader's `net` less the second's, item by item, averaged over `families`."""

    net: float
    ci95: Interval | None
    n: int
    families: tuple[str, ...]
    excluded: Mapping[str, str]

    @property
    def clear(self) -> bool:
        """The interval leaves out 0."""
        return side_of_zero(self.ci95) != 0


def side_of_zero(interval: Interval | None) -> int:
    """1 or -1 where the whole interval lies above or below 0, and else 0."""
    if interval is None:
        return 0
    return 1 if interval[0] > _ROUNDING else -1 if interval[1] < -_ROUNDING else 0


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
    if a.model != b.model:
        return f"another model ({a.model or 'unknown'}, {b.model or 'unknown'})"
    if a.weights and b.weights and a.weights != b.weights:
        return "another revision of the model"
    if a.judge != b.judge:
        return f"another judge ({a.judge or 'unknown'}, {b.judge or 'unknown'})"
    if a.rungs and b.rungs and a.rungs != b.rungs:
        return "items of another rung"
    if not (a.results.config.bank_hash and b.results.config.bank_hash):
        return "no record of the items scored"
    return "" if a.results.config.bank_hash == b.results.config.bank_hash else "other items"


def highest_floor(results: Results | None, net: bool = False) -> tuple[FloorName, float] | None:
    """Of `value`, or of `net`. A rate where lower is better has no floor."""
    if results is None or not results.numbers.higher_is_better:
        return None
    floors = results.numbers.extras.floors.items()
    levels = [(name, floor.net if net else floor.value) for name, floor in floors]
    known = [(name, level) for name, level in levels if level is not None]
    return max(known, key=lambda pair: pair[1], default=None)


def uncleared(results: Results) -> str:
    """The highest floor that a measured score's interval reaches, in words, or nothing.

    Net is held against 0 and each floor's net. Where either has no net, their values are used.
    """
    numbers, extras = results.numbers, results.numbers.extras
    if extras.status != "measured" or not numbers.higher_is_better:
        return ""
    own = {"net": (extras.net, extras.net_ci95), "value": (numbers.value, numbers.ci95)}
    levels = [("net", 0.0, "")]
    for name, floor in extras.floors.items():
        if floor.net is not None and extras.net is not None:
            levels.append(("net", floor.net, FLOORS[name]))
        elif floor.value is not None:
            levels.append(("value", floor.value, FLOORS[name]))
    for measure, level, label in sorted(levels, key=lambda floor: -floor[1]):
        score, interval = own[measure]
        if score is not None and (interval[0] if interval else score) <= level + _ROUNDING:
            against = f"{figure(level)} for {label}" if label else "0"
            return f"{measure} {estimate(score, interval)} against {against}"
    return ""


def is_hallucination(entry: Entry) -> bool:
    return entry.results.numbers.metric == "hallucination_rate"


def hallucination_rates(entries: Iterable[Entry], readers: Collection[str]) -> dict[str, Numbers]:
    """By reader: the largest set of measured rates that share a model, a judge and items."""
    rated = [
        entry
        for entry in entries
        if entry.reader in readers and is_hallucination(entry)
        if state(entry.results) == "measured" and entry.results.numbers.value is not None
    ]
    alike = ([e for e in rated if e is one or not mismatch(one, e)] for one in rated)
    return {entry.reader: entry.results.numbers for entry in max(alike, key=len, default=[])}


def has_figures(results: Results | None) -> bool:
    """A weak judge's figures are shown, marked. The other states have none that are results."""
    return state(results) in ("measured", "weak_judge")


def _widened(interval: Interval | None, clusters: int) -> Interval | None:
    """Where every cluster agrees a bootstrap has no width, so Wilson's bound stands in for it."""
    if interval is None or interval[1] - interval[0] > _ROUNDING:
        return interval
    (point, _), (_, unseen) = interval, wilson(0, clusters) or (0.0, 1.0)
    return min(point, point - unseen * (1 + point)), max(point, point + unseen * (1 - point))


def _covering_each(interval: Interval | None, nets: Mapping[Entry, float]) -> Interval | None:
    """No narrower than the families' own intervals imply, whose arms add in quadrature."""
    if interval is None:
        return None
    own = [(net, e.results.numbers.extras.net_ci95 or (net, net)) for e, net in nets.items()]
    below, above = (hypot(*(ends[side] - net for net, ends in own)) / len(own) for side in (0, 1))
    mean = fmean(nets.values())
    return min(interval[0], mean - below), max(interval[1], mean + above)


def overall(reader: str, entries: Sequence[Entry]) -> Overall:
    """`entries` are those with no `exclusion`."""
    nets = {e: net for e in entries if (net := e.results.numbers.extras.net) is not None}
    by_group: dict[str, list[float]] = defaultdict(list)
    for entry, net in nets.items():
        by_group[entry.group].append(net)
    groups = {group: fmean(members) for group, members in by_group.items()}
    strata = [[Observation(*item) for item in entry.nets.values()] for entry in nets]
    clusters = sum(len({observation.cluster for observation in each}) for each in strata)
    return Overall(
        reader=reader,
        net=fmean(nets.values()) if nets else None,
        ci95=_covering_each(_widened(mean_interval(strata), clusters), nets),
        families=tuple(entry.family for entry in nets),
        groups=groups,
        worst_group=min(groups, key=groups.__getitem__, default=None),
        excluded={},
    )


def paired(a: Entry, b: Entry) -> NDArray[np.float64]:
    """[clusters, 2]: the sum of `a` less `b` over the items that both scored, and their count."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for item, (cluster, net) in a.nets.items():
        if other := b.nets.get(item):
            sums[cluster][0] += net - other[1]
            sums[cluster][1] += 1
    return np.array([sums[name] for name in sorted(sums)]).reshape(-1, 2)


@lru_cache(maxsize=64)
def _picks(clusters: int, seed: int) -> NDArray[np.uint8]:
    """[DRAWS, clusters]: how often each draw takes each cluster.

    Eleven readers make over a thousand pairs of results, which share these draws.
    """
    evenly = np.full(clusters, 1 / clusters)
    return np.random.default_rng(seed).multinomial(clusters, evenly, DRAWS).astype(np.uint8)


def difference(
    strata: Mapping[str, NDArray[np.float64]], excluded: Mapping[str, str]
) -> Difference:
    """`strata` holds each family's `paired` sums. Families are resampled apart."""
    interval = None
    if all(len(sums) > 1 for sums in strata.values()):
        draws = [_picks(len(sums), seed) @ sums for seed, sums in enumerate(strata.values())]
        means = np.mean([draw[:, 0] / draw[:, 1] for draw in draws], axis=0)
        low, high = np.percentile(means, [2.5, 97.5])
        interval = _widened((float(low), float(high)), sum(map(len, strata.values())))
    return Difference(
        net=fmean(sums[:, 0].sum() / sums[:, 1].sum() for sums in strata.values()),
        ci95=interval,
        n=int(sum(sums[:, 1].sum() for sums in strata.values())),
        families=tuple(strata),
        excluded=excluded,
    )
