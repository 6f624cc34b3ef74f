"""Finding whole-word mentions of many answers in one pass over a text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from workspacebench.text.denial import is_denied
from workspacebench.text.words import Word, key, split


class Mention(NamedTuple):
    option: int
    start: int
    end: int
    denied: bool


_IRREGULAR = {
    "child": "children",
    "foot": "feet",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "tooth": "teeth",
}
_F_TO_V = regex.compile(r"(?<=kni|wi|^li)fe$|(?<=[ae]l|wol|lea|loa|thie|hoo|scar|dwar)f$")


def _plurals(word: str) -> list[str]:
    if word in _IRREGULAR:
        return [_IRREGULAR[word]]
    if len(word) < 3 or not (word.isascii() and word.isalpha()):
        return []
    if _F_TO_V.search(word):
        return [word + "s", _F_TO_V.sub("ves", word)]
    if word.endswith("man") and word != "oman":
        return [word + "s", word[:-2] + "en"]
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return [word + "es"]
    if word.endswith("y") and word[-2] not in "aeiou":
        return [word[:-1] + "ies"]
    return [word + "s", word + "es"] if word.endswith("o") else [word + "s"]


class Matcher:
    """Looks for each option's forms. Whitespace and hyphens between words are all the same."""

    def __init__(
        self, options: Iterable[Iterable[str]], *, exact: bool = False, plurals: bool = True
    ) -> None:
        self._exact = exact
        self._by_first_word: dict[str, set[tuple[int, tuple[str, ...]]]] = {}
        for option, forms in enumerate(options):
            for words in filter(None, (key(form, exact) for form in forms)):
                for last in [words[-1], *(_plurals(words[-1]) if plurals else [])]:
                    phrase = (*words[:-1], last)
                    self._by_first_word.setdefault(phrase[0], set()).add((option, phrase))

    def find(self, text: str) -> Iterable[Mention]:
        words = split(text, self._exact)
        for word in words:  # most texts are one token that opens no answer
            if word.text in self._by_first_word:
                return self._mentions(text, words)
        return ()

    def _mentions(self, text: str, words: tuple[Word, ...]) -> Iterator[Mention]:
        denied_until: dict[int, int] = {}  # "not J. K. Rowling" denies the "Rowling" in it too
        for first, word in enumerate(words):
            if word.text not in self._by_first_word:
                continue
            for option, phrase in sorted(self._by_first_word[word.text]):
                end = first + len(phrase)
                if tuple(word.text for word in words[first:end]) == phrase:
                    denied = end <= denied_until.get(option, 0) or is_denied(
                        text, words, first, end
                    )
                    if denied:
                        denied_until[option] = max(end, denied_until.get(option, 0))
                    yield Mention(option, word.start, words[end - 1].end, denied)


@lru_cache(maxsize=4096)
def matcher(
    options: tuple[tuple[str, ...], ...], exact: bool = False, plurals: bool = True
) -> Matcher:
    """A `Matcher`, built once for the many cells of an item."""
    return Matcher(options, exact=exact, plurals=plurals)


def first_mention(forms: Sequence[str], text: str, exact: bool = False) -> str | None:
    """The first of `forms` to stand in `text`, as written there, whether denied or not."""
    for mention in matcher((tuple(forms),), exact).find(text):
        return text[mention.start : mention.end]
    return None


def overlap(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether naming one answer could name the other, as "New Mexico" does "Mexico"."""
    return any(first_mention(first, form) for form in second) or any(
        first_mention(second, form) for form in first
    )


def is_quote(quote: str, texts: Iterable[str]) -> bool:
    """Whether `quote` is whole words of one of `texts`: "lie" is no quote from "earlier"."""
    wanted = key(quote)
    if not any(word[-1].isalnum() or not word.isascii() for word in wanted if word):
        return False
    needle = "\0".join(("", *wanted, ""))
    return any(needle in "\0".join(("", *key(text), "")) for text in texts)
