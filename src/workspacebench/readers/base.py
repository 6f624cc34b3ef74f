"""What every reader's module is given, and what it gives back.

A module that `catalog.READERS` names (or its `READER` object, if it has one) has:

    load(subject, source: Path | None, settings) -> Opened
    fit(subject, out: Path, settings) -> dict        if it fits: quality and so on, for fit.json

It may also have:

    hub_files(listing, subject, settings) -> list[str]     which files of a repository to fetch
    published(subject, settings) -> str | None             the Hub source that a bare name takes
    fit_flops(subject, settings) -> float                  so that a bare name can fit, if quick
    fit_key(subject, settings) -> object                   what a cached fit depends on; by
                                                           default, the layers and every option
    NEEDS_FIT = False                                      a bare name calls `load` with no source
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.family import GRID, scale_layers
from workspacebench.core.items import Frozen
from workspacebench.core.readouts import Reader
from workspacebench.store.files import validate
from workspacebench.subject.memory import Halving

_SINGLE_LAYER = 42


def checked_layer(layer: int, depth: int) -> int:
    if not 0 <= layer < depth:
        raise InputError(f"there is no layer {layer}: the model has 0 to {depth - 1}")
    return layer


@dataclass(frozen=True)
class Settings:
    """For opening a reader, and for fitting one."""

    layers: tuple[int, ...] = ()
    """The subject's blocks that will be read. Empty for the default grid."""
    seed: int = 0
    corpus: Path | None = None
    """The text to fit on. By default, the model's own samples."""
    minutes: float | None = None
    """Bounds a whole fit, making its data included."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The reader's own settings, from `--opt`. `jlens.estimator` is for that reader alone."""

    def layers_of(self, depth: int) -> tuple[int, ...]:
        """`layers` in order, or the default grid for a model of that depth."""
        given = {checked_layer(layer, depth) for layer in self.layers}
        return tuple(sorted(given)) or scale_layers(GRID, depth)

    def one_layer(self, depth: int, chosen: int | None) -> int:
        """For a reader of one: `chosen`, else the only one of `layers`, else 42/64 of the depth."""
        if chosen is None and len(set(self.layers)) != 1:
            return scale_layers((_SINGLE_LAYER,), depth)[0]
        return checked_layer(self.layers[0] if chosen is None else chosen, depth)


class ReaderOptions(Frozen):
    """Each reader declares its options as a subclass."""

    any_model: bool = False
    """Accept a checkpoint that was fitted on another model of the same shape."""


Options = TypeVar("Options", bound=ReaderOptions)


def parse_options(declared: type[Options], settings: Settings, reader: str) -> Options:
    for key in settings.options:
        if key not in declared.model_fields:
            error = unknown(f"{reader} option", key, declared.model_fields)
            raise InputError(f"{error} (for another reader's option, write READER.{key})")
    return validate(declared, dict(settings.options), f"{reader} options")


@dataclass(frozen=True)
class Opened:
    """A reader that is ready to read."""

    name: str
    """Safe as a folder's name."""
    reader: Reader
    prose: bool = False
    """It generates text, so the quick tier gives it fewer cells."""
    layers: tuple[int, ...] | None = None
    """The only layers that it can read. None for any."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Everything that can change a readout, a hash of its weights included: saved readouts are
    reused while it stays the same. Torch is seeded from its `seed`, if it has one."""
    halving: Halving = field(default_factory=Halving, compare=False)
