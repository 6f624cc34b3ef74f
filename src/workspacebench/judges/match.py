"""The deterministic judge. It knows aliases, plurals and denials, but no synonyms."""

from collections import Counter
from collections.abc import Sequence

from workspacebench.core.judging import Options, Pick, Question, Task, Verdict
from workspacebench.text.mentions import matcher
from workspacebench.text.numbers import numbers_in
from workspacebench.text.words import key

VERSION = "match-1"
_PASSIVE = frozenset({"by"})
_INVERTING = frozenset({"of"})


class MatchJudge:
    name = "match"
    spend_usd = 0.0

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
            case "choice":
                return Verdict(_by_order(question) if question.statement else _sole(question))
            case "numbers":
                return Verdict(_recalled(question))
            case "summary" if not question.needs_sentences:
                return Verdict()
            case _:
                return None


def mentioned(question: Question, options: Options, slot: int = 0) -> tuple[Pick, ...]:
    """A pick for each option that is named. It is denied only if every mention of it is."""
    find = matcher(options, question.exact).find
    picks: dict[int, Pick] = {}
    for text in question.texts:
        for option, start, end, denied in find(text):
            if option not in picks or (picks[option].denied and not denied):
                picks[option] = Pick(option, text[start:end], denied, slot)
    return tuple(picks.values())


def _sole(question: Question) -> tuple[Pick, ...]:
    """For each slot, the one option that is asserted. Naming several is cannot-tell."""
    picks: list[Pick] = []
    for index, slot in enumerate(question.slots):
        named = mentioned(question, slot.options, index)
        named = tuple(pick for pick in named if not pick.denied) or named
        picks += named if len(named) == 1 else ()
    return tuple(picks)


def _by_order(question: Question) -> tuple[Pick, ...]:
    """Fill a statement's slots from word order. A bag has none, and so binds no roles."""
    found = {picks for text in question.texts if (picks := _bound(question, text))}
    if question.bag or len({tuple(pick.option for pick in picks) for picks in found}) != 1:
        return ()
    return min(found, key=lambda picks: [(pick.denied, pick.quote) for pick in picks])


def _bound(question: Question, text: str) -> tuple[Pick, ...]:
    slots = question.slots
    order = sorted(range(len(slots)), key=lambda i: question.statement.find(f"{{{slots[i].role}}}"))
    # span of text -> slot -> its pick, for the first mention of each answer
    spans: dict[tuple[int, int], dict[int, Pick]] = {}
    for index, slot in enumerate(slots):
        seen: set[int] = set()
        for option, start, end, denied in matcher(slot.options, question.exact).find(text):
            if option not in seen and not (denied and len(slots) == 2):
                seen.add(option)
                pick = Pick(option, text[start:end], denied, index)
                spans.setdefault((start, end), {})[index] = pick
    places = sorted(spans)
    if len(places) != len(slots):
        return ()
    # "chased by the officer" and "the sister of the landlord" both put the roles the other way.
    between = set(key(text[places[-2][1] : places[-1][0]]))
    if between & (_PASSIVE if len(slots) > 2 else _INVERTING):
        order.reverse()
    picks = [spans[place].get(index) for place, index in zip(places, order, strict=True)]
    return tuple(sorted(filter(None, picks), key=lambda p: p.slot)) if all(picks) else ()


def _recalled(question: Question) -> tuple[Pick, ...]:
    """Asserted before denied, results before operands, then the most frequent, then the first."""
    counts: Counter[float] = Counter()
    best: dict[float, tuple[tuple[bool, ...], Pick]] = {}
    for text in question.texts:
        for number in numbers_in(text):
            counts[number.value] += 1
            rank = (number.denied, not number.presented, number.spelled and not question.bag)
            if number.value not in best or rank < best[number.value][0]:
                pick = Pick(quote=text[number.start : number.end], denied=number.denied)
                best[number.value] = (rank, pick)
    ranked = sorted(best, key=lambda value: (best[value][0], -counts[value]))
    return tuple(best[value][1] for value in ranked[: question.limit])
