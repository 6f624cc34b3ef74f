"""What is to be read: which banks, which cells, and the published plan rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from workspacebench.core.errors import InputError
from workspacebench.core.family import PUBLISHED_DEPTH, Bank, Family, scale_layers
from workspacebench.core.items import Item, Message, Site
from workspacebench.core.runs import Decision, GatedFamily
from workspacebench.families import catalog
from workspacebench.families.published import load_banks, unpinned
from workspacebench.pipeline import tiers
from workspacebench.pipeline.settings import Selection

log = logging.getLogger(__name__)
T = TypeVar("T")
_PUBLISHED_MODEL = "qwen3.6-27b"
_QUICK_LAYERS = 3
_QUICK_POSITIONS = 2


@dataclass(frozen=True)
class Grid:
    """The cells that one reader reads in one family."""

    layers: tuple[int, ...]
    positions: Mapping[str, tuple[int, ...]]
    """By item."""


def banks_for(selection: Selection) -> list[Bank]:
    names = catalog.expand(selection.families)
    if selection.bank is None:
        banks = [catalog.load_family(name) for name in names or catalog.built_in()]
    elif len(names) > 1:
        banks = _several_in(selection.bank, names)
    else:
        banks = load_banks(selection.bank, *names)
    seen: dict[str, Bank] = {}
    for bank in banks:
        if (other := seen.setdefault(bank.family.name, bank)) is not bank:
            raise InputError(f"{other.source} and {bank.source} both declare {bank.family.name}")
    return banks


def _several_in(path: Path, names: Sequence[str]) -> list[Bank]:
    banks = [bank for bank in load_banks(path) if bank.family.name in names]
    banks += [bank for n in names if catalog.is_declaration(n) for bank in load_banks(path, n)]
    if not banks:
        raise InputError(f"{path}: holds none of {', '.join(names)}")
    held = {bank.family.name for bank in banks}
    if absent := [name for name in names if catalog.name_of(name) not in held]:
        log.warning("%s: holds no %s", path, ", ".join(absent))
    return banks


def banks_on(model: str, banks: Sequence[Bank]) -> list[Bank]:
    """A published bank's token positions hold only on the model that it was made for."""
    same = _PUBLISHED_MODEL in model.lower()
    return [unpinned(bank) if bank.published and not same else bank for bank in banks]


def check_layers(layers: Sequence[int], depth: int) -> None:
    for layer in layers:
        if not 0 <= layer < depth:
            near = min(max(layer, 0), depth - 1)
            scaled = f"; {layer} of 64 scales to {scale_layers((layer,), depth)[0]}"
            raise InputError(
                f"unknown layer {layer}: this model has 0 to {depth - 1}, and the nearest is {near}"
                + scaled * (0 <= layer < PUBLISHED_DEPTH)
            )


def layers_for(family: Family, depth: int, chosen: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(set(chosen))) or scale_layers(family.layers, depth)


def readable_layers(layers: tuple[int, ...], readable: tuple[int, ...] | None) -> tuple[int, ...]:
    """A reader that has none of `layers`, as an SAE may not, reads its own."""
    return layers if readable is None else tuple(at for at in layers if at in readable) or readable


def _thinned(values: Sequence[T], count: int) -> tuple[T, ...]:
    """Evenly spaced, and ending with the last."""
    count = min(count, len(values))
    return tuple(values[(index + 1) * len(values) // count - 1] for index in range(count))


def grid_for(
    gated: GatedFamily, selection: Selection, prose: bool, readable: tuple[int, ...] | None = None
) -> Grid:
    layers = layers_for(gated.family, gated.depth, selection.layers)
    layers = layers if selection.layers else readable_layers(layers, readable)
    positions = {decision.id: decision.positions for decision in gated.kept}
    # Under `hallucination`, every bag of tokens is turned into prose.
    if selection.tier == "quick" and (prose or gated.family.rule.kind == "hallucination"):
        if not selection.layers and len(layers) > _QUICK_LAYERS:
            layers = _thinned(layers[:-1], _QUICK_LAYERS)  # the top one is all but the output
        last = gated.family.rule.last or 0
        positions = {id: _thinned(each[-last:], _QUICK_POSITIONS) for id, each in positions.items()}
    return Grid(layers, positions)


def _published_site(site: Site, item: Item) -> dict[str, Any]:
    if site.kind == "last_word":
        trailing = item.text != item.text.rstrip()
        site = Site(kind="offset_from_end", k=2) if trailing else Site(kind="final_token")
    elif site.kind.startswith("suffix_text") and not site.text:
        site = site.model_copy(update={"text": item.assistant or item.suffix})
    return site.model_dump(mode="json", exclude_defaults=True)


def plan_row(
    family: Family, item: Item, layers: Sequence[int], input_ids: Sequence[int] = ()
) -> dict[str, Any]:
    """A line of the published plan. It holds nothing of the gold."""
    text, messages, render = item.preamble + item.text, item.messages, item.render
    if messages and text:  # the published layout has either a text or a whole conversation
        last = Message(role="user", content="\n\n".join(filter(None, [text, item.suffix])))
        text, messages, render = "", (*messages, last), "chat_context"
    row = {
        "family": family.name,
        "id": item.id,
        "render": render,
        "positions": _published_site(item.site or family.site, item),
        "layers": list(layers),
        "text": text,
        "messages": [message.model_dump() for message in messages],
        "system": item.system,
        "prefill": item.prefill,
        "suffix": item.suffix if text else "",
        "assistant": item.assistant,
        "extra": {"input_ids": list(input_ids or item.input_ids)},
    }
    return {name: value for name, value in row.items() if value and value != {"input_ids": []}}


def ungated_rows(bank: Bank, selection: Selection) -> list[dict[str, Any]]:
    """The plan where no model is named."""

    def keep_all(groups: Sequence[tiers.Group]) -> list[list[Decision]]:
        return [[Decision(id=i.id, kept=True, item=i) for i in group] for group in groups]

    tier = tiers.Tier(selection.tier == "quick", selection.limit, selection.rung, gated=False)
    layers = layers_for(bank.family, PUBLISHED_DEPTH, selection.layers)
    decisions = tiers.select(bank, tier, keep_all)
    items = [decision.item for decision in decisions if decision.kept]
    own = {i.id: [i.layer] for i in items if i.layer is not None and not selection.layers}
    return [plan_row(bank.family, item, own.get(item.id, layers)) for item in items]
