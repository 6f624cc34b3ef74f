"""Checkpoints in our layout and in the published ones, each as a card and the folders to load."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import yaml  # type: ignore[import-untyped,unused-ignore]
from pydantic import AliasChoices, AliasPath, Field

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.results import Record
from workspacebench.readers.checkpoints import files_under
from workspacebench.readers.generative.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_config
from workspacebench.readers.generative.cards import CARD_FILE, SFT_FOLDER, Card
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.store.files import read_json, read_text, validate

_OLENS, _RUN, _SIDECAR = "olens.json", "run.json", "nla_meta.yaml"
_BASE, _SFT_ADAPTER, _RL_ADAPTER = "av_base", "av_sft_lora", "av_rl_"
_BENCHMARK_ADAPTERS = ("iter_000400", "av_rl_lora_step400")
_MODEL_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja", ".yaml")


class Layout(NamedTuple):
    """Paths are relative to the checkpoint's folder, and "" is that folder."""

    card: str
    """The file that says how to read."""
    adapters: tuple[str, ...] = ()
    """Stacked in this order."""
    verbalizer: str | None = None
    """A whole model. With none, the adapters go on the subject."""
    after_rl: bool | None = None


class Checkpoint(NamedTuple):
    card: Card
    card_file: Path
    adapters: list[Path]
    verbalizer: Path | None


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _holding(listing: Sequence[str], file: str) -> list[str]:
    return sorted(_folder(name) for name in listing if PurePosixPath(name).name == file)


def _one(folders: Sequence[str], wanted: str) -> str:
    """The option's choice; else the benchmark's; else the last."""
    by_name = {folder.removesuffix("/lora").rpartition("/")[2]: folder for folder in folders}
    if wanted and wanted not in by_name:
        raise unknown("adapter", wanted, by_name)
    names = [wanted] if wanted else [name for name in _BENCHMARK_ADAPTERS if name in by_name]
    return by_name[names[0]] if names else max(folders, key=lambda name: (len(name), name))


def find(listing: Sequence[str], kind: str, rl: bool, adapter: str) -> Layout | None:
    """From file names alone, so that one rule serves a folder and a Hub repository."""
    if not rl and f"{SFT_FOLDER}/{CARD_FILE}" in listing:
        return Layout(f"{SFT_FOLDER}/{CARD_FILE}", (SFT_FOLDER,))
    if CARD_FILE in listing:
        return Layout(CARD_FILE, ("",))
    return _find_oracle(listing, adapter) if kind == "oracle" else _find_nla(listing, rl, adapter)


def _find_oracle(listing: Sequence[str], adapter: str) -> Layout | None:
    adapters, runs = _holding(listing, ADAPTER_CONFIG), _holding(listing, _OLENS)
    if len(runs) > 1 and "" not in runs:
        raise InputError(f"it holds {len(runs)} runs; add one to the path, such as {runs[-1]}")
    if runs:
        run = f"{runs[0]}/".lstrip("/")
        inside = tuple(folder for folder in adapters if f"{folder}/".startswith(run))
        return Layout(run + _OLENS, (_one(inside, adapter),) if adapter and inside else inside)
    return Layout(_RUN, ("",)) if _RUN in listing and "" in adapters else None


def _find_nla(listing: Sequence[str], rl: bool, adapter: str) -> Layout | None:
    sidecars = (f"{_BASE}/{_SIDECAR}", _SIDECAR, f"{_SFT_ADAPTER}/{_SIDECAR}")
    if (sidecar := next((name for name in sidecars if name in listing), None)) is None:
        return None
    adapters, models = _holding(listing, ADAPTER_CONFIG), _holding(listing, "config.json")
    if _BASE in models or _SFT_ADAPTER in adapters:
        merged = _BASE in models
        later = [name for name in adapters if name.startswith(_RL_ADAPTER)]
        if rl and not later:
            raise InputError("it holds no adapter from RL; read it as nla-sft")
        stack = [_SFT_ADAPTER] * (not merged) + ([_one(later, adapter)] if rl else [])
        return Layout(sidecar, tuple(stack), _BASE if merged else None, rl)
    if "" in adapters:
        return Layout(sidecar, ("",))
    return Layout(sidecar, (), "") if "" in models else None


def files_of(layout: Layout, listing: Sequence[str]) -> list[str]:
    """All that reading needs, and so no reconstructor and no other step's adapter."""

    def needed(name: str) -> bool:
        file = PurePosixPath(name).name
        if _folder(name) in layout.adapters and file in (ADAPTER_CONFIG, *ADAPTER_WEIGHTS):
            return True
        return _folder(name) == layout.verbalizer and file.endswith(_MODEL_SUFFIXES)

    return [name for name in listing if name == layout.card or needed(name)]


class _OlensRead(Record):
    transform: Literal["unit", "scaled"]
    alpha: float | None = None
    global_scale: float | None = None
    layers: tuple[int, ...]
    prompt_template: str | None = None
    slot_char: str = ""
    slot_id: int | None = None
    sampling_of_record: dict[str, Any] = {}

    def fields(self) -> dict[str, Any]:
        names = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k"}
        names["max_new_tokens"] = "max_tokens"
        sampling = {names[k]: v for k, v in self.sampling_of_record.items() if k in names}
        return sampling | {
            "kind": "oracle",
            "layers": self.layers,
            "prompt": self.prompt_template,
            "marker": self.slot_char,
            "marker_id": self.slot_id,
            "injection": self.transform,
            "injection_scale": self.alpha if self.transform == "unit" else self.global_scale,
        }


class _Olens(Record):
    base_model: str | None = None
    role: str | None = None
    adapter_subfolder: str = ""
    read: _OlensRead


def _at(*paths: str, default: Any = ...) -> Any:
    """A field that may stand at any of these dotted paths."""
    choices = AliasChoices(*(AliasPath(*path.split(".")) for path in paths))
    return Field(default, validation_alias=choices)


class _Sidecar(Record):
    width: int = _at("d_model", "extraction.d_model")
    model: str | None = _at("extraction.base_model", "base_model", default=None)
    layer: int | None = _at("extraction.layer_index", "extraction_layer_index", default=None)
    scale: float | Literal["sqrt_d_model"] | None = _at("extraction.injection_scale", default=None)
    marker: str = _at("tokens.injection_char")
    marker_id: int = _at("tokens.injection_token_id")
    left: int = _at("tokens.injection_left_neighbor_id")
    right: int = _at("tokens.injection_right_neighbor_id")
    prompt: str = _at("prompt_templates.av", "prompt_templates.actor")
    stage: str | None = None


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line}: not valid YAML") from error


def _from_sidecar(path: Path, layout: Layout) -> dict[str, Any]:
    said = validate(_Sidecar, _read_yaml(path), str(path))
    # The layouts with a named SFT part come from code that always adds, whatever scale it notes.
    adds = layout.after_rl is not None or said.scale is None
    scale = said.width**0.5 if said.scale == "sqrt_d_model" else said.scale
    stages = {"rl": True, "sft": False, "sl": False}
    return said.model_dump(include={"width", "model", "marker", "marker_id", "prompt"}) | {
        "kind": "nla",
        "after_rl": stages.get(said.stage or "") if layout.after_rl is None else layout.after_rl,
        "layers": None if said.layer is None else (said.layer,),
        "neighbours": (said.left, said.right),
        "injection": "add" if adds else "unit",
        "injection_scale": 1.0 if adds else scale,
        "tag": "explanation",
    }


def _from_olens(path: Path, layout: Layout, chosen: str) -> tuple[dict[str, Any], Layout]:
    said = validate(_Olens, read_json(path), str(path))
    after_rl = None if said.role is None else said.role == "rl"
    # The card names its adapter from the repository's root, which may be above this folder.
    named = [f for f in layout.adapters if f"/{said.adapter_subfolder}".endswith(f"/{f}")]
    adapters = layout.adapters if chosen else named or [f for f in layout.adapters if not f]
    if len(adapters) != 1:
        raise InputError(f"{path}: its adapter {said.adapter_subfolder} is not beside it")
    fields = said.read.fields() | {"model": said.base_model, "after_rl": after_rl}
    return fields, layout._replace(adapters=tuple(adapters))


def open_checkpoint(
    source: Path, kind: str, rl: bool, recipe: Recipe, overrides: dict[str, Any]
) -> Checkpoint:
    source = source if source.is_dir() else source.parent
    try:
        layout = find(files_under(source), kind, rl, recipe.adapter)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    if layout is None:
        theirs = f"{_OLENS} or {_RUN}" if kind == "oracle" else _SIDECAR
        raise InputError(f"{source}: it has no {CARD_FILE}, and no {theirs} beside weights")
    path = source / layout.card
    if path.name == CARD_FILE:
        fields = validate(Card, read_json(path), str(path)).model_dump()
    elif path.name == _OLENS:
        fields, layout = _from_olens(path, layout, recipe.adapter)
    elif path.name == _RUN:
        fields = validate(_OlensRead, read_json(path), str(path)).fields()
    else:
        fields = _from_sidecar(path, layout)
    fields |= overrides | ({"marker_id": None, "neighbours": None} if "marker" in overrides else {})
    fields["layers"] = fields["layers"] or (None if recipe.layer is None else (recipe.layer,))
    for field, option in (("layers", "layer"), ("prompt", "prompt_file")):
        if fields[field] is None:
            raise InputError(f"{path}: it does not give the {field} of its training; set {option}")
    adapters = [source / folder for folder in layout.adapters]
    if layout.verbalizer is None and not fields.get("model"):
        fields["model"] = read_config(adapters[0]).base_model_name_or_path
    verbalizer = None if layout.verbalizer is None else source / layout.verbalizer
    return Checkpoint(validate(Card, fields, str(path)), path, adapters, verbalizer)
