"""Bounding a fit in time, and resuming one."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.core.progress import Advance, stage
from workspacebench.readers.checkpoints import load_tensors, save_tensors

logger = logging.getLogger(__name__)
STATE_FORMAT = 1
_SECONDS_BETWEEN_SAVES = 60


class Budget:
    """A deadline. Work asks `allows` before each step but its first, so something is always fit."""

    def __init__(self, minutes: float | None) -> None:
        self._end = math.inf if minutes is None else time.monotonic() + 60 * minutes
        self._parts: list[Budget] = []
        self._ran_out = False

    def give_up(self) -> None:
        """Work is being left undone for want of time."""
        self._ran_out = True

    @property
    def ran_out(self) -> bool:
        return self._ran_out or any(part.ran_out for part in self._parts)

    @property
    def left(self) -> float:
        """Seconds; infinite where there is no bound."""
        return max(0.0, self._end - time.monotonic())

    def allows(self, seconds: float = 0.0) -> bool:
        return self.left > seconds

    def part(self, fraction: float) -> "Budget":
        """A nearer deadline, for a stage that may take this share of what is left."""
        self._parts.append(Budget(self.left * fraction / 60))
        return self._parts[-1]

    @contextmanager
    def stage(self, description: str, total: float) -> Iterator[Advance]:
        """Progress towards the end of the work or of the time, whichever is nearer."""
        allowed, done, shown = self.left, 0.0, 0.0

        def advance(amount: float) -> None:
            nonlocal done, shown
            done += amount
            spent = 1 - self.left / allowed if 0 < allowed < math.inf else 0.0
            reached = max(done, total * spent)
            show(reached - shown)
            shown = reached

        with stage(description, total) as show:
            yield advance


class Resume:
    """A fit's working state, in its folder. A state that was saved under another key is ignored."""

    def __init__(self, out: Path, key: str) -> None:
        self._path = out / "resume.state"
        self._key = key
        self._saved_at = time.monotonic()
        self.resumed = False
        """Earlier work was taken up, so the fit has cost more than this call's time."""

    def load(self) -> Any:
        """What `save` was last given, or None."""
        if not self._path.exists():
            return None
        try:
            saved = load_tensors(self._path)
        except InputError as error:
            logger.warning("Starting the fit afresh: %s", error)
            return None
        if (saved.get("format"), saved.get("key")) != (STATE_FORMAT, self._key):
            return None
        logger.info("Resuming the fit in %s", self._path.parent)
        self.resumed = True
        return saved["state"]

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last save to be worth another."""
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES

    def save(self, state: object) -> None:
        """`state` holds tensors, numbers, strings, lists and dictionaries."""
        save_tensors(self._path, {"format": STATE_FORMAT, "key": self._key, "state": state})
        self._saved_at = time.monotonic()

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
