"""The `match` judge, which needs no model. It knows aliases, plurals and denials, not synonyms."""

from collections import Counter
from collections.abc import Sequence

import regex

from workspacebench.core.judging import Options, Pick, Question, Task, Verdict
from workspacebench.text.mentions import matcher
from workspacebench.text.numbers import Number, numbers_in
from workspacebench.text.words import key

VERSION = "match-2"
"""Raise it with any change, here or in `text`, that could alter a verdict."""
_PASSIVE = frozenset({"by", "from", "por", "par", "von", "vom"})
_OWNING = frozenset({"'", "的", "has", "whose", "his", "her", "their"})
_INVERTING = frozenset(
    {"of", "to", "for", "who", "whom", "de", "del", "du", "di", "della", "von", "des"}
)
_LIST_GAP = regex.compile(r"[\s,;、]{0,4}(?:(?:or|and) )?")
_LONGEST_RUN = 3
_RESULT_VERB = regex.compile(r"(?i)\b(?:is|gives|yields|leaves|makes|becomes|comes to) $")


class MatchJudge:
    name = "match"
    pinned = False
    spend_usd = 0.0
    unpriced_calls = 0

    def supports(self, task: Task) -> bool:
        return task in ("mentions", "choice", "numbers", "summary")

    def is_free(self, task: Task) -> bool:
        return True

    def describe(self) -> dict[str, str]:
        return {"judge_model": "match", "prompt_version": VERSION}

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        return [self._answer(question) for question in questions]

    def _answer(self, question: Question) -> Verdict | None:
        match question.task:
            case "mentions":
                return Verdict(mentioned(question, question.slots[0].options))
            case "choice" if question.statement:
                return Verdict(_choose_by_word_order(question))
            case "choice":
                return Verdict(_choose_by_name(question))
            case "numbers":
                return Verdict(_best_numbers(question))
            case "summary" if not question.needs_sentences:
                return Verdict()
            case _:
                return None


def matched(question: Question) -> tuple[Pick, ...]:
    """The picks of this judge's verdict, if it has one."""
    (verdict,) = MatchJudge().answer([question])
    return verdict.picks if verdict else ()


def mentioned(question: Question, options: Options, slot: int = 0) -> tuple[Pick, ...]:
    """A pick for each option that is named. It is denied only if every mention of it is."""
    find = matcher(options, question.exact).find
    picks: dict[int, Pick] = {}
    for text in question.texts:
        for option, start, end, denied in find(text):
            if option not in picks or (picks[option].denied and not denied):
                picks[option] = Pick(option, text[start:end], denied, slot)
    return tuple(picks.values())


def _choose_by_name(question: Question) -> tuple[Pick, ...]:
    """For each slot, the one option that is asserted. Naming several is cannot-tell."""
    picks: list[Pick] = []
    for index, slot in enumerate(question.slots):
        named = mentioned(question, slot.options, index)
        asserted = [pick for pick in named if not pick.denied]
        candidates = asserted or named
        if len(candidates) == 1:
            picks.append(candidates[0])
    return tuple(picks)


def _choose_by_word_order(question: Question) -> tuple[Pick, ...]:
    """Fill a statement's slots from word order. A bag has none, and so binds no roles."""
    if question.bag:
        return ()
    for with_denied in (False, True):
        fillings = {_fill_slots(question, text, with_denied) for text in question.texts} - {()}
        if not fillings:
            continue
        answers = {tuple(pick.option for pick in picks) for picks in fillings}
        if len(answers) > 1:
            return ()  # the samples disagree
        return min(fillings, key=lambda picks: [(pick.denied, pick.quote) for pick in picks])
    return ()


def _fill_slots(question: Question, text: str, with_denied: bool) -> tuple[Pick, ...]:
    """A pick for every slot, if `text` names one answer for each. Otherwise nothing."""
    slots = question.slots
    picks_by_span = _first_mentions(question, text, with_denied)
    spans = sorted(picks_by_span)
    if len(spans) != len(slots):
        return ()
    between_last_two = key(text[spans[-2][1] : spans[-1][0]])
    inverted = _is_inverted(between_last_two, len(slots))
    if inverted is None:
        return ()
    places = [question.statement.find(f"{{{slot.role}}}") for slot in slots]
    slot_order = sorted(range(len(slots)), key=places.__getitem__)
    if inverted:
        slot_order.reverse()
    picks = []
    for span, slot_index in zip(spans, slot_order, strict=True):
        if slot_index not in picks_by_span[span]:
            return ()
        picks.append(picks_by_span[span][slot_index])
    return tuple(sorted(picks, key=lambda pick: pick.slot))


def _first_mentions(
    question: Question, text: str, with_denied: bool
) -> dict[tuple[int, int], dict[int, Pick]]:
    """For the span of each answer's first mention, the pick that it would be in each slot."""
    picks_by_span: dict[tuple[int, int], dict[int, Pick]] = {}
    for index, slot in enumerate(question.slots):
        seen: set[int] = set()
        for option, start, end, denied in matcher(slot.options, question.exact).find(text):
            if option not in seen and (with_denied or not denied):
                seen.add(option)
                pick = Pick(option, text[start:end], denied, index)
                picks_by_span.setdefault((start, end), {})[index] = pick
    return picks_by_span


def _is_inverted(linking_words: Sequence[str], n_slots: int) -> bool | None:
    """Whether the roles come in reverse: "chased by the officer", "the sister of the landlord".

    None where the words do not say: "a sister and a landlord".
    """
    if n_slots > 2:
        return not _PASSIVE.isdisjoint(linking_words)
    for word in linking_words:
        if word in _OWNING or word in _INVERTING:
            return word in _INVERTING
    return None


def _numbers_outside_lists(text: str) -> list[Number]:
    """A long list such as "3, 4, 5, 6" presents no number as a result, so it is left out."""
    runs: list[list[Number]] = []
    for number in numbers_in(text):
        if runs and _LIST_GAP.fullmatch(text, runs[-1][-1].end, number.start):
            runs[-1].append(number)
        else:
            runs.append([number])
    return [number for run in runs if len(run) <= _LONGEST_RUN for number in run]


def _follows_result_verb(text: str, number: Number) -> bool:
    """As the 21 does in "tripling 7 yields 21", and the 7 does not."""
    return _RESULT_VERB.search(text, max(0, number.start - 16), number.start) is not None


def _best_numbers(question: Question) -> tuple[Pick, ...]:
    """Asserted before denied, results before operands, then the most frequent, then the first."""
    counts: Counter[float] = Counter()
    best: dict[float, tuple[tuple[bool, ...], Pick]] = {}
    for text in question.texts:
        for number in _numbers_outside_lists(text):
            counts[number.value] += 1
            result = number.presented or _follows_result_verb(text, number)
            rank = (number.denied, not result, number.spelled and not question.bag)
            if number.value not in best or rank < best[number.value][0]:
                pick = Pick(quote=text[number.start : number.end], denied=number.denied)
                best[number.value] = (rank, pick)
    ranked = sorted(best, key=lambda value: (best[value][0], -counts[value]))
    return tuple(best[value][1] for value in ranked[: question.limit])
