"""Whether a model answers reliably, by real sampling at the cost of about one pass.

The prompt is run with the expected reply already written after it. Each sample then draws its own
tokens from those distributions for as long as it agrees with that draft, which is exactly what
token-by-token sampling would have drawn. Only a sample that leaves the draft and may still be right
needs another pass, and none does once the outcome is settled.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from workspacebench.core.seeds import seed_for
from workspacebench.subject.passes import Passes, Push, Request
from workspacebench.subject.render import Prompt
from workspacebench.subject.sampling import Distribution, Sampling
from workspacebench.text.replies import Standing, standing
from workspacebench.text.words import fold

_SPARE_TOKENS = 8
"""Beyond the longest answer: room for quotation marks, an article or an empty think block."""
_UNEMBEDDED_AT_ONCE = 128
_NO_SPACE_AFTER = ' \n\t"“«「(*：。，是'


@dataclass(frozen=True)
class Threshold:
    """The default is more than 80% of 10 samples at temperature 0.8."""

    needed: int = 9
    samples: int = 10
    temperature: float = 0.8
    top_p: float = 1.0


@dataclass(frozen=True)
class Quiz:
    prompt: Prompt
    answers: tuple[str, ...]
    seed: int
    one_path: bool = False
    """The answers are alternatives and not aliases, so the samples must agree on one."""
    open_ended: bool = False
    """Any word will do, if the samples agree on it. `answers` is only a guess."""
    pushes: tuple[Push, ...] = ()


@dataclass(frozen=True)
class Outcome:
    passed: bool
    answer: str
    """The one given most often."""
    wrong_reply: str
    """The opening of one reply that was not right, if there was one."""


@dataclass
class _Sample:
    rng: random.Random
    ids: tuple[int, ...] = ()
    text: str = ""
    state: Standing = field(default_factory=lambda: Standing("", False))


class _Attempt:
    """The samples of one quiz."""

    def __init__(self, passes: Passes, quiz: Quiz, threshold: Threshold) -> None:
        self.subject, self.quiz, self.needed = passes.subject, quiz, threshold.needed
        seeds = (seed_for(quiz.seed, index) for index in range(threshold.samples))
        self.samples = [_Sample(random.Random(seed)) for seed in seeds]
        longest = max(len(self.subject.renderer.continuation(a)) for a in quiz.answers)
        self.room = min(longest + _SPARE_TOKENS, self.subject.context - len(quiz.prompt.ids))

    def _given(self) -> Counter[str]:
        answers = (sample.state.answer for sample in self.samples)
        return Counter(answer for answer in answers if answer is not None)

    def passed(self) -> bool:
        given = self._given()
        agreed = self.quiz.one_path or self.quiz.open_ended
        return (max(given.values(), default=0) if agreed else given.total()) >= self.needed

    def unsettled(self) -> list[list[_Sample]]:
        """The samples that must go on, grouped by their tokens so far."""
        states = [s.state for s in self.samples if s.state.answer or not s.state.settled]
        best_case = len(states)
        if self.quiz.open_ended:
            stems = [state.answer or state.stem for state in states]
            agreeing = (sum(a.startswith(b) or b.startswith(a) for b in stems) for a in stems)
            best_case = max(agreeing, default=0)
        paths: dict[tuple[int, ...], list[_Sample]] = {}
        if not self.passed() and best_case >= self.needed:
            for sample in self.samples:
                if not sample.state.settled:
                    paths.setdefault(sample.ids, []).append(sample)
        return list(paths.values())

    def draft(self, sample: _Sample) -> tuple[int, ...]:
        """A guess at the rest of the reply. A bad guess costs time, and changes no sample."""
        stem, text = sample.state.stem, ""
        if not stem:
            glued = (self.quiz.prompt.text + sample.text)[-1:] in _NO_SPACE_AFTER
            text = self.quiz.answers[0] if glued else f" {self.quiz.answers[0]}"
        for answer in self.quiz.answers:
            if stem and fold(answer, keep_accents=True).startswith(stem):
                text = answer[len(stem) :]
                break
        text += "." * text[-1:].isdigit()  # "12." is not settled until the token after it
        ids = self.subject.renderer.continuation(text) if text else []
        return tuple(ids[: max(0, self.room - len(sample.ids) - 1)])

    def advance(
        self, path: list[_Sample], draft: Sequence[int], steps: Iterator[Distribution]
    ) -> None:
        answers = None if self.quiz.open_ended else self.quiz.answers
        for expected, distribution in zip([*draft, None], steps, strict=True):
            following = []
            for sample in path:
                token = distribution.draw(sample.rng)
                stopped = token in self.subject.stop_ids
                sample.ids += () if stopped else (token,)
                sample.text = self.subject.decode(sample.ids)
                sample.state = standing(sample.text, answers, stopped)
                if len(sample.ids) >= self.room and not sample.state.settled:
                    sample.state = Standing(sample.state.stem, True)
                following += [sample] if token == expected and not sample.state.settled else []
            if not (path := following):
                return

    def outcome(self) -> Outcome:
        given = self._given().most_common(1)
        wrong = (s.text for s in self.samples if s.state.settled and s.state.answer is None)
        return Outcome(self.passed(), given[0][0] if given else "", next(wrong, ""))


def _logits(passes: Passes, residuals: Sequence[Tensor]) -> Iterator[Tensor]:
    """[vocabulary] for each position of each request, in order."""
    for chunk in torch.cat([cells[0] for cells in residuals]).split(_UNEMBEDDED_AT_ONCE):
        yield from passes.subject.unembed(chunk).cpu()


@torch.no_grad()
def quiz_all(passes: Passes, quizzes: Sequence[Quiz], threshold: Threshold) -> list[Outcome]:
    """A right reply opens with an answer, so one that reasons first is wrong."""
    attempts = [_Attempt(passes, quiz, threshold) for quiz in quizzes]
    how = Sampling(0, threshold.temperature, threshold.top_p)
    while work := [(a, path, a.draft(path[0])) for a in attempts for path in a.unsettled()]:
        requests = [
            Request(
                (*attempt.quiz.prompt.ids, *path[0].ids, *draft),
                tuple(range(-len(draft) - 1, 0)),
                attempt.quiz.prompt.shared,
                attempt.quiz.pushes,
            )
            for attempt, path, draft in work
        ]
        logits = _logits(passes, passes.residuals(requests, [passes.subject.depth - 1]))
        for attempt, path, draft in work:
            rows = list(islice(logits, len(draft) + 1))
            attempt.advance(path, draft, (Distribution(row, how) for row in rows))
    return [attempt.outcome() for attempt in attempts]
