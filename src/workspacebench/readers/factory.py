"""The interface of a built-in reader: how it is built, loaded, fitted and checked."""

import math
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic

from workspacebench.readers.base import LoadedReader, Options, ReaderSettings, parse_options
from workspacebench.readers.catalog import READERS
from workspacebench.subject import quantised
from workspacebench.subject.model import Subject

Layers = tuple[int, ...] | None
"""The only layers that a reader can read. None for any."""


class ReaderFactory(Generic[Options]):
    """Each entry of `catalog.READERS` names a subclass.

    A reader with no checkpoint overrides `build`. A fitted one overrides `fit` and `load`. The
    other methods are optional, and may be given a subject that has no weights.
    """

    options_type: type[Options]
    """Declares what `--opt` takes, for reading and for fitting."""
    needs_gradients = False
    """Its fit passes gradients through the model's blocks."""
    bare_fit_minutes = 10.0
    """The longest fit that the bare name makes by itself, as judged from `fit_flops`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def options(self, settings: ReaderSettings) -> Options:
        return parse_options(self.options_type, settings, self.name)

    def check_weights(self, subject: Subject) -> None:
        """Raise if the fit cannot work on the model's kind of weights."""
        if self.needs_gradients:
            quantised.check_differentiable(subject.name, subject.model, self.name)

    def build(self, subject: Subject, settings: ReaderSettings) -> LoadedReader:
        """The reader with no checkpoint."""
        raise NotImplementedError

    def load(self, subject: Subject, source: Path, settings: ReaderSettings) -> LoadedReader:
        """The reader from a checkpoint's file or folder."""
        raise NotImplementedError

    def fit(self, subject: Subject, out: Path, settings: ReaderSettings) -> dict[str, Any]:
        """Write a checkpoint into `out`. What it returns, such as quality, goes into fit.json."""
        raise NotImplementedError

    def check(self, subject: Subject, source: Path | None, settings: ReaderSettings) -> Layers:
        """Raise what `load` would (`build`, for no `source`), as far as that needs no weights."""
        return None

    def check_fit(self, subject: Subject, settings: ReaderSettings) -> Layers:
        """The same for `fit`. It returns the layers that the fitted reader would have."""
        return None

    def checkpoint_files(
        self, listing: Sequence[str], subject: Subject, settings: ReaderSettings
    ) -> list[str]:
        """The files of a folder or a Hub repository that `load` reads."""
        return list(listing)

    def published(self, subject: Subject, settings: ReaderSettings) -> Path | str | None:
        """The Hub source, or the folder in this package, that the bare name takes before a fit."""
        return None

    def fit_flops(self, subject: Subject, settings: ReaderSettings) -> float:
        """The cost of `fit`, or infinity if it is not known."""
        return math.inf

    def fit_key(self, subject: Subject, settings: ReaderSettings) -> object:
        """What a cached fit depends on, beside the model, seed, corpus and time limit."""
        return settings.layers_of(subject.depth), self.options(settings).model_dump(mode="json")


def factory_for(name: str) -> ReaderFactory[Any]:
    factory: ReaderFactory[Any] = pkgutil.resolve_name(READERS[name].factory)(name)
    return factory
