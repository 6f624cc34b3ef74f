"""Supplies of candidates that need no writer: a bank's items and a generator's."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from workspacebench.adapt.examples import Examples, takes_examples
from workspacebench.adapt.pool import Candidate, Pool, Refusal, Way, size_of
from workspacebench.adapt.renderings import AS_WRITTEN, Rendering, can_vary, changed
from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.items import TOP_RUNG, Item
from workspacebench.core.seeds import digest
from workspacebench.families import catalog
from workspacebench.pipeline.tiers import PROBE, Group, twin_groups
from workspacebench.text.mentions import first_mention

EASY = 0.75
"""The yield of the published rung from which the one above it is tried."""
_LEAST_YIELD, _LEAST_YIELD_OF_A_CHOICE = 0.1, 0.5
"""Below this, a generator draws no more: an endless supply would fill a bank with lucky guesses."""

Dress = Callable[[Group], tuple[Group, str] | None]
"""The items in some rendering, and the examples that this borrows."""


class Source(ABC):
    def __init__(self, pool: Pool, way: Way, dress: Dress) -> None:
        self.pool, self.way, self.dress = pool, way, dress

    @property
    @abstractmethod
    def is_open(self) -> bool:
        """Whether it has candidates to offer now."""

    @abstractmethod
    def take(self, count: int) -> list[Candidate]:
        """About `count` items, or fewer."""

    def last_check(self, candidate: Candidate) -> Refusal | None:
        """For a candidate that has passed the gates."""
        return None

    @property
    def tried(self) -> int:
        return size_of(each for each in self.pool.tried if each.way == self.way)

    @property
    def passed(self) -> int:
        return size_of(each for each in self.pool.passed if each.way == self.way)

    @property
    def share(self) -> float:
        return self.passed / max(1, self.tried)

    @property
    def is_probed(self) -> bool:
        return self.tried >= PROBE

    def candidate(self, written: Group) -> Candidate | None:
        if (dressed := self.dress(written)) is None:
            return None
        items, examples = dressed
        if (tag := self.way.rendering) != AS_WRITTEN:
            items = tuple(
                changed(
                    item,
                    id=f"{item.id}.{tag}",
                    twin=item.twin and f"{item.twin}.{tag}",
                    rung=self.way.rung,
                    notes=item.notes | {"rendering": tag},
                )
                for item in items
            )
        return Candidate(self.way, written, items, examples)


class Stock(Source):
    """The items of one rung of the bank, in one rendering."""

    def __init__(self, pool: Pool, way: Way, dress: Dress, groups: Sequence[Group]) -> None:
        super().__init__(pool, way, dress)
        self.groups = groups

    @cached_property
    def _waiting(self) -> deque[Group]:
        return deque(self._supply())

    def _supply(self) -> Sequence[Group]:
        return self.groups

    @property
    def is_open(self) -> bool:
        return bool(self._waiting)

    @property
    def is_easy(self) -> bool:
        return self.way.rung == TOP_RUNG and self.is_probed and self.share >= EASY

    def take(self, count: int) -> list[Candidate]:
        wave: list[Candidate] = []
        while self._waiting and size_of(wave) < count:
            written = self._waiting.popleft()
            if not self.pool.holds(written) and (candidate := self.candidate(written)):
                wave.append(candidate)
        return wave


class Drawn(Stock):
    """Fresh puzzles: more of those in `stock` once it has run out, or harder if they were easy."""

    def __init__(self, stock: Stock, rung: int, count: int) -> None:
        way = Way(rung, "generator", stock.way.rendering)
        super().__init__(stock.pool, way, stock.dress, stock.groups)
        self._stock, self._count = stock, count
        items = (group[0] for group in stock.groups)
        among_few = all(first_mention(item.checks[0].answers, item.prompt) for item in items)
        self._least = _LEAST_YIELD_OF_A_CHOICE if among_few else _LEAST_YIELD

    def _supply(self) -> Sequence[Group]:
        """The built-in items are the start of the same draw, so none comes twice."""
        known = {item.id for group in self.groups for item in group if item.rung == self.way.rung}

        def more(count: int) -> list[Item]:
            name, rung = self.pool.family.generator, self.way.rung
            try:
                return catalog.draw(name, rung, len(known) + count, 0)
            except InputError:  # the rung has fewer different puzzles than that
                return []

        items = more(self._count) or more(
            bisect_left(range(1, self._count), True, key=lambda count: not more(count))
        )
        return twin_groups([item for item in items if item.id not in known])

    @property
    def is_open(self) -> bool:
        stock = self._stock
        if self.way.rung > stock.way.rung:
            due = stock.is_easy and (not self.is_probed or self.share >= self._least)
        else:
            share = (stock.passed + self.passed) / max(1, stock.tried + self.tried)
            due = not stock.is_open and share >= self._least
        return due and super().is_open


def _rendered(pool: Pool, rendering: Rendering, group: Group) -> tuple[Group, str] | None:
    made = (rendering(item, pool.family) for item in group if can_vary(item, pool.family))
    items = tuple(filter(None, made))
    return (items, "") if len(items) == len(group) else None


def _stocks_of(
    pool: Pool, groups: Sequence[Group], renderings: dict[str, Rendering]
) -> Iterator[Stock]:
    rung, family = groups[0][0].rung, pool.family
    yield Stock(pool, Way(rung, "bank", AS_WRITTEN), lambda group: (group, ""), groups)
    for name, rendering in renderings.items():
        dress = partial(_rendered, pool, rendering)
        if suited := [group for group in groups if dress(group)]:
            yield Stock(pool, Way(rung, "bank", name), dress, suited)
    suited = [group for group in groups if all(takes_examples(item, family) for item in group)]
    if suited and rung <= TOP_RUNG:
        examples = Examples(family, suited)
        # With examples, an item is no longer of the published difficulty.
        way = Way(rung, "bank", "examples")
        way = Way(rung - 1, "bank", f"rung{rung}_examples") if rung == TOP_RUNG else way
        yield Stock(pool, way, lambda group: examples.added_to(group, pool.passed_items), suited)


def stocks(pool: Pool, bank: Bank, renderings: dict[str, Rendering]) -> list[Stock]:
    """The hardest rung first, each in a fixed order that mixes its subfamilies."""
    groups = sorted(twin_groups(bank.items), key=lambda g: digest(bank.family.name, g[0].id))
    return [
        stock
        for rung in sorted({group[0].rung for group in groups}, reverse=True)
        for stock in _stocks_of(pool, [g for g in groups if g[0].rung == rung], renderings)
    ]


def drawn(stocks: Sequence[Stock], count: int) -> list[Source]:
    return [Drawn(stock, rung, count) for stock in stocks for rung in rungs_from(stock)]


def rungs_from(stock: Stock) -> tuple[int, ...]:
    """Those on which new items can be made after the pattern of `stock`."""
    return (TOP_RUNG, TOP_RUNG + 1) if stock.way.rung == TOP_RUNG else (stock.way.rung,)
