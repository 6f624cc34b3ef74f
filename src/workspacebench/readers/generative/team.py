"""The processes that train together under `torchrun`. Each holds the whole model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from accelerate import PartialState, utils  # type: ignore[import-untyped,unused-ignore]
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
        value: T = utils.broadcast_object_list([decide() if self.leads else None])[0]
        return value

    def joined(self, own: list[T]) -> list[T]:
        """Every process's list, in order of rank."""
        return own if self.size == 1 else list(utils.gather_object(own))

    def summed(self, own: Tensor) -> Tensor:
        total: Tensor = own if self.size == 1 else utils.reduce(own, "sum")
        return total


current: ContextVar[Team] = ContextVar("team", default=Team())  # noqa: B039 (it is frozen)


@contextmanager
def launched(device: str, out: Path, together: bool) -> Iterator[tuple[str, Path]]:
    """Join the processes that `torchrun` started, if it did and the fit can be shared.

    It gives this process's device and folder. Only the first one's folder is `out`.
    """
    if not together or os.environ.get("WORLD_SIZE", "1") == "1":
        yield device, out
        return
    state = PartialState(cpu=choose_device(device).type != "cuda", timeout=_PATIENCE)
    token = current.set(Team(state.process_index, state.num_processes))
    try:
        with TemporaryDirectory() as scratch:
            own = str(state.device) if state.device.type == "cuda" else "cpu"
            yield own, out if state.is_main_process else Path(scratch)
    finally:
        current.reset(token)
    state.wait_for_everyone()
    state.destroy_process_group()
