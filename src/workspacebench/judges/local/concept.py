"""`mentions` under the concept rule: whether prose gives an option in other words.

Embeddings find the few words of a sentence that could stand for the option. They cannot tell a
synonym from an associate ("winter" lies closer to "snow" than "grief" does to "sadness"), so the
entailment model decides. It sees those words alone, since a sentence that only evokes a concept
does not give it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from workspacebench.core.judging import Options, Pick, Question, Verdict
from workspacebench.judges.local.likeness import covers
from workspacebench.judges.local.names import by_full_name, keeps_names
from workspacebench.judges.local.steps import Inference, Matrix, Steps, cosines, inferences
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.local.wording import Term, base, denies, is_foreign, terms
from workspacebench.judges.match import mentioned
from workspacebench.text.numbers import value_of
from workspacebench.text.words import fold, split

_TRIES = 3
"""The most spans for one option that go to the entailment model."""
_SLACK = 4
"""A span may be this many words longer than a phrase that it stands for."""


class _Span(NamedTuple):
    """Words of a sentence that could stand for a form of an option. The best sorts first."""

    distance: float
    length: int
    quote: str
    form: str
    core: str
    """The part of `quote` that has the form's head and most of its words, if any has."""

    def pair(self, premise: str, hypothesis: str) -> tuple[str, str]:
        """Phrases are read best in a sentence. In one, "puck" would entail "hockey"."""
        frame = "It is about {}." if len(split(self.form)) > 1 else "{}"
        return frame.format(premise), frame.format(hypothesis)

    def holds(self, inference: Inference) -> bool:
        if len(split(self.form)) > 1:
            return inference.entailed >= THRESHOLDS.entailed
        # The model doubts that "rained" entails "rain".
        return inference.entailed >= THRESHOLDS.synonym or base(self.quote) == base(self.form)


def concept(question: Question) -> Steps[Verdict]:
    options = question.slots[0].options
    picks = {pick.option: pick for pick in mentioned(question, options)}
    if question.bag or question.exact or len(picks) == len(options):
        return Verdict(tuple(picks.values()))
    said = list(dict.fromkeys(question.texts))
    for pick in (*by_full_name(said, options), *(yield from _translated(said, options))):
        picks.setdefault(pick.option, pick)
    still_open = {option: forms for option, forms in enumerate(options) if option not in picks}
    english = [sentence for sentence in said if not is_foreign(sentence)]
    return Verdict((*picks.values(), *(yield from _reworded(english, still_open))))


def _translated(sentences: Sequence[str], options: Options) -> Steps[list[Pick]]:
    """By embeddings alone, since the entailment model reads only English."""
    sentences = [s for s in sentences if is_foreign(s) or not s.isascii()]
    found = yield from covers([[sentence] for sentence in sentences], options)
    return [
        Pick(option, cover.quote)
        for sentence, row in zip(sentences, found, strict=True)
        for option, cover in enumerate(row)
        if cover and cover.holds and not cover.denied
        if is_foreign(sentence) or (options[option][0].islower() and not cover.quote.isascii())
    ]


def _reworded(sentences: Sequence[str], options: dict[int, tuple[str, ...]]) -> Steps[list[Pick]]:
    asked = yield from _near_as_wholes((yield from _likeliest(sentences, options)))
    forward = yield from inferences([span.pair(span.quote, span.form) for _, span in asked])
    given, shorter = [], []
    for (option, span), inference in zip(asked, forward, strict=True):
        if span.holds(inference):
            given.append((option, span))
        elif span.core and inference.contradicted < THRESHOLDS.contradicted:
            shorter.append((option, span))
    # It may say a little less than the form: "the Clean Air Act", for "the Clean Air Act of 1970".
    backward = yield from inferences([span.pair(span.form, span.core) for _, span in shorter])
    given += [each for each, found in zip(shorter, backward, strict=True) if each[1].holds(found)]
    return list({option: Pick(option, span.quote) for option, span in reversed(given)}.values())


def _likeliest(
    sentences: Sequence[str], options: dict[int, tuple[str, ...]]
) -> Steps[list[tuple[int, _Span]]]:
    """Each option's best spans. No option has a bearing on another's, so foils fare as golds do."""
    wanted = {t.text: None for forms in options.values() for form in forms for t in terms(form)}
    said = {term.text: None for sentence in sentences for term in terms(sentence)}
    table = yield from cosines(list(said), list(wanted))
    row_of, column_of = ({word: at for at, word in enumerate(side)} for side in (said, wanted))
    spans: dict[int, set[_Span]] = {option: set() for option in options}
    for sentence in sentences:
        rows = table[[row_of[term.text] for term in terms(sentence)]]
        is_near = (rows.max(0, initial=0) >= THRESHOLDS.near_word).tolist()
        for option, forms in options.items():
            for form in forms:
                columns = [column_of[term.text] for term in terms(form)]
                if any(is_near[column] for column in columns):
                    spans[option].update(_spans(sentence, form, rows[:, columns]))
    return [(option, span) for option, own in spans.items() for span in sorted(own)[:_TRIES]]


def _near_as_wholes(spans: list[tuple[int, _Span]]) -> Steps[list[tuple[int, _Span]]]:
    """Phrases can be near word by word and unrelated, and entailment then often errs."""
    loose = [span for _, span in spans if len(split(span.form)) > 1 and not span.core]
    table = yield from cosines([span.quote for span in loose], [span.form for span in loose])
    far = {loose[at] for at in np.flatnonzero(table.diagonal() < THRESHOLDS.near_word).tolist()}
    return [(option, span) for option, span in spans if span not in far]


def _spans(sentence: str, form: str, table: Matrix) -> Iterator[_Span]:
    """Runs of words with a near partner for half of the form's. `table` is [its terms, form's]."""
    said, own, words = terms(sentence), terms(form), split(sentence)
    length = len(split(form))
    reach = length + _SLACK if length > 1 else 1
    near = THRESHOLDS.near_word if len(own) > 1 else THRESHOLDS.close_word
    for start in np.flatnonzero(table.max(1) >= near).tolist():
        count = sum(term.stop - said[start].first <= reach for term in said[start : start + reach])
        window = table[start : start + max(count, 1)]
        partners = [
            (said[start + at], term)
            for at, cosine, term in zip(window.argmax(0), window.max(0), own, strict=True)
            if cosine >= near
        ]
        if 2 * len(partners) < len(own) or any(denies(sentence, term) for term, _ in partners):
            continue
        first, end = min(t.first for t, _ in partners), max(t.stop for t, _ in partners)
        same = sum(fold(term.text) == fold(other.text) for term, other in partners)
        kept = [term for _, term in partners]
        has_most = same > 1 and 2 * len(kept) > len(own) and _head(form) in kept
        core = sentence[words[first].start : words[end - 1].end] if has_most else ""
        # With room for the form's words that found no partner: "2 percent", for "2%".
        before, after = kept[0].first - own[0].first, length - kept[-1].stop
        run = words[max(0, first - before) : end + after]
        quote = sentence[run[0].start : run[-1].end].rstrip(".,;: ")
        if keeps_names(quote, form) and not _is_other_number(quote, form):
            yield _Span(1 - float(window.max(0).mean()), len(quote), quote, form, core)


def _is_other_number(quote: str, form: str) -> bool:
    """To both models, "1980s" would give "1988"."""
    return any(map(str.isdigit, quote)) and value_of(form) not in (None, value_of(quote))


def _head(form: str) -> Term:
    """What a phrase is a kind of: "fraud", in "credit card fraud in Ohio"."""
    own = terms(form)
    before_gaps = (
        t for t, after in pairwise(own) if any(map(str.isalpha, form[t.end : after.start]))
    )
    return next(before_gaps, own[-1])
