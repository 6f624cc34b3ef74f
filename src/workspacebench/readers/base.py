"""What every reader's module is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workspacebench.core.readouts import Reader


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
    """The reader's own settings, from `--opt`."""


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
    """Everything that can change a readout, a hash of its weights included."""
