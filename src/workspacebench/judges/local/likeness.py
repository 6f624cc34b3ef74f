"""Which words of a readout stand for the words of an option, by their embeddings."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workspacebench.core.judging import Options
from workspacebench.judges.local.steps import Matrix, Steps, cosines
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.local.wording import Term, base, content_words, denies, terms
from workspacebench.text.words import fold

_TIE = 0.02
_SHORTEST = 3
"""In letters. Shorter Latin words are mostly pieces of words, whose embeddings mean nothing."""


class Cover(NamedTuple):
    """A form of an option, for each of whose words the readout has one that is at least near."""

    closeness: float
    """The cosine of the word that was found least well."""
    found: tuple[tuple[str, Term], ...]
    """For each of the form's content words, a text and the term in it."""

    @property
    def holds(self) -> bool:
        """Whether the form is there. Several words that are each close say more than one does."""
        needed = THRESHOLDS.same_phrase if len(self.found) > 1 else THRESHOLDS.same_word
        return self.closeness >= needed - 1e-6  # it has been through float32

    @property
    def denied(self) -> bool:
        return any(denies(text, term) for text, term in self.found)

    @property
    def quote(self) -> str:
        """From the first term to the last that is in the same text."""
        text = self.found[0][0]
        there = [term for other, term in self.found if other == text]
        return text[min(term.start for term in there) : max(term.end for term in there)]


@lru_cache(maxsize=4096)
def _wanted(options: Options) -> tuple[list[str], list[list[list[int]]]]:
    """All content words, and for each option and each of its forms, the indices of its own."""
    words: dict[str, int] = {}
    forms = [
        [[words.setdefault(word, len(words)) for word in content_words(form)] for form in option]
        for option in options
    ]
    return list(words), [[form for form in option if form] for option in forms]


def is_comparable(word: str) -> bool:
    """Whether its embedding says what it means. Numbers all lie close together."""
    return not word[-1].isdigit() and (len(word) >= _SHORTEST or not word.isascii())


def word_cosines(rows: Sequence[str], columns: Sequence[str]) -> Steps[Matrix]:
    """[rows, columns]. A word that is not comparable is like itself and nothing else."""
    kept = [[i for i, word in enumerate(side) if is_comparable(word)] for side in (rows, columns)]
    table = np.zeros((len(rows), len(columns)), np.float32)
    table[np.ix_(*kept)] = yield from cosines(
        [rows[i] for i in kept[0]], [columns[i] for i in kept[1]]
    )
    alike: dict[str, list[int]] = {}
    for column, word in enumerate(columns):
        alike.setdefault(base(word), []).append(column)
    for row, word in enumerate(rows):
        for column in alike.get(base(word), ()):
            # "even" is not "evening", so an ending counts in full only where the two are close.
            same = fold(word).removesuffix("s") == fold(columns[column]).removesuffix("s")
            close = table[row, column] >= THRESHOLDS.same_phrase
            least = 1.0 if same else THRESHOLDS.same_word if close else THRESHOLDS.same_phrase
            table[row, column] = max(table[row, column], least)
    return table


def covers(groups: Sequence[Sequence[str]], options: Options) -> Steps[list[list[Cover | None]]]:
    """[groups][options]: how well the texts of each group, together, hold each option's words."""
    if not groups:
        return []
    words, forms = _wanted(options)
    places = [{t.text: (text, t) for text in group for t in terms(text)} for group in groups]
    row_of = {word: row for row, word in enumerate({w: None for place in places for w in place})}
    table = yield from word_cosines(list(row_of), words)
    if not table.size:
        return [[None] * len(options) for _ in groups]
    # "mother" is close to "father", but where both are on offer it stands for "mother" alone.
    table[table < table.max(1, keepdims=True) - _TIE] = 0.0
    return [
        _best_forms(table[[row_of[word] for word in place]], list(place.values()), forms)
        for place in places
    ]


def _best_forms(
    table: Matrix, places: list[tuple[str, Term]], options: list[list[list[int]]]
) -> list[Cover | None]:
    """`table` is [places, words]."""
    if not places:
        return [None] * len(options)
    closeness, place = table.max(0).tolist(), table.argmax(0).tolist()
    found: list[Cover | None] = []
    for forms in options:
        each = (
            Cover(score, tuple(places[place[word]] for word in form))
            for form in forms
            if (score := min(closeness[word] for word in form)) >= THRESHOLDS.near_word
        )
        found.append(max(each, key=lambda cover: (cover.holds, cover.closeness), default=None))
    return found
