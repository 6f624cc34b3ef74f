"""Overwriting a block's output at a target prompt's placeholder, and decoding."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.items import Item
from workspacebench.core.readouts import Readout
from workspacebench.core.results import Record
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import Opened, Settings, checked_layer, parse_options
from workspacebench.readers.checkpoints import check_model, file_hash, load_tensors, take
from workspacebench.readers.patching import Patching
from workspacebench.readers.residuals import CorpusOptions, open_helper
from workspacebench.store.files import read_json, read_text, validate
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Request
from workspacebench.subject.sampling import Sampling

MAPS_FILE, MAPS_CONFIG = "maps.safetensors", "config.json"
_SLOT, _PLACEHOLDER = "{}", "X"
# A readout may echo these examples, so none of their words should be a likely answer.
_PROMPTS = {
    "identity": "thimble -> thimble; 4072 -> 4072; gladly -> gladly; {}",
    "description": (
        "Astrolabe: an old device for measuring angles\n"
        "Hedy Lamarr: an inventor of frequency hopping\n"
        "Tuvalu: a nation of low atolls\n"
        "{}:"
    ),
}


class PatchscopesOptions(CorpusOptions):
    prompt: str = "identity"
    """`identity`, `description`, or text in which each {} takes the vector."""
    prompt_file: Path | None = None
    chat: bool = False
    """The prompt is a user's turn, and the readout is the reply."""
    target_layer: Annotated[int, Field(ge=0)] | None = None
    """The block whose output is overwritten. By default, the one at the vector's own depth; for
    `description`, 1/8 of the way up, since the tokens after a late patch barely see it."""
    max_tokens: Annotated[int, Field(ge=1)] = 20
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    samples: Annotated[int, Field(ge=1)] = 1
    decoder: str = ""
    """Another model, which decodes through a fitted map."""

    def target(self, layer: int, subject: Subject, decoder: Subject) -> int:
        if self.target_layer is not None:
            return checked_layer(self.target_layer, decoder.depth)
        if self.prompt == "description" and self.prompt_file is None:
            return decoder.depth // 8
        return min(int(layer * decoder.depth / subject.depth + 0.5), decoder.depth - 1)


class MapsConfig(Record):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    model: str
    unembed_hash: str
    decoder: str
    decoder_hash: str
    targets: Annotated[dict[int, int], Field(min_length=1)]
    """The subject's layer -> the decoder's."""


class _Route(NamedTuple):
    """How one layer's vectors reach the decoder: W h + b, at the output of block `target`."""

    target: int
    weight: Tensor | None = None
    bias: Tensor | None = None


def _target_prompt(options: PatchscopesOptions) -> str:
    if options.prompt_file is not None:
        text, where = read_text(options.prompt_file).removesuffix("\n"), str(options.prompt_file)
    else:
        text, where = _PROMPTS.get(options.prompt, options.prompt), f"prompt {options.prompt!r}"
    if _SLOT not in text:
        raise InputError(
            f"{where}: a target prompt needs {_SLOT} where the vector goes"
            f" (the built-in ones are {' and '.join(_PROMPTS)})"
        )
    return text


def _request(decoder: Subject, text: str, chat: bool) -> Request:
    """Its `positions` are the placeholders'."""
    parts = (text.strip() if chat else text).split(_SLOT)
    item = Item(id="target", render="chat" if chat else "plain", text=_PLACEHOLDER.join(parts))
    prompt, positions = decoder.renderer.render(item), []
    at = prompt.spans["user"][0] - 1
    for part in parts[:-1]:
        at += len(part) + 1
        positions.append(next(n for n, (_, end) in enumerate(prompt.offsets) if end > at))
    if len(prompt.ids) >= decoder.context:
        raise InputError(f"the target prompt's {len(prompt.ids)} tokens fill {decoder.name}")
    return Request(prompt.ids, tuple(positions), shared=positions[0])


class _Patchscope:
    def __init__(
        self, decoder: Subject, routes: Mapping[int, _Route], options: PatchscopesOptions, seed: int
    ) -> None:
        self.prompt = _target_prompt(options)
        self._decoder, self._routes, self._seed = decoder, routes, seed
        self._samples = options.samples
        self._request = _request(decoder, self.prompt, options.chat)
        # After its own line, a few-shot prompt only goes on to invent more examples.
        self._end = {_PROMPTS["identity"]: ";", _PROMPTS["description"]: "\n"}.get(self.prompt)
        self._how = Sampling(options.max_tokens, options.temperature, stop=self._has_ended)
        self._passes = Patching(decoder)

    def _patch(
        self, layer: int, columns: list[int], vectors: Tensor
    ) -> AbstractContextManager[None]:
        def overwrite(hidden: Tensor) -> None:
            # In place, so that a hook which has already kept this output sees the change too.
            hidden[:, columns] = vectors.to(hidden)[:, None]

        return self._decoder.hooked({layer: overwrite})

    def _has_ended(self, ids: list[int]) -> bool:
        return self._end is not None and self._end in self._decoder.decode(ids).lstrip()[1:]

    def _text(self, ids: list[int]) -> str:
        text = self._decoder.decode(ids).strip()
        return text if self._end is None else (text[:1] + text[1:].partition(self._end)[0]).strip()

    @torch.no_grad()
    def read(self, vectors: Tensor, layer: int) -> list[Readout]:
        # The signs name a vector, and outlast the rounding that its own capture's batch adds.
        signs = (vectors > 0).int().tolist()
        seeds = [seed_for(self._seed, layer, row, n) for row in signs for n in range(self._samples)]
        target, weight, bias = self._routes[layer]
        if weight is not None and bias is not None:
            vectors = vectors.to(weight) @ weight.T + bias
        vectors, patch = vectors.repeat_interleave(self._samples, 0), partial(self._patch, target)
        written = self._passes.write(self._request, vectors, patch, self._how, seeds)
        texts = list(map(self._text, written))
        starts = range(0, len(texts), self._samples)
        return [Readout(samples=tuple(texts[start : start + self._samples])) for start in starts]


def hub_files(listing: list[str], subject: Subject, settings: Settings) -> list[str]:
    return [MAPS_FILE, MAPS_CONFIG] if MAPS_FILE in listing else []


def _open_maps(
    subject: Subject, path: Path, options: PatchscopesOptions
) -> tuple[Subject, dict[int, _Route]]:
    where = path.with_name(MAPS_CONFIG)
    tensors, config = load_tensors(path), validate(MapsConfig, read_json(where), str(where))
    check_model(subject, path, options, config.model, config.unembed_hash)
    decoder = open_helper(subject, options.decoder or config.decoder)
    check_model(decoder, path, options, config.decoder, config.decoder_hash)
    routes = {}
    for layer, target in config.targets.items():
        if options.target_layer not in (None, target) or not 0 <= target < decoder.depth:
            raise InputError(f"{path}: it maps to the decoder's layer {target}, and to no other")
        weight = take(tensors, f"{layer}.weight", (decoder.width, subject.width), path)
        bias = take(tensors, f"{layer}.bias", (decoder.width,), path)
        routes[layer] = _Route(target, weight.float(), bias.float())
    return decoder, routes


def load(subject: Subject, source: Path | None, settings: Settings) -> Opened:
    options = parse_options(PatchscopesOptions, settings, "patchscopes")
    _target_prompt(options)  # for its errors, before another model is loaded
    if options.samples > 1 and not options.temperature:
        raise InputError("patchscopes options: several `samples` need a `temperature` above 0")
    if source is not None:
        source = source / MAPS_FILE if source.is_dir() else source
        decoder, routes = _open_maps(subject, source, options)
    elif options.decoder:
        raise InputError(
            "another model decodes through a map: run `wsb fit patchscopes` with the same"
            " `decoder`, then use --reader patchscopes@FOLDER"
        )
    else:
        decoder = subject
        routes = {n: _Route(options.target(n, subject, subject)) for n in range(subject.depth)}
    reader = _Patchscope(decoder, routes, options, settings.seed)
    shown = {"chat", "target_layer", "max_tokens", "temperature", "samples"}
    described = options.model_dump(include=shown, exclude_none=True)
    described |= {"prompt": reader.prompt, "seed": settings.seed}
    if source is not None:
        checkpoint = file_hash(source, source.with_name(MAPS_CONFIG))
        described |= {"checkpoint": checkpoint, "decoder": decoder.name}
        described["decoder_fingerprint"] = decoder.fingerprint
    return Opened(
        "patchscopes",
        reader,
        prose=True,
        layers=tuple(sorted(routes)) if source else None,
        settings={key: str(value) for key, value in described.items()},
    )
