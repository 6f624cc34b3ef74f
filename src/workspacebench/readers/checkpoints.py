"""Reading and writing readers' weights. Loading never runs pickled code."""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from workspacebench.core.errors import InputError, nearest
from workspacebench.store.files import read_json, replacing

FIT_FORMAT = 1
FIT_FILE = "fit.json"
_LARGE_BYTES = 1 << 28
"""A run asks for a checkpoint's hash four times, and a 27B lens has 3 GB, so a large file's is
remembered. A small file could be rewritten within one tick of the file system's clock."""


def load_tensors(path: Path) -> dict[Any, Any]:
    """A `.safetensors`, `.npz` or `torch.save` file, on the CPU. A bare tensor has the key ""."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    try:
        if path.suffix == ".safetensors":
            return dict(safetensors.torch.load_file(path))
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return {name: torch.from_numpy(arrays[name]) for name in arrays.files}
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format has its own errors, with no common base
        raise InputError(f"{path}: {_why_unreadable(path, error)}") from error
    if not isinstance(loaded, Mapping | Tensor):
        raise InputError(f"{path}: it holds a {type(loaded).__name__}, not named tensors")
    return {"": loaded} if isinstance(loaded, Tensor) else dict(loaded)


def read_metadata(path: Path) -> dict[str, str]:
    """The header of a file that `load_tensors` has read. Only safetensors has one."""
    if path.suffix != ".safetensors":
        return {}
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata() or {}


def _why_unreadable(path: Path, error: Exception) -> str:
    if isinstance(error, PermissionError):
        return "permission denied"
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            return "it is a Git LFS pointer, not the weights; run `git lfs pull`"
    text = str(error)
    if (isinstance(error, pickle.UnpicklingError) and "GLOBAL" in text) or "Object arrays" in text:
        return "it holds pickled code, which is never run; save it as plain tensors"
    return "it is cut off, damaged or not a checkpoint"


def save_tensors(path: Path, content: Any, metadata: dict[str, str] | None = None) -> None:
    """Atomically; as safetensors if the name says so, else with `torch.save`."""
    with replacing(path) as scratch:
        if path.suffix == ".safetensors":
            scratch.touch()
            usual = scratch.stat().st_mode
            safetensors.torch.save_file(content, scratch, metadata)
            if scratch.stat().st_mode != usual:  # safetensors makes its files private to the owner
                scratch.chmod(usual)
        else:
            with scratch.open("wb") as file:  # given a name, torch would store it in the file
                torch.save(content, file)


def take(
    content: Mapping[Any, Any], key: object, shape: Sequence[int | None], where: Path
) -> Tensor:
    """The finite tensor `content[key]`, in its own dtype. None in `shape` is any size."""
    if key not in content:
        near = nearest(str(key), map(str, content))
        raise InputError(f"{where}: it has no tensor {key!r}{f' (it has {near})' if near else ''}")
    tensor = content[key]
    if not isinstance(tensor, Tensor):
        raise InputError(f"{where}: {key!r} is a {type(tensor).__name__}, not a tensor")
    sizes = zip(tensor.shape, shape, strict=False)
    if tensor.ndim != len(shape) or any(want not in (size, None) for size, want in sizes):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{where}: {key!r} has shape {list(tensor.shape)}, not [{wanted}]")
    if not tensor.isfinite().all():
        raise InputError(f"{where}: {key!r} holds inf or NaN")
    return tensor.detach()


def file_hash(*paths: Path) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        status = path.stat()
        if status.st_size < _LARGE_BYTES:
            hasher.update(_sha256(path))
        else:
            version = status.st_ino, status.st_size, status.st_ctime_ns
            hasher.update(_remembered_sha256(path.resolve(), version))
    return hasher.hexdigest()[:16]


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@cache
def _remembered_sha256(path: Path, _version: tuple[int, int, int]) -> bytes:
    return _sha256(path)


def folder_stamp(source: Path | str) -> list[tuple[str, int, int]]:
    """The name, size and time of a local file, or of a folder's files. Empty for a Hub name.

    It shows that a large input of a fit has changed, and costs no reading of it.
    """
    path = Path(source)
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    found = [(file.name, file.stat()) for file in files if file.is_file()]
    return [(name, status.st_size, status.st_mtime_ns) for name, status in found]


def files_under(folder: Path) -> list[str]:
    """Relative paths, as in a Hub listing, so that one rule picks a checkpoint from either."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def read_fit(source: Path) -> dict[str, Any]:
    """The fit.json in the folder `source`, or beside the file. Empty where there is none."""
    path = (source if source.is_dir() else source.parent) / FIT_FILE
    if not path.is_file():
        return {}
    record = read_json(path)
    if not isinstance(record, dict) or record.get("format") != FIT_FORMAT:
        raise InputError(f"{path}: not the record of a fit in format {FIT_FORMAT}")
    if not isinstance(record.get("reader"), str):
        raise InputError(f"{path}: it does not say which reader was fitted")
    if not isinstance(record.get("files", {}), dict):
        raise InputError(f"{path}: `files` is not an object of names and hashes")
    return record
