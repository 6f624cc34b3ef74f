"""Opening any reader from its spec, and checking a spec before the model's weights load."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.readers import hub
from workspacebench.readers.base import LoadedReader, ReaderSettings, require_layers
from workspacebench.readers.calling import read_cells
from workspacebench.readers.catalog import READERS, BuiltIn
from workspacebench.readers.centring import centred
from workspacebench.readers.checkpoints import read_fit
from workspacebench.readers.default_fits import PlacedSubject, check_default_fit, default_fit
from workspacebench.readers.factory import Layers, ReaderFactory, factory_for
from workspacebench.readers.fits import (
    check_files,
    check_fit,
    check_settings,
    fit_reader,
    has_other_shape,
)
from workspacebench.readers.labels import ReaderSpec, labelled
from workspacebench.readers.lens import TokenLensOptions
from workspacebench.readers.own import check_own, open_own
from workspacebench.readers.provenance import FittedOn, check_model
from workspacebench.subject.model import Subject

__all__ = ["check_fit", "check_reader", "fit_reader", "open_reader", "read_cells"]

logger = logging.getLogger(__name__)


def open_reader(spec: ReaderSpec, subject: Subject, settings: ReaderSettings) -> LoadedReader:
    """A reader from its name, `name@checkpoint`, `file.py:Class`, or the user's object."""
    given = labelled(spec)
    parsed, settings = given.parsed, settings.for_reader(given.prefix)
    settings.layers_of(subject.depth)
    if isinstance(parsed, BuiltIn):
        opened = _open_built_in(parsed, subject, settings)
    else:
        opened = open_own(given.name, parsed, subject, settings)
    opened = replace(opened, prose_batch=subject.limits.rows)
    recorded = {}
    if is_relabelled := given.name != given.default_name:
        # The label may later be given to another reader, whose settings could be just the same.
        recorded["reader"] = given.default_name
    if is_relabelled or not opened.built_in:  # a built-in reader's own settings cover its options
        recorded |= {f"opt.{key}": value for key, value in sorted(settings.options.items())}
    return replace(opened, name=given.name, settings={**recorded, **opened.settings})


def _open_built_in(spec: BuiltIn, subject: Subject, settings: ReaderSettings) -> LoadedReader:
    name, factory = spec.name, factory_for(spec.name)
    source = spec.source or _only_source(factory, subject, settings)
    if source is not None:
        path = _fetch(factory, subject, source, settings) if isinstance(source, str) else source
        opened = _load(factory, subject, path, settings)
    elif READERS[name].fit == "required":
        opened = _load(factory, subject, _default_checkpoint(factory, subject, settings), settings)
    else:
        opened = factory.build(subject, settings)
    options = factory.options(settings)
    if isinstance(options, TokenLensOptions) and options.centre:
        opened = centred(opened, subject, settings)
    return replace(opened, built_in=name)


def check_reader(
    spec: ReaderSpec,
    subject: Subject,
    settings: ReaderSettings,
    device: torch.device,
    must_read: Sequence[int] = (),
) -> None:
    """Raise what `open_reader` would, as far as that is known with no weights and no download.

    `subject` may lack weights, and `device` is where it will run. `must_read` are layers that the
    user named, which it is an error for the reader to lack.
    """
    given = labelled(spec)
    parsed, settings = given.parsed, settings.for_reader(given.prefix)
    check_settings(subject, settings)
    if not isinstance(parsed, BuiltIn):
        check_own(given.name, parsed, subject, settings, must_read)
        return
    name, factory = parsed.name, factory_for(parsed.name)
    source = parsed.source or _only_source(factory, subject, settings)
    factory.options(settings)
    layers: Layers = None
    with _quietly():
        if isinstance(source, Path):
            _check_record(factory, subject, source, settings)
            layers = factory.check(subject, source, settings)
            _check_recorded_files(factory, subject, source, settings)
        elif source is None and READERS[name].fit != "required":
            layers = factory.check(subject, None, settings)
        elif source is None and not _published(factory, subject, settings):
            placed = PlacedSubject(subject, device)
            layers = factory.check_fit(placed, settings)
            check_default_fit(factory, placed, settings)
    require_layers(given.name, layers, must_read)


@contextmanager
def _quietly() -> Iterator[None]:
    """Drop the readers' warnings, since opening them gives the same ones again."""
    package = logging.getLogger(__package__)
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def _load(
    factory: ReaderFactory[Any], subject: Subject, path: Path, settings: ReaderSettings
) -> LoadedReader:
    _check_record(factory, subject, path, settings)
    opened = factory.load(subject, path, settings)
    # Last, because a loader's own error says more about what is wrong with a file.
    _check_recorded_files(factory, subject, path, settings)
    return opened


def _check_record(
    factory: ReaderFactory[Any], subject: Subject, path: Path, settings: ReaderSettings
) -> None:
    """Refuse a checkpoint whose fit.json is of another reader or another model."""
    if not (record := read_fit(path)):
        return
    if record["reader"] != factory.name:
        raise InputError(f"{path}: it holds a fit of {record['reader']}, not of {factory.name}")
    if factory.options(settings).any_model:
        return
    if has_other_shape(record, subject):
        raise InputError(
            f"{path}: it was fitted on {record.get('model')}, with {record.get('depth')} layers of"
            f" width {record.get('width')}; {subject.name} has {subject.depth} of {subject.width}"
        )
    if (fitted_on := FittedOn.from_record(record)).is_other_than(subject):
        check_model(subject, path, fitted_on, any_model=False)


def _check_recorded_files(
    factory: ReaderFactory[Any], subject: Subject, path: Path, settings: ReaderSettings
) -> None:
    if not (hashes := read_fit(path).get("files")):
        return
    if path.is_dir():
        needed = factory.checkpoint_files(list(hashes), subject, settings)
        check_files(path, {name: hashes[name] for name in needed if name in hashes})
    elif path.name in hashes:
        check_files(path.parent, hashes)


def _fetch(
    factory: ReaderFactory[Any], subject: Subject, source: str, settings: ReaderSettings
) -> Path:
    return hub.fetch(source, lambda listing: factory.checkpoint_files(listing, subject, settings))


def _published(
    factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings
) -> Path | str | None:
    """A model with an adapter may keep its base's name, but the published fits are of the base."""
    return None if subject.has_adapter else factory.published(subject, settings)


def _only_source(
    factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings
) -> Path | str | None:
    """For the bare name of a reader that cannot be fitted here: its published checkpoint."""
    name = factory.name
    if READERS[name].fit != "elsewhere":
        return None
    if source := _published(factory, subject, settings):
        return source
    raise InputError(
        f"{name} cannot be fitted here, and no published one is known for {subject.name};"
        f" name a checkpoint, as in --reader {name}@PATH"
    )


def _default_checkpoint(
    factory: ReaderFactory[Any], subject: Subject, settings: ReaderSettings
) -> Path:
    """For a bare name: the published checkpoint for this model, or else a cached fit."""
    check_settings(subject, settings)
    source = _published(factory, subject, settings)
    if isinstance(source, Path):
        return source
    if source:
        fetched = None
        try:
            fetched = _fetch(factory, subject, source, settings)
        except InputError as error:
            logger.warning("Fitting %s in place of the published one: %s", factory.name, error)
        all_have_it = all(workers.current().gather(fetched))
        if fetched and all_have_it:
            return fetched
    return default_fit(factory, subject, settings)
