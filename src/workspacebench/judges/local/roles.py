"""`choice` with a statement: who does what to whom."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import regex

from workspacebench.core.judging import Pick, Question, Slot, Verdict
from workspacebench.judges.local.likeness import Cover, covers
from workspacebench.judges.local.steps import Steps, inferences
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.local.wording import is_foreign
from workspacebench.judges.match import matched, mentioned

_READINGS = 2
"""A sentence that can be read in more ways than a statement and its reverse is a list."""
_NOT_A_VERB = regex.compile(r"(?i)(?:[,;]|\b(?:an?|the|his|her|their|its|and|or|of|for)|['’]s) *$")
"""Before the action: "owes his rescue to" has the words of "rescues", the other way round."""
_OBJECT_CLAUSE = regex.compile(r"(?i),? ?(?:that|which|and|or|with|(?!of\b)\w+ ?['’]s)\b")
"""Between two relations: "the boss that Ed's mother works for" is not "the boss's mother"."""


def roles(question: Question) -> Steps[Verdict]:
    if question.bag:
        return Verdict()
    question = replace(question, texts=tuple(dict.fromkeys(question.texts)))
    if (picks := _by_order(question)) or question.exact:
        return Verdict(picks)
    # All slots' options compete for a word, so that "paid" is not taken for a person.
    options = tuple(dict.fromkeys(forms for slot in question.slots for forms in slot.options))
    found = yield from covers([[sentence] for sentence in question.texts], options)
    near = [dict(zip(options, row, strict=True)) for row in found]
    widened = replace(question, slots=tuple(_widened(slot, near) for slot in question.slots))
    # The entailment model cannot tell "uncle's tutor" from "tutor's uncle": it needs a sentence.
    if (picks := _by_order(widened)) or not question.statement.endswith("."):
        return Verdict(picks)
    for sentence, row in zip(question.texts, near, strict=True):
        readings = _readings(replace(widened, texts=(sentence,)), question.slots, row)
        if readings and not is_foreign(sentence):
            return Verdict((yield from _entailed(question, sentence, readings)))
    return Verdict()


def _by_order(question: Question) -> tuple[Pick, ...]:
    """The picks of `match`, from the sentences whose word order can be taken at face value."""
    plain = [text for text in question.texts if _is_plain(replace(question, texts=(text,)))]
    return matched(replace(question, texts=tuple(plain)))


def _is_plain(question: Question) -> bool:
    (text,) = question.texts
    starts = sorted((text.find(pick.quote), pick.quote) for pick in matched(question))
    if len(starts) < 2:
        return False
    (first, quote), (second, _), *more = starts
    gap = text[first + len(quote) : second]
    return not (_NOT_A_VERB.search(gap) if more else _OBJECT_CLAUSE.match(gap))


def _widened(slot: Slot, near: Sequence[dict[tuple[str, ...], Cover | None]]) -> Slot:
    """With the readout's synonyms and translations among each option's aliases."""

    def synonyms(forms: tuple[str, ...]) -> list[str]:
        found = filter(None, (row[forms] for row in near))
        return [cover.quote for cover in found if cover.holds]

    return replace(slot, options=tuple((*forms, *synonyms(forms)) for forms in slot.options))


def _readings(
    widened: Question, slots: Sequence[Slot], near: dict[tuple[str, ...], Cover | None]
) -> list[tuple[int, ...]]:
    """Each way to give every slot a different option that the sentence names or comes near."""
    offered = []
    for slot, wide in zip(slots, widened.slots, strict=True):
        named = {pick.option: 2.0 for pick in mentioned(widened, wide.options)}
        closeness = {i: c.closeness for i, forms in enumerate(slot.options) if (c := near[forms])}
        ranks = closeness | named
        # As many as there are slots that these options could fill.
        room = sum(not set(slot.options).isdisjoint(other.options) for other in slots)
        offered.append(sorted(ranks, key=ranks.__getitem__, reverse=True)[: max(room, len(named))])
    readings = [
        reading
        for reading in product(*offered)
        if len({slot.options[i] for slot, i in zip(slots, reading, strict=True)}) == len(slots)
    ]
    return readings if len(readings) <= _READINGS else []


def _entailed(
    question: Question, sentence: str, readings: list[tuple[int, ...]]
) -> Steps[tuple[Pick, ...]]:
    pairs = [(sentence, _filled(question, reading)) for reading in readings]
    shares = [inference.entailed for inference in (yield from inferences(pairs))]
    (share, best), *others = sorted(zip(shares, readings, strict=True), reverse=True)
    if share < THRESHOLDS.entailed or any(other >= THRESHOLDS.not_entailed for other, _ in others):
        return ()
    return tuple(Pick(option, sentence, slot=slot) for slot, option in enumerate(best))


def _filled(question: Question, reading: Sequence[int]) -> str:
    statement = question.statement
    for slot, option in zip(question.slots, reading, strict=True):
        statement = statement.replace(f"{{{slot.role}}}", slot.options[option][0])
    return statement
