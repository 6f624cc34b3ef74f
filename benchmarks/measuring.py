"""What the benchmarks share."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Line(NamedTuple):
    work: str
    ours: str
    baseline: str
    ratio: str
    target: str
    met: bool
    check: str
    """That the two give the same answer, with the figures."""
    agree: bool


def timed(work: Callable[[], T], tries: int = 1) -> tuple[T, float]:
    """Its result, and the fewest seconds that it took."""
    took = []
    for _ in range(tries):
        began = time.perf_counter()
        result = work()
        took.append(time.perf_counter() - began)
    return result, min(took)


def speed_up(
    work: str, ours: float, baseline: float, target: float, check: str, agree: bool
) -> Line:
    times, ratio = (f"{ours:.1f} s", f"{baseline:.1f} s"), baseline / ours
    return Line(work, *times, f"{ratio:.1f}×", f"{target:g}×", ratio >= target, check, agree)
