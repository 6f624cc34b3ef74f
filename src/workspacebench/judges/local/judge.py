"""Routing each question to `match` or to a model, and keeping what the models decide."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.judging import Question, Task, Verdict
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.judges import match
from workspacebench.judges.cache import VerdictCache
from workspacebench.judges.local.claims import claims
from workspacebench.judges.local.grading import grade
from workspacebench.judges.local.options import choice, mentions
from workspacebench.judges.local.overlap import overlap
from workspacebench.judges.local.roles import roles
from workspacebench.judges.local.steps import ROLES, Need, Role, Steps, finish, summary
from workspacebench.judges.local.thresholds import THRESHOLDS

VERSION = "local-1"
DEFAULT_MODELS: Mapping[str, str] = {
    "embedding": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "entailment": "facebook/bart-large-mnli",
    "summarizer": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_SAVE_EVERY = 128
"""Questions about prose. A stopped run loses at most this many verdicts."""
_BAGS_PER_QUESTION = 8
"""So many questions about bags count as one about prose, since they need only embeddings."""


class LocalJudge:
    name = "local"
    spend_usd = 0.0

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
        version = f"{VERSION}+{match.VERSION}+{digest(THRESHOLDS)[:8]}"
        models = {role: _identity(model) for role, model in self._models.items()}
        return {"judge_model": "local", "prompt_version": version, **models}

    def answer(self, questions: Sequence[Question]) -> list[Verdict | None]:
        verdicts: dict[int, Verdict | None] = {}
        cache = VerdictCache(self.describe())
        with stage("judge", len(questions)) as advance:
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
        case "mentions" if question.slots[0].question:
            return (yield from mentions(question))
        case "choice":
            return (yield from (roles if question.statement else choice)(question))
        case "grade":
            return (yield from grade(question))
        case "claims":
            return (yield from claims(question))
        case "overlap":
            return (yield from overlap(question))
        case "summary" if question.needs_sentences:
            tokens = [token.strip() for token in question.texts if token.strip()]
            return Verdict(text=(yield from summary(tokens)) if tokens else "")
        case _:
            return match.MatchJudge().answer([question])[0]
