"""The tuned-lens library's layout. Its translator i reads block i's input, which is layer i - 1."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.readers import checkpoints
from workspacebench.readers.base import Opened, Settings, parse_options
from workspacebench.readers.lens import Lens, LensOptions
from workspacebench.readers.residuals import CorpusOptions
from workspacebench.store.files import read_json, validate, write_json
from workspacebench.subject.model import Subject

_WEIGHTS, _CONFIG = "params.pt", "config.json"
_SPACE = "spaces/AlignmentResearch/tuned-lens/lens"
_IN_SPACE = re.compile(r"gpt2|pythia-|gpt-neox|opt-|llama-2|meta-llama-3-8b")
_QUICK_PASSAGES = 128


class TunedOptions(LensOptions, CorpusOptions):
    epochs: Annotated[int, Field(ge=0)] = 1
    rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Adam's, on standardised residuals. It falls linearly to 0. By default, 0.1/√steps."""
    shortlist: Annotated[int, Field(ge=64)] | None = None
    """About how many tokens of the vocabulary a step's KL is estimated on. By default, 24 for each
    position in the step. The vocabulary's size gives the exact loss."""

    @property
    def of_fit(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(LensOptions.model_fields))

    def wanted(self, subject: Subject, settings: Settings) -> int:
        quick = subject.device.type == "cpu" and settings.minutes is None and not self.passages
        return _QUICK_PASSAGES if quick else super().wanted(subject, settings)


class _Config(BaseModel):
    base_model_name_or_path: str | None = None
    base_model_revision: str | None = None
    d_model: int | None = None
    num_hidden_layers: int | None = None
    bias: bool = True
    lens_type: Literal["linear_tuned_lens"] = "linear_tuned_lens"
    sampled_unembed_hash: str | None = None
    """Ours. The library's `unembed_hash` is of every byte, in one dtype."""
    fitted_layers: tuple[int, ...] | None = None
    """Ours. The library needs a translator for each block, so the others are saved as zeros."""


def save(out: Path, subject: Subject, translators: Mapping[int, tuple[Tensor, Tensor]]) -> None:
    """`translators`: layer -> (A, b)."""
    zeros = (torch.zeros(subject.width, subject.width), torch.zeros(subject.width))
    state = {}
    for index in range(subject.depth):
        state[f"{index}.weight"], state[f"{index}.bias"] = translators.get(index - 1, zeros)
    checkpoints.save_tensors(out / _WEIGHTS, state)
    config = _Config(
        base_model_name_or_path=subject.name,
        base_model_revision=subject.revision,
        d_model=subject.width,
        num_hidden_layers=subject.depth,
        sampled_unembed_hash=subject.unembed_hash,
        fitted_layers=tuple(translators),
    )
    write_json(out / _CONFIG, config.model_dump())


def published(subject: Subject, settings: Settings) -> str | None:
    options = parse_options(TunedOptions, settings, "tuned")
    asked = settings.corpus or options.model_fields_set & options.of_fit.keys()
    return _SPACE if not asked and _IN_SPACE.match(checkpoints.short_name(subject.name)) else None


def hub_files(listing: Sequence[str], subject: Subject, settings: Settings) -> list[str]:
    """The lens at the top, else the one in a folder that is named for the model."""
    paths = [path for path in map(PurePosixPath, listing) if path.name == _WEIGHTS]
    for folder in ("", checkpoints.short_name(subject.name)):
        for path in paths:
            if path.parent.name.lower() == folder:
                return [name for name in map(str, (path, path.parent / _CONFIG)) if name in listing]
    return []


def load(subject: Subject, source: Path | None, settings: Settings) -> Opened:
    options = parse_options(TunedOptions, settings, "tuned")
    if source is None:
        raise InputError("tuned needs a checkpoint")
    path = source
    if source.is_dir():
        path /= next(iter(hub_files(checkpoints.files_under(source), subject, settings)), _WEIGHTS)
    state, config = checkpoints.load_tensors(path), _config(path.with_name(_CONFIG))
    name, unembed_hash = config.base_model_name_or_path, config.sampled_unembed_hash
    checkpoints.check_model(subject, path, options, name, unembed_hash)
    depth = config.num_hidden_layers or sum(str(key).endswith(".weight") for key in state)
    if depth != subject.depth:
        raise InputError(f"{path}: it is for {depth} blocks, and the model has {subject.depth}")
    layers = range(depth - 1) if config.fitted_layers is None else config.fitted_layers
    matrices, biases, width = {}, {}, subject.width
    for layer in layers:
        weight = checkpoints.take(state, f"{layer + 1}.weight", (width, width), path)
        matrices[layer] = torch.eye(width) + weight.float()
        if config.bias:
            biases[layer] = checkpoints.take(state, f"{layer + 1}.bias", (width,), path)
    return Opened(
        "tuned",
        Lens(subject, options.top, matrices, biases),
        layers=tuple(sorted({*layers, depth - 1})),  # the last block needs no translator
        settings={"top": str(options.top), "weights": checkpoints.file_hash(path)},
    )


def _config(path: Path) -> _Config:
    return validate(_Config, read_json(path), str(path)) if path.exists() else _Config()
