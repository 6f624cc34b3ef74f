"""What a device can hold, and going on when it cannot."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import psutil
import torch

from workspacebench.core.errors import StoppedEarly

logger = logging.getLogger(__name__)
T = TypeVar("T")
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().available, int(limit) if limit.isdecimal() else 1 << 62)


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA has a class for it. The CPU's allocator and MPS raise a plain RuntimeError."""
    said = str(error) if isinstance(error, RuntimeError) else ""
    plain = "can't allocate memory" in said or "out of memory" in said
    return plain or isinstance(error, torch.OutOfMemoryError | MemoryError)


class Halving:
    """Runs work on rows, and halves their number whenever memory runs out."""

    def __init__(self) -> None:
        self.most: int | None = None
        """Rows at once, from when memory first ran out."""

    def run(self, rows: Sequence[int], work: Callable[[Sequence[int]], Sequence[T]]) -> list[T]:
        done: list[T] = []
        while len(done) < len(rows):
            some = rows[len(done) :][: self.most]
            try:
                done += work(some)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Only here, past the handler, are the failed batch's tensors let go.
            if len(some) == 1:
                raise StoppedEarly(
                    "out of memory with a batch of one; the finished work is saved, and the same"
                    " command resumes it once more is free"
                )
            self.most = len(some) // 2
            logger.warning("Out of memory; going on with %d rows at once", self.most)
            torch.cuda.empty_cache()
        return done
