"""The frozen model, as it writes a phrase with the adapter's vectors added to its residuals."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from workspacebench.readers.residuals import usual_norms
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Batch, Runner

_EXAMPLES = " gladly = gladly\n Hedy Lamarr = Hedy Lamarr\n astrolabe = astrolabe\n"
_SLOT, _CUE, _END = " X", " =", "\n"
ROLES = 3
"""The slot, the cue after it, and any token of the phrase each get their own vectors."""
LONGEST_PHRASE = 10
"""In tokens."""
_BEAM_MARGIN = 5.0
"""A phrase is dropped if its log-probability is this far below the best one's."""


class Phrase(NamedTuple):
    log_prob: float
    ids: tuple[int, ...]
    row: int
    """Of the additions that it was written with."""


class Decoder:
    """`additions` are [rows, depth, ROLES, d_model], and are added to the blocks' outputs."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._runner = Runner(subject)
        tokens = subject.renderer.continuation
        self._examples = (*subject.renderer.bos, *subject.renderer.encode(_EXAMPLES))
        self._prompt = (*self._examples, tokens(_SLOT)[-1], tokens(_CUE)[-1])
        self._end = tokens(_END)[-1]

    def target(self, phrase: str) -> list[int]:
        return [*self.subject.renderer.continuation(f" {phrase}"), self._end]

    def usual_norms(self) -> Tensor:
        """[depth]: the median norm of each block's output, over the prompt's tokens."""
        return torch.tensor(usual_norms(self.subject, self._prompt))

    def _start(self, rows: int, cached: bool, once: bool = False) -> Batch:
        cached = cached and self._runner.shares_prefixes
        return self._runner.start([self._examples if cached else ()] * rows, once)

    def _feed(
        self, batch: Batch, additions: Tensor, phrases: Sequence[Sequence[int]], keep: bool
    ) -> Tensor:
        """Reads what the batch lacks of prompt and phrase. Gives the last block's output."""
        first = batch.mask.shape[1]
        rows = [(*self._prompt, *ids)[first:] for ids in phrases]
        roles = torch.arange(first, first + max(map(len, rows))) - len(self._examples)
        added = additions[:, :, roles.clamp(0, ROLES - 1)] * (roles >= 0).to(additions)[:, None]
        outputs: list[Tensor] = []

        def add(vectors: Tensor, hidden: Tensor) -> Tensor:
            outputs[:] = [hidden + vectors.to(hidden)]
            return outputs[0]

        hooks = {layer: partial(add, vectors) for layer, vectors in enumerate(added.unbind(1))}
        with self.subject.hooked(hooks):
            self._runner.feed(batch, rows, keep)
        return outputs[0]

    def _logits(self, hidden: Tensor) -> Tensor:
        """Without the unembedding's padding rows, which are no tokens."""
        return self.subject.unembed(hidden)[:, : len(self.subject.tokenizer)]

    def losses(self, additions: Tensor, targets: Sequence[Sequence[int]]) -> Tensor:
        """[rows]: the negative log-probability of each target."""
        # A recurrent state is updated in place, which a backward pass cannot undo.
        batch = self._start(len(targets), cached=not self._runner.cache_size.state, once=True)
        cue = len(self._prompt) - 1 - batch.mask.shape[1]
        with sdpa_kernel(SDPBackend.MATH):  # a CPU's fused backward pass is slow on short rows
            hidden = self._feed(batch, additions, [ids[:-1] for ids in targets], keep=False)
        rows = [row for row, ids in enumerate(targets) for _ in ids]
        columns = [cue + n for ids in targets for n in range(len(ids))]
        logits = self._logits(hidden[rows, columns])
        wanted = torch.tensor([token for ids in targets for token in ids], device=logits.device)
        by_token = torch.nn.functional.cross_entropy(logits, wanted, reduction="none")
        return torch.stack([own.sum() for own in by_token.split([len(ids) for ids in targets])])

    @torch.no_grad()
    def search(self, additions: Tensor, width: int) -> list[list[Phrase]]:
        """Beam search: each row's likeliest phrases, best first."""
        ended: list[list[Phrase]] = [[] for _ in additions]
        live = [Phrase(0.0, (), row) for row in range(len(additions))]
        batch, keep = self._start(len(live), cached=True), self._runner.shares_prefixes
        while live:
            own = additions[[phrase.row for phrase in live]]
            hidden = self._feed(batch, own, [phrase.ids for phrase in live], keep)
            logits = self._logits(hidden[:, -1])
            parents, live = self._extend(live, logits.log_softmax(-1), ended, width)
            if batch.cache is None:
                batch = self._start(max(1, len(live)), cached=False)
            elif live:
                batch.cache.reorder_cache(torch.tensor(parents, device=self.subject.device))
                batch.mask = batch.mask[parents]
        return ended

    def _extend(
        self, live: Sequence[Phrase], log_probs: Tensor, ended: list[list[Phrase]], width: int
    ) -> tuple[list[int], list[Phrase]]:
        """One step. Gives the phrases that go on, with the index in `live` of each one's parent."""
        best = log_probs.topk(min(width, log_probs.shape[1]))
        candidates = [[(phrase, -1) for phrase in own] for own in ended]
        steps = zip(live, best.values.tolist(), best.indices.tolist(), strict=True)
        for parent, (phrase, values, tokens) in enumerate(steps):
            for value, token in zip(values, tokens, strict=True):
                longer = Phrase(phrase.log_prob + value, (*phrase.ids, token), phrase.row)
                has_ended = self._is_end(token) or len(longer.ids) > LONGEST_PHRASE
                if has_ended:
                    longer = longer._replace(ids=phrase.ids)
                candidates[phrase.row].append((longer, -1 if has_ended else parent))
        going_on = []
        for row, own in enumerate(candidates):
            kept = sorted(own, reverse=True)[:width]
            kept = [pair for pair in kept if pair[0].log_prob > kept[0][0].log_prob - _BEAM_MARGIN]
            ended[row] = [phrase for phrase, parent in kept if parent < 0]
            going_on += [(parent, phrase) for phrase, parent in kept if parent >= 0]
        return [parent for parent, _ in going_on], [phrase for _, phrase in going_on]

    def _is_end(self, token: int) -> bool:
        return token in self.subject.stop_ids or _END in self.subject.decode([token])
