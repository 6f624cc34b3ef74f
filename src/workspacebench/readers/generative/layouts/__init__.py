"""Checkpoints in our layout and in the published ones, each as a card and the folders to load."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from workspacebench.core.errors import InputError
from workspacebench.readers.checkpoints import files_under
from workspacebench.readers.generative.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_config
from workspacebench.readers.generative.cards import CARD_FILE, MEANS_FILE, SFT_FOLDER, Card, Kind
from workspacebench.readers.generative.layouts import activation_oracle, nla, oracle
from workspacebench.readers.generative.layouts.common import Layout, folder_of
from workspacebench.readers.generative.recipes import ReadingOptions
from workspacebench.readers.provenance import short_name
from workspacebench.store.files import read_json, validate

_MODEL_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja", ".yaml")
_ADAPTER_FILES = (ADAPTER_CONFIG, *ADAPTER_WEIGHTS, MEANS_FILE)
_NEEDED = {
    "oracle": f"{CARD_FILE}, and no {oracle.OLENS_FILE} or {oracle.RUN_FILE}",
    "nla": f"{CARD_FILE}, and no {nla.SIDECAR_FILE}",
    "activation-oracle": ADAPTER_CONFIG,
}


class Checkpoint(NamedTuple):
    card: Card
    card_file: Path
    adapters: list[Path]
    verbalizer: Path | None


def published_source(reader: str, model: str) -> str | None:
    sources = nla.PUBLISHED | oracle.PUBLISHED | activation_oracle.PUBLISHED
    return sources.get((reader, short_name(model)))


def find(listing: Sequence[str], kind: Kind, after_rl: bool, adapter: str) -> Layout | None:
    """From file names alone, so that one rule serves a folder and a Hub repository."""
    if not after_rl and f"{SFT_FOLDER}/{CARD_FILE}" in listing:
        return Layout(f"{SFT_FOLDER}/{CARD_FILE}", (SFT_FOLDER,))
    if CARD_FILE in listing:
        return Layout(CARD_FILE, ("",))
    if kind == "oracle":
        return oracle.find(listing, adapter)
    if kind == "activation-oracle":
        return activation_oracle.find(listing)
    return nla.find(listing, after_rl, adapter)


def files_of(layout: Layout, listing: Sequence[str]) -> list[str]:
    """All that reading needs, which leaves out the reconstructor and other steps' adapters."""

    def is_needed(name: str) -> bool:
        file = PurePosixPath(name).name
        if folder_of(name) in layout.adapters and file in _ADAPTER_FILES:
            return True
        return folder_of(name) == layout.verbalizer and file.endswith(_MODEL_SUFFIXES)

    return [name for name in listing if name == layout.card or is_needed(name)]


def open_checkpoint(
    source: Path,
    kind: Kind,
    after_rl: bool,
    depth: int,
    options: ReadingOptions,
    overrides: dict[str, Any],
) -> Checkpoint:
    """`overrides` are the fields of the card that the user's options set."""
    source = source if source.is_dir() else source.parent
    layout = _layout_of(source, kind, after_rl, options.adapter)
    path = source / layout.card
    if path.name == CARD_FILE:
        fields = validate(Card, read_json(path), str(path)).model_dump()
    elif path.name == oracle.OLENS_FILE:
        fields, layout = oracle.read_olens(path, layout, user_chose=bool(options.adapter))
    elif path.name == oracle.RUN_FILE:
        fields = oracle.read_run(path)
    elif kind == "activation-oracle":
        fields = activation_oracle.read_card(path, depth)
    else:
        fields = nla.read_sidecar(path, layout)

    fields |= overrides
    if "marker" in overrides:
        fields |= {"marker_id": None, "neighbours": None}
    if not fields["layers"]:
        fields["layers"] = None if options.layer is None else (options.layer,)
    for field, option in (("layers", "layer"), ("prompt", "prompt_file")):
        if fields[field] is None:
            raise InputError(f"{path}: it does not give the {field} of its training; set {option}")
    adapters = [source / folder for folder in layout.adapters]
    if layout.verbalizer is None and not fields.get("model"):
        fields["model"] = read_config(adapters[0]).base_model_name_or_path
    verbalizer = None if layout.verbalizer is None else source / layout.verbalizer
    return Checkpoint(validate(Card, fields, str(path)), path, adapters, verbalizer)


def _layout_of(folder: Path, kind: Kind, after_rl: bool, adapter: str) -> Layout:
    try:
        layout = find(files_under(folder), kind, after_rl, adapter)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from error
    if layout is None:
        raise InputError(f"{folder}: it has no {_NEEDED[kind]} beside weights")
    return layout
