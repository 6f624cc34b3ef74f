"""The user's own reader: a class in a file, an entry point, or an object."""

import importlib.machinery
import importlib.util
import inspect
import operator
import re
import secrets
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from workspacebench.core.errors import BenchError, InputError, unknown
from workspacebench.core.readouts import Reader
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Opened, Settings, checked_layer
from workspacebench.readers.catalog import InFile
from workspacebench.readers.checkpoints import file_hash
from workspacebench.subject.model import Subject

_IMPORTED = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:80] or "reader"


def describe(error: BaseException) -> str:
    """One line: what was raised, and where."""
    message = str(error).strip().partition("\n")[0]
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    last = None if isinstance(error, SyntaxError) or not outside else outside[-1]
    place = f" ({Path(last.filename).name}:{last.lineno})" if last else ""
    return f"{type(error).__name__}{': ' if message else ''}{message}{place}"


@contextmanager
def _blaming(name: str, doing: str) -> Iterator[None]:
    try:
        yield
    except BenchError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"reader {name}: {doing} raised {describe(error)}") from error


def _own_name(spec: InFile | EntryPoint | Reader) -> str:
    if isinstance(spec, InFile):
        return folder_name(f"{spec.path.stem}.{spec.attribute}")
    return folder_name(str(getattr(spec, "name", None) or type(spec).__name__))


def open_own(spec: InFile | EntryPoint | Reader, subject: Subject, settings: Settings) -> Opened:
    name = _own_name(spec)
    if settings.options:
        key = next(iter(settings.options))
        raise InputError(f"reader {name} takes no options; for another's, write READER.{key}")
    found: Any = spec
    source = ""
    with _blaming(name, "loading it"):
        if isinstance(spec, InFile):
            found, source = _import(spec)
        elif isinstance(spec, EntryPoint):
            found = spec.load()
            file = Path(str(sys.modules[spec.module].__file__))
            source = digest(file_hash(file), spec.dist and spec.dist.version)
    with _blaming(name, "building it"):
        reader = _build(found, subject) if inspect.isclass(found) else found
    if not callable(getattr(reader, "read", None)):
        raise InputError(f"reader {name}: it has no method read(vectors, layer)")
    # An object may have changed in ways that no source shows, so it is never taken for known.
    fingerprint = getattr(reader, "fingerprint", None) or ("" if source else secrets.token_hex(8))
    return Opened(
        name,
        reader,
        prose=getattr(reader, "prose", False) is True,
        layers=_layers(getattr(reader, "layers", None), name, subject.depth),
        settings={"source": source, "fingerprint": str(fingerprint), "seed": str(settings.seed)},
    )


def _layers(given: object, name: str, depth: int) -> tuple[int, ...] | None:
    """None unless they are whole numbers: a network's `layers` are often its own parts."""
    try:
        layers = sorted(map(operator.index, given)) if isinstance(given, Collection) else []
    except TypeError:
        return None
    try:
        return tuple(checked_layer(layer, depth) for layer in layers) or None
    except InputError as error:
        raise InputError(f"reader {name}: in its `layers`, {error}") from error


def _import(spec: InFile) -> tuple[Any, str]:
    """The class, and a hash of its file and of the modules beside it that are in use."""
    path = spec.path.resolve()
    name = f"_wsb_reader_{digest(str(path))}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Compiled from the text: cached bytecode would miss a same-size edit within one second.
    text = path.read_bytes()
    exec(compile(text, str(path), "exec"), vars(module))
    if not hasattr(module, spec.attribute):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise unknown(f"class in {spec.path}:", spec.attribute, classes)
    used = {*sys.modules, *map(bytes.decode, _IMPORTED.findall(text))}  # a method may import too
    beside = (file for file in path.parent.glob("*.py") if file.stem in used)
    return getattr(module, spec.attribute), file_hash(*sorted({path, *beside}))


def _build(reader_class: Any, subject: Subject) -> Any:
    offered = {"model": subject.model, "tokenizer": subject.tokenizer}
    asked = inspect.signature(reader_class).parameters
    return reader_class(**{key: value for key, value in offered.items() if key in asked})
