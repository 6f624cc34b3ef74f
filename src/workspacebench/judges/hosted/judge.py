"""The hosted judge: it asks the cache, packs what is left, and saves each reply as it comes."""

import hashlib
import json
import logging
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field, replace
from functools import cached_property

from workspacebench.chat.hosted.calls import Caller
from workspacebench.chat.hosted.client import Reply, Request
from workspacebench.chat.hosted.failures import Failure
from workspacebench.chat.hosted.limits import Usage
from workspacebench.chat.hosted.model import HostedChat
from workspacebench.chat.hosted.threads import Cancelled, thread_pool
from workspacebench.core.errors import JudgeSetupError
from workspacebench.core.judging import Question, Slot, Task, Verdict
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.judges.cache import VerdictCache
from workspacebench.judges.hosted import packing, prompts, schemas

_VERSION = 1
"""Raise it with any change to a schema or to the layout of a message. Wording is hashed."""
_SET_UP_QUESTION = Question(
    "mentions", ("A red apple.",), slots=(Slot((("apple",), ("bicycle",))),)
)
_DRY_RUN_SUMMARY = (
    "A dry run writes no summaries, so this text stands in for one, and is about as long as "
    "the one or two sentences that a judge would write about the bag with the key {}."
)
_CAUSE_BY_ENDING = {
    "whole": "the reply held no valid verdict",
    "cut": "the reply was cut off",
    "refused": "the model refused",
}

logger = logging.getLogger(__name__)


@dataclass
class _Batch:
    """What the threads of one `answer` share."""

    stop: threading.Event = field(default_factory=threading.Event)
    verdicts: dict[Question, Verdict] = field(default_factory=dict)
    causes: dict[Question, str] = field(default_factory=dict)
    """Why the last call about a question gave it no verdict."""


class ChatJudge(ABC):
    """Asks a chat model what the cache lacks. A dry run adds its calls up in `estimate`."""

    def __init__(self, name: str, dry_run: bool) -> None:
        self.name = name
        self.estimate = Usage()
        self._dry_run = dry_run
        self._counted: set[Question] = set()
        """What a dry run has counted, and a real run would by then find in the cache."""

    @abstractmethod
    def describe(self) -> dict[str, str]: ...

    @abstractmethod
    def check(self) -> None:
        """Raise an error if the model cannot answer."""

    @abstractmethod
    def _expected(self, questions: list[Question]) -> Usage: ...

    @abstractmethod
    def _ask(self, questions: list[Question]) -> list[Verdict | None]:
        """It saves the verdicts as they come."""

    @cached_property
    def _cache(self) -> VerdictCache:
        return VerdictCache(self.describe())

    def supports(self, task: Task) -> bool:
        return True

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        # The same readout in two items is asked once, whichever pack it is in.
        keys = [_without_pack(question) for question in questions]
        distinct = dict(zip(keys, questions, strict=True))
        verdicts = dict(zip(distinct, self._cache.get(list(distinct)), strict=True))
        for key in distinct:
            if not any(text.strip() for text in key.texts):
                verdicts[key] = schemas.verdict_on_empty(key)
        missing = [key for key, verdict in verdicts.items() if verdict is None]
        if missing:
            self.check()
            ask = self._count_calls if self._dry_run else self._ask
            verdicts.update(zip(missing, ask([distinct[key] for key in missing]), strict=True))
        return [verdicts[key] for key in keys]

    def _count_calls(self, questions: list[Question]) -> list[Verdict | None]:
        """A dry run's answers. Summaries get stand-ins, so that questions on them count too."""
        uncounted = [each for each in questions if _without_pack(each) not in self._counted]
        self.estimate += self._expected(uncounted)
        self._counted.update(map(_without_pack, uncounted))
        return [_stand_in(each) if each.task == "summary" else None for each in questions]


class HostedJudge(ChatJudge):
    """If `packed`, several readouts share a call."""

    def __init__(
        self, name: str, caller: Caller, *, packed: bool, concurrency: int, dry_run: bool
    ) -> None:
        super().__init__(name, dry_run)
        self.pinned = name == "published" and caller.endpoint.own_url is None
        self._caller = caller
        self._endpoint = caller.endpoint
        self._packed = packed
        self.chat = HostedChat(name, caller, concurrency, scope=self.describe())
        self._counted_set_up = False

    def is_free(self, task: Task) -> bool:
        return False

    def describe(self) -> dict[str, str]:
        wording = hashlib.sha256(json.dumps(prompts.TEXTS).encode()).hexdigest()[:8]
        return self._endpoint.describe() | {
            "prompt_version": f"hosted-{_VERSION}-{wording}",
            "cells_per_call": str(packing.MOST_CELLS if self._packed else 1),
        }

    @property
    def used(self) -> Usage:
        return self._caller.used

    @property
    def spend_usd(self) -> float:
        return self._caller.spend_usd

    @property
    def unpriced_calls(self) -> int:
        return self._caller.unpriced_calls

    def check(self) -> None:
        """Ask one easy question, unless this model has answered before."""
        request = self._request([_SET_UP_QUESTION])
        if self._dry_run:
            if not (self._counted_set_up or self.chat.is_checked):
                self._counted_set_up = True
                self.estimate += self._caller.expected(request)
            return
        reply = self.chat.check(request)
        if reply is not None and packing.verdicts_in(reply, [_SET_UP_QUESTION]) == [None]:
            logger.warning("%s did not keep to the schema in its set-up call", self.name)

    def warn_of_key(self) -> None:
        """Cached verdicts need no key, so its absence is an error only at the next call."""
        try:
            self._endpoint.key()
        except JudgeSetupError as error:
            logger.warning("only cached verdicts can be given: %s", error)

    def _request(self, pack: Sequence[Question]) -> Request:
        return packing.request_for(pack, self._endpoint.takes_tight_schemas)

    def _packs(self, questions: Sequence[Question]) -> list[list[Question]]:
        if self._packed:
            return list(packing.packs(questions))
        return [[question] for question in questions]

    def _expected(self, questions: list[Question]) -> Usage:
        requests = map(self._request, self._packs(questions))
        return sum(map(self._caller.expected, requests), Usage())

    def _ask(self, questions: list[Question]) -> list[Verdict | None]:
        batch = _Batch()
        with (
            thread_pool(self.chat.concurrency, batch.stop) as pool,
            stage(f"judge with {self._endpoint.model}", len(questions)) as advance,
        ):
            tasks = [pool.submit(self._judge_pack, batch, pack) for pack in self._packs(questions)]
            for task in as_completed(tasks):
                advance(task.result())
        causes = Counter(batch.causes[each] for each in questions if each not in batch.verdicts)
        for cause, count in causes.most_common(3):
            logger.warning("%s left %d of %d unjudged: %s", self.name, count, len(questions), cause)
        return [batch.verdicts.get(question) for question in questions]

    def _judge_pack(self, batch: _Batch, pack: list[Question]) -> int:
        """One thread's task. Returns the number of questions dealt with."""
        try:
            self._retry_in_halves(batch, self._send(batch, pack))
        except Cancelled:
            return 0
        except BaseException:
            batch.stop.set()
            raise
        return len(pack)

    def _retry_in_halves(self, batch: _Batch, unanswered: list[Question]) -> None:
        """It goes on only while that helps, so that a judge that babbles costs three calls."""
        remainders = [self._send(batch, half) for half in _halves(unanswered)]
        if any(question in batch.verdicts for question in unanswered):
            for remainder in remainders:
                self._retry_in_halves(batch, remainder)

    def _send(self, batch: _Batch, pack: list[Question]) -> list[Question]:
        """Ask, and save the verdicts. Returns the questions that a smaller call might answer."""
        outcome = self._caller.call(self._request(pack), batch.stop)
        if len(pack) > 1 and _may_be_one_readouts_fault(outcome):
            return [question for half in _halves(pack) for question in self._send(batch, half)]
        if isinstance(outcome, Failure):
            batch.causes.update(dict.fromkeys(pack, outcome.message))
            return []
        if outcome.ending == "whole":
            verdicts = zip(pack, packing.verdicts_in(outcome.text, pack), strict=True)
            found = {question: verdict for question, verdict in verdicts if verdict is not None}
            self._cache.put(found.items())
            batch.verdicts.update(found)
        unanswered = [question for question in pack if question not in batch.verdicts]
        batch.causes.update(dict.fromkeys(unanswered, _CAUSE_BY_ENDING[outcome.ending]))
        return unanswered if len(pack) > 1 else []


def _may_be_one_readouts_fault(outcome: Reply | Failure) -> bool:
    """Then the pack is halved all the way down, so that no readout is lost for its neighbour."""
    if isinstance(outcome, Failure):
        return outcome.kind in ("too_long", "blocked")
    return outcome.ending == "refused"


def _without_pack(question: Question) -> Question:
    return replace(question, pack="")


def _stand_in(bag: Question) -> Verdict:
    return Verdict(text=_DRY_RUN_SUMMARY.format(digest(ascii(_without_pack(bag)))))


def _halves(pack: list[Question]) -> list[list[Question]]:
    middle = len(pack) // 2
    return [half for half in (pack[:middle], pack[middle:]) if half]
