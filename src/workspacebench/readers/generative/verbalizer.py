"""A model that is given a vector at its prompt's marker, and writes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from workspacebench.readers.budget import batched
from workspacebench.readers.generative.adapters import Adapter
from workspacebench.readers.generative.cards import Card, marked_prompt
from workspacebench.readers.generative.injection import Means, injected
from workspacebench.readers.generative.passes import Packed, Rows, can_pack, states
from workspacebench.readers.patching import Patching
from workspacebench.readers.residuals import usual_norms
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Request
from workspacebench.subject.sampling import Sampling

_ROWS = 128
"""Decoding is bound by reading the weights, so many rows cost little more than a few."""
_PACK_TOKENS = 192
"""Enough to keep a CPU busy. The cost of attention grows with the square of this."""
_FEWEST_PACKED = 3


class Written(NamedTuple):
    ids: list[int]
    """As sampled, with the end-of-text token if it came."""
    text: str
    """The answer, without its tags."""
    closed: bool
    """It closed its tag; or, where there is none, it ended by itself."""


class Verbalizer:
    def __init__(self, model: Subject, card: Card, adapters: Sequence[Adapter]) -> None:
        self.model, self.card, self.adapters = model, card, adapters
        marked = {layer: marked_prompt(model, card, layer) for layer in card.layers}
        marker, request = marked[card.layers[0]]
        self.marking = {"marker": marker, "marker_id": request.ids[request.positions[0]]}
        self._requests = {layer: prompt.request for layer, prompt in marked.items()}
        self.means: Means = {}
        """They must be set before use, where the injection is `blocks`."""
        norms = usual_norms(model, request.ids) if card.injection == "blocks" else []
        self._inject = partial(injected, model, card, norms)
        self._runner = Patching(model)
        self._runner.batch_rows = max(_ROWS, model.limits.rows)
        self._opening, self._closing = f"<{card.tag}>", f"</{card.tag}>"

    def _centred(self, vectors: Tensor, layer: int) -> Tensor:
        is_centred = self.card.injection == "blocks"
        return vectors - self.means[layer].to(vectors) if is_centred else vectors

    @contextmanager
    def _adapted(self) -> Iterator[None]:
        with ExitStack() as stack:
            for adapter in self.adapters:
                stack.enter_context(adapter.applied())
            yield

    def write(
        self, vectors: Tensor, layer: int, seeds: Sequence[int], max_tokens: int | None = None
    ) -> list[Written]:
        """An answer for each row. With `max_tokens`, as in RL, the card's sampling is not used."""
        card, request, runner = self.card, self._requests[layer], self._runner
        stop = self._has_closed if card.tag else None
        if max_tokens:
            how = Sampling(max_tokens, 1.0, stop=stop)
        else:
            how = Sampling(card.max_tokens, card.temperature, card.top_p, card.top_k, stop)
        runner.forget()
        with self._adapted():
            answers = runner.write(request, self._centred(vectors, layer), self._inject, how, seeds)
        return [self._written(ids, how.max_tokens) for ids in answers]

    def _has_closed(self, ids: list[int]) -> bool:
        return self._closing in self.model.decode(ids[-len(self._closing) :])

    def _written(self, ids: list[int], max_tokens: int) -> Written:
        text = self.card.prefill + self.model.decode(ids)
        stopped_early = len(ids) < max_tokens
        if self.card.tag:
            text, closing, _ = text.partition(self._closing)
            text, closed = text.split(self._opening, 1)[-1], bool(closing)
            met_end_of_text = stopped_early and not closed
        else:
            closed = met_end_of_text = stopped_early
        return Written(ids + self._end if met_end_of_text else ids, text.strip(), closed)

    @property
    def _end(self) -> list[int]:
        """The end-of-text token, if the model has one."""
        token = self.model.tokenizer.eos_token_id
        return sorted(self.model.stop_ids)[:1] if token is None else [token]

    def answer(self, text: str) -> list[int]:
        """The ids that it would have to write for its readout to be `text`."""
        text = f"{self._opening}\n{text}\n{self._closing}" if self.card.tag else text
        return self.model.renderer.continuation(text.removeprefix(self.card.prefill)) + self._end

    def log_probs(self, vectors: Tensor, layer: int, answers: Rows) -> Tensor:
        """[tokens of all answers, vocabulary]: the distribution that each token is drawn from."""
        request, vectors = self._requests[layer], self._centred(vectors, layer)
        tokens = sum(len(request.ids) - request.shared + len(ids) - 1 for ids in answers)
        size = math.ceil(len(answers) / max(1, round(tokens / _PACK_TOKENS)))
        with self._adapted():
            if size >= _FEWEST_PACKED and self._packs:
                packs = zip(vectors.split(size), batched(answers, size), strict=True)
                hidden = torch.cat([self._packed_states(request, *pack) for pack in packs])
            else:
                hidden = self._padded_states(request, vectors, answers)
        return self.model.unembed(hidden).log_softmax(-1)

    def _padded_states(self, request: Request, vectors: Tensor, answers: Rows) -> Tensor:
        """[tokens of all answers, d_model]: the state that each token is predicted from."""
        whole = [(*request.ids, *ids[:-1]) for ids in answers]
        with self._inject(request.positions, vectors):
            hidden = states(self.model, whole, self.model.depth - 1)
        rows = [row for row, ids in enumerate(answers) for _ in ids]
        columns = [len(request.ids) - 1 + n for ids in answers for n in range(len(ids))]
        return hidden[rows, columns]

    def _packed_states(self, request: Request, vectors: Tensor, answers: Rows) -> Tensor:
        """The same, where each row starts at its marker."""
        prefix, rest = request.ids[: request.shared], request.ids[request.shared :]
        packed = Packed(prefix, [(*rest, *ids[:-1]) for ids in answers])
        with self._inject(packed.starts, vectors):
            hidden = packed.states(self.model)
        rows = zip(packed.starts, answers, strict=True)
        return hidden[[start + len(rest) - 1 + n for start, ids in rows for n in range(len(ids))]]

    @cached_property
    def _packs(self) -> bool:
        """The runner has checked for a window of attention, which a short probe would miss."""
        is_cpu = self.model.device.type == "cpu"  # a GPU does better with one large pass
        return is_cpu and self._runner.pads_anywhere and can_pack(self.model)
