"""What opening a reader takes (`ReaderSettings`, `ReaderOptions`) and gives (`LoadedReader`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.family import GRID, scale_layers
from workspacebench.core.items import Frozen
from workspacebench.core.readouts import Reader
from workspacebench.store.files import validate
from workspacebench.subject.memory import AdaptiveBatchSize, Limits

SINGLE_LAYER = 42
"""Where the published NLA and SAE read a model of 64 blocks."""


def checked_layer(layer: int, depth: int) -> int:
    if not 0 <= layer < depth:
        raise InputError(f"there is no layer {layer}: the model has 0 to {depth - 1}")
    return layer


@dataclass(frozen=True)
class ReaderSettings:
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

    def one_layer(self, depth: int, chosen: int | None, usual: int = SINGLE_LAYER) -> int:
        """For a reader of one layer: `chosen`, or the only one asked for, or `usual` out of 64."""
        if chosen is not None:
            return checked_layer(chosen, depth)
        if len(set(self.layers)) == 1:
            return checked_layer(self.layers[0], depth)
        return scale_layers((usual,), depth)[0]

    def for_reader(self, prefix: str) -> "ReaderSettings":
        """With the options that name no reader, and those written `prefix.key`, as `key`."""
        options = {key: value for key, value in self.options.items() if "." not in key}
        for key, value in self.options.items():
            reader, _, option = key.rpartition(".")  # a label may have dots too
            if reader == prefix:
                options[option] = value
        return replace(self, options=options)


class ReaderOptions(Frozen):
    """Each reader declares its options as a subclass."""

    any_model: bool = False
    """Accept a checkpoint that was fitted on another model of the same shape."""


Options = TypeVar("Options", bound=ReaderOptions)


def parse_options(declared: type[Options], settings: ReaderSettings, reader: str) -> Options:
    for key in settings.options:
        if key not in declared.model_fields:
            error = unknown(f"{reader} option", key, declared.model_fields)
            raise InputError(f"{error} (for another reader's option, write READER.{key})")
    return validate(declared, dict(settings.options), f"{reader} options")


@dataclass(frozen=True)
class LoadedReader:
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
    built_in: str | None = None
    """Its name in `catalog.READERS`, which `open_reader` fills in. None for the user's own."""
    prose_batch: int = field(default=Limits.rows, compare=False)
    """The most cells that it is given at once if it writes prose. `open_reader` fills it in."""
    batch_size: AdaptiveBatchSize = field(default_factory=AdaptiveBatchSize, compare=False)
    """Remembers the batch size that fits in memory."""


def require_layers(reader: str, readable: Sequence[int] | None, wanted: Sequence[int]) -> None:
    """Raise unless the reader can read every one of `wanted`. None stands for any layer."""
    if readable is not None and (lacking := set(wanted) - set(readable)):
        has = ", ".join(map(str, readable))
        raise InputError(f"reader {reader} cannot read layer {min(lacking)}; it has {has}")
