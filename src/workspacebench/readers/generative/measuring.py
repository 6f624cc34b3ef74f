"""How much of held-out activations a stage's words explain, beside shuffled pairs."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import seed_for
from workspacebench.readers.budget import Budget
from workspacebench.readers.generative.activations import Activations, Site
from workspacebench.readers.generative.verbalizer import Verbalizer
from workspacebench.readers.residuals import steps
from workspacebench.stats import Observation, interval

_ROWS = 96
_EXAMPLES = 4
PER_PAIR = ("values", "passages", "texts")
"""Kept for comparing stages, and left out of fit.json."""


class Cells(NamedTuple):
    layer: int
    sites: list[Site]
    vectors: Tensor
    others: Tensor
    """For each row, an activation from another passage."""
    seeds: list[int]


Say = Callable[[Cells], Sequence[str]]
Explain = Callable[[Sequence[str], int, Sequence[Tensor]], Sequence[Tensor]]
"""Texts, a layer and sets of activations -> for each set, the variance explained in each row."""


class HeldOut:
    def __init__(self, text: Activations, layers: Sequence[int], count: int, seed: int) -> None:
        self.text = text
        sites = text.spread(max(2, count // len(layers)), seed)
        self.vectors = {layer: text.at(sites, layer) for layer in layers}
        self._batches = [
            Cells(
                layer,
                sites[rows],
                vectors[rows],
                vectors.roll(-1, 0)[rows],
                [seed_for("held out", seed, layer, site) for site in sites[rows]],
            )
            for rows in (slice(start, start + _ROWS) for start in range(0, len(sites), _ROWS))
            for layer, vectors in self.vectors.items()
        ]

    def measure(
        self, say: Say, explain: Explain, budget: Budget, most: float = math.inf
    ) -> dict[str, Any]:
        """Over the same cells in the same order each time, until time or `most` runs out."""
        found: dict[str, list[Any]] = {name: [] for name in (*PER_PAIR, "shuffled", "examples")}
        for index, _ in steps("measure", 0, len(self._batches), 1, budget):
            cells = self._batches[index]
            texts = say(cells)
            own, others = explain(texts, cells.layer, [cells.vectors, cells.others])
            if not own.isfinite().all():
                raise InputError(
                    "the reconstructions are not finite; the last good checkpoint is kept;"
                    " try a lower rate"
                )
            found["values"] += own.tolist()
            found["shuffled"] += others.tolist()
            found["texts"] += texts
            found["passages"] += [site.passage for site in cells.sites]
            if len(found["values"]) >= most:
                break
        shown = zip(self._batches[0].sites[:_EXAMPLES], found["texts"], strict=False)
        return {name: found[name] for name in PER_PAIR} | {
            "pairs": len(found["values"]),
            "variance_explained": round(fmean(found["values"]), 4),
            "shuffled": round(fmean(found["shuffled"]), 4),
            "over_shuffled": paired(found["values"], found["shuffled"], found["passages"]),
            "distinct": round(len(set(found["texts"])) / len(found["texts"]), 3),
            "examples": [{"at": self.text.around(site), "words": text} for site, text in shown],
        }


def speaking(verbalizer: Verbalizer) -> Say:
    return lambda c: [written.text for written in verbalizer.write(c.vectors, c.layer, c.seeds)]


def repeating(texts: Sequence[str]) -> Say:
    """What an earlier measurement said."""
    rest = iter(texts)
    return lambda cells: [next(rest) for _ in cells.sites]


def paired(
    first: Sequence[float], second: Sequence[float], passages: Sequence[int]
) -> dict[str, Any]:
    """The mean of first − second where both were measured, with a 95% interval by passage."""
    rows = zip(first, second, passages, strict=False)
    differences = [Observation(str(passage), a - b) for a, b, passage in rows]
    bounds = interval(differences)
    return {
        "difference": round(fmean(row.total for row in differences), 4),
        "interval": bounds and [round(bound, 4) for bound in bounds],
        "pairs": len(differences),
    }
