"""SelfIE, as the catalog opens and fits it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.readers.base import LoadedReader, ReaderSettings
from workspacebench.readers.checkpoints import file_hash, files_under, read_fit
from workspacebench.readers.factory import Layers, ReaderFactory
from workspacebench.readers.selfie import fitting, published
from workspacebench.readers.selfie.adapter import WEIGHTS_FILE, Adapter
from workspacebench.readers.selfie.options import FIT_OPTIONS, SelfieOptions
from workspacebench.readers.selfie.reading import Selfie
from workspacebench.subject.model import Subject

SHIPPED = Path(__file__).parent / "fitted"
"""A folder for each reference model, as `wsb fit selfie` writes it."""


class SelfieFactory(ReaderFactory[SelfieOptions]):
    options_type = SelfieOptions
    needs_gradients = True
    bare_fit_minutes = math.inf  # the fit times its first batch, and says how long it will take

    def load(self, subject: Subject, source: Path, settings: ReaderSettings) -> LoadedReader:
        options, path = self.options(settings), _adapter_file(source)
        described = {"phrases": str(options.phrases), "weights": file_hash(path)}
        if path.name == WEIGHTS_FILE:
            adapter = Adapter.load(path, subject, options.any_model)
            reader = Selfie(subject, adapter, options.phrases)
            layers = tuple(adapter.layers.tolist())
            return LoadedReader(self.name, reader, prose=True, layers=layers, settings=described)
        checkpoint = published.read_checkpoint(path, subject, options)
        described["seed"] = str(settings.seed)
        if checkpoint.means:
            described["means"] = file_hash(path.with_name(published.MEANS_FILE))
        sampler = published.PublishedSelfie(subject, checkpoint, options.phrases, settings.seed)
        return LoadedReader(
            self.name, sampler, prose=True, layers=checkpoint.layers, settings=described
        )

    def fit(self, subject: Subject, out: Path, settings: ReaderSettings) -> dict[str, Any]:
        return fitting.fit(subject, out, settings, self.options(settings))

    def check(self, subject: Subject, source: Path | None, settings: ReaderSettings) -> Layers:
        if source is None:
            return None
        options, path = self.options(settings), _adapter_file(source)
        if path.name == WEIGHTS_FILE:
            return tuple(Adapter.load(path, subject, options.any_model).layers.tolist())
        return published.read_checkpoint(path, subject, options).layers

    def check_fit(self, subject: Subject, settings: ReaderSettings) -> Layers:
        return settings.layers_of(subject.depth)

    def checkpoint_files(
        self, listing: Sequence[str], subject: Subject, settings: ReaderSettings
    ) -> list[str]:
        return [name for name in (*_adapters_in(listing), published.MEANS_FILE) if name in listing]

    def published(self, subject: Subject, settings: ReaderSettings) -> Path | None:
        """The adapter that ships for these very weights, unless the settings ask for another."""
        asks_for_a_fit = settings.corpus or FIT_OPTIONS & settings.options.keys()
        if asks_for_a_fit or subject.is_weightless:
            return None
        # Only one family is read at the last block, which is not worth a new fit.
        wanted = set(settings.layers) - {subject.depth - 1} or set(settings.layers)
        for folder in sorted(SHIPPED.glob("*")):
            record = read_fit(folder)
            if wanted <= set(record["layers"]) and record["portable_hash"] == subject.portable_hash:
                return folder
        return None

    def fit_key(self, subject: Subject, settings: ReaderSettings) -> object:
        own = self.options(settings).model_dump(include=FIT_OPTIONS)
        return settings.layers_of(subject.depth), own


def _adapters_in(listing: Sequence[str]) -> list[str]:
    """Our own, or else the usual published one, or else all that might be adapters."""
    for name in (WEIGHTS_FILE, published.USUAL_FILE):
        if name in listing:
            return [name]
    weights = [name for name in listing if name.endswith((".safetensors", ".pt"))]
    return [name for name in weights if name != published.MEANS_FILE]


def _adapter_file(source: Path) -> Path:
    if not source.is_dir():
        return source
    found = _adapters_in(files_under(source))
    if len(found) != 1:
        what = (
            f"several adapters; name one of {', '.join(found)}" if found else f"no {WEIGHTS_FILE}"
        )
        raise InputError(f"{source}: it holds {what}")
    return source / found[0]
