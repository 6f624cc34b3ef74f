"""The reference layout of a J-lens or R-lens, and where the published ones are."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.readers.checkpoints import load_tensors, save_tensors, short_name, take
from workspacebench.subject.model import Subject

LENS_FILE = "lens.pt"
_NEURONPEDIA = "neuronpedia/jacobian-lens"
_NEURONPEDIA_MODELS = re.compile(r"qwen3|gemma-[234]|llama-3|olmo-3")
_NEURONPEDIA_FILE = re.compile(r"(?:^|/)jlens/[^/]+/([^/]+)_jacobian_lens(?:_n\d+)?\.pt$")
_PAIRS = "camilablank/workspace-lenses"
_ONLY_IN_PAIRS = ("qwen3.5-9b", "qwen3.5-122b-a10b", "qwen3.6-35b-a3b")
"""Neuronpedia's 9B lens is for the base model."""
_IN_PAIRS = (*_ONLY_IN_PAIRS, "qwen3.5-4b", "qwen3.5-27b", "qwen3.6-27b", "gemma-3-27b-it")


def published_source(reader: str, model: str) -> str | None:
    name = short_name(model)
    if reader == "jlens" and _NEURONPEDIA_MODELS.match(name) and name not in _ONLY_IN_PAIRS:
        return _NEURONPEDIA
    return f"{_PAIRS}/{name}/{reader[0]}-lens" if name in _IN_PAIRS else None


def model_in_path(path: str) -> str | None:
    """Neuronpedia's files name their model only in their path."""
    match = _NEURONPEDIA_FILE.search(path)
    return match[1] if match else None


def choose_file(listing: Sequence[str], reader: str, model: str) -> list[str]:
    """The one lens for this model among a folder's files, or none."""
    name, files = short_name(model), sorted(file for file in listing if file.endswith(".pt"))
    named = [file for file in files if (model_in_path(file) or "").lower() == name]
    named.sort(key=lambda file: "_n1000" not in file)
    paired = f"{reader[0]}-lens/{LENS_FILE}"
    usual = [file for file in (LENS_FILE, paired, f"{name}/{paired}") if file in files]
    alone = files if len(files) == 1 and "/" not in files[0] else []
    return [*usual, *named, *alone][:1]


def save_lens(path: Path, jacobians: Tensor, prompts: int, provenance: Mapping[str, Any]) -> None:
    """`jacobians` [layers, d, d]. fp16, but for a matrix that is out of its range."""
    if not jacobians.isfinite().all():
        raise InputError("the fitted Jacobians are not finite; try --dtype float32")
    matrices = {
        layer: matrix.to(torch.float16, copy=True) if _fits_half(matrix) else matrix.clone()
        for layer, matrix in enumerate(jacobians)
    }
    content = {
        "J": matrices,
        "n_prompts": prompts,
        "source_layers": list(matrices),
        "d_model": jacobians.shape[-1],
        "provenance": dict(provenance),
    }
    save_tensors(path, content)


def _fits_half(matrix: Tensor) -> bool:
    return bool(0.01 < matrix.abs().max() < torch.finfo(torch.float16).max)


def read_lens(path: Path) -> tuple[Mapping[Any, Any], dict[str, Any]]:
    """Its matrices by layer, unchecked, and what it says of itself."""
    content = load_tensors(path)
    found = next((content[key] for key in ("J", "jacobians", "") if key in content), None)
    if isinstance(found, Tensor) and found.ndim == 3:
        layers = content.get("source_layers", range(len(found)))
        layers = layers.tolist() if isinstance(layers, Tensor) else layers
        if not isinstance(layers, Sequence) or len(layers) != len(found):
            raise InputError(f"{path}: `source_layers` does not list its {len(found)} matrices")
        found = dict(zip(map(str, layers), found, strict=True))
    if not isinstance(found, Mapping) or not found:
        keys = ", ".join(map(str, list(content)[:5]))
        raise InputError(f"{path}: it has no matrices by layer under `J` (it has {keys})")
    provenance = content.get("provenance")
    facts = dict(provenance) if isinstance(provenance, Mapping) else {}
    return found, facts | {"n_prompts": content.get("n_prompts", "unknown")}


def checked(found: Mapping[Any, Any], subject: Subject, path: Path) -> dict[int, Tensor]:
    for key in found:
        if not str(key).isdecimal() or int(key) >= subject.depth:
            raise InputError(f"{path}: {subject.name} has no layer {key!r}, but this lens has")
    named = {f"J[{key}]": matrix for key, matrix in found.items()}
    shape = (subject.width, subject.width)
    return {int(key): take(named, f"J[{key}]", shape, path) for key in found}
