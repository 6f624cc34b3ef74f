"""Rates with 95% intervals, and the test of a paired difference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workspacebench.core.results import Estimate, Interval

DRAWS = 1000
_Z = 1.959964


@dataclass(frozen=True, slots=True)
class Observation:
    """One item's share of a rate. Items of one cluster are resampled together."""

    cluster: str
    total: float
    count: float = 1.0


class Rating(NamedTuple):
    """What two raters say of one thing. Things of one cluster are resampled together."""

    cluster: str
    first: bool
    second: bool


def rate(observations: Sequence[Observation]) -> float | None:
    """None where there is nothing under it."""
    count = math.fsum(observation.count for observation in observations)
    return math.fsum(observation.total for observation in observations) / count if count else None


def _cluster_sums(observations: Sequence[Observation]) -> NDArray[np.float64]:
    """[clusters, 2]: each cluster's total and count, in the order of the clusters' names."""
    sums: dict[str, list[float]] = {}
    for observation in observations:
        own = sums.setdefault(observation.cluster, [0.0, 0.0])
        own[0] += observation.total
        own[1] += observation.count
    return np.array([sums[name] for name in sorted(sums)])


def _draw(clusters: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """[DRAWS, clusters]: how often each resample takes each cluster."""
    evenly = np.full(clusters, 1 / clusters)
    tenths = (rng.multinomial(clusters, evenly, DRAWS // 10).astype(np.uint8) for _ in range(10))
    return np.concatenate(list(tenths))


@lru_cache(maxsize=64)
def _seeded_draw(clusters: int, seed: int) -> NDArray[np.uint8]:
    return _draw(clusters, np.random.default_rng(seed))


def bootstrap(strata: Sequence[Sequence[Observation]], paired: bool = False) -> Interval | None:
    """The percentile interval of the unweighted mean of the strata's rates.

    Each stratum's clusters are resampled apart. None if one has fewer than two, which show no
    spread. `paired` is for differences between readers: each stratum then has a seed of its own,
    so that the thousands of pairs in a report can share their draws.
    """
    sums = [_cluster_sums(stratum) for stratum in strata]
    if not sums or any(len(each) < 2 for each in sums):
        return None
    rng, rates = np.random.default_rng(0), []
    for index, each in enumerate(sums):
        shareable = paired or len(sums) == 1
        picks = _seeded_draw(len(each), index) if shareable else _draw(len(each), rng)
        totals, counts = (picks @ each).T
        rates.append(totals / counts)
    low, high = np.percentile(np.mean(rates, axis=0), [2.5, 97.5])
    return float(low), float(high)


def interval(observations: Sequence[Observation], scale: Interval | None = None) -> Interval | None:
    """The bootstrap interval of one rate.

    A bootstrap knows only the outcomes that were seen, though 0 of 24 is no proof of 0. Given the
    `scale` of the score, the interval is no narrower than Wilson's for clusters that all agree.
    """
    observations = [observation for observation in observations if observation.count]
    ends, point = bootstrap([observations]), rate(observations)
    if ends is None or point is None or scale is None:
        return ends
    unseen = _unseen_share(len({observation.cluster for observation in observations}))
    reach = scale[1] - max(scale[0], 0)  # from a hit to a miss
    below, above = min(reach, point - scale[0]), min(reach, scale[1] - point)
    return min(ends[0], point - unseen * below), max(ends[1], point + unseen * above)


def clipped(ends: Interval | None, scale: Interval, point: float | None) -> Interval | None:
    """The part of an interval that the figure can reach. It still holds `point`.

    A resample of weighted items may take more than its share of the heavy ones, and so go further.
    """
    if ends is None or point is None:
        return ends
    return max(ends[0], min(scale[0], point)), min(ends[1], max(scale[1], point))


def _unseen_share(clusters: int) -> float:
    """Wilson's bound on the share of an outcome that was never seen."""
    return _Z**2 / (clusters + _Z**2)


def estimate(observations: Sequence[Observation], scale: Interval | None = (0.0, 1.0)) -> Estimate:
    n = int(sum(observation.count for observation in observations))
    return Estimate(value=rate(observations), ci95=interval(observations, scale), n=n)


def difference(
    before: Sequence[Observation], after: Sequence[Observation], reach: float = 1.0
) -> Estimate:
    """The second rate less the first. Each resample takes the same clusters for both.

    As in `interval`, it allows for clusters that were never seen, and would shift by `reach`.
    """
    first, second = rate(before), rate(after)
    if first is None or second is None:
        return Estimate()
    blanks = [Observation(name, 0.0, 0.0) for name in {each.cluster for each in (*before, *after)}]
    point = second - first
    if len(blanks) < 2:
        return Estimate(value=point, n=len(after))
    sums = np.hstack([_cluster_sums([*side, *blanks]) for side in (before, after)])
    drawn = _seeded_draw(len(blanks), 0) @ sums  # [DRAWS, 4]: total and count, before and after
    drawn = drawn[(drawn[:, 1] > 0) & (drawn[:, 3] > 0)]
    low, high = np.percentile(drawn[:, 2] / drawn[:, 3] - drawn[:, 0] / drawn[:, 1], [2.5, 97.5])
    unseen = _unseen_share(len(blanks))
    below, above = (unseen * min(reach, max(0.0, reach + side * point)) for side in (1, -1))
    ends = min(low, point - below), max(high, point + above)
    return Estimate(value=point, ci95=ends, n=len(after))


def paired_p(strata: Sequence[Sequence[Observation]]) -> float:
    """The two-sided p-value of "the mean of the strata's paired differences is 0".

    This is Gaffke's test (arXiv:1905.06208) on the clusters' sums: add one cluster that goes
    against the others, weigh them all at random, and ask how often the sign turns. On items that
    are scored 0 or 1, it is McNemar's exact test.

    The added cluster allows for rare outcomes. A reader that guesses among 20 answers nets -.05 on
    most items and .95 on a few. Where no such hit was seen, a bootstrap or a permutation test finds
    it worse than a reader that says nothing, though both net 0.
    """
    from scipy.interpolate import BSpline  # slow to import

    sums = [_cluster_sums(stratum) for stratum in strata]
    shares = np.concatenate([each[:, 0] / each[:, 1].sum() for each in sums])  # [clusters]
    shares = shares[np.abs(shares) > 1e-12] * np.sign(shares.sum())
    if not shares.any():
        return 1.0
    # It is as large as a cluster that is lost whole, or as the differences seen if they are larger.
    lost_whole = 1 / min(map(len, sums))
    against = max(lost_whole, (shares**2).sum() / np.abs(shares).sum())
    # With uniformly random weights, a weighted mean's density is the B-spline on the values.
    knots = np.sort([*shares, -against])
    area = (knots[-1] - knots[0]) / (len(knots) - 1)
    below_zero = BSpline.basis_element(knots).antiderivative()(0.0) / area
    return float(np.clip(2 * below_zero, 0.0, 1.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the chance that any true null gets .05 or less is then at most .05."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in corrected]


def kappa(ratings: Sequence[Rating]) -> Estimate:
    """Cohen's κ: 1 less the ratio of the raters' disagreement to that which chance would give.

    It is undefined where both always give the same one answer. As in `interval`, the bootstrap's
    ends are widened for outcomes that were never seen, so that no sample proves a κ of 1.
    """
    sums: dict[str, NDArray[np.int64]] = {}
    for cluster, first, second in ratings:
        sums[cluster] = sums.get(cluster, 0) + np.array([1, first, second, first != second])
    if not sums:
        return Estimate()
    table = np.array([sums[name] for name in sorted(sums)])  # [clusters, 4]
    weights = np.vstack([np.ones(len(table)), _seeded_draw(len(table), 0)])  # as seen, then draws
    count, *totals = (weights @ table).T
    first_yes, second_yes, differing = (total / count for total in totals)
    by_chance = first_yes * (1 - second_yes) + second_yes * (1 - first_yes)
    if not by_chance[0]:
        return Estimate(n=len(ratings))
    point, *drawn = 1 - differing[by_chance > 0] / by_chance[by_chance > 0]
    if len(table) < 2:
        return Estimate(value=point, n=len(ratings))
    low, high = np.percentile(drawn, [2.5, 97.5])
    unseen = _unseen_share(len(table))
    low = max(-1.0, min(low, point - unseen * (1 - differing[0]) / by_chance[0]))
    high = max(high, point + unseen * (1 - point))
    return Estimate(value=point, ci95=(low, high), n=len(ratings))


def wilson(hits: float, n: int) -> Interval | None:
    """For a share of independent trials. Unlike a bootstrap it has width at 0 and at 1."""
    if not n:
        return None
    share, z2 = hits / n, _Z**2 / n
    half = _Z * math.sqrt(share * (1 - share) / n + z2 / (4 * n))
    low, high = ((share + z2 / 2 + side) / (1 + z2) for side in (-half, half))
    return low if hits else 0.0, high if hits < n else 1.0


def mean_bounds(each: Sequence[Interval]) -> Interval | None:
    """The least and the most that a mean can be, from the least and the most of each term."""
    if not each:
        return None
    return sum(low for low, _ in each) / len(each), sum(high for _, high in each) / len(each)
