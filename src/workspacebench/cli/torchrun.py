"""Joining the other processes that torchrun started."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress

from workspacebench.core.errors import InputError
from workspacebench.core.workers import ShareDone, working_as

_SHARED = ("run", "gate", "produce", "fit")


@contextmanager
def joined(command: str) -> Iterator[None]:
    """Only the first worker prints results."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:
        yield
        return
    if command not in _SHARED:
        raise InputError(f"torchrun shares out {', '.join(_SHARED)}; start {command} alone")
    from workspacebench.subject.distributed import process_group

    with (
        process_group() as workers,
        working_as(workers),
        nullcontext() if workers.first else redirect_stdout(io.StringIO()),
        suppress(ShareDone),
    ):
        yield
