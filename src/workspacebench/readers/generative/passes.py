"""Forward passes with gradients, over rows of tokens of unequal length."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor

from workspacebench.subject.model import Subject
from workspacebench.subject.rounding import PlainPass

Rows = Sequence[Sequence[int]]


class _Reached(Exception):
    """Ends a pass at the block that is wanted."""


def _output_of(model: Subject, layer: int, **inputs: Any) -> Tensor:
    kept: list[Tensor] = []

    def keep(hidden: Tensor) -> None:
        kept.append(hidden)
        raise _Reached

    with model.hooked({layer: keep}), suppress(_Reached):
        model.decoder(**inputs, use_cache=False)
    return kept[0]


def states(model: Subject, rows: Rows, layer: int) -> Tensor:
    """Block `layer`'s output [rows, tokens, d_model]. Padding is on the right."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[0] * (longest - len(row))] for row in rows], device=model.device)
    return _output_of(model, layer, input_ids=ids)


class Packed:
    """Rows end to end in one sequence, after a prefix that they share. Each sees only that and
    itself, so nothing is spent on padding or on reading the prefix again."""

    def __init__(self, prefix: Sequence[int], rows: Rows) -> None:
        self._prefix, self._rows = prefix, rows
        self.starts = list(accumulate(map(len, rows[:-1]), initial=len(prefix)))

    def states(self, model: Subject) -> Tensor:
        """The last block's output [tokens, d_model]."""
        shared, device = len(self._prefix), model.device
        owners = [-1] * shared + [n for n, row in enumerate(self._rows) for _ in row]
        positions = [*range(shared), *(shared + n for row in self._rows for n in range(len(row)))]
        owner = torch.tensor(owners, device=device)
        sees = ((owner == owner[:, None]) | (owner < 0)).tril()  # [queries, keys]
        mask = torch.where(sees, 0, torch.finfo(model.dtype).min).to(model.dtype)
        return _output_of(
            model,
            model.depth - 1,
            input_ids=torch.tensor([[*self._prefix, *chain(*self._rows)]], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=mask[None, None],
        )[0]


@torch.no_grad()
def can_pack(model: Subject) -> bool:
    """Whether packing changes no result. A recurrent block, for one, ignores the mask."""
    ids = model.renderer.encode("So, 1 mill, 2 rivers and 3 bridges; " * 2)
    prefix, rows, last = ids[:3], [ids[3:-2], ids[-2:]], model.depth - 1
    with suppress(Exception):  # an architecture may reject the mask with any kind of error
        alone = PlainPass(model, lambda: states(model, [[*prefix, *rows[-1]]], last)[0, -2:])
        return alone.agrees_with(Packed(prefix, rows).states(model)[-2:])
    return False
