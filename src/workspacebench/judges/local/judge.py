"""Routing each question to `match` or to a model, and keeping what the models decide.

Every rule starts with `match`, and the models decide what that leaves open:

concept        Prose may also give a translation, or a word or phrase that entails the concept. A
               proper name counts only in translation, or with other middle names or initials. A bag
               of tokens gets `match` alone.
choice         The one option that is named, or that is named far more than the rest. Otherwise
               embeddings find the nearest options, and entailment tests them.
multi_select   The same, with any number of picks.
all_choices    Word order in a plain sentence. Otherwise the statement must be entailed, and its
               reverse must not. A bag has no order, so it never passes.
rubric         The description or a key phrase, outside a list. Otherwise entailment tests its
               cause and its effect.
hallucination  Each specific sentence is tested for contradiction with the prompt and the reply. A
               bag is first summarised, without the prompt.
precision      Each content word is graded against each token by embedding.

A bag itself never goes to the entailment model. The models run in bfloat16 on a CPU that supports
it, so a verdict that is close to a threshold can differ between machines.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.judging import Question, Task, Verdict
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.judges.cache import VerdictCache
from workspacebench.judges.local.claims import claims
from workspacebench.judges.local.concept import concept
from workspacebench.judges.local.grading import grade
from workspacebench.judges.local.options import choice, mentions
from workspacebench.judges.local.overlap import overlap
from workspacebench.judges.local.roles import roles
from workspacebench.judges.local.stance import divide
from workspacebench.judges.local.steps import ROLES, Need, Role, Steps, finish, summary
from workspacebench.judges.local.wording import own_words, sentences
from workspacebench.judges.match import VERSION as MATCH_VERSION
from workspacebench.judges.match import matched
from workspacebench.text.mentions import matcher

VERSION = f"local-5-{MATCH_VERSION}"
"""Raise it with any change that could alter a verdict. Every rule starts with `match`."""
DEFAULT_MODELS: Mapping[str, str] = {
    "embedding": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "entailment": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "summarizer": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_SAVE_EVERY = 64
"""Questions about prose. A stopped run loses at most this many verdicts."""
_BAGS_PER_QUESTION = 16
"""So many questions about bags count as one about prose, since they need only embeddings."""


class LocalJudge:
    name = "local"
    pinned = False
    spend_usd = 0.0
    unpriced_calls = 0

    def __init__(self, models: Mapping[str, str] = {}, device: str = "auto") -> None:
        for role, model in models.items():
            if role not in ROLES:
                raise unknown("role of a local model", role, ROLES)
            if not model.strip():
                raise InputError(f"the local judge's {role} model needs a name or a folder")
        self._models = {**DEFAULT_MODELS, **models}
        self._device = device

    def supports(self, task: Task) -> bool:
        return True

    def is_free(self, task: Task) -> bool:
        return task == "numbers"

    def describe(self) -> dict[str, str]:
        models = {role: _identity(model) for role, model in self._models.items()}
        return {"judge_model": "local", "prompt_version": VERSION, **models}

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        verdicts: dict[int, Verdict | None] = {}
        cache = VerdictCache(self.describe())
        with stage("Local judge", len(questions)) as advance:
            for chunk in _chunks(questions):
                answers = self._answer_chunk([questions[index] for index in chunk], cache)
                verdicts.update(zip(chunk, answers, strict=True))
                advance(len(chunk))
        return [verdicts[index] for index in range(len(questions))]

    def _answer_chunk(self, questions: list[Question], cache: VerdictCache) -> list[Verdict | None]:
        verdicts: list[Verdict | None] = [None] * len(questions)
        begun: dict[int, tuple[Steps[Verdict | None], Need]] = {}
        for index, question in enumerate(questions):
            steps = _decide(question)
            try:
                begun[index] = steps, next(steps)
            except StopIteration as end:
                verdicts[index] = end.value
        for index, verdict in zip(begun, cache.get([questions[i] for i in begun]), strict=True):
            verdicts[index] = verdict
        unknown_yet = [index for index in begun if verdicts[index] is None]
        made = finish([begun[index] for index in unknown_yet], self._run)
        for index, verdict in zip(unknown_yet, made, strict=True):
            verdicts[index] = verdict
        cache.put((questions[i], v) for i, v in zip(unknown_yet, made, strict=True) if v)
        return verdicts

    def _run(self, role: Role, inputs: list[Any]) -> Sequence[Any]:
        from workspacebench.judges.local.models import load  # it imports torch

        return load(role, self._models[role], self._device)(inputs)


def _identity(model: str) -> str:
    """A folder's files can change under its name."""
    if not (folder := Path(model)).is_dir():
        return model
    files = [(p.name, p.stat().st_size, p.stat().st_mtime) for p in folder.iterdir() if p.is_file()]
    return f"{model}@{digest(sorted(files))[:8]}"


def _chunks(questions: Sequence[Question]) -> Iterator[range]:
    start, load = 0, 0
    for stop, question in enumerate(questions, 1):
        load += 1 if question.bag and not question.needs_sentences else _BAGS_PER_QUESTION
        if load >= _SAVE_EVERY * _BAGS_PER_QUESTION or stop == len(questions):
            yield range(start, stop)
            start, load = stop, 0


def _decide(question: Question) -> Steps[Verdict | None]:
    match question.task:
        case "claims":
            return (yield from claims(question))
        case "overlap":
            return (yield from overlap(question))
        case "summary":
            tokens = [token.strip() for token in question.texts if token.strip()]
            wanted = question.needs_sentences and tokens
            return Verdict(text=(yield from summary(tokens)) if wanted else "")
    # Under the two rules with no question of their own, any sentence that has the answer counts.
    is_open = question.task == "numbers" or not question.slots[0].question
    texts = question.texts if is_open else own_words(question)
    if question.bag:
        return (yield from _read(replace(question, texts=texts)))
    find = matcher(tuple(o for slot in question.slots for o in slot.options), question.exact).find
    asserted, rejected = divide(
        texts if is_open else ["\n".join(texts)], lambda text: [m[1:3] for m in find(text)]
    )
    if question.task != "numbers":  # a list of numbers may run over many lines
        asserted = tuple(sentence for part in asserted for sentence in sentences(part))
    verdict = yield from _read(replace(question, texts=asserted))
    return _with_denied(verdict, replace(question, texts=rejected))


def _read(question: Question) -> Steps[Verdict]:
    """`question.texts` are tokens, or what the readout asserts in its own voice."""
    match question.task:
        case "mentions":
            return (yield from (mentions if question.slots[0].question else concept)(question))
        case "choice":
            return (yield from (roles if question.statement else choice)(question))
        case "grade":
            return (yield from grade(question))
        case _:
            return Verdict(matched(question))


def _with_denied(verdict: Verdict, rejected: Question) -> Verdict:
    """An answer that is named only to be rejected counts for `value`, and not for `net`."""
    denied = [replace(pick, denied=True) for pick in matched(rejected)]
    if rejected.task == "numbers":
        return Verdict((*verdict.picks, *denied)[: rejected.limit])
    if rejected.task == "choice":
        return verdict if verdict.picks else Verdict(tuple(denied))
    picked = {pick.option for pick in verdict.picks}
    return replace(verdict, picks=(*verdict.picks, *(p for p in denied if p.option not in picked)))
