"""`hf/NAME`: a chat model on this machine as the judge. It is loaded when it is first needed."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from workspacebench.chat.hosted.limits import Usage, tokens_in
from workspacebench.chat.model import KEPT_TOKENS, ClosedQuestion
from workspacebench.chat.opening import open_local
from workspacebench.core.errors import InputError, JudgeSetupError
from workspacebench.core.judging import Question, Task, Verdict
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.judges.hosted import closed, prompts
from workspacebench.judges.hosted.examples import EXAMPLES
from workspacebench.judges.hosted.judge import ChatJudge
from workspacebench.judges.local.judge import VERSION as WORDING_VERSION

if TYPE_CHECKING:
    from workspacebench.chat.local import LocalChat

_VERSION = 1
"""Raise it with any change that could alter a verdict. Wording is hashed."""
_SUMMARY_OPENING = '{"summary": "'
_STRING_END = re.compile(r'(?<!\\)"')
_SUMMARY_TOKENS = 64
_SYSTEM_TOKENS = 250
"""About the length of a system message."""

logger = logging.getLogger(__name__)


class HfJudge(ChatJudge):
    """A dry run loads no model, and so counts cached questions too."""

    pinned = False
    spend_usd = 0.0
    unpriced_calls = 0

    def __init__(self, name: str, device: str = "auto", dry_run: bool = False) -> None:
        super().__init__(name, dry_run)
        self._device = device
        self._examples = {each for kind in EXAMPLES for each in closed.examples(kind)}
        self._on_examples: dict[ClosedQuestion, list[float] | None] = {}
        """Every question needs some of them, so they are asked once."""

    @cached_property
    def chat(self) -> "LocalChat":
        chat = open_local(self.name, self._device)
        if chat.subject.renderer.template.source is None:
            raise InputError(f"{self.name} has no chat template; a judge must be a chat model")
        if chat.weigh(closed.examples("concept")[:1]) == [None]:
            raise InputError(
                f"{self.name} has a context of {chat.subject.context} tokens, which is too short"
                " for a judge's instructions"
            )
        return chat

    def check(self) -> None:
        """Load the model, and ask it one question."""
        if not self._dry_run:
            _ = self.chat

    def is_free(self, task: Task) -> bool:
        return task == "numbers"

    def describe(self) -> dict[str, str]:
        wording = digest(prompts.TEXTS, closed.WORDING, ascii(EXAMPLES), WORDING_VERSION)[:8]
        return {
            "judge_model": self.name,
            "prompt_version": f"hf-{_VERSION}-{wording}",
            "fingerprint": "" if self._dry_run else self.chat.subject.fingerprint,
        }

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        # A small model's summary loses and invents words, so a bag is kept wherever it will do.
        kept = {q for q in questions if q.task == "summary" and not q.needs_sentences}
        verdicts = iter(super().answer([each for each in questions if each not in kept]))
        return [Verdict() if question in kept else next(verdicts) for question in questions]

    def _expected(self, questions: list[Question]) -> Usage:
        """A call is a closed question or a summary. It supposes that nothing is found."""
        usage = Usage()
        for question in questions:
            if question.task == "summary":
                read = _tokens(prompts.user_message({"": question}))
                usage += Usage(1, read, _SUMMARY_TOKENS)
                continue
            steps, asked = closed.decide(question), []
            wanted = _advance(steps, None)
            while not isinstance(wanted, Verdict):
                asked += [each for each in wanted if each not in self._examples]
                wanted = _advance(steps, [[0.0] * len(each.answers) for each in wanted])
            texts = [*{each.document for each in asked}, *(each.question for each in asked)]
            usage += Usage(len(asked), sum(map(_tokens, texts)))
        return usage

    def _ask(self, questions: list[Question]) -> list[Verdict | None]:
        verdicts: dict[Question, Verdict | None] = {}
        with stage(f"judge with {self.name}", len(questions)) as advance:
            for batch in _batches(questions):
                bags = [question for question in batch if question.task == "summary"]
                rest = [question for question in batch if question.task != "summary"]
                verdicts.update(zip(bags, self._summarise(bags), strict=True))
                verdicts.update(zip(rest, self._decide(rest), strict=True))
                self._cache.put((q, verdict) for q in batch if (verdict := verdicts[q]))
                advance(len(batch))
        if unjudged := sum(verdict is None for verdict in verdicts.values()):
            logger.warning(
                "%s left %d of %d unjudged: they do not fit in its context of %d tokens, or it"
                " wrote no summary",
                *(self.name, unjudged, len(questions), self.chat.subject.context),
            )
        return [verdicts[question] for question in questions]

    def _decide(self, questions: list[Question]) -> list[Verdict | None]:
        """Side by side, so that their closed questions share batches."""
        steps = [closed.decide(question) for question in questions]
        states: list[list[ClosedQuestion] | Verdict | None] = [_advance(s, None) for s in steps]
        while waiting := {i: state for i, state in enumerate(states) if isinstance(state, list)}:
            weighed = self._weigh([each for asked in waiting.values() for each in asked])
            for index, asked in waiting.items():
                # One option that does not fit voids them all, or short ones would be favoured.
                scores = list(filter(None, [weighed[each] for each in asked]))
                if any(math.isnan(score) for each in scores for score in each):
                    raise JudgeSetupError(f"{self.name} gives probabilities that are not numbers")
                fits = len(scores) == len(asked)
                states[index] = _advance(steps[index], scores) if fits else None
        return [state if isinstance(state, Verdict) else None for state in states]

    def _weigh(self, asked: list[ClosedQuestion]) -> dict[ClosedQuestion, list[float] | None]:
        new = [each for each in dict.fromkeys(asked) if each not in self._on_examples]
        weighed = dict(zip(new, self.chat.weigh(new), strict=True))
        self._on_examples |= {each: weighed[each] for each in new if each in self._examples}
        return weighed | self._on_examples

    def _summarise(self, bags: list[Question]) -> list[Verdict | None]:
        from workspacebench.chat.local import ContextFull

        if not bags:
            return []
        try:
            replies = self.chat.write(
                [prompts.user_message({"": bag}) for bag in bags],
                system=prompts.system_message(bags[0], packed=False),
                prefill=_SUMMARY_OPENING,
                max_tokens=_SUMMARY_TOKENS,
            )
        except ContextFull:
            return [self._summarise([bag])[0] for bag in bags] if len(bags) > 1 else [None]
        texts = (_STRING_END.split(reply)[0].replace('\\"', '"').strip() for reply in replies)
        return [Verdict(text=text) if text else None for text in texts]


def _advance(
    steps: closed.Steps[Verdict], scores: list[list[float]] | None
) -> list[ClosedQuestion] | Verdict:
    try:
        return next(steps) if scores is None else steps.send(scores)
    except StopIteration as end:
        verdict: Verdict = end.value
        return verdict


def _tokens(text: str) -> int:
    return tokens_in(len(text.encode(errors="replace")))


def _batches(questions: Sequence[Question]) -> Iterator[list[Question]]:
    """As many as the model can keep in mind at once, with those that share a context together."""
    batch: list[Question] = []
    size = 0
    for question in sorted(questions, key=lambda each: (each.task, each.bag, each.context)):
        tokens = _SYSTEM_TOKENS + _tokens(question.context + "".join(question.texts))
        if batch and size + tokens > KEPT_TOKENS:
            yield batch
            batch, size = [], 0
        batch.append(question)
        size += tokens
    yield batch
