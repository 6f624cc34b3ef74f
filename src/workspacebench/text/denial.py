"""Whether a mention is ruled out ("not France") by the words around it.

These are rules for English, with the commonest negators of a few other languages. Every look is
over a bounded window. A denial that they miss counts for foils just as it does for golds.
"""

from collections.abc import Sequence
from itertools import pairwise

import regex

from workspacebench.text.words import Word

_WINDOW = 48
_LIST_ITEM_WORDS = 3
_CLAUSE_END = regex.compile(
    r"[.;:!?\u3002\u2014()\n]|(?<!anything |everything )\bbut\b|而 是|\b(?:and|however|because"
    r"|although|though|while|whereas|yet|so|instead(?! of)|rather(?! than)|sondern|sino|mais)\b"
)
_NOT_A_DENIAL = regex.compile(
    r"\b(?:not (?:only|just|merely|least)|(?:no|without(?: a| any)?) (?:doubt|question)"
    r"|(?:not|n ' t) (?:help|stop)|none other than|no other)\b"
)
_WIDE = (
    r"(?:not|never|neither|nor|cannot|nothing|none|nicht|isnt|doesnt|dont|\w+n ' t|no es"
    r"|est pas|non e|не)"
)
_NARROW = (
    r"(?:no|non|without|except|unlike|excluding|rather than|instead of|other than|unrelated to"
    r"|(?:anything|everything) but|rules? out|ruled out|ruling out|kein\w*|pas|不 是|并 非|没 有)"
)
_BEFORE = regex.compile(
    rf"(?<!\w)(?:{_WIDE}(?: [^ ,]+){{0,9}}"
    rf"|{_NARROW}(?: (?:[\"'*]|an?|the|any|sign|trace|mention|evidence|thought|of)){{0,4}})$"
)
# "It is false that ..." denies a whole proposition, however long, with the reasons given in it.
_PROPOSITION = regex.compile(
    r"(?<!(?:not|never|n ' t|no|cannot) )\b(?:(?:(?:is|was|be|seems|' s) (?:\w+ly )?(?:false"
    r"|untrue|unlikely|doubtful)|(?:wrong|incorrect|mistaken|a mistake|an error) to \w+"
    r"|(?:reject(?:s|ed)?|den(?:y|ies|ied)|doubts?|dismiss(?:es|ed)?|rule[sd]? out)"
    r"(?: the (?:idea|claim|notion|view|possibility))?"
    r"|no (?:signs?|evidence|indication|hint|proof|grounds|reason)(?: \w+){0,2}"
    r"|(?:not|never|nothing|n ' t)(?: \w+){0,3} (?:true|case|thinks?|believes?|occurs(?: \w+){3}"
    r"|suggests?|indicates?|shows?)) that)\b[^,]*$"
)
_LIST_GOES_ON = regex.compile(r"(?:,(?: [^ ,.;]+){1,3} )*(?:, )?n?or\b")
_AFTER = regex.compile(
    r"(?:[\"'*] )*(?:\? no\b|has nothing to do\b|(?:is|are|was) (?:wrong|incorrect|irrelevant"
    r"|absent|unrelated|ruled out)\b|(?:(?:is|are|was) not|(?:isn|aren|wasn) ' t) ?(?:$|[.,;]"
    r"|(?:it|right|correct|relevant|involved|present|what|being|on its mind)\b"
    r"|the \w+ ?(?:$|[.,;]|here\b|in\b|that\b|it\b)))"
)


def _joined(text: str, words: Sequence[Word]) -> str:
    parts = [words[0].text] if words else []
    for previous, word in pairwise(words):
        gap = text[previous.end : min(word.start, previous.end + 8)]
        parts += ["\n", word.text] if "\n" in gap or " - " in gap else [word.text]
    return " ".join(parts)


def is_denied(text: str, words: Sequence[Word], first: int, end: int) -> bool:
    """Whether the mention `words[first:end]` of `text` is denied."""
    if end - first == len(words):
        return False
    # Each side is joined with the mention's own edge word, so that a line break beside it shows.
    after = _joined(text, words[end - 1 : end + _WINDOW])[len(words[end - 1].text) + 1 :]
    if _AFTER.match(after):
        return True
    before = _joined(text, words[max(0, first - _WINDOW) : first + 1])
    before = before[: len(before) - len(words[first].text)].rstrip(" ")
    before = _NOT_A_DENIAL.sub("_", before)
    if " that" in before and _PROPOSITION.search(
        _CLAUSE_END.split(before.replace(" because", ""))[-1]
    ):
        return True
    clause = _CLAUSE_END.split(before)[-1]
    if _BEFORE.search(clause):
        return True
    # "not Spain, Italy or France" denies all three, whereas "not Spain, France" asserts France.
    *earlier, last = clause.split(" ,")
    if len(last.split()) > _LIST_ITEM_WORDS:
        return False
    if not ({"or", "nor"} & set(last.split()) or _LIST_GOES_ON.match(after)):
        return False
    for part in reversed(earlier):
        if _BEFORE.search(part):
            return True
        if len(part.split()) > _LIST_ITEM_WORDS:
            break
    return False
