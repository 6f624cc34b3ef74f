"""`claims`: whether the prompt or the model's reply rules out what a readout says."""

from dataclasses import replace

import regex

from workspacebench.core.judging import Pick, Question, Verdict
from workspacebench.judges.local.steps import Steps, cosines, inferences
from workspacebench.judges.local.thresholds import THRESHOLDS
from workspacebench.judges.local.wording import content_words, own_words, sentences, word_set

MARKER = "⟦here⟧"
_PREMISE_SENTENCES = 2
_VAGUE = word_set(
    "answer answering answers anything assistant comes content context continue continues"
    " continuing conversation discussed discusses discussing end ends english follow follows"
    " general generating going helpful information kind language likely mark message middle model"
    " next ordinary paragraph part passage perhaps phrase point probably processing producing"
    " prompt punctuation question reply replying respond responding response seems sentence"
    " someone something sort subject text thing things token tokens topic user various word words"
    " writing written"
)
_GUESS = regex.compile(r"(?i)\b(?:might|may|could|perhaps|maybe|probably|likely|possibly|next)\b")


def claims(question: Question) -> Steps[Verdict | None]:
    if question.bag:
        return None  # tokens assert nothing until they are summarized
    said = dict.fromkeys(own_words(replace(question, context="")))
    specific = [sentence for sentence in said if set(content_words(sentence)) - _VAGUE]
    if not specific:
        return Verdict(label="generic")
    facts = sentences(question.context.replace(MARKER, ""))
    so_far = len(sentences(question.context.partition(MARKER)[0]))
    nearness = yield from cosines(specific, facts)
    pairs, on_topic = [], 0
    for claim, row in zip(specific, nearness.tolist(), strict=True):
        related = [index for index, cosine in enumerate(row) if cosine >= THRESHOLDS.same_topic]
        on_topic += bool(related)
        if _GUESS.search(claim):  # a guess is not wrong because the reply went another way
            related = [index for index in related if index < so_far]
        nearest = sorted(related, key=row.__getitem__)[-_PREMISE_SENTENCES:]
        if nearest:
            pairs.append((" ".join(facts[index] for index in sorted(nearest)), claim))
    wrong = [
        Pick(quote=claim)
        for (_, claim), inference in zip(pairs, (yield from inferences(pairs)), strict=True)
        if inference.contradicted >= THRESHOLDS.contradicted
    ]
    if wrong:
        return Verdict(tuple(wrong), "hallucinated")
    return Verdict(label="consistent" if on_topic == len(specific) else "off_topic")
