"""The logit lens: W_U·norm(h)."""

from pathlib import Path

from workspacebench.core.errors import InputError
from workspacebench.readers.base import Opened, Settings, parse_options
from workspacebench.readers.lens import Lens, LensOptions
from workspacebench.subject.model import Subject


def load(subject: Subject, source: Path | None, settings: Settings) -> Opened:
    if source is not None:
        raise InputError(f"the logit lens has no checkpoint, so it cannot load {source}")
    options = parse_options(LensOptions, settings, "logit")
    return Opened("logit", Lens(subject, options.top), settings={"top": str(options.top)})
