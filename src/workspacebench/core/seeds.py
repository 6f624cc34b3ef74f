"""Hashes and seeds that depend on content alone, so that order and batching change nothing."""

import hashlib
import json
import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def digest(*parts: object) -> str:
    """16 hex digits of SHA-256 over anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_for(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1  # torch takes 63 bits


def shuffled(values: Iterable[T], *seed: object) -> list[T]:
    result = list(values)
    random.Random(seed_for(*seed)).shuffle(result)
    return result
