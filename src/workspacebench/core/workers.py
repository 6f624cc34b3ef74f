"""The processes that share a run under torchrun.

Work is dealt out in the very pieces that one process would do in turn, and seeds belong to items,
so the result does not depend on how many workers there are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


class ShareDone(Exception):
    """Ends a worker other than the first, when all that is left is the first one's to do."""


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    size: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    """Waits for every worker, and gives each one's value, by rank."""

    @property
    def first(self) -> bool:
        return self.rank == 0

    def takes(self, piece: int) -> bool:
        return piece % self.size == self.rank

    def wait(self) -> None:
        self.gather(None)


_ALONE = Workers()
_workers = ContextVar("workers", default=_ALONE)


def current() -> Workers:
    return _workers.get()


@contextmanager
def working_as(workers: Workers = _ALONE) -> Iterator[None]:
    token = _workers.set(workers)
    try:
        yield
    finally:
        _workers.reset(token)
