"""Putting questions to any judge: each distinct one once, and every quote checked."""

from collections.abc import Sequence
from dataclasses import replace

from workspacebench.core.judging import Judge, Pick, Question, Verdict
from workspacebench.text.mentions import is_quote
from workspacebench.text.numbers import value_of


def ask(judge: Judge, questions: Sequence[Question]) -> list[Verdict | None]:
    """A verdict for each question, in order. None is unjudged."""
    distinct = list(dict.fromkeys(questions))
    answers = zip(distinct, judge.answer(distinct), strict=True)
    trusted = judge.name == "match"  # its quotes are cut from the text
    verdicts = {q: v if v is None or trusted else verified(q, v) for q, v in answers}
    return [verdicts[question] for question in questions]


def verified(question: Question, verdict: Verdict) -> Verdict:
    """Without the picks whose quotes are not in the readout, nor anything that rested on them."""
    picks = tuple(pick for pick in verdict.picks if _is_shown(question, pick))
    verdict = replace(verdict, picks=picks)
    if question.task == "grade" and verdict.grade >= 2 and not picks:
        return replace(verdict, grade=0)
    if question.task == "claims" and verdict.label == "hallucinated" and not picks:
        return replace(verdict, label="consistent")
    return verdict


def _is_shown(question: Question, pick: Pick) -> bool:
    if question.task == "numbers" and value_of(pick.quote) is None:
        return False
    # One letter is a word only where it is the answer's own name, or the script has no spaces.
    if len(letter := pick.quote.strip()) == 1 and letter.isascii() and letter.isalpha():
        slots = question.slots[pick.slot : pick.slot + 1]
        if not any(letter.lower() in map(str.lower, s.options[pick.option]) for s in slots):
            return False
    return is_quote(pick.quote, question.texts)
