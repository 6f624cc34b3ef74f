"""The fit that a bare name such as `jlens` makes by itself, once, and keeps in the cache."""

import logging
import math
import shlex
from pathlib import Path
from typing import Any

import torch

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.checkpoints import FIT_FILE, FIT_FORMAT, file_hash, read_fit
from workspacebench.readers.factory import ReaderFactory
from workspacebench.readers.fits import check_files, locked, run_fit
from workspacebench.store.cache import cached_folder
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_FLOPS_A_MINUTE = {"cpu": 6e12, "mps": 1e14, "cuda": 5e15}


def default_fit(factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings) -> Path:
    """The folder of the cached fit, which is made now if it is absent or damaged."""
    out = cached_folder(_prefix(factory, subject, settings), subject.fingerprint)
    team = workers.current()
    if team.agreed(lambda: _is_whole(out)):
        return out
    factory.check_weights(subject)
    _require_quick(factory, subject, settings)
    with locked(out, waits=True):  # a second run waits for the first one's fit
        if not team.agreed(lambda: _is_whole(out)):
            if (out / FIT_FILE).exists():
                logger.warning("Rebuilding the damaged fit in %s", out)
            logger.info("Fitting %s on %s, once; it is kept in %s", factory.name, subject.name, out)
            if (minutes := _minutes(factory, subject, settings)) < math.inf:
                minutes = min(minutes, settings.minutes or minutes)
                logger.info("The fit will take about %d min", math.ceil(minutes))
            run_fit(factory, subject, out, settings)
    return out


def check_default_fit(
    factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings
) -> None:
    """Raise if the fit is too long to make unasked, and cannot be in the cache.

    The subject's fingerprint needs its weights, so any cached fit with the same settings, on a
    model of the same shape, may be the one.
    """
    factory.check_weights(subject)
    prefix = _prefix(factory, subject, settings)
    cache = cached_folder(prefix, None).parent
    if not any(cache.glob(f"{prefix}-*/{FIT_FILE}")):
        _require_quick(factory, subject, settings)


def _prefix(factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings) -> str:
    """The start of the folder's name: all that the fit depends on that is known with no weights."""
    key = digest(
        FIT_FORMAT,
        subject.depth,
        subject.width,
        factory.fit_key(subject, settings),
        settings.seed,
        settings.minutes,
        settings.corpus and file_hash(settings.corpus),
    )
    return f"{factory.name}-{key}"


def _is_whole(folder: Path) -> bool:
    try:
        files = read_fit(folder).get("files") if folder.is_dir() else None
        if not files:
            return False
        check_files(folder, files)
    except InputError:
        return False
    return True


def _minutes(factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings) -> float:
    rate = _FLOPS_A_MINUTE.get(subject.device.type, _FLOPS_A_MINUTE["cpu"])
    return factory.fit_flops(subject, settings) / rate


def _require_quick(factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings) -> None:
    limit = factory.bare_fit_minutes
    is_slow = settings.minutes is None and _minutes(factory, subject, settings) > limit
    if is_slow or not subject.has_blocks:
        name = factory.name
        cost = "takes a while" if subject.has_blocks else "needs the whole model"
        raise InputError(
            f"{name} has to be fitted on {subject.name} first, which {cost}. Run `wsb"
            f" fit {name} --model {shlex.quote(subject.name)} --out fits/{name} --minutes 15`,"
            f" then use --reader {name}@fits/{name}"
        )


class PlacedSubject(Subject):
    """A subject with no weights that gives the device it will have: a fit's size depends on it."""

    def __init__(self, weightless: Subject, device: torch.device) -> None:
        vars(self).update(vars(weightless))
        self._planned_device = device

    @property
    def device(self) -> torch.device:
        return self._planned_device
