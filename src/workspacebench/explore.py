"""Reading one prompt of the user's own, for `read` and `wsb read`."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.core.items import Item, Message
from workspacebench.core.progress import stage
from workspacebench.core.readouts import Row
from workspacebench.core.samples import Sample
from workspacebench.pipeline.capture import Activations
from workspacebench.pipeline.plan import readable_layers
from workspacebench.pipeline.reading import read_samples
from workspacebench.pipeline.settings import Hardware
from workspacebench.readers.base import LoadedReader, ReaderSettings
from workspacebench.readers.labels import ReaderSpec
from workspacebench.readers.opening import check_reader, open_reader
from workspacebench.readers.ranking import can_rank, rank_of
from workspacebench.report.grid import Panel, ReadoutGrid, is_same
from workspacebench.store.files import validate
from workspacebench.subject import kernels
from workspacebench.subject.borrowing import borrowed, ordinary_torch_modes
from workspacebench.subject.loading import choose_device
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Runner

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Query:
    """What to read, and what to look for. `api.read` describes the fields."""

    text: str | Sequence[Mapping[str, str]]
    system: str | None
    chat: bool
    last: int | None
    template_tokens: bool
    track: str | None

    def __post_init__(self) -> None:
        if not self.text or not isinstance(self.text, Sequence):
            raise InputError("there is nothing to read: give a text, or a list of messages")
        if self.last is not None and self.last < 1:
            raise InputError(f"--last must be 1 or more, not {self.last}")
        if self.track is not None and not (isinstance(self.track, str) and self.track.strip()):
            raise InputError(f"--track takes one word, not {self.track!r}")

    def item(self) -> Item:
        system = self.system or ""
        if isinstance(self.text, str):
            is_chat = self.chat or bool(system)
            return Item(
                id="text", render="chat" if is_chat else "plain", text=self.text, system=system
            )
        turns = [validate(Message, each, f"message {n}") for n, each in enumerate(self.text, 1)]
        if system and turns[0].role == "system":
            raise InputError("the messages have a system turn already, so leave out `system`")
        reply = turns.pop().content if turns[-1].role == "assistant" else ""
        if not turns:
            raise InputError("the messages need a turn before the assistant's")
        return Item(
            id="text", render="chat_context", messages=tuple(turns), system=system, assistant=reply
        )

    def sample(self, subject: Subject) -> Sample:
        item = self.item()
        prompt = subject.renderer.render(item)
        ids = prompt.ids
        if len(ids) > subject.context:
            raise InputError(
                f"the text has {len(ids)} tokens, and the model takes {subject.context}"
            )
        positions = tuple(range(len(ids))) if self.template_tokens else prompt.content_positions
        if not positions:
            raise InputError("there is nothing to read but the template's tokens")
        tokens = tuple(subject.decode([token]) for token in ids)
        return Sample(item.id, item, ids, tokens, positions[-(self.last or 0) :])


def read_grid(
    model: Any,
    tokenizer: Any,
    specs: Sequence[ReaderSpec],
    query: Query,
    settings: ReaderSettings,
    hardware: Hardware,
) -> ReadoutGrid:
    with ordinary_torch_modes(), kernels.restored(), ExitStack() as stack:
        if isinstance(model, str | os.PathLike):
            subject = hardware.load_without_weights(os.fspath(model))
        else:
            hardware.check_suits_loaded()
            subject = stack.enter_context(borrowed(model, tokenizer))
        device = choose_device(hardware.device) if subject.is_weightless else subject.device
        sample = query.sample(subject)
        for spec in specs:
            check_reader(spec, subject, settings, device, must_read=settings.layers)
        if subject.is_weightless:
            subject = hardware.load(os.fspath(model))
        readers = [open_reader(spec, subject, settings) for spec in specs]
        panels = _read(subject, readers, sample, settings, query.track)
    return ReadoutGrid(panels, f"{sample.item.prompt}\n{sample.item.assistant}".strip())


def _read(
    subject: Subject,
    readers: Sequence[LoadedReader],
    sample: Sample,
    settings: ReaderSettings,
    word: str | None,
) -> list[Panel]:
    """The prompt goes through the model once, for all the readers."""
    grid = settings.layers_of(subject.depth)
    layers = {r.name: grid if settings.layers else readable_layers(grid, r.layers) for r in readers}
    with stage("Reading", 1 + len(readers)) as advance:
        captured = sorted({layer for own in layers.values() for layer in own})
        activations = Activations(Runner(subject), [sample], captured, advance)

        def rows_of(reader: LoadedReader) -> list[Row]:
            cells = [(layer, pos) for layer in layers[reader.name] for pos in sample.positions]
            return read_samples(reader, [sample], {sample.id: cells}, activations)

        panels = []
        for reader in readers:
            ranks = None
            if word is not None and can_rank(reader):
                columns = _columns_of(word, reader, subject)
                ranked = rows_of(rank_of(reader, columns)) if columns else []
                ranks = {(r.layer, r.pos): int(n) for r in ranked for n in r.readout.scores or ()}
            panels.append(Panel(reader.name, rows_of(reader), word, ranks))
            advance(1)
    return panels


def _columns_of(word: str, opened: LoadedReader, subject: Subject) -> list[int]:
    """Its spellings in the reader's vocabulary. Its first token would stand for other words too."""
    vocabulary = getattr(opened.reader, "vocabulary", ())
    columns = [at for at, text in enumerate(vocabulary) if is_same(word, text)]
    if not columns:
        pieces = (subject.decode([id]) for id in subject.renderer.continuation(f" {word.strip()}"))
        logger.warning(
            "%r has no rank, since it is not in the vocabulary of %s; the model spells it %s",
            word,
            opened.name,
            ", ".join(map(repr, pieces)),
        )
    return columns
