"""The readers by name, and what a `--reader` spec means. It imports no torch."""

import re
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal

from workspacebench.core.errors import InputError, unknown

ENTRY_POINT_GROUP = "workspacebench.readers"
GENERATIVE = ("nla", "nla-sft", "oracle", "oracle-sft")
SHARED_FITS = ("jlens", "rlens", *GENERATIVE)
"""Under `torchrun`, all workers take part in one such fit. Any other is one worker's."""
_HUB_REPO = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*(/.+)?")
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors", ".npz", ".json")


@dataclass(frozen=True)
class Entry:
    about: str
    kind: Literal["tokens", "samples"]
    fits: bool
    module: str
    """It has what `readers.base` lists."""


READERS: dict[str, Entry] = {
    "logit": Entry(
        "The model's own final norm and unembedding.",
        "tokens",
        False,
        "workspacebench.readers.logit",
    ),
    "tuned": Entry(
        "The logit lens after an affine map per layer, trained to predict the model's output.",
        "tokens",
        True,
        "workspacebench.readers.tuned",
    ),
    "jlens": Entry(
        "The logit lens after the mean Jacobian from the layer to the last block.",
        "tokens",
        True,
        "workspacebench.readers.jlens",
    ),
    "rlens": Entry(
        "The J-lens with relevance-propagation rules in the backward pass.",
        "tokens",
        True,
        "workspacebench.readers.rlens",
    ),
    "template": Entry(
        "The words and phrases whose whitened mean activation is nearest.",
        "tokens",
        True,
        "workspacebench.readers.template",
    ),
    "sae": Entry(
        "The labels of a sparse autoencoder's strongest features.",
        "tokens",
        True,
        "workspacebench.readers.sae",
    ),
    "patchscopes": Entry(
        "What the model writes when the vector is patched into another prompt.",
        "samples",
        True,
        "workspacebench.readers.patchscopes",
    ),
    "nla": Entry(
        "An explanation from which a second network can rebuild the vector.",
        "samples",
        True,
        "workspacebench.readers.nla",
    ),
    "nla-sft": Entry(
        "The NLA as it is before reinforcement learning.",
        "samples",
        True,
        "workspacebench.readers.nla_sft",
    ),
    "oracle": Entry(
        "Phrases whose reconstructions add up to the vector.",
        "samples",
        True,
        "workspacebench.readers.oracle",
    ),
    "oracle-sft": Entry(
        "The Oracle Lens as it is before reinforcement learning.",
        "samples",
        True,
        "workspacebench.readers.oracle_sft",
    ),
}


@dataclass(frozen=True)
class BuiltIn:
    name: str
    source: Path | str | None = None
    """A checkpoint: a path, or `owner/repository[/path/in/it]` on the Hub."""


@dataclass(frozen=True)
class InFile:
    path: Path
    attribute: str


def plugins() -> dict[str, EntryPoint]:
    """The readers that other installed packages offer."""
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def parse_spec(spec: str) -> BuiltIn | InFile | EntryPoint:
    name, at, source = spec.partition("@")
    if name in READERS:
        return BuiltIn(name, _source(spec, source) if at else None)
    if spec.endswith(".py") or spec.rpartition(":")[0].endswith(".py"):
        return _in_file(spec)
    installed = plugins()
    if name not in installed:
        raise unknown("reader", name, [*READERS, *installed])
    if at:
        raise InputError(f"reader {spec!r}: only a built-in reader takes a checkpoint after @")
    return installed[name]


def check_spec(spec: str) -> None:
    """Raise for a bad name or a missing file, so that no model is loaded in vain."""
    parse_spec(spec)


def _source(spec: str, source: str) -> Path | str:
    if not source:
        raise InputError(f"reader {spec!r}: give a path or a Hub repository after the @")
    path = Path(source).expanduser()
    if path.exists():
        return path
    parts = source.split("/")
    on_hub = _HUB_REPO.fullmatch(source) and not parts[1].endswith(_FILE_SUFFIXES)
    if not on_hub or Path(parts[0]).is_dir():
        raise InputError(f"reader {spec!r}: there is no file or folder {source}")
    return source


def _in_file(spec: str) -> InFile:
    file, _, attribute = spec.rpartition(":")
    if not file.endswith(".py") or not attribute.isidentifier():
        raise InputError(f"reader {spec!r}: name the class after the file, as in my.py:MyReader")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"reader {spec!r}: there is no file {file}")
    return InFile(path, attribute)
