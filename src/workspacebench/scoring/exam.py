"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from workspacebench.core.family import PUBLISHED_DEPTH, Family
from workspacebench.core.items import Item
from workspacebench.core.readouts import Row
from workspacebench.core.results import Estimate, Interval, ItemResult

Sheet = Mapping[str, Sequence[Row]]
"""One reader's rows, by item."""


@dataclass(frozen=True)
class Exam:
    family: Family
    items: tuple[Item, ...]
    """The gated items. They are the denominator, whatever a sheet holds."""
    candidates: tuple[Item, ...] = ()
    """The whole bank, which lends foils where the gated items have none."""
    depth: int = PUBLISHED_DEPTH
    reference: Sheet = field(default_factory=dict)
    """The J-lens readouts that `precision` compares with."""


@dataclass(frozen=True)
class Marks:
    rows: tuple[ItemResult, ...]
    foil_rate: float | None = None
    bounds: Interval | None = None
    net_bounds: Interval | None = None
    details: Mapping[str, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Judged:
    """A sheet with its verdicts in."""

    mark: Callable[[Collection[int] | None], Marks]
    """Scores it as if only these layers had been read. None is the family's own choice."""
    unjudged_cells: int


def blank_result(item: Item) -> ItemResult:
    gold = tuple(unit.forms[0] for unit in item.units)
    return ItemResult(
        id=item.id, cluster=item.group, rung=item.rung, gold=gold, control=item.control
    )


def mean_bounds(each: Sequence[Interval]) -> Interval | None:
    """For a mean, from the least and the most that each item can score."""
    if not each:
        return None
    return sum(low for low, _ in each) / len(each), sum(high for _, high in each) / len(each)
