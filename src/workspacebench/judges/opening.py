"""From `--judge` to judges. Nothing heavy is imported until a judge needs it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.judging import Judge
from workspacebench.judges.hosted.limits import Budget, Pace, Usage
from workspacebench.judges.match import MatchJudge

_OFFLINE = ("match", "local")
_PROVIDERS = ("openrouter", "anthropic", "gemini", "openai")
_PUBLISHED_SAFETY = "anthropic/claude-sonnet-5"
_PUBLISHED = "openrouter/google/gemini-3.8-flash"


@dataclass(frozen=True)
class JudgeSettings:
    name: str = "local"
    """`match`, `local`, `published`, or `PROVIDER/MODEL`."""
    url: str | None = None
    """A server that takes the provider's place."""
    concurrency: int = 16
    rpm: float = 240
    max_spend: float | None = None
    """In US dollars, over all judges of the run."""
    dry_run: bool = False
    models: Mapping[str, str] = field(default_factory=dict)
    """For `local`: other models than its own, by role."""
    device: str = "auto"
    price: tuple[float, float] | None = None
    """US dollars for a million input and output tokens, in place of the listed price."""

    def __post_init__(self) -> None:
        provider, _, model = self.name.partition("/")
        if self.name not in (*_OFFLINE, "published") and not (provider in _PROVIDERS and model):
            hosted = (f"{known}/{model or 'NAME'}" for known in _PROVIDERS)
            raise unknown("judge", self.name, [*_OFFLINE, "published", *hosted])
        if self.url is not None and self.name in _OFFLINE:
            raise InputError(f"--judge-url needs a hosted judge such as openai/NAME: {self.name}")
        for flag, value in (("--concurrency", self.concurrency), ("--rpm", self.rpm)):
            if not value > 0:
                raise InputError(f"{flag} must be more than 0, not {value}")
        for flag, amount in (
            ("--max-spend", self.max_spend or 0),
            *(("--judge-price", amount) for amount in self.price or ()),
        ):
            if not (math.isfinite(amount) and amount >= 0):
                raise InputError(f"{flag} must be 0 or more dollars, not {amount}")


class Judges:
    """The judges of one run. They share the spending cap, the rate limit and the set-up check."""

    def __init__(self, settings: JudgeSettings) -> None:
        self.settings = settings
        self._budget = Budget(settings.max_spend)
        self._pace = Pace(settings.rpm)
        self._offline: Judge | None = None

    def for_group(self, group: str = "") -> Judge:
        """The judge of the families in `group`."""
        if self._offline is None:
            self._offline = _offline_judge(self.settings)
        return self._offline

    def check(self, groups: Iterable[str] = ("",)) -> None:
        """Fail before a long run if the judge of one of `groups` cannot answer."""
        for group in groups:
            self.for_group(group)

    @property
    def spend_usd(self) -> float:
        """What the calls at known prices have cost. `used` says whether that is all of them."""
        return self._budget.spent_usd

    @property
    def used(self) -> Usage:
        """The calls that were made."""
        return Usage()

    @property
    def estimate(self) -> Usage:
        """The calls that a dry run has counted."""
        return Usage()


def _offline_judge(settings: JudgeSettings) -> Judge:
    if settings.name == "match":
        return MatchJudge()
    if settings.name != "local":
        raise InputError(f"{settings.name} is not an offline judge")
    from workspacebench.judges.local import LocalJudge

    return LocalJudge(settings.models, settings.device)
