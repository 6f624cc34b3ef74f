"""Lists by key that need not fit in memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO, TypeVar

T = TypeVar("T")
HELD = 120_000
"""Entries in memory. At about 1.5 kB a row of ten tokens, that is under 200 MB."""


class Spool(Mapping[str, list[T]]):
    """What does not fit in memory waits in a nameless temporary file, which only it can read."""

    def __init__(self) -> None:
        self._held: dict[str, list[T]] = {}
        self._offsets: dict[str, list[int]] = {}
        self._count = 0
        self._file: IO[bytes] | None = None

    def add(self, key: str, value: T) -> None:
        self._held.setdefault(key, []).append(value)
        self._count += 1
        # Once some have gone to disk, holding many of the rest would save little time.
        if self._count > (HELD // 10 if self._file else HELD):
            self._spill()

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for key, values in self._held.items():
            if values:
                self._offsets.setdefault(key, []).append(self._file.seek(0, os.SEEK_END))
                pickle.dump(values, self._file, pickle.HIGHEST_PROTOCOL)
                values.clear()
        self._count = 0

    def __getitem__(self, key: str) -> list[T]:
        values: list[T] = []
        for offset in self._offsets.get(key, ()):
            assert self._file
            self._file.seek(offset)
            values += pickle.load(self._file)
        return values + self._held[key]

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)


class Derived(Mapping[str, list[T]]):
    """Each list is made when it is asked for, and is not kept."""

    def __init__(self, keys: Collection[str], make: Callable[[str], list[T]]) -> None:
        self._keys, self._make = keys, make

    def __getitem__(self, key: str) -> list[T]:
        if key not in self._keys:
            raise KeyError(key)
        return self._make(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
