"""A verbalizer's card: its prompt, the marker token that takes the vector, and its sampling."""

import re
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from workspacebench.core.errors import InputError
from workspacebench.core.items import Item
from workspacebench.core.results import Record
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Request

CARD_FILE = "reader.json"
MEANS_FILE = "means.safetensors"
SFT_FOLDER = "sft"
Kind = Literal["oracle", "nla", "activation-oracle"]
Injection = Literal["unit", "scaled", "add", "blocks"]
"""`unit` replaces the marker's embedding by scale·h/‖h‖, and `scaled` by scale·h. `add` adds
‖m‖·h/‖h‖ to the marker's state m at the output of block 1. `blocks` adds scale·n·x/‖x‖ to it at the
output of every block, where x is h less its layer's mean and n is that block's usual norm."""
Scale = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Temperature = Annotated[float, Field(ge=0, allow_inf_nan=False)]
TopP = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]

_MARKER_FIELDS = ("marker", "char", "injection_char")
_FIELD = re.compile(r"\{\{|\}\}|\{(\w+)\}")
_PUBLISHED_MARKERS = "".join(map(chr, range(0x3200, 0x3400)))
_COMMON_MARKERS = "§¤†^~@"


class Card(Record):
    """Our fits write this as reader.json. Each published layout is turned into one."""

    format: Annotated[int, Field(ge=1, le=1)] = 1
    kind: Kind
    after_rl: bool | None = None
    """None where the checkpoint does not say."""
    model: str | None = None
    unembed_hash: str | None = None
    portable_hash: str | None = None
    width: int | None = None
    layers: Annotated[tuple[Whole, ...], Field(min_length=1)]
    prompt: str
    """With {marker}, and maybe {layer}."""
    chat: bool = True
    prefill: str = ""
    """The start of every answer."""
    marker: str = ""
    """By default, the first candidate that is one token."""
    marker_id: int | None = None
    neighbours: tuple[int, int] | None = None
    """The ids on either side of the marker in training, which show a change of tokenizer."""
    injection: Injection
    injection_scale: Scale = 1.0
    tag: str = ""
    """The answer stands in <tag> and </tag>. With none, it runs to the end-of-text token."""
    temperature: Temperature = 1.0
    top_p: TopP = 0.95
    top_k: Whole = 64
    max_tokens: Count = 256


class Marked(NamedTuple):
    marker: str
    request: Request
    """Its one position is the marker's."""


def filled(template: str, **fields: object) -> str:
    """As `str.format`, but a checkpoint's template can reach nothing except `fields`."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:  # a doubled brace
            return match[0][0]
        return str(fields.get(match[1], match[0]))

    return _FIELD.sub(value, template)


def marked_prompt(model: Subject, card: Card, layer: int) -> Marked:
    """The prompt as tokens. Anything that would put the vector in the wrong place is an error."""
    if card.marker:
        marked = _with_marker(model, card, layer, card.marker)
    else:
        marked = _with_any_marker(model, card, layer)
    if len(marked.request.ids) + card.max_tokens > model.context:
        raise InputError(
            f"the prompt and {card.max_tokens} new tokens overflow the context of {model.name}"
        )
    return marked


def _with_any_marker(model: Subject, card: Card, layer: int) -> Marked:
    if not {match[1] for match in _FIELD.finditer(card.prompt)} & set(_MARKER_FIELDS):
        raise InputError("the prompt needs {marker} where the vector goes")
    for marker in _PUBLISHED_MARKERS + _COMMON_MARKERS:
        if len(model.renderer.continuation(marker)) == 1:
            with suppress(InputError):
                return _with_marker(model, card, layer, marker)
    raise InputError(
        f"no marker is one token, once, in this prompt for {model.name};"
        " set {marker} apart from its neighbours, or name one in the option marker"
    )


def _with_marker(model: Subject, card: Card, layer: int, marker: str) -> Marked:
    text = filled(card.prompt, layer=layer, **dict.fromkeys(_MARKER_FIELDS, marker))
    if (count := text.count(marker)) != 1:
        raise InputError(f"the marker {marker!r} stands {count} times in the prompt, not once")
    if card.chat:
        item = Item(id="prompt", render="chat", text=text, prefill=card.prefill)
    else:
        item = Item(id="prompt", render="plain", text=text + card.prefill)
    prompt = model.renderer.render(item)
    start = prompt.text.index(marker, prompt.spans["user"][0])
    end = start + len(marker)
    covering = [n for n, (left, right) in enumerate(prompt.offsets) if left < end and right > start]
    at = covering[0]
    if len(covering) > 1 or model.decode([prompt.ids[at]]) != marker:
        raise InputError(
            f"the tokenizer of {model.name} splits the marker {marker!r}, or joins it to other text"
        )
    around = prompt.ids[max(at - 1, 0) : at] + prompt.ids[at + 1 : at + 2]
    if card.marker_id not in (None, prompt.ids[at]) or card.neighbours not in (None, around):
        raise InputError(
            f"the marker is token {prompt.ids[at]} between {around}, and the checkpoint was trained"
            f" with {card.marker_id} between {card.neighbours or 'any'}:"
            " the tokenizer or the prompt is not its own"
        )
    return Marked(marker, Request(prompt.ids, (at,), shared=at))
