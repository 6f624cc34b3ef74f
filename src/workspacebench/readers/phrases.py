"""The phrases of running text, which are its short runs of content words."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import regex

from workspacebench.text.common_words import FUNCTION_WORDS

LONGEST_PHRASE = 3
"""In words."""
_WORD = regex.compile(r"\p{L}[\p{L}'’-]*|\S|\n")


class Around(NamedTuple):
    """The phrases on either side of a point in a text. One is empty where the text has none."""

    last: str
    next: str
    """With the function words that lead up to it, as in "of the Roman Empire"."""


def runs(text: str) -> Iterator[tuple[bool, list[regex.Match[str]]]]:
    """Runs of content words (True), and the runs of other words and marks between them."""
    for is_content, run in groupby(_WORD.finditer(text), key=lambda word: _is_content(word[0])):
        yield is_content, list(run)


def _is_content(word: str) -> bool:
    return word[0].isalpha() and word.lower() not in FUNCTION_WORDS


def around(text: str, point: int) -> Around:
    """After `point` characters. A word that has begun counts as read."""
    last, ahead = "", []
    for is_content, words in runs(text):
        begun = bisect_left(words, point, key=lambda word: word.start())
        read, unread = words[:begun][-LONGEST_PHRASE:], words[begun:]
        if is_content and read:
            last = text[read[0].start() : read[-1].end()]
        if is_content and unread:
            ahead += unread[:LONGEST_PHRASE]
            return Around(last, " ".join(text[ahead[0].start() : ahead[-1].end()].split()))
        for word in unread:
            ahead = [*ahead, word] if word[0].isalpha() else []  # no phrase spans a mark
    return Around(last, "")
