"""Opening, fitting and calling any reader."""

import importlib
import logging
import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from workspacebench.core import workers
from workspacebench.core.errors import InputError, StoppedEarly, unknown
from workspacebench.core.readouts import Reader, Readout
from workspacebench.core.seeds import digest, seed_for
from workspacebench.readers import checkpoints
from workspacebench.readers.base import Opened, ReaderOptions, Settings, parse_options
from workspacebench.readers.catalog import READERS, SHARED_FITS, BuiltIn, parse_spec
from workspacebench.readers.own import describe, folder_name, open_own
from workspacebench.store.files import cache_dir, open_text, write_json
from workspacebench.subject.memory import is_out_of_memory
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_QUICK_FIT_FLOPS = {"cpu": 6e13, "mps": 1e15, "cuda": 5e16}
"""About ten minutes of work."""
_BATCH = {False: 256, True: 32}
"""Cells a call, by whether the reader writes prose."""
_LIBRARIES = ("workspacebench", "torch", "transformers")


def open_reader(spec: str | Reader, subject: Subject, settings: Settings) -> Opened:
    parsed = parse_spec(spec) if isinstance(spec, str) else spec
    settings.layers_of(subject.depth)
    if not isinstance(parsed, BuiltIn):
        return open_own(parsed, subject, _addressed(settings, ""))
    name, source = parsed.name, parsed.source
    module, settings = _module(name), _addressed(settings, name)
    if source is None:
        path = _default_checkpoint(name, module, subject, settings)
        return replace(_load(name, module, subject, path, settings), name=name)
    path = _fetch(source, module, subject, settings) if isinstance(source, str) else source
    whole = source if isinstance(source, str) else str(source.resolve())
    stem = folder_name(Path(whole).name)[:40]
    label = "-".join([name, *([] if stem in name.split("-") else [stem]), digest(whole)[:6]])
    return replace(_load(name, module, subject, path, settings), name=label)


def _module(name: str) -> Any:
    module = importlib.import_module(READERS[name].module)
    return getattr(module, "READER", module)


def _addressed(settings: Settings, name: str) -> Settings:
    """With only the options that are for every reader, or that `name.` marks for this one."""
    options = {key: value for key, value in settings.options.items() if "." not in key}
    for key, value in settings.options.items():
        reader, dot, option = key.partition(".")
        if dot and reader not in READERS:
            raise unknown(f"reader in the option {key}:", reader, READERS)
        if dot and reader == name:
            options[option] = value
    return replace(settings, options=options)


def _load(
    name: str, module: Any, subject: Subject, path: Path | None, settings: Settings
) -> Opened:
    record = checkpoints.read_fit(path) if path else {}
    if path and record:
        if record.get("reader") != name:
            raise InputError(f"{path}: it holds a fit of {record.get('reader')}, not of {name}")
        shared = {k: v for k, v in settings.options.items() if k in ReaderOptions.model_fields}
        options = parse_options(ReaderOptions, Settings(options=shared), name)
        if not options.any_model:
            checkpoints.check_model(subject, path, options)
    opened: Opened = module.load(subject, path, settings)
    return opened


def _fetch(source: str, module: Any, subject: Subject, settings: Settings) -> Path:
    if not hasattr(module, "hub_files"):
        raise InputError(f"there is no file or folder {source}")
    return checkpoints.fetch(source, lambda listing: module.hub_files(listing, subject, settings))


def _default_checkpoint(
    name: str, module: Any, subject: Subject, settings: Settings
) -> Path | None:
    if not READERS[name].fits or not getattr(module, "NEEDS_FIT", True):
        return None
    if hasattr(module, "published") and (source := module.published(subject, settings)):
        fetched = None
        try:
            fetched = _fetch(source, module, subject, settings)
        except InputError as error:
            logger.warning("Fitting %s in place of the published one: %s", name, error)
        if all(workers.current().gather(fetched)):
            return fetched
    own = (settings.layers_of(subject.depth), dict(settings.options))
    own = module.fit_key(subject, settings) if hasattr(module, "fit_key") else own
    key = digest(
        checkpoints.FIT_FORMAT,
        subject.fingerprint,
        own,
        settings.seed,
        settings.minutes,
        _corpus_hash(settings),
    )
    out = cache_dir() / "readers" / f"{name}-{key}"
    is_fitted = partial(workers.current().agreed, (out / checkpoints.FIT_FILE).exists)
    if not is_fitted():
        flops = module.fit_flops(subject, settings) if hasattr(module, "fit_flops") else math.inf
        if settings.minutes is None and flops > _QUICK_FIT_FLOPS.get(subject.device.type, 0):
            raise InputError(
                f"{name} has to be fitted on {subject.name} first, which takes a while. Run `wsb"
                f" fit {name} --model {shlex.quote(subject.name)} --out fits/{name} --minutes 15`,"
                f" then use --reader {name}@fits/{name}"
            )
        with _lock(out, waits=True):  # a second run waits for the first one's fit
            if not is_fitted():
                logger.info("Fitting %s on %s, once; it is kept in %s", name, subject.name, out)
                _fit(name, subject, out, settings)
    return out


def _corpus_hash(settings: Settings) -> str | None:
    if settings.corpus is None:
        return None
    with open_text(settings.corpus):  # for its errors
        return checkpoints.file_hash(settings.corpus)


def _lock(out: Path, waits: bool) -> AbstractContextManager[object]:
    if not workers.current().first:  # the first holds it for them all
        return nullcontext()
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from error
    return FileLock(out / ".lock", blocking=waits)


def fit_reader(name: str, subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    """Write the weights and fit.json into `out`, and give what fit.json holds."""
    fitting = [key for key, entry in READERS.items() if entry.fits]
    if name not in fitting:
        parse_spec(name)
        raise InputError(f"{name} has nothing to fit; choose from {', '.join(fitting)}")
    settings.layers_of(subject.depth)
    earlier = checkpoints.read_fit(out) if out.is_dir() else {}
    if earlier and (earlier.get("reader"), earlier.get("unembed_hash")) != (
        name,
        subject.unembed_hash,
    ):
        what = f"{earlier.get('reader')} on {earlier.get('model')}"
        raise InputError(f"{out}: it holds a fit of {what}; choose another folder")
    try:
        with _lock(out, waits=False):
            return _fit(name, subject, out, _addressed(settings, name))
    except Timeout as error:
        raise InputError(f"{out}: another fit is running in this folder") from error


def _fit(name: str, subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    """Only the first worker writes to `out`, and all get its record once it has."""
    team, fit = workers.current(), partial(_recorded_fit, name, subject, settings)
    if name not in SHARED_FITS:
        return team.agreed(partial(fit, out))
    with TemporaryDirectory() as scratch:
        return team.sent(fit(out if team.first else Path(scratch)))


def _recorded_fit(name: str, subject: Subject, settings: Settings, out: Path) -> dict[str, Any]:
    if settings.minutes is not None and not 0 < settings.minutes < math.inf:
        raise InputError(f"--minutes must be above 0, not {settings.minutes}")
    began, corpus_hash = time.monotonic(), _corpus_hash(settings)
    own = _module(name).fit(subject, out, settings)
    source = {"source": str(settings.corpus or "the model's own samples"), "file": corpus_hash}
    record = {
        "format": checkpoints.FIT_FORMAT,
        "reader": name,
        "model": subject.name,
        "revision": subject.revision,
        "unembed_hash": subject.unembed_hash,
        "device": str(subject.device),
        "dtype": str(subject.dtype).removeprefix("torch."),
        "versions": {library: version(library) for library in _LIBRARIES},
        "settings": {"seed": settings.seed, "minutes": settings.minutes, **settings.options},
        "seconds": round(time.monotonic() - began, 1),
        **own,
        "corpus": source | own.get("corpus", {}),
    }
    write_json(out / checkpoints.FIT_FILE, record)
    return checkpoints.read_fit(out)


def read_cells(opened: Opened, vectors: Tensor, layer: int, cells: Sequence[str]) -> list[Readout]:
    """A readout for each row of `vectors` [n, d_model]. `cells` name the rows, for errors."""
    if opened.layers is not None and layer not in opened.layers:
        known = ", ".join(map(str, opened.layers))
        raise InputError(f"reader {opened.name} cannot read layer {layer}; it has {known}")

    def read(rows: Sequence[int]) -> list[Readout]:
        batch, labels = vectors[list(rows)], [cells[row] for row in rows]
        try:
            return _read_batch(opened, batch, layer, labels)
        except InputError:
            for row in range(len(labels) if len(labels) > 1 else 0):  # to name the very cell
                _read_batch(opened, batch[row : row + 1], layer, labels[row : row + 1])
            raise

    rows, size = range(len(cells)), _BATCH[opened.prose]
    batches = (rows[start : start + size] for start in rows[::size])
    return [readout for batch in batches for readout in opened.halving.run(batch, read)]


def _read_batch(opened: Opened, vectors: Tensor, layer: int, cells: Sequence[str]) -> list[Readout]:
    def fault(cell: str, cause: str) -> InputError:
        return InputError(f"reader {opened.name}, at {cell} (layer {layer}): {cause}")

    where = cells[0] + (f" and {len(cells) - 1} more" if cells[1:] else "")
    try:
        # Seeded, for a reader that samples; on a copy, for one that works in place.
        with torch.no_grad(), torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed_for(opened.settings.get("seed"), layer, list(cells)))
            given: Any = opened.reader.read(vectors.clone(), layer)
            given = list(given) if hasattr(given, "__next__") else given
    except StoppedEarly:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        raise fault(where, f"it raised {describe(error)}") from error
    if isinstance(given, Readout) or not isinstance(given, list | tuple):
        raise fault(where, f"it returned a {type(given).__name__}, not a list of readouts")
    if len(given) != len(cells):
        raise fault(where, f"it returned {len(given)} readouts for {len(cells)} vectors")
    pairs = zip(given, cells, strict=True)
    return [_checked(readout, partial(fault, cell)) for readout, cell in pairs]


def _checked(readout: object, fault: Callable[[str], InputError]) -> Readout:
    if isinstance(readout, str):
        return Readout(samples=(readout,))
    if not isinstance(readout, Readout):
        raise fault(f"a readout is a string or a Readout, not a {type(readout).__name__}")
    if (readout.samples is None) == (readout.tokens is None):
        raise fault("a Readout has either `samples` or `tokens`")
    texts: Any = readout.samples if readout.tokens is None else readout.tokens
    texts = (texts,) if isinstance(texts, str) else texts
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise fault("`samples` and `tokens` hold strings")
    if readout.tokens is None:
        return Readout(samples=tuple(texts))
    if readout.scores is None:
        return Readout(tokens=tuple(texts))
    try:
        scores = tuple(map(float, readout.scores))
    except (TypeError, ValueError) as error:
        raise fault("`scores` holds numbers") from error
    if len(scores) != len(texts):
        raise fault(f"it gave {len(scores)} scores for {len(texts)} tokens")
    if not all(map(math.isfinite, scores)):
        raise fault("its scores are not finite")
    return Readout(tokens=tuple(texts), scores=scores)
