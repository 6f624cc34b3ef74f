"""Reading and writing readers' weights. Loading never runs pickled code."""

import hashlib
import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from huggingface_hub import HfApi, constants, hf_hub_download, scan_cache_dir
from huggingface_hub.errors import CacheNotFound
from torch import Tensor

from workspacebench.core.errors import InputError, nearest
from workspacebench.readers.base import ReaderOptions
from workspacebench.store.files import read_json, replacing
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
FIT_FORMAT = 1
FIT_FILE = "fit.json"
_BESIDE_WEIGHTS = (FIT_FILE, "config.json", "cfg.json", "labels.jsonl")
"""Fetched with a file that is named by itself, since they change how it reads."""
_REPO_TYPES = {"spaces": "space", "datasets": "dataset"}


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
            safetensors.torch.save_file(content, scratch, metadata)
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
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:16]


def files_under(folder: Path) -> list[str]:
    """As a Hub listing names them, so that one rule picks a checkpoint from either."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def read_fit(source: Path) -> dict[str, Any]:
    """The fit.json in the folder `source`, or beside the file. Empty where there is none."""
    path = (source if source.is_dir() else source.parent) / FIT_FILE
    if not path.is_file():
        return {}
    record = read_json(path)
    if not isinstance(record, dict) or record.get("format") != FIT_FORMAT:
        raise InputError(f"{path}: not the record of a fit in format {FIT_FORMAT}")
    return record


def short_name(model: str) -> str:
    """`Qwen/Qwen3-8B` and `/weights/qwen3-8b/` are the same name."""
    parts = model.replace("\\", "/").rstrip("/").split("/")
    if parts[-2:-1] == ["snapshots"] and len(parts) > 2:  # a folder of the Hub's cache
        return parts[-3].rpartition("--")[2].lower()
    return parts[-1].lower()


def check_model(
    subject: Subject,
    source: Path,
    options: ReaderOptions,
    name: object = None,
    unembed_hash: object = None,
) -> None:
    """Refuse another model's checkpoint, by what the file says, else by the fit.json beside it."""
    if not name and not unembed_hash:
        record = read_fit(source)
        name, unembed_hash = record.get("model"), record.get("unembed_hash")
    if unembed_hash:
        same = unembed_hash == subject.unembed_hash
    elif name:
        same = short_name(str(name)) == short_name(subject.name)
    else:
        logger.warning("%s names no model; make sure that it is for %s", source, subject.name)
        return
    if same:
        return
    other = f"other weights of {name}" if name == subject.name else name or "another model"
    if not options.any_model:
        raise InputError(
            f"{source}: it was fitted on {other}, not on {subject.name}"
            " (the option any_model=true reads with it all the same)"
        )
    logger.warning("Reading %s with %s, which was fitted on %s", subject.name, source, other)


def fetch(source: str, choose: Callable[[list[str]], Sequence[str]]) -> Path:
    """Download part of `[spaces/|datasets/]owner/repository[/path]`, and give its local path.

    `choose` gets the names of the files under the path, relative to it, and picks those to fetch.
    """
    parts = source.strip("/").split("/")
    kind = _REPO_TYPES[parts.pop(0)] if parts[0] in _REPO_TYPES and parts[2:] else "model"
    repo, inside = "/".join(parts[:2]), "/".join(parts[2:])
    listing = _listing(repo, kind)
    if inside in listing:
        folder = inside[: inside.rfind("/") + 1]
        siblings = (f"{folder}{name}" for name in _BESIDE_WEIGHTS)
        wanted = [inside, *(name for name in siblings if name in listing)]
    else:
        folder = f"{inside}/" if inside else ""
        under = [name.removeprefix(folder) for name in listing if name.startswith(folder)]
        wanted = [folder + name for name in (choose(under) if under else ())]
        if not wanted:
            raise InputError(f"{source}: it holds no checkpoint for this reader and model")
        wanted += [folder + FIT_FILE] if FIT_FILE in under else []
    try:
        paths = [Path(hf_hub_download(repo, name, repo_type=kind)) for name in wanted]
    except Exception as error:  # the Hub's, the HTTP client's and the disk's
        raise InputError(f"{source}: the download failed ({type(error).__name__})") from error
    return paths[0].parents[wanted[0].count("/")] / inside


def _listing(repo: str, kind: str) -> list[str]:
    """The repository's files; those in the cache, if the Hub does not answer."""
    try:
        return HfApi().list_repo_files(repo, repo_type=kind)
    except Exception as error:  # the Hub's and the HTTP client's
        try:
            repos = scan_cache_dir(constants.HF_HUB_CACHE).repos
        except CacheNotFound:
            repos = frozenset()
        for cached in repos:
            if (cached.repo_id, cached.repo_type) == (repo, kind) and "main" in cached.refs:
                main = cached.refs["main"]
                return [f.file_path.relative_to(main.snapshot_path).as_posix() for f in main.files]
        raise InputError(
            f"{repo}: it is not a file or folder, and the Hub did not give it"
            " (misspelt, private or offline)"
        ) from error
