"""One request over HTTP, in OpenAI's protocol or Anthropic's, and what came of it."""

import importlib
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Literal

from workspacebench.judges.hosted.providers import Endpoint

_TIMEOUT_S = 600.0
_PLAIN_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_SHORTEST_REAL_KEY = 16
"""A stand-in such as "anything" may be a word of a readout, which a reply may quote."""
_TOO_LONG = re.compile(r"context.(?:size|length|window)|too long|input token count", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|(?:usage|spend) limit|PerDay")
_MODERATED = re.compile(r"flagged|moderation|guardrail|content.(?:filter|policy)", re.IGNORECASE)
_BAD_KEY = re.compile(r"API_KEY_INVALID|valid API key|API key not valid")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')

Kind = Literal[
    "unreachable",  # no answer came
    "busy",  # the server's fault: try again
    "rate",  # too fast: try again, and hold the other calls back
    "credit",  # the account is out of money or quota
    "setup",  # the key, the model or the address is wrong
    "too_long",
    "moderated",
    "rejected",  # this request is at fault
]


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    user: str
    schema: Mapping[str, Any]
    typical_output_tokens: int

    @property
    def input_bytes(self) -> int:
        return len(f"{self.system}{self.user}{json.dumps(self.schema)}".encode())


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    ending: Literal["whole", "cut", "refused"]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None = None
    """Where the provider states it."""


@dataclass(frozen=True, slots=True)
class Failure:
    kind: Kind
    message: str
    """One line, with no key in it."""
    wait_s: float | None = None
    maybe_billed: bool = False


class Client:
    """The SDKs carry the request. Their retries are off, since they know of no budget."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._key = endpoint.key()
        key = self._key or "none"  # given no key, the SDKs go looking for one
        if endpoint.provider == "anthropic":
            sdk, maker, credential = "anthropic", "Anthropic", {"X-Api-Key": key}
        else:
            sdk, maker, credential = "openai", "OpenAI", {"Authorization": f"Bearer {key}"}
        self._sdk = importlib.import_module(sdk)  # each takes a second or two
        self._http = getattr(self._sdk, maker)(
            api_key=key,
            base_url=endpoint.url,
            max_retries=0,
            timeout=_TIMEOUT_S,
            # A redirect would carry X-Api-Key to another host.
            http_client=self._sdk.DefaultHttpxClient(follow_redirects=False),
        )
        # The SDKs add headers from their own environment variables, meant for their own hosts.
        self._headers: dict[str, object] = {}
        if not (endpoint.provider == sdk and endpoint.is_providers_own):
            ours = (*_PLAIN_HEADERS, *map(str.lower, credential))
            theirs = (name for name in self._http.default_headers if name.lower() not in ours)
            self._headers = dict.fromkeys(theirs, self._sdk.Omit()) | credential

    def send(self, request: Request, room: int) -> Reply | Failure:
        """`room` is the most tokens that the reply may take, reasoning included."""
        try:
            response = self._post(request, room)
        except self._sdk.APIStatusError as error:
            response = error.response
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__ or error
            # Once connected, the provider may have done the work whose reply was lost.
            sent = not type(cause).__name__.startswith(("Connect", "Proxy"))
            return Failure("unreachable", self._one_line(str(cause)), maybe_billed=sent)
        text = response.text
        if len(self._key) >= _SHORTEST_REAL_KEY:
            text = text.replace(self._key, "[key]")
        return self._outcome(response.status_code, response.headers, text)

    def _post(self, request: Request, room: int) -> Any:
        endpoint, user = self._endpoint, {"role": "user", "content": request.user}
        shared = {"model": endpoint.model, endpoint.room_option: room}
        if endpoint.provider == "anthropic":
            shape = {"type": "json_schema", "schema": request.schema}
            return self._http.messages.with_raw_response.create(
                **shared,
                system=request.system,
                messages=[user],
                output_config={"format": shape, **endpoint.options},
                extra_headers=self._headers,
            ).http_response
        strict = {"name": "verdict", "strict": True, "schema": request.schema}
        return self._http.chat.completions.with_raw_response.create(
            **shared,
            messages=[{"role": "system", "content": request.system}, user],
            response_format={"type": "json_schema", "json_schema": strict},
            extra_body=endpoint.options,
            extra_headers=self._headers,
        ).http_response

    def _outcome(self, status: int, headers: Mapping[str, str], text: str) -> Reply | Failure:
        body = parsed(text)
        body = _at(body, 0) if isinstance(body, list) else body  # Gemini wraps an error in a list
        # OpenRouter has sent its 200 by the time that a model fails.
        error = _at(body, "error") or _at(body, "choices", 0, "error")
        if status == HTTPStatus.OK and not error:
            read = _message if self._endpoint.provider == "anthropic" else _completion
            return read(body) or Failure("busy", f"not a model's reply: {self._one_line(text)}")
        if status == HTTPStatus.OK:
            code = str(_at(error, "code"))
            status = int(code) if re.fullmatch(r"[45][0-9]{2}", code) else HTTPStatus.BAD_GATEWAY
        wait_s = _wait_s(headers, text)
        kind = _kind(status, text, wait_s)
        if kind in ("busy", "rate") and headers.get("x-should-retry") == "false":
            kind = "rejected"
        said = self._one_line(str(_at(error, "message") or error or text))
        return Failure(kind, f"HTTP {status}: {said}", wait_s)

    def _one_line(self, text: str) -> str:
        text = text.replace(self._key, "[key]") if len(self._key) > 3 else text
        return " ".join("".join(c if c.isprintable() else " " for c in text[:300]).split())


def parsed(text: str) -> object:
    """JSON, in which a key that is given twice has no value. None if it is not JSON."""

    def once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
        values: dict[str, object] = {}
        for name, value in pairs:
            values[name] = None if name in values else value
        return values

    # A server that does not enforce the schema leaves a chat model to add its fence.
    text = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    try:
        return json.loads(text, object_pairs_hook=once_each)
    except (ValueError, RecursionError):
        return None


def _at(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _used(body: object, name: str) -> Any:
    amount = _at(body, "usage", name)
    return amount if isinstance(amount, int | float) and 0 <= amount < 1e9 else None


def _completion(body: object) -> Reply | None:
    message, why = _at(body, "choices", 0, "message"), _at(body, "choices", 0, "finish_reason")
    filtered = str(why).startswith("content_filter")
    if why == "error" or not (isinstance(message, dict) or filtered or why == "length"):
        return None
    sent, made = _used(body, "prompt_tokens"), _used(body, "completion_tokens")
    if sent is not None and made is not None:
        # Gemini counts its reasoning in the total alone, and bills it as output.
        made = max(made, (_used(body, "total_tokens") or 0) - sent)
    text = _at(message, "content")
    return Reply(
        text if isinstance(text, str) else "",
        "refused" if filtered or _at(message, "refusal") else "cut" if why == "length" else "whole",
        sent,
        made,
        # With the user's own upstream key, OpenRouter's figure is its fee alone.
        None if _at(body, "usage", "is_byok") else _used(body, "cost"),
    )


def _message(body: object) -> Reply | None:
    blocks, why = _at(body, "content"), _at(body, "stop_reason")
    if not isinstance(blocks, list):
        return None
    cut = why in ("max_tokens", "model_context_window_exceeded")
    return Reply(
        "".join(str(_at(block, "text")) for block in blocks if _at(block, "type") == "text"),
        "whole" if why == "end_turn" else "cut" if cut else "refused",
        _used(body, "input_tokens"),
        _used(body, "output_tokens"),
    )


def _wait_s(headers: Mapping[str, str], text: str) -> float | None:
    """From Retry-After, as seconds or a date; or from Gemini's RetryInfo."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        delay = _RETRY_DELAY.search(text)
        return float(delay[1]) if delay else None


def _kind(status: int, text: str, wait_s: float | None) -> Kind:
    if status == 402:  # OpenRouter gives a wait where only its cap on calls in flight was met
        return "credit" if wait_s is None else "rate"
    if status in (400, 429) and _NO_CREDIT.search(text):
        return "credit"
    if status == 429:
        return "rate"
    if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(text)):
        return "too_long"
    if status in (408, 409) or status >= 500:
        return "busy"
    if status in (400, 403) and _MODERATED.search(text):
        return "moderated"
    if status in (401, 403, 404, 405) or status < 400 or _BAD_KEY.search(text):
        return "setup"
    return "rejected"
