"""Reading with templates, and their files: `templates*.safetensors` and `template_words*.txt`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import normalize

from workspacebench.core.errors import InputError
from workspacebench.core.readouts import Readout
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Opened, Settings, parse_options
from workspacebench.readers.checkpoints import (
    check_model,
    file_hash,
    files_under,
    load_tensors,
    save_tensors,
    short_name,
    take,
)
from workspacebench.readers.lens import LensOptions
from workspacebench.readers.residuals import CorpusOptions
from workspacebench.store.files import read_text, write_lines
from workspacebench.subject.model import Subject

_PUBLISHED = {"qwen3.6-27b": "camilablank/workspace-lenses/qwen3.6-27b/template-lens"}


class TemplateOptions(LensOptions, CorpusOptions):
    variant: str = ""
    """Which file of a folder: `+phrases_v3` is `templates+phrases_v3.safetensors`."""
    centre: bool = True
    """Subtract the corpus's mean from the vector, if the file holds it. Published ones do not."""
    words: Annotated[int, Field(ge=1)] = 12000
    phrases: Annotated[int, Field(ge=0)] = 2000
    min_count: Annotated[int, Field(ge=1)] = 3
    """How many passages must lead up to a term that is counted."""
    estimator: Literal["expected", "counted"] = "expected"
    """`counted`: only the words that do come next. `expected`: for a word that is one token, every
    position counts by the model's probability of it, so far less text is needed."""
    ridge: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """λ / mean(diag Σ). By default, chosen for each layer on held-out passages."""


def cosines(vectors: Tensor, templates: Tensor) -> Tensor:
    """[n, d_model], [terms, d_model] -> [n, terms]."""
    return normalize(vectors, dim=-1) @ normalize(templates, dim=-1).T


class _TemplateLens:
    def __init__(
        self,
        vocabulary: Sequence[str],
        templates: Mapping[int, Tensor],
        means: Mapping[int, Tensor],
        top: int,
        device: torch.device,
    ) -> None:
        self.vocabulary = tuple(vocabulary)
        """All that it can ever say."""
        self._templates = templates
        self._means = means
        self._top = min(top, len(vocabulary))
        self._device = device

    def read(self, vectors: Tensor, layer: int) -> list[Readout]:
        vectors = vectors.to(self._device, torch.float32)
        if layer in self._means:
            vectors = vectors - self._means[layer].to(vectors)
        best, rows = cosines(vectors, self._templates[layer].to(vectors)).topk(self._top)
        return [
            Readout(
                tokens=tuple(self.vocabulary[row] for row in chosen),
                scores=tuple(round(score, 4) for score in scores),
            )
            for chosen, scores in zip(rows.tolist(), best.tolist(), strict=True)
        ]


def _names(variant: str) -> tuple[str, str]:
    return f"templates{variant}.safetensors", f"template_words{variant}.txt"


def save(
    out: Path,
    subject: Subject,
    options: TemplateOptions,
    layers: Sequence[int],
    vocabulary: Sequence[str],
    tensors: Mapping[str, Tensor],
) -> None:
    """`tensors` holds `templates` [layers, terms, d_model] and `mean` [layers, d_model]."""
    weights, words = _names(options.variant)
    metadata = {
        "format": "1",
        "model_id": subject.name,
        "unembed_hash": subject.unembed_hash,
        "n_words": str(len(vocabulary)),
        "words_hash": digest(vocabulary),
        "layers_json": json.dumps(layers),
        "space": "raw",
        "estimator": options.estimator,
    }
    indices = {"word_ids": torch.arange(len(vocabulary)), "layers": torch.tensor(layers)}
    save_tensors(out / weights, {**tensors, **indices}, metadata)
    write_lines(out / words, (f"{row}\t{text}\n" for row, text in enumerate(vocabulary)))


def published(subject: Subject, settings: Settings) -> str | None:
    """None where the user has said how to fit one."""
    given = parse_options(TemplateOptions, settings, "template").model_fields_set
    asked = settings.corpus or given - {"variant", "centre", *LensOptions.model_fields}
    return None if asked else _PUBLISHED.get(short_name(subject.name))


def hub_files(listing: list[str], subject: Subject, settings: Settings) -> list[str]:
    weights, words = _names(parse_options(TemplateOptions, settings, "template").variant)
    chosen = _choose(listing, weights, subject)
    return [chosen, str(PurePosixPath(chosen).with_name(words))] if chosen else []


def _choose(listing: Sequence[str], weights: str, subject: Subject) -> str | None:
    """The only file of that name, or the only one in a folder that is named for the model."""
    found = [name for name in listing if PurePosixPath(name).name == weights]
    if len(found) > 1:
        found = [name for name in found if short_name(subject.name) in name.lower().split("/")]
    return found[0] if len(found) == 1 else None


def _locate(source: Path, variant: str, subject: Subject) -> tuple[Path, Path]:
    if source.is_dir():
        weights = _names(variant)[0]
        listing = files_under(source)
        chosen = weights if weights in listing else _choose(listing, weights, subject)
        if chosen is None:
            raise InputError(f"{source}: it holds no single {weights} for {subject.name}")
        source = source / chosen
    if not source.match("templates*.safetensors"):
        raise InputError(f"{source}: a template lens's file is named templates*.safetensors")
    words = source.with_name(_names(source.stem.removeprefix("templates"))[1])
    if not words.is_file():
        raise InputError(
            f"{words}: there is no such file, and it names the rows of {source.name}"
            " (on the Hub, name their folder, and choose the file with the option `variant`)"
        )
    return source, words


def _read_words(path: Path) -> list[str]:
    words = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        row, _, text = line.partition("\t")
        if line.strip() and not (row.strip().isdecimal() and text.strip()):
            raise InputError(f"{path}:{number}: a line is a row's number, a tab and its text")
        words += [text] if line.strip() else []
    if not words:
        raise InputError(f"{path}: it is empty")
    return words


def _stored_layers(file: Any, count: int, depth: int, path: Path) -> list[int]:
    listed = (file.metadata() or {}).get("layers_json")
    try:
        layers: Any = list(range(depth)) if listed is None else json.loads(listed)
    except ValueError:
        layers = None
    if listed is None and "layers" in file.keys():  # noqa: SIM118
        layers = file.get_tensor("layers").tolist()
    valid = isinstance(layers, list) and all(type(n) is int and 0 <= n < depth for n in layers)
    if not valid or not count == len(layers) == len(set(layers)):
        raise InputError(
            f"{path}: `layers_json` does not say which of {depth} layers its {count} stacks are for"
        )
    return list(layers)


def _read_stacks(
    file: Any, path: Path, rows: int, subject: Subject, wanted: Sequence[int]
) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """Templates and means. Only the wanted layers are read: the published file has 8.6 GB."""
    if "templates" not in file.keys():  # noqa: SIM118
        raise InputError(f"{path}: it has no tensor 'templates'")
    stacks = file.get_slice("templates")
    if (shape := stacks.get_shape())[1:] != [rows, subject.width]:
        raise InputError(
            f"{path}: 'templates' has shape {shape}, not [layers, {rows} words, {subject.width}]"
        )
    layers = _stored_layers(file, shape[0], subject.depth, path)
    templates = {
        layer: take({"templates": stacks[row]}, "templates", shape[1:], path)
        for row, layer in enumerate(layers)
        if layer in wanted or not set(wanted) & set(layers)
    }
    if "mean" not in file.keys():  # noqa: SIM118
        return templates, {}
    mean = take({"mean": file.get_tensor("mean")}, "mean", (len(layers), subject.width), path)
    return templates, {layer: mean[layers.index(layer)] for layer in templates}


def load(subject: Subject, source: Path | None, settings: Settings) -> Opened:
    if source is None:
        raise InputError("the template lens needs a checkpoint; make one with `wsb fit template`")
    options = parse_options(TemplateOptions, settings, "template")
    path, words = _locate(source, options.variant, subject)
    vocabulary = _read_words(words)
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata() or {}
            check_model(subject, path, options, about.get("model_id"), about.get("unembed_hash"))
            templates, means = _read_stacks(file, path, len(vocabulary), subject, settings.layers)
    except (SafetensorError, OSError) as error:
        load_tensors(path)  # for its account of what is wrong
        raise InputError(f"{path}: it cannot be read") from error
    if about.get("words_hash") not in (None, digest(vocabulary)):
        raise InputError(f"{words}: these are not the words that {path.name} was fitted on")
    means = means if options.centre else {}
    return Opened(
        "template",
        _TemplateLens(vocabulary, templates, means, options.top, subject.device),
        layers=tuple(sorted(templates)),
        settings={
            "checkpoint": file_hash(path, words),
            "estimator": about.get("estimator", "not recorded"),
            "vocabulary": str(len(vocabulary)),
            "centred": str(bool(means)).lower(),
            "top": str(options.top),
        },
    )
