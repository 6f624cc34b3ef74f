"""Sampling continuations. Each has its own seed, so batching does not change it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from workspacebench.subject.passes import Passes, Request


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    stop: Callable[[list[int]], bool] | None = None
    """Ends a continuation early, given its ids so far."""


class Distribution:
    """The next token's, from logits [vocabulary] on the CPU. Many samples may draw from one."""

    def __init__(self, logits: Tensor, how: Sampling) -> None:
        self._tokens: Tensor | None = None
        if not how.temperature:
            logits, self._tokens = logits.topk(1)
        elif how.top_k or how.top_p < 1:
            logits, self._tokens = logits.topk(min(how.top_k or len(logits), len(logits)))
        shares = (logits / (how.temperature or 1.0)).softmax(-1)
        self._cumulative = shares.cumsum(-1, dtype=torch.float64)
        if how.top_p < 1:
            nucleus = int(torch.searchsorted(self._cumulative, how.top_p)) + 1
            self._cumulative = self._cumulative[:nucleus]

    def draw(self, rng: random.Random) -> int:
        point = rng.random() * self._cumulative[-1].item()
        index = int(torch.searchsorted(self._cumulative, point, right=True))
        index = min(index, len(self._cumulative) - 1)
        return index if self._tokens is None else int(self._tokens[index])


@torch.no_grad()
def generate(
    passes: Passes,
    requests: Sequence[Request],
    how: Sampling,
    seeds: Sequence[int] | None = None,
    advance: Callable[[float], None] | None = None,
) -> list[list[int]]:
    """Each request's new ids, without the end-of-text token. `advance` counts requests."""
    results: dict[int, list[int]] = {}

    def sample(indices: Sequence[int]) -> list[list[int]]:
        rngs = [random.Random(seeds[index] if seeds else index) for index in indices]
        return _continue(passes, [requests[index] for index in indices], how, rngs, advance)

    for indices in passes.batches(requests, slack=1.0 if passes.pads_anywhere else 0.25):
        results.update(zip(indices, passes.halving.run(indices, sample), strict=True))
    return [results[index] for index in range(len(requests))]


def _continue(
    passes: Passes,
    requests: Sequence[Request],
    how: Sampling,
    rngs: Sequence[random.Random],
    advance: Callable[[float], None] | None,
) -> list[list[int]]:
    subject = passes.subject
    texts = [list(request.ids) for request in requests]
    read = [passes.prefix_length(request) for request in requests]
    batch = passes.start([request.ids[:n] for request, n in zip(requests, read, strict=True)])
    live = list(range(len(requests)))
    spelt = len(subject.tokenizer)  # an unembedding may be padded with rows that are no token
    while live:
        if batch.cache is None:  # the first step, or a model that has no cache we can use
            batch, read = passes.start([()] * len(live)), [0] * len(texts)
        # Where padding would be seen, rows move in step, and longer prompts are fed as they go.
        in_step = passes.shares_prefixes and not passes.pads_anywhere
        step = min(len(texts[row]) - read[row] for row in live) if in_step else subject.context
        fed = [texts[row][read[row] : read[row] + step] for row in live]
        last: list[Tensor] = []
        with subject.hooked({subject.depth - 1: last.append}):
            passes.feed(batch, fed, keep=passes.shares_prefixes)
        logits = subject.unembed(last[0][range(len(live)), [len(ids) - 1 for ids in fed]]).cpu()
        going = []
        for slot, row in enumerate(live):
            read[row] += len(fed[slot])
            start = len(requests[row].ids)
            if read[row] < len(texts[row]):
                going.append(slot)
                continue
            token = Distribution(logits[slot, :spelt], how).draw(rngs[row])
            if token not in subject.stop_ids:
                texts[row].append(token)
            room = min(start + how.max_tokens, subject.context) - len(texts[row])
            over = token in subject.stop_ids or room <= 0
            over = over or (how.stop is not None and how.stop(texts[row][start:]))
            going += [] if over else [slot]
            if advance:
                advance((1 + over * (start + how.max_tokens - read[row] - 1)) / how.max_tokens)
        if going and len(going) < len(live) and batch.cache is not None:
            batch.cache.reorder_cache(torch.tensor(going, device=subject.device))
            batch.mask = batch.mask[going]
        live = [live[slot] for slot in going]
    return [text[len(request.ids) :] for text, request in zip(texts, requests, strict=True)]
