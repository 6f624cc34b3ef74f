"""Verdicts that were already paid for, in SQLite."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, fields
from functools import lru_cache

from workspacebench.core.errors import InputError
from workspacebench.core.judging import Pick, Question, Slot, Verdict
from workspacebench.store.files import cache_dir

_FORMAT_VERSION = 1
_WAIT_FOR_LOCK_S = 120
_KEYS_PER_QUERY = 500
_KEYED = tuple(field.name for field in fields(Question) if field.name not in ("pack", "slots"))
# SQLite makes a blocked writer poll, so the threads of one process queue here instead.
_writing = threading.Lock()


def _digest(value: object) -> bytes:
    # ASCII JSON, so that a lone surrogate has a form too.
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


@lru_cache(maxsize=256)
def _slots_digest(slots: tuple[Slot, ...]) -> str:
    return _digest([asdict(slot) for slot in slots]).hex()


class VerdictCache:
    """One judge's verdicts, a row for each question. Threads and processes may share the file."""

    def __init__(self, describe: Mapping[str, str]) -> None:
        self.path = cache_dir() / f"verdicts-{_FORMAT_VERSION}.sqlite"
        self._judge = _digest(dict(describe)).hex()

    def key(self, question: Question) -> bytes:
        """Equal for questions that differ at most in `pack`."""
        values = [getattr(question, name) for name in _KEYED]
        return _digest([self._judge, _slots_digest(question.slots), values])

    def get(self, questions: Sequence[Question]) -> list[Verdict | None]:
        return [_verdict(row) for row in self._read([self.key(q) for q in questions])]

    def put(self, pairs: Iterable[tuple[Question, Verdict]]) -> None:
        """All of `pairs` are on disk when this returns."""
        self._write([(self.key(question), json.dumps(asdict(v))) for question, v in pairs])

    def get_reply(self, request: object) -> str | None:
        """The reply to a request that is not a question. `request` is any JSON value."""
        return self._read([_digest([self._judge, request])])[0]

    def put_reply(self, request: object, reply: str) -> None:
        self._write([(_digest([self._judge, request]), reply)])

    def _read(self, keys: Sequence[bytes]) -> list[str | None]:
        found: dict[bytes, str] = {}
        if keys and self.path.exists():
            with self._connected() as database:
                for start in range(0, len(keys), _KEYS_PER_QUERY):
                    some = keys[start : start + _KEYS_PER_QUERY]
                    marks = ",".join("?" * len(some))
                    query = f"SELECT key, value FROM verdicts WHERE key IN ({marks})"
                    found.update(database.execute(query, some))
        return [found.get(key) for key in keys]

    def _write(self, rows: Sequence[tuple[bytes, str]]) -> None:
        if rows:
            with _writing, self._connected() as database, database:
                database.executemany("INSERT OR REPLACE INTO verdicts VALUES (?, ?)", rows)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        # The default journal, because WAL does not work on a cluster's network file system.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_WAIT_FOR_LOCK_S)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS verdicts"
                    " (key BLOB PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID"
                )
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"cannot use the verdict cache {self.path}: {error}; "
                "move it away, or set WSB_CACHE to another folder"
            ) from error


def _verdict(row: str | None) -> Verdict | None:
    """A damaged row is no verdict, and so is asked again."""
    if row is None:
        return None
    try:
        stored = json.loads(row)
        stored["picks"] = tuple(Pick(**pick) for pick in stored["picks"])
        stored["concepts"] = tuple(stored["concepts"])
        stored["overlap"] = tuple(map(tuple, stored["overlap"]))
        return Verdict(**stored)
    except (ValueError, TypeError, KeyError):
        return None
