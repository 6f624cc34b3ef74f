"""`overlap`: a readout's content words, each graded against a lens's tokens."""

import numpy as np

from workspacebench.core.judging import Question, Verdict
from workspacebench.judges.local.likeness import word_cosines
from workspacebench.judges.local.steps import Steps
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.local.wording import content_words, terms
from workspacebench.text.words import fold

_PIECE_LETTERS = 5
"""A token this long that opens a word is taken for a piece of it: "photos", "photosynthesis"."""


def overlap(question: Question) -> Steps[Verdict]:
    words = (word for text in question.texts for word in content_words(text))
    concepts = tuple({fold(word): word for word in words}.values())
    tokens = [forms[0].strip() or " " for forms in question.slots[0].options]
    # Where a script has no spaces, a concept is a few characters, and any term in it may match.
    parts = list(dict.fromkeys(term.text for concept in concepts for term in terms(concept)))
    table = yield from word_cosines(parts, tokens)
    row_of = dict(zip(parts, table, strict=True))
    rows = []
    for concept in concepts:
        own = [row_of[term.text] for term in terms(concept)] or [np.zeros(len(tokens))]
        closeness = np.max(own, axis=0).tolist()
        rows.append(tuple(_points(concept, *pair) for pair in zip(tokens, closeness, strict=True)))
    return Verdict(concepts=concepts, overlap=tuple(rows))


def _points(concept: str, token: str, closeness: float) -> float:
    if closeness >= np.float32(THRESHOLDS.same_word) or fold(concept) == fold(token):
        return 1.0
    is_piece = len(token) >= _PIECE_LETTERS and fold(concept).startswith(fold(token))
    return 0.5 if is_piece or closeness >= THRESHOLDS.near_word else 0.0
