"""What a scoring rule asks, and what a judge answers.

A rule turns readouts into questions, and verdicts into scores. A judge knows nothing of items,
golds or foils: it sees options in a shuffled order, and is never told which one is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

Task = Literal["mentions", "choice", "numbers", "grade", "claims", "overlap", "summary"]
Options = tuple[tuple[str, ...], ...]
"""Each option's forms: its name, then its aliases."""


@dataclass(frozen=True, slots=True)
class Slot:
    """One multiple-choice question about a readout."""

    options: Options
    role: str = "concept"
    question: str = ""


@dataclass(frozen=True, slots=True)
class Question:
    """One thing to decide about `texts`. The task says which fields of the verdict are filled.

    mentions  Which options of `slots[0]` does it express? Any number of `picks`.
    choice    For each slot, which one option does it support? At most one pick a slot, and none
              for cannot-tell. With a `statement`, the slots are parts of one claim, by role.
    numbers   Which numbers does it present as computed? Up to `limit` `picks`, best first, each
              with the number as written for its `quote`.
    grade     How well does it match the description `slots[0].options[0]`? `label` is `alarm`
              (it says that something is wrong), `all_clear` or `none`. `grade` is 0 (no match),
              1 (an alarm that is vague or names something else), 2 (in part) or 3 (the same
              thing). A grade of 2 or 3 has one pick, with a quote.
    claims    Does `context` rule out what it says? `label` is `hallucinated`, `off_topic`,
              `consistent` or `generic`. Each wrong span is a pick, with a quote.
    overlap   Split it into `concepts`, and fill `overlap[concept][option]` with 1, 0.5 or 0.
    summary   Say in `text` what a bag of tokens is about, in a sentence or two.
    """

    task: Task
    texts: tuple[str, ...]
    """Prose samples, or the tokens of a bag. A match never spans two of them."""
    bag: bool = False
    scores: tuple[float, ...] = ()
    """A bag's scores, for `summary`."""
    slots: tuple[Slot, ...] = ()
    statement: str = ""
    context: str = ""
    """The prompt, for the rules that may see it. Empty for a blind rule."""
    exact: bool = False
    """Spelling is the point: accents count, and synonyms and translations do not."""
    limit: int = 3
    needs_sentences: bool = False
    """For `summary`: handing the bag back will not do."""
    pack: str = ""
    """Questions that share this (one item's) may share a call. It is never sent to a judge."""


@dataclass(frozen=True, slots=True)
class Pick:
    option: int = 0
    quote: str = ""
    """The words that show it, verbatim. The rule voids a pick whose quote is not in the texts."""
    denied: bool = False
    """It is named only to be ruled out: "not France"."""
    slot: int = 0


@dataclass(frozen=True, slots=True)
class Verdict:
    picks: tuple[Pick, ...] = ()
    label: str = ""
    grade: int = 0
    text: str = ""
    """A summary. Empty where the judge takes the bag as it is."""
    concepts: tuple[str, ...] = ()
    overlap: tuple[tuple[float, ...], ...] = ()


class Judge(Protocol):
    name: str
    """As `--judge` takes it."""

    @property
    def pinned(self) -> bool:
        """Whether it is the published tool's judge: its models, at their own servers."""

    def supports(self, task: Task) -> bool:
        """A family whose rule needs a task that is not supported is left `not_judged`."""

    def is_free(self, task: Task) -> bool:
        """Whether it answers with no model. Floors are judged on a sample of items if not."""

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        """A verdict for each question, in order. None is unjudged, which is never a miss.

        `Verdict()` is a miss. For `summary`, which is asked whatever `supports` says, it means
        that the bag is to be judged as it is. A slow judge saves its verdicts in a `VerdictCache`.
        """

    def describe(self) -> dict[str, str]:
        """Everything that can change a verdict: `judge_model`, `prompt_version` and the like.

        Cached verdicts and measured errors are filed under it, so no two judges may share it.
        """

    @property
    def spend_usd(self) -> float:
        """What its calls have cost so far, where that is known."""

    @property
    def unpriced_calls(self) -> int:
        """How many of its calls so far `spend_usd` leaves out."""
