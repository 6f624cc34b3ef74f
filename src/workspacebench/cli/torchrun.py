"""Joining the other processes that torchrun started."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from datetime import timedelta
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.core.workers import ShareDone, Workers, working_as

_SHARED = ("run", "gate", "produce")
_PATIENCE = timedelta(days=2)
"""A worker may wait for another's whole fit. If one dies, torchrun ends the rest."""


@contextmanager
def joined(command: str) -> Iterator[None]:
    """Only the first worker prints results. `fit` looks after its own workers."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ or command == "fit":
        yield
        return
    if command not in _SHARED:
        raise InputError(f"torchrun shares out {', '.join(_SHARED)} and fit; start {command} alone")
    import torch
    import torch.distributed as distributed

    if torch.cuda.is_available():
        local = int(os.environ.get("LOCAL_RANK", 0))
        torch.cuda.set_device(local % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    size = distributed.get_world_size()

    def gather(value: Any) -> list[Any]:
        values = [None] * size
        distributed.all_gather_object(values, value)
        return values

    workers = Workers(distributed.get_rank(), size, gather)
    with ExitStack() as stack:
        stack.callback(distributed.destroy_process_group)
        if not workers.first:
            stack.enter_context(redirect_stdout(io.StringIO()))
        with working_as(workers), suppress(ShareDone):
            yield
