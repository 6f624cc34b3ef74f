"""Deciding many questions side by side, so that their model calls share batches.

A question is decided by a generator, which yields what it needs from a model and is sent the
results. One that returns without yielding has loaded no model.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Matrix = NDArray[np.float32]
Role = Literal["embedding", "entailment", "summarizer"]
ROLES: tuple[Role, ...] = ("embedding", "entailment", "summarizer")
"""Cheapest first, so that the dear models wait for full batches."""


class Need(NamedTuple):
    role: Role
    inputs: Sequence[Any]


class Inference(NamedTuple):
    entailed: float
    contradicted: float


Steps = Generator[Need, Sequence[Any], T]


def cosines(rows: Sequence[str], columns: Sequence[str]) -> Steps[Matrix]:
    """[rows, columns]"""
    if not rows or not columns:
        return np.zeros((len(rows), len(columns)), np.float32)
    vectors = np.array((yield Need("embedding", [*rows, *columns])), np.float32)
    return vectors[: len(rows)] @ vectors[len(rows) :].T


def inferences(pairs: Sequence[tuple[str, str]]) -> Steps[Sequence[Inference]]:
    """For each (premise, hypothesis)."""
    return (yield Need("entailment", pairs)) if pairs else ()


def summary(tokens: Sequence[str]) -> Steps[str]:
    (sentence,) = yield Need("summarizer", [tuple(tokens)])
    return str(sentence)


def finish(
    begun: Sequence[tuple[Steps[T], Need]], run: Callable[[Role, list[Any]], Sequence[Any]]
) -> list[T]:
    """What each generator returns, given its first need. `run` sees each distinct input once."""
    waiting = {index: need for index, (_, need) in enumerate(begun)}
    done: dict[int, T] = {}
    while waiting:
        role = min({need.role for need in waiting.values()}, key=ROLES.index)
        served = {index: need.inputs for index, need in waiting.items() if need.role == role}
        distinct = list(dict.fromkeys(value for inputs in served.values() for value in inputs))
        outputs = dict(zip(distinct, run(role, distinct), strict=True))
        for index, inputs in served.items():
            try:
                waiting[index] = begun[index][0].send([outputs[value] for value in inputs])
            except StopIteration as end:
                done[index] = end.value
                del waiting[index]
    return [done[index] for index in range(len(begun))]
