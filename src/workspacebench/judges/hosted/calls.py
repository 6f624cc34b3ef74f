"""A call from end to end: paced, paid for, retried, and given up on."""

import random
import threading
from functools import cached_property

from workspacebench.core.errors import BenchError, JudgeSetupError, StoppedEarly
from workspacebench.judges.hosted.client import Client, Failure, Reply, Request
from workspacebench.judges.hosted.limits import Budget, Pace, Usage, tokens_in
from workspacebench.judges.hosted.providers import Endpoint

ATTEMPTS = 8
FIRST_WAIT_S = 0.5
"""It doubles, so the attempts span a minute: the window of most rate limits."""
_LONGEST_WAIT_S = 120.0
FAILURES_IN_A_ROW = 8
_ROOM_TO_REASON = 1024
_MOST_ROOM = 32_000
_TEMPLATE_TOKENS = 500
"""At most what a provider adds around our text."""


class Cancelled(Exception):
    """The call was not sent, because the run is stopping."""


class Caller:
    """Calls one endpoint, from any number of threads."""

    def __init__(self, endpoint: Endpoint, budget: Budget, pace: Pace) -> None:
        self.endpoint = endpoint
        self.used = Usage()
        self.spend_usd = 0.0
        """Of the calls whose cost is known. One that is not leaves `used` with no cost at all."""
        self._budget, self._pace = budget, pace
        self._lock = threading.Lock()
        self._failures_in_a_row = 0

    @cached_property
    def _client(self) -> Client:
        return Client(self.endpoint)

    def expected(self, request: Request) -> Usage:
        tokens = tokens_in(request.input_bytes), request.typical_output_tokens
        return Usage(1, *tokens, self.endpoint.cost_usd(*tokens))

    def call(self, request: Request, stop: threading.Event) -> Reply | Failure:
        """Raises where no later call could do better, and `Cancelled` once `stop` is set."""
        room = min(_ROOM_TO_REASON + 3 * request.typical_output_tokens, _MOST_ROOM)
        outcome = self._persist(request, room, stop)
        if isinstance(outcome, Reply) and outcome.ending == "cut":
            outcome = self._persist(request, min(4 * room, _MOST_ROOM), stop)
        if isinstance(outcome, Failure) and (error := self._fatal(outcome)):
            raise error
        return outcome

    def setup_error(self, failure: Failure) -> JudgeSetupError:
        hint = ""
        if failure.message.startswith("HTTP 401"):
            hint = f"; check {' or '.join(self.endpoint.key_variables)}"
        return JudgeSetupError(f"{self._who} cannot be used: {failure.message}{hint}")

    @property
    def _who(self) -> str:
        return f"the judge {self.endpoint.model} at {self.endpoint.url}"

    def _persist(self, request: Request, room: int, stop: threading.Event) -> Reply | Failure:
        attempt = 0
        while True:
            outcome, attempt = self._attempt(request, room, stop), attempt + 1
            if isinstance(outcome, Reply) or outcome.kind not in ("unreachable", "busy", "rate"):
                return outcome
            # An address that has never answered is more likely wrong than down.
            attempts = 2 if outcome.kind == "unreachable" and not self.used.calls else ATTEMPTS
            if (outcome.wait_s or 0) > _LONGEST_WAIT_S:
                raise self._stopped(f"it asks for a wait of {outcome.wait_s:,.0f} s", outcome)
            if attempt >= attempts:
                return outcome
            wait_s = outcome.wait_s or FIRST_WAIT_S * 2 ** (attempt - 1) * random.uniform(1, 1.25)
            if outcome.kind == "rate" or outcome.wait_s:
                self._pace.pause(wait_s)
            else:
                stop.wait(wait_s)

    def _attempt(self, request: Request, room: int, stop: threading.Event) -> Reply | Failure:
        with self._lock:
            client = self._client
        # No tokenizer makes more tokens than bytes.
        most_usd = self.endpoint.cost_usd(request.input_bytes + _TEMPLATE_TOKENS, room)
        with self._budget.holding(most_usd or 0.0):
            if not self._pace.wait(stop):
                raise Cancelled
            outcome = client.send(request, room)
            if isinstance(outcome, Reply):
                self._charge(self._usage(request, outcome))
                self._failures_in_a_row = 0
            elif outcome.maybe_billed:
                self._charge(Usage(cost_usd=self.expected(request).cost_usd))
        return outcome

    def _usage(self, request: Request, reply: Reply) -> Usage:
        sent = int(reply.input_tokens or tokens_in(request.input_bytes))
        made = int(reply.output_tokens or tokens_in(len(reply.text)))
        cost = self.endpoint.cost_usd(sent, made) if reply.cost_usd is None else reply.cost_usd
        return Usage(1, sent, made, cost)

    def _charge(self, usage: Usage) -> None:
        self._budget.charge(usage.cost_usd or 0.0)
        with self._lock:
            self.used += usage
            self.spend_usd += usage.cost_usd or 0.0

    def _fatal(self, failure: Failure) -> BenchError | None:
        if failure.kind in ("too_long", "moderated"):
            return None
        never_answered = not self.used.calls and failure.kind in ("unreachable", "credit")
        if failure.kind == "setup" or never_answered:
            return self.setup_error(failure)
        if failure.kind == "credit":
            return self._stopped("the account's credit or quota is used up", failure)
        if failure.kind == "rate":
            return self._stopped("it stays rate-limited, so lower --rpm", failure)
        with self._lock:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= FAILURES_IN_A_ROW:
                return self._stopped(f"{FAILURES_IN_A_ROW} calls in a row failed", failure)
        return None

    def _stopped(self, why: str, failure: Failure) -> StoppedEarly:
        return StoppedEarly(
            f"stopped calling {self._who}: {why} ({failure.message}); "
            "the verdicts so far are saved, and the same command resumes"
        )
