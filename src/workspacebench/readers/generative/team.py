"""The processes that train together under `torchrun`. Each holds the whole model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce
from torch import Tensor

from workspacebench.subject.loading import choose_device

T = TypeVar("T")
_PATIENCE = timedelta(days=1)
"""The others wait while the first process makes the text."""


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The first process alone reads and writes the fit's folder, and watches the clock."""
        return self.rank == 0

    def agreed(self, decide: Callable[[], T]) -> T:
        """What `decide` gives in the first process."""
        if self.size == 1:
            return decide()
        value: T = broadcast_object_list([decide() if self.leads else None])[0]
        return value

    def joined(self, own: list[T]) -> list[T]:
        """Every process's list, in order of rank."""
        return own if self.size == 1 else list(gather_object(own))

    def summed(self, own: Tensor) -> Tensor:
        total: Tensor = own if self.size == 1 else reduce(own, "sum")
        return total


current: ContextVar[Team] = ContextVar("team", default=Team())  # noqa: B039 (it is frozen)


@contextmanager
def launched(device: str) -> Iterator[tuple[Team, str]]:
    """Join the processes that `torchrun` started, if it did. It gives this one's device too."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(), device
        return
    state = PartialState(cpu=choose_device(device).type != "cuda", timeout=_PATIENCE)
    token = current.set(Team(state.process_index, state.num_processes))
    try:
        yield current.get(), str(state.device if state.device.type == "cuda" else "cpu")
    finally:
        current.reset(token)
    state.wait_for_everyone()
    state.destroy_process_group()
