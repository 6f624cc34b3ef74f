"""Running a fit's stages in turn: each is timed, saved, resumed and measured in the same way."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from workspacebench.core import workers
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.readers.budget import Budget, Resume

logger = logging.getLogger(__name__)
WORK_FOLDER = "work"
_MEASURING_SHARE = 0.15
_CURVE_POINTS = 40

Notes = dict[str, float]
Measure = Callable[[Budget], dict[str, Any]]


class Work(Protocol):
    """One stage. Its steps depend on their numbers and on `state` alone, so resuming is exact."""

    state: Any

    def prepare(self, step: int) -> Notes:
        """The slow part of a step. It leaves `state` alone, and raises if the step is bad."""

    def commit(self, step: int, progress: float) -> None:
        """`progress` runs from 0 to 1 with the steps or the time, whichever is further along."""


@dataclass
class Log:
    notes: list[Notes] = field(default_factory=list)
    """One for each step."""
    seconds: float = 0.0
    ended_under: float | None = None
    """The budget that cut this stage short, so that only a larger one reopens it; else 0."""
    held_out: dict[str, Any] = field(default_factory=dict)

    def curve(self) -> list[Notes]:
        """Means over runs of steps."""
        size = max(1, math.ceil(len(self.notes) / _CURVE_POINTS))
        runs = {
            start: self.notes[start : start + size] for start in range(0, len(self.notes), size)
        }
        return [
            {"step": start + len(run)} | {k: round(fmean(n[k] for n in run), 4) for k in run[0]}
            for start, run in runs.items()
        ]


class Trainer:
    """A stage's saved work counts only if its settings and every earlier stage are unchanged."""

    def __init__(
        self, out: Path, key: str, minutes: float | None, shares: Mapping[str, float]
    ) -> None:
        self.workers = workers.current()
        self._folder, self._key, self._shares = out / WORK_FOLDER, key, dict(shares)
        self._seconds = math.inf if minutes is None else 60 * minutes
        self.spent = 0.0
        """Seconds, over every run in this folder."""
        self.logs: dict[str, Log] = {}
        self.cut_short: list[str] = []

    def _allowance(self, name: str) -> float:
        """The stage's share of what earlier stages have left."""
        share = self._shares[name] / sum(self._shares.values())
        del self._shares[name]
        return max(1e-9, (self._seconds - self.spent) * share)

    def once(self, name: str, make: Callable[[Budget], dict[str, Any]], settings: object) -> Any:
        """A stage of one step, by the first process. Later ones depend on its result's `hash`."""
        allowed = self._allowance(name)
        resume = Resume(self._folder / name, digest(self._key, settings))

        def made() -> Any:
            saved = resume.load()
            if not saved or (saved["result"]["cut_short"] and saved["under"] < self._seconds):
                began = time.monotonic()
                saved = {"result": make(Budget(allowed / 60)), "under": self._seconds}
                saved["seconds"] = time.monotonic() - began
                resume.save(saved)
            return saved

        saved = self.workers.agreed(made)
        self._close(name, Log(seconds=saved["seconds"]), saved["result"]["cut_short"])
        self._key = digest(self._key, saved["result"]["hash"])
        return saved["result"]

    def run(
        self, name: str, work: Work, steps: int, settings: object, measure: Measure | None = None
    ) -> Log:
        """Up to `steps` steps, and one at least. Then `measure`, in the first process."""
        allowed, key = self._allowance(name), digest(self._key, name, settings)
        resume, log = Resume(self._folder / name, key), Log()
        if saved := self.workers.agreed(resume.load):
            log, work.state = Log(**saved["log"]), saved["state"]

        def save() -> None:
            if self.workers.first:
                resume.save({"log": asdict(log), "state": work.state})

        stepping = allowed * (1 - _MEASURING_SHARE * (measure is not None))
        if log.ended_under is None or (len(log.notes) < steps and log.ended_under < self._seconds):
            log.ended_under = None
            self._step(name, work, log, steps, stepping, lambda: resume.due, save)
            began = time.monotonic()
            if measure and self.workers.first:
                log.held_out = measure(Budget(allowed * _MEASURING_SHARE / 60))
            log.seconds += self._since(began)
            log.ended_under = self._seconds if len(log.notes) < steps else 0.0
            save()
        self._close(name, log, len(log.notes) < steps)
        self._key = digest(key, len(log.notes))
        return log

    def _step(
        self,
        name: str,
        work: Work,
        log: Log,
        steps: int,
        allowed: float,
        due: Callable[[], bool],
        save: Callable[[], None],
    ) -> None:
        with stage(name, max(0, steps - len(log.notes))) as advance:
            while (step := len(log.notes)) < steps:
                if step and log.seconds * (step + 1) / step > allowed:
                    return
                began = time.monotonic()
                try:
                    notes = work.prepare(step)
                except KeyboardInterrupt:
                    save()
                    raise
                if due():  # here, the weights have just given a finite loss
                    save()
                work.commit(step, max(step / steps, log.seconds / allowed))
                log.notes.append(notes)
                log.seconds += self._since(began)
                advance(1)

    def _since(self, began: float) -> float:
        return self.workers.agreed(lambda: time.monotonic() - began)

    def _close(self, name: str, log: Log, cut_short: bool) -> None:
        self.logs[name] = log
        self.spent += log.seconds
        self.cut_short += [name] * cut_short
        if self.workers.first:
            steps = f"{len(log.notes)} steps in " * bool(log.notes)
            logger.info("%s: %s%.0f s%s", name, steps, log.seconds, ", out of time" * cut_short)
