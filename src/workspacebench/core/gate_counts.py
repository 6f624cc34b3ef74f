"""What the gate did with a family's items, in counts. Controls are not counted."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

_REASONS = {
    "wrong_answer": "answered wrongly",
    "several_paths": "had several answers",
    "no_reason": "gave no listed reason",
    "not_planned": "had no rhyme planned",
    "no_effect": "had no effect",
    "incoherent": "garbled the reply",
    "twin": "went with a twin",
    "shortcut": "needed no clue",
    "stated": "stated the gold",
    "leak": "leaked the gold",
    "single_token": "had a one-token gold",
    "unreadable": "could not be read",
}
"""Each reason for dropping an item, as words that can follow a number of items."""


def in_words(dropped: Mapping[str, int]) -> str:
    """Such as "31 answered wrongly, 2 needed no clue"."""
    return ", ".join(f"{n} {_REASONS.get(reason, reason)}" for reason, n in dropped.items())


class _Counts(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")


class RungCount(_Counts):
    rung: int
    tried: int
    passed: int

    @property
    def rate(self) -> float:
        return self.passed / self.tried if self.tried else 0.0

    def __str__(self) -> str:
        return f"{self.passed} of {self.tried} on rung {self.rung}"


class RungChoice(_Counts):
    """How the quick tier chose the rung that it started on."""

    rung: int
    probes: tuple[RungCount, ...]
    """Hardest first."""
    close: bool = False
    """A few items decided otherwise, as on other hardware, might have given another rung."""

    def __str__(self) -> str:
        return f"rung {self.rung}, after passing {', '.join(map(str, self.probes))}"


class InjectionChoice(_Counts):
    """Where and how strongly concepts are injected into this model."""

    layer: int
    dose: float

    def __str__(self) -> str:
        return f"layer {self.layer}, with a dose of {self.dose:g}"


class GateCounts(_Counts):
    candidates: int
    """The items of the bank, or of the split."""
    tried: int
    passed: int
    kept: int
    """Those that passed, less any that the tier did not use."""
    dropped: dict[str, int] = {}
    """By reason, the commonest first."""
    by_rung: tuple[RungCount, ...] = ()
    frozen: str = ""
    """The hash of the frozen decisions that were used. Empty if the run gated."""
    split: Literal["dev", "test"] | None = None
    limit: int | None = None
    choice: RungChoice | None = None
    injection: InjectionChoice | None = None

    @property
    def reasons(self) -> str:
        return in_words(self.dropped)
