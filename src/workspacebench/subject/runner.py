"""Batched forward passes that compute each shared prefix once."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache

from workspacebench.core.samples import Intervention
from workspacebench.subject import caches
from workspacebench.subject.memory import AdaptiveBatchSize
from workspacebench.subject.model import BlockHook, Subject
from workspacebench.subject.rounding import PlainPass

MIN_SHARED_TOKENS = 8
"""A shorter prefix is not worth caching."""
_WINDOW_SETTINGS = ("sliding_window", "window_size", "attention_chunk_size")


@dataclass(frozen=True)
class Request:
    """One row of a forward pass."""

    ids: tuple[int, ...]
    positions: tuple[int, ...] = (-1,)
    """The positions whose residuals are wanted. Negative ones count from the end."""
    shared: int = 0
    """How many leading tokens other requests are likely to have too."""
    interventions: tuple[Intervention, ...] = ()


@dataclass
class Batch:
    """Rows of [padding, cached prefix, new tokens, padding]."""

    cache: Any
    mask: Tensor
    """[rows, tokens so far]. It covers the cached tokens too."""


class _StopForward(Exception):
    """Stops a pass at the deepest block that is wanted."""


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading tokens the two have in common."""
    for index, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if ours != theirs:
            return index
    return min(len(first), len(second))


class Runner:
    """Runs requests in batches, and caches the prefixes that they share.

    Make a new one if the weights change, since the cached prefixes would be stale.
    """

    def __init__(self, subject: Subject, builds_on_prefixes: bool = False) -> None:
        self.subject = subject
        self._builds_on_prefixes = builds_on_prefixes
        """Compute a new prefix from a cached one. Rounding then depends on the order of work."""
        self.batch_tokens = subject.limits.tokens
        self.batch_rows = subject.limits.rows
        self.kept_tokens = 2 * subject.limits.tokens
        """The most that the cached prefixes hold together."""
        self.cache_size = caches.CacheSize()
        self.batch_size = AdaptiveBatchSize()
        self._prefixes: OrderedDict[tuple[int, ...], Cache] = OrderedDict()
        self._arguments = inspect.signature(subject.decoder.forward).parameters
        self.shares_prefixes = False
        """Whether a prefix's cache can be reused."""
        self.pads_anywhere = False
        """Whether rows with different prefixes can share a batch, and padding enters no cache."""
        self._cache_shapes: Any = None
        """A cache of one row, where `pads_anywhere`."""
        if subject.has_blocks:
            self._try_shortcuts()

    def _try_shortcuts(self) -> None:
        """Switch each shortcut on, and keep it only if it gives the same result as no shortcut."""
        ids = tuple(self.subject.renderer.encode("So, " + "1 mill, 2 rivers and 3 bridges; " * 4))
        probes = [Request(ids[:14], shared=8), Request(ids[1:14], shared=10)]
        last = [self.subject.depth - 1]
        plain = PlainPass(
            self.subject, lambda: torch.cat([self.residuals([one], last)[0] for one in probes])
        )

        def works(padded_prefixes: bool = False) -> bool:
            # An architecture may reject a copied or padded cache with any kind of error.
            with suppress(Exception):
                if padded_prefixes:
                    self._read_together([probe.ids[: probe.shared] for probe in probes])
                return plain.agrees_with(torch.cat(self.residuals(probes, last)))
            return False

        self.shares_prefixes = "cache" in self._arguments
        self.shares_prefixes = self.shares_prefixes and works()
        if not self.shares_prefixes:
            return
        cache = self._prefix(ids[:8])
        with suppress(AttributeError):  # a cache of the architecture's own class may lack layers
            self.cache_size = caches.CacheSize.of(cache, 8)
            self.pads_anywhere = (
                "position_ids" in self._arguments
                # Padding would count towards a window.
                and not any(getattr(self.subject.config, name, None) for name in _WINDOW_SETTINGS)
                and caches.can_be_batched(cache, self.subject.blocks)
            )
        if self.pads_anywhere:
            self._cache_shapes = cache
            self._prefixes.clear()
            self.pads_anywhere = works(padded_prefixes=True)
        self._prefixes.clear()

    def prefix_length(self, request: Request) -> int:
        """How many leading tokens come from a cache. None of them is read or steered."""
        touched = [*request.positions, *(change.position for change in request.interventions)]
        length = min([request.shared, *(position % len(request.ids) for position in touched)])
        return length if self.shares_prefixes and length >= MIN_SHARED_TOKENS else 0

    @torch.no_grad()
    def _prefix(self, ids: tuple[int, ...]) -> Cache:
        """The cache of these tokens."""
        if ids not in self._prefixes:
            known, cache = self._longest_cached_start(ids)
            tokens = torch.tensor([ids[known:]], device=self.subject.device)
            so_far = {"cache": cache} if known else {}
            output = self.subject.decoder(input_ids=tokens, use_cache=True, **so_far)
            self._prefixes[ids] = output.cache
        self._prefixes.move_to_end(ids)
        return self._prefixes[ids]

    @torch.no_grad()
    def _read_together(self, prefixes: Sequence[tuple[int, ...]]) -> None:
        """Cache these prefixes in few passes."""
        for indices in self.batches([Request(ids) for ids in prefixes]):
            rows = [prefixes[index] for index in indices]
            batch = self.start([()] * len(rows))
            self.feed(batch, rows, keep=True)
            for row, ids in enumerate(rows):
                self._prefixes[ids] = caches.row_cache(batch.cache, row, len(ids))

    def _drop_old_prefixes(self) -> None:
        """The least recently used go first."""
        while len(self._prefixes) > 1 and (
            sum(map(len, self._prefixes)) > self.kept_tokens
            or len(self._prefixes) * self.cache_size.state > self.subject.limits.cache_bytes / 8
        ):
            self._prefixes.popitem(last=False)

    def _longest_cached_start(self, ids: tuple[int, ...]) -> tuple[int, Cache | None]:
        """How many of the leading tokens a cached prefix has too, and a cache of just those."""
        if not (self._builds_on_prefixes and self.pads_anywhere) or self.cache_size.state:
            return 0, None
        common = {cached: _common_length(cached, ids[:-1]) for cached in self._prefixes}
        if max(common.values(), default=0) < MIN_SHARED_TOKENS:
            return 0, None
        nearest = max(common, key=common.__getitem__)
        source, length = [(self._prefixes[nearest], 1)], common[nearest]
        return length, caches.batch_cache(self._cache_shapes, source, length)

    def batches(self, requests: Sequence[Request], steps: int = 0) -> Iterator[list[int]]:
        """Indices of requests that can run together. `steps` tokens will be sampled after each."""
        prefixes = [tuple(request.ids[: self.prefix_length(request)]) for request in requests]
        lengths = [len(r.ids) - len(prefix) for r, prefix in zip(requests, prefixes, strict=True)]

        def required_prefix(index: int) -> tuple[int, ...]:
            return () if self.pads_anywhere else prefixes[index]

        order = sorted(range(len(requests)), key=lambda at: (required_prefix(at), lengths[at]))
        for _, alike in groupby(order, key=required_prefix):
            batch: list[int] = []
            shared: set[tuple[int, ...]] = set()
            for index in alike:
                batch, shared = [*batch, index], shared | {prefixes[index]}
                if batch[1:] and not self._fits([lengths[at] for at in batch], shared, steps):
                    yield batch[:-1]
                    batch, shared = [index], {prefixes[index]}
            yield batch

    def _fits(self, lengths: Sequence[int], prefixes: set[tuple[int, ...]], steps: int) -> bool:
        """Whether rows with so many new tokens, in rising order, should be one batch.

        They must fit in memory, and their padding must cost less than a further batch would.
        """
        limits, rows, longest = self.subject.limits, len(lengths), lengths[-1]
        held = sum(self.cache_size.after(len(prefix)) for prefix in prefixes if prefix)
        if steps:
            held += rows * self.cache_size.after(max(map(len, prefixes)) + longest + steps)
        if rows > self.batch_rows or held > limits.cache_bytes:
            return False
        padding = rows * longest - sum(lengths)
        if not (steps and self.shares_prefixes):
            return rows * longest <= self.batch_tokens and padding <= limits.pass_tokens
        if self.pads_anywhere:
            return rows * longest <= limits.prompt_tokens and padding <= limits.pass_tokens * steps
        # With no padding, the longer rows read the rest of their prompts a token at a time.
        return rows * lengths[0] <= limits.prompt_tokens and longest - lengths[0] <= steps

    def start(self, prefixes: Sequence[tuple[int, ...]], once: bool = False) -> Batch:
        """A batch whose rows have read `prefixes`. With `once`, it is fed a single time."""
        device, longest = self.subject.device, max(map(len, prefixes))
        mask = [[0] * (longest - len(prefix)) + [1] * len(prefix) for prefix in prefixes]
        cache: Cache | None = None
        if self.pads_anywhere and (longest or (self.cache_size.state and not once)):
            new = [ids for ids in dict.fromkeys(prefixes) if ids and ids not in self._prefixes]
            if len(new) > 1 and self.subject.limits.pooled_items and not self._builds_on_prefixes:
                self._read_together(new)
            shared = [
                (self._prefix(prefix) if prefix else None, len(list(rows)))
                for prefix, rows in groupby(prefixes)
            ]
            cache = caches.batch_cache(self._cache_shapes, shared, longest, once)
        elif longest:  # every row has the same prefix
            cache = copy.deepcopy(self._prefix(prefixes[0]))
            cache.reorder_cache(torch.zeros(len(prefixes), dtype=torch.long, device=device))  # type: ignore[arg-type]
        if longest:
            self._drop_old_prefixes()
        return Batch(cache, torch.tensor(mask, dtype=torch.long, device=device))

    def feed(self, batch: Batch, rows: Sequence[Sequence[int]], keep: bool) -> None:
        """Run each row's new tokens. With `keep`, the batch keeps its cache to be fed again.

        The padding is on the right, where a causal model cannot see it.
        """
        device, longest = self.subject.device, max(map(len, rows))
        ids = torch.tensor([[*row, *[0] * (longest - len(row))] for row in rows], device=device)
        real = torch.tensor([[1] * len(row) + [0] * (longest - len(row)) for row in rows])
        batch.mask = torch.cat([batch.mask, real.to(device)], dim=1)
        arguments: dict[str, Any] = {"use_cache": keep or batch.cache is not None}
        if batch.cache is not None:
            arguments["cache"] = batch.cache
        if self.pads_anywhere:
            arguments["attention_mask"] = batch.mask
            arguments["position_ids"] = (batch.mask.cumsum(1) - 1).clamp(min=0)[:, -longest:]
        with ExitStack() as stack:
            if keep and self.cache_size.state and not real.all():
                stack.enter_context(caches.skipping(real == 0, batch.cache, self.subject.blocks))
            output = self.subject.decoder(input_ids=ids, **arguments)
        batch.cache = getattr(output, "cache", None) if keep else None

    def intervening(
        self, requests: Sequence[Request], starts: Sequence[int]
    ) -> AbstractContextManager[None]:
        """Applies the requests' interventions to a pass that feeds row i from token `starts[i]`.

        Enter it before any hook that should see their effect.
        """
        by_layer: dict[int, list[tuple[int, int, Tensor]]] = {}
        for row, (request, start) in enumerate(zip(requests, starts, strict=True)):
            for layer, position, vector in request.interventions:
                if (column := position % len(request.ids) - start) >= 0:
                    by_layer.setdefault(layer, []).append((row, column, vector))

        def add(layer: int, hidden: Tensor) -> Tensor:
            for row, column, vector in by_layer[layer]:
                if column < hidden.shape[1]:  # or else a later pass feeds that token
                    hidden[row, column] += vector.to(hidden)
            return hidden

        return self.subject.hooked({layer: partial(add, layer) for layer in by_layer})

    @torch.no_grad()
    def residuals(
        self,
        requests: Sequence[Request],
        layers: Sequence[int],
        advance: Callable[[float], None] | None = None,
    ) -> list[Tensor]:
        """For each request, fp32 [layers, positions, d_model] on the CPU. No other cell is kept."""
        results: dict[int, Tensor] = {}

        def capture(indices: Sequence[int]) -> Sequence[Tensor]:
            return self._capture([requests[index] for index in indices], layers)

        for indices in self.batches(requests):
            kept = self.batch_size.run(indices, capture)
            results.update(zip(indices, kept, strict=True))
            if advance:
                advance(len(indices))
        return [results[index] for index in range(len(requests))]

    def _capture(self, requests: Sequence[Request], layers: Sequence[int]) -> Sequence[Tensor]:
        cached = [self.prefix_length(request) for request in requests]
        rows = [row for row, request in enumerate(requests) for _ in request.positions]
        columns = [
            position % len(request.ids) - skipped
            for request, skipped in zip(requests, cached, strict=True)
            for position in request.positions
        ]
        kept: dict[int, Tensor] = {}

        def visit(layer: int, hidden: Tensor) -> Tensor:
            kept[layer] = hidden[rows, columns].float().cpu()
            if layer == max(layers):
                raise _StopForward
            return hidden

        hooks: dict[int, BlockHook] = {layer: partial(visit, layer) for layer in layers}
        prefixes = [request.ids[: cached[row]] for row, request in enumerate(requests)]
        new_tokens = [request.ids[cached[row] :] for row, request in enumerate(requests)]
        batch = self.start(prefixes, once=True)
        with self.intervening(requests, cached), self.subject.hooked(hooks), suppress(_StopForward):
            self.feed(batch, new_tokens, keep=False)
        cells = torch.stack([kept[layer] for layer in layers])
        return list(cells.split([len(request.positions) for request in requests], dim=1))
