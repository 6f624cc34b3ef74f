"""Making one call: waiting for the rate limit, counting its cost, and retrying it."""

import random
import threading
from functools import cached_property

from workspacebench.chat.hosted.client import Client, Reply, Request
from workspacebench.chat.hosted.failures import Failure
from workspacebench.chat.hosted.limits import Budget, Pace, Usage, tokens_in
from workspacebench.chat.hosted.providers import Endpoint
from workspacebench.chat.hosted.threads import Cancelled, interruptibly
from workspacebench.core.errors import BenchError, JudgeSetupError, StoppedEarly

ATTEMPTS = 8
FIRST_WAIT_S = 0.5
"""It doubles, so the attempts span a minute: the window of most rate limits."""
_LONGEST_WAIT_S = 120.0
FAILURES_IN_A_ROW = 8
_REASONING_TOKENS = 1024
_MOST_OUTPUT_TOKENS = 32_000
_TEMPLATE_TOKENS = 500
"""At most what a provider adds around our text."""


class Caller:
    """Calls one endpoint, from any number of threads."""

    def __init__(self, endpoint: Endpoint, budget: Budget, pace: Pace) -> None:
        self.endpoint = endpoint
        self.used = Usage()
        self.spend_usd = 0.0
        """The total of the calls whose cost is known. `used.cost_usd` is None unless all are."""
        self.unpriced_calls = 0
        self._budget, self._pace = budget, pace
        self._lock = threading.Lock()
        self._failures_in_a_row = 0

    @cached_property
    def _client(self) -> Client:
        return Client(self.endpoint)

    def expected(self, request: Request) -> Usage:
        """An estimate of what the call would use."""
        tokens = tokens_in(request.input_bytes), request.typical_output_tokens
        return Usage(1, *tokens, self.endpoint.cost_usd(*tokens))

    def call(self, request: Request, stop: threading.Event) -> Reply | Failure:
        """A `Failure` concerns this request alone. One that later calls would share is raised.

        Raises `Cancelled` once `stop` is set.
        """
        max_tokens = min(_REASONING_TOKENS + 3 * request.typical_output_tokens, _MOST_OUTPUT_TOKENS)
        outcome = self._with_retries(request, max_tokens, stop)
        if isinstance(outcome, Reply) and outcome.ending == "cut":
            outcome = self._with_retries(request, min(4 * max_tokens, _MOST_OUTPUT_TOKENS), stop)
        if isinstance(outcome, Failure) and (error := self._error_that_ends_the_run(outcome)):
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

    def _with_retries(
        self, request: Request, max_tokens: int, stop: threading.Event
    ) -> Reply | Failure:
        attempt = 0
        while True:
            attempt += 1
            outcome = self._attempt(request, max_tokens, stop)
            if isinstance(outcome, Reply) or outcome.kind not in ("unreachable", "busy", "rate"):
                return outcome
            if (outcome.wait_s or 0) > _LONGEST_WAIT_S:
                raise self._stopped(f"it asks for a wait of {outcome.wait_s:,.0f} s", outcome)
            # An address that has never answered is more likely wrong than down.
            never_answered = outcome.kind == "unreachable" and not self.used.calls
            if attempt >= (2 if never_answered else ATTEMPTS):
                return outcome
            backoff_s = FIRST_WAIT_S * 2 ** (attempt - 1) * random.uniform(1, 1.25)
            if outcome.kind == "rate" or outcome.wait_s:
                self._pace.pause(outcome.wait_s or backoff_s)
            else:
                stop.wait(backoff_s)

    def _attempt(self, request: Request, max_tokens: int, stop: threading.Event) -> Reply | Failure:
        with self._lock:
            client = self._client
        # No tokenizer makes more tokens than bytes.
        most_usd = self.endpoint.cost_usd(request.input_bytes + _TEMPLATE_TOKENS, max_tokens)
        with self._budget.holding(most_usd or 0.0):
            if not self._pace.wait(stop):
                raise Cancelled
            outcome = interruptibly(lambda: client.send(request, max_tokens))
            if isinstance(outcome, Reply):
                self._charge(self._usage(request, outcome))
                self._failures_in_a_row = 0
            elif outcome.maybe_billed:
                self._charge(Usage(cost_usd=self.expected(request).cost_usd))
        return outcome

    def _usage(self, request: Request, reply: Reply) -> Usage:
        input_tokens = int(reply.input_tokens or tokens_in(request.input_bytes))
        output_tokens = int(reply.output_tokens or tokens_in(len(reply.text)))
        cost_usd = reply.cost_usd
        if cost_usd is None:
            cost_usd = self.endpoint.cost_usd(input_tokens, output_tokens)
        return Usage(1, input_tokens, output_tokens, cost_usd)

    def _charge(self, usage: Usage) -> None:
        self._budget.charge(usage.cost_usd or 0.0)
        with self._lock:
            self.used += usage
            self.spend_usd += usage.cost_usd or 0.0
            self.unpriced_calls += usage.cost_usd is None

    def _error_that_ends_the_run(self, failure: Failure) -> BenchError | None:
        if failure.kind in ("too_long", "blocked"):
            return None
        if failure.kind == "setup" or (failure.kind == "unreachable" and not self.used.calls):
            return self.setup_error(failure)
        if failure.kind == "credit":
            return self._stopped("the account's credit, budget or quota is used up", failure)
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
