"""A model that works for us, as a writer of items or an auditor, and replies in JSON."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from workspacebench.core.errors import unknown
from workspacebench.judges.cache import VerdictCache
from workspacebench.judges.hosted.providers import PROVIDERS
from workspacebench.pipeline.settings import Hardware, Judging

if TYPE_CHECKING:
    from workspacebench.subject.model import Subject
    from workspacebench.subject.passes import Passes

LOCAL = "hf"
_LOCAL_VERSION = "1"
"""Raised whenever a local model's reply could change, so that no cached one is reused."""


class Assistant(Protocol):
    name: str

    @property
    def spend_usd(self) -> float:
        """What its calls have cost, where the price is known."""

    def complete(self, system: str, user: str, schema: Mapping[str, Any]) -> dict[str, Any] | None:
        """None for a failed call, or a reply that does not fit `schema`.

        Raises StoppedEarly at the spending cap, and JudgeSetupError if no call can succeed.
        """


class _Hosted:
    def __init__(self, name: str, judging: Judging) -> None:
        self.name = name
        self._judges = replace(judging, judge=name).judges()

    @property
    def spend_usd(self) -> float:
        return self._judges.spend_usd

    def complete(self, system: str, user: str, schema: Mapping[str, Any]) -> dict[str, Any] | None:
        return self._judges.complete(system, user, schema)


class _Local:
    def __init__(self, name: str, subject: "Subject") -> None:
        self.name, self._subject = name, subject
        self._cache = VerdictCache({"assistant": subject.fingerprint, "version": _LOCAL_VERSION})

    @property
    def spend_usd(self) -> float:
        return 0.0

    @cached_property
    def _passes(self) -> "Passes":
        from workspacebench.subject.passes import Passes

        return Passes(self._subject, builds_on_prefixes=True)

    def complete(self, system: str, user: str, schema: Mapping[str, Any]) -> dict[str, Any] | None:
        from workspacebench.judges.hosted.client import parsed
        from workspacebench.judges.hosted.schemas import fits
        from workspacebench.pipeline.forced_json import write_json_reply

        request = json.dumps([system, user, schema])  # the order of the fields matters
        if (text := self._cache.get_reply(request)) is None:
            text = write_json_reply(self._passes, system, user, schema)
            self._cache.put_reply(request, text)
        reply = parsed(text)
        return reply if isinstance(reply, dict) and fits(reply, dict(schema)) else None


def check_name(name: str) -> None:
    """So that a misspelt name is found before any model is loaded."""
    provider, _, model = name.partition("/")
    if not model or provider not in (LOCAL, *PROVIDERS):
        names = [f"{LOCAL}/{name}", *(f"{known}/{model or 'NAME'}" for known in PROVIDERS)]
        raise unknown("model", name, names)


def open_assistant(
    name: str, judging: Judging, hardware: Hardware, loaded: "Subject | None" = None
) -> Assistant:
    """`PROVIDER/MODEL` shares the judges' cache and limits. `hf/NAME_OR_FOLDER` runs here.

    `loaded` is used in place of a second copy, if it is that model.
    """
    check_name(name)
    provider, _, model = name.partition("/")
    if provider != LOCAL:
        return _Hosted(name, judging)
    if loaded is None or loaded.name != model:
        from workspacebench.subject.loading import load_subject

        loaded = load_subject(model, hardware.device, hardware.dtype)
    return _Local(name, loaded)
