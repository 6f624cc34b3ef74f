"""A batch's key-value cache, made from prefixes that were each read once."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer


class _Lent(DynamicLayer):
    """Copies the rows' prefixes only when a pass reaches this layer, with the new tokens beside."""

    def __init__(self, prefixes: Sequence[tuple[Any, int]], length: int, once: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._prefixes, self._length, self._once = prefixes, length, once

    def get_seq_length(self) -> int:
        return super().get_seq_length() if self.is_initialized else self._length

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if self.is_initialized:
            return super().update(key_states, value_states, *args, **kwargs)
        keys = self._after_prefixes("keys", key_states)
        values = self._after_prefixes("values", value_states)
        if not self._once:
            self.lazy_initialization(key_states, value_states)
            self.keys, self.values = keys, values
            self._prefixes = ()
        return keys, values

    def _after_prefixes(self, name: str, new: Tensor) -> Tensor:
        """[rows, heads, new tokens, d_head] -> the same, after each row's padding and prefix."""
        rows, heads, tokens, size = new.shape
        whole = new.new_empty(rows, heads, self._length + tokens, size)
        whole[:, :, self._length :] = new
        start = 0
        for prefix, count in self._prefixes:
            run, start = whole[start : start + count, :, : self._length], start + count
            held = run[:, :, :0] if prefix is None else getattr(prefix, name)[:, :, : self._length]
            padding = self._length - held.shape[2]
            run[:, :, :padding], run[:, :, padding:] = 0, held
        return whole


def lent(prefixes: Sequence[tuple[Cache | None, int]], length: int, once: bool = False) -> Cache:
    """For runs of rows: a prefix's cache, and how many rows have it. They are left unchanged.

    Each is cut to `length` tokens, or padded on the left. With `once`, the batch is read in one
    pass, so no layer's copy outlives its block.
    """
    depth = max(len(cache.layers) for cache, _ in prefixes if cache is not None)
    layers = (
        [(None if cache is None else cache.layers[index], count) for cache, count in prefixes]
        for index in range(depth)
    )
    return Cache(layers=[_Lent(each, length, once) for each in layers])
