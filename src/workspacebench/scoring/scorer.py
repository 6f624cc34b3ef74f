"""What every scoring rule has in common.

Scoring has two steps. `judge` puts the questions, which may cost time or money. What it returns
can then be scored for free, at all the layers or at any one of them.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import ConfigDict

from workspacebench import stats
from workspacebench.core.family import Rule
from workspacebench.core.items import Item, Unit
from workspacebench.core.judging import Task
from workspacebench.core.readouts import Readouts
from workspacebench.core.results import Estimate, Interval, ItemResult, Scores, net_range
from workspacebench.core.seeds import seed_for
from workspacebench.judges.asking import Asker
from workspacebench.scoring.dataset import Dataset

MAX_EVIDENCE = 12
"""How many of the cells that decided an item are kept in its result."""
_FOLDS = 5

Layers = Collection[int] | None
"""The layers to score, as if no other had been read. None leaves the choice to the scorer."""


@dataclass(frozen=True)
class ItemScores:
    """A result for each item, and the figures that a mean of those does not give."""

    rows: tuple[ItemResult, ...]
    foil_rate: float | None = None
    foil_class: str = ""
    bounds: Interval | None = None
    """The least and the most that `value` can be, once the unjudged cells are judged."""
    net_bounds: Interval | None = None
    details: Mapping[str, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Judged:
    """A reader's readouts, with the verdicts in."""

    score: Callable[[Layers], ItemScores]
    unjudged_cells: int = 0


class Scorer(Rule):
    """A scoring rule. Its fields are the options that a family's `[rule]` table may set.

    Its class variables tell the rest of the program what it needs, so nothing else tests its name.
    """

    model_config = ConfigDict(extra="forbid")

    name: ClassVar[str]
    """As a family gives it: `kind = "concept"`."""
    about: ClassVar[str]
    """For the family's page. `{top}` stands for the option of that name."""
    task: ClassVar[Task]
    """What it asks of a judge. A judge that lacks this task cannot apply the rule."""

    higher_is_better: ClassVar[bool] = True
    has_gold: ClassVar[bool] = True
    """Each item has an answer that a reader must show."""
    uses_controls: ClassVar[bool] = False
    """`net` comes from control items, on which there is nothing to find, and not from foils."""
    binds_roles: ClassVar[bool] = False
    """The gold is how an item's units go together (who did what to whom), and not any one alone."""
    one_position: ClassVar[bool] = False
    """Each item is read at one position."""
    needs_reference: ClassVar[bool] = False
    """It compares prose readouts with the J-lens's tokens."""
    needs_sentences: ClassVar[bool] = False
    """A bag of tokens cannot be judged until it is turned into sentences."""
    matches_words: ClassVar[bool] = False
    """Its golds are words: a token reader has a recall at k, and the local judge is quick."""
    keeps_bag: ClassVar[bool] = False
    """A bag of tokens is judged beside its summary, and is not replaced by it."""

    @abstractmethod
    def judge(self, dataset: Dataset, readouts: Readouts, asker: Asker) -> Judged: ...

    @property
    def metric(self) -> str:
        """What `value` is called in results.json."""
        return "pass_rate"

    @property
    def value_range(self) -> Interval:
        return 0.0, 1.0

    def chance(self, units: int) -> tuple[float | None, str | None]:
        """A blind guess's chance on one question, as a number and in words, if there is one."""
        return None, None

    def gold_fault(self, unit: Unit) -> tuple[str, str] | None:
        """A lint code and a message, if this rule could never find the unit's gold."""
        return None

    def values(self, rows: Sequence[ItemResult]) -> list[stats.Observation]:
        return [
            stats.Observation(row.cluster, row.value * row.weight, row.weight)
            for row in rows
            if row.value is not None
        ]

    def nets(self, rows: Sequence[ItemResult]) -> list[stats.Observation]:
        return [stats.Observation(row.cluster, row.net) for row in rows if row.net is not None]

    def aggregate(self, rows: Sequence[ItemResult]) -> Scores:
        """The means of `value` and `net` over items, with their intervals."""
        values, nets = self.values(rows), self.nets(rows)
        return Scores(
            value=stats.rate(values),
            ci95=stats.interval(values, self.value_range),
            net=stats.rate(nets),
            net_ci95=net_interval(nets, net_range(rows)),
            n=len(values),
            n_controls=sum(row.control and row.value is not None for row in rows),
        )

    def at_best_layer(self, by_layer: Mapping[int, Sequence[ItemResult]]) -> Scores | None:
        """Cross-validated: each fifth of the clusters is scored at the layer best for the rest."""
        has_net = any(row.net is not None for rows in by_layer.values() for row in rows)
        if len(by_layer) < 2 or not has_net:
            return None
        held_out: list[ItemResult] = []
        for fold in range(_FOLDS):
            elsewhere = {
                layer: sum(row.net or 0.0 for row in rows if _fold(row) != fold)
                for layer, rows in by_layer.items()
            }
            best = max(elsewhere, key=elsewhere.__getitem__)
            held_out += [row for row in by_layer[best] if _fold(row) == fold]
        return self.aggregate(held_out)


def net_interval(nets: Sequence[stats.Observation], scale: Interval) -> Interval | None:
    return stats.clipped(stats.interval(nets, (-1.0, 1.0)), scale, stats.rate(nets))


def _fold(row: ItemResult) -> int:
    return seed_for(row.cluster) % _FOLDS


def item_result(item: Item, **scores: object) -> ItemResult:
    """`scores` are the fields that the scorer decides: `value`, `net`, `evidence` and so on."""
    gold = tuple(unit.forms[0] for unit in item.units)
    blank = ItemResult(
        id=item.id, cluster=item.group, rung=item.rung, gold=gold, control=item.control
    )
    return blank.model_copy(update=scores)
