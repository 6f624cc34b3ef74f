"""Fitting templates: t = (Σ + λI)⁻¹(μ_term - μ), over the positions that lead up to each term."""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Settings, parse_options
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.corpus import Passage
from workspacebench.readers.regression import Moments, Ridge
from workspacebench.readers.residuals import Capture, spelled, steps
from workspacebench.readers.template.expected import Expectation, likeliest_words
from workspacebench.readers.template.reading import TemplateOptions, cosines, save
from workspacebench.readers.template.terms import Census, Term, mentions
from workspacebench.subject.model import Subject

_HELD_OUT_PASSAGES = 128
_FEWEST_TERMS = 20
"""`min_count` gives way until there are this many, so that the shortest fit can be read with."""


def fit_flops(subject: Subject, settings: Settings) -> float:
    options = parse_options(TemplateOptions, settings, "template")
    tokens = options.wanted(subject, settings) * options.tokens * (options.estimator == "expected")
    a_token = options.words * subject.width * len(settings.layers_of(subject.depth))
    return options.flops(subject, settings) + 2 * tokens * a_token


class _LeadUps(NamedTuple):
    vectors: Tensor
    """[layers, n, d_model]."""
    rows: Tensor
    """[n]: the term that comes next."""


def _lead_ups(
    subject: Subject, passage: Passage, usable: Tensor, row_of: dict[Term, int]
) -> tuple[list[int], Tensor]:
    """Positions, and the row of the term that each leads up to."""
    allowed = usable.tolist()
    pairs = [
        (mention.position, row_of[term])
        for term, mention in mentions(*spelled(subject, passage)).items()
        if term in row_of and allowed[mention.position]
    ]
    return [pair[0] for pair in pairs], torch.tensor([pair[1] for pair in pairs], dtype=torch.long)


class _Tally:
    """Each term's weighted sum of the vectors that lead up to it."""

    def __init__(
        self, subject: Subject, layers: Sequence[int], terms: dict[Term, str], expected: bool
    ) -> None:
        self.subject, self.terms = subject, terms
        self.sums = torch.zeros(len(layers), len(terms), subject.width)
        self.counts = torch.zeros(len(terms))
        self.moments = Moments(subject.device)
        self.passages = 0
        self._row_of = {term: row for row, term in enumerate(terms)}
        self._expectation = Expectation(subject, self._row_of) if expected else None
        self.counted = torch.ones(len(terms), dtype=torch.bool)
        """False for the terms that are weighted by the model's expectation."""
        if self._expectation:
            self.counted[self._expectation.rows] = False
        self.capture = Capture(subject, [*layers, subject.depth - 1] if expected else layers)

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("terms", "sums", "counts", "passages")}
        return own | {"moments": self.moments.sums}

    def take_over(self, state: dict[str, Any]) -> None:
        """A larger corpus may have other terms. Those that stay keep what they had gathered."""
        row_of = {term: row for row, term in enumerate(state["terms"])}
        rows = [row for row, term in enumerate(self.terms) if term in row_of]
        earlier = [row_of[term] for term in self.terms if term in row_of]
        self.sums[:, rows], self.counts[rows] = state["sums"][:, earlier], state["counts"][earlier]
        self.moments = Moments(self.subject.device, state["moments"])
        self.passages = state["passages"]

    def add(self, passages: Sequence[Passage]) -> None:
        pooled, captured = [], self.capture(passages)
        for passage, (vectors, usable) in zip(passages, captured, strict=True):
            positions, rows = _lead_ups(self.subject, passage, usable, self._row_of)
            vectors, counted = vectors[: len(self.sums)], self.counted[rows]
            self.sums.index_add_(1, rows[counted], vectors[:, positions][:, counted])
            self.counts[rows[counted]] += 1
            pooled.append(vectors[:, sorted(set(positions))])
        self.moments.add(torch.cat(pooled, 1))
        if self._expectation:
            self._expectation.add(passages, captured, self.sums, self.counts)
        self.passages += len(passages)

    def frequent(self, min_count: int) -> list[int]:
        """The rows that have enough passages. An expected word draws on them all."""
        passages = torch.where(self.counted, self.counts, (self.counts > 0) * min_count)
        enough = passages.topk(min(_FEWEST_TERMS, len(passages))).values.tolist()
        floor = max(1, min([min_count, *enough]))
        return [row for row, count in enumerate(passages.tolist()) if count >= floor]


def _choose_terms(
    subject: Subject, passages: Sequence[Passage], options: TemplateOptions, budget: Budget
) -> dict[Term, str]:
    """The corpus's commonest; then, while there is room, the words that it makes most likely."""
    census = Census()
    for first, end in steps("count words and phrases", 0, len(passages), 64, budget.part(0.5)):
        for passage in passages[first:end]:
            census.add(mentions(*spelled(subject, passage)))
    terms = census.commonest(options.words, options.phrases)
    room = options.words - sum(len(term) == 1 for term in terms)
    if options.estimator == "expected" and terms and room:
        terms |= likeliest_words(subject, passages, terms, room, budget)
    return terms


def _held_out(
    subject: Subject, passages: Sequence[Passage], terms: list[Term], capture: Capture, time: Budget
) -> tuple[_LeadUps, _LeadUps]:
    """From alternate passages: one half chooses the ridge, and the other measures the result."""
    row_of = {term: row for row, term in enumerate(terms)}
    found: list[_LeadUps] = []
    for first, end in steps("read held-out text", 0, len(passages), capture.rows, time):
        batch = passages[first:end]
        for passage, (vectors, usable) in zip(batch, capture(batch), strict=True):
            positions, rows = _lead_ups(subject, passage, usable, row_of)
            found.append(_LeadUps(vectors[:, positions], rows))
    nothing = _LeadUps(found[0].vectors[:, :0], found[0].rows[:0])

    def joined(parts: list[_LeadUps]) -> _LeadUps:
        vectors, rows = zip(nothing, *parts, strict=True)
        return _LeadUps(torch.cat(vectors, 1), torch.cat(rows))

    return joined(found[::2]), joined(found[1::2])


def _ranks(vectors: Tensor, templates: Tensor, rows: Tensor) -> Tensor:
    """Of the term that does come next, from 1. A tie counts against it."""
    scores = cosines(vectors, templates)
    return (scores >= scores.gather(1, rows.to(scores.device)[:, None])).sum(1).cpu()


def _mean_by_term(values: Tensor, rows: Tensor) -> float | None:
    """Each term weighs the same, or "the" and "of" would decide."""
    weights = 1 / rows.bincount()[rows]
    return round(float((values * weights).sum() / weights.sum()), 4) if len(rows) else None


def _best_ridge(solver: Ridge, offsets: Tensor, centred: Tensor, rows: Tensor) -> float:
    """By the mean reciprocal rank of the terms that come next."""

    def merit(ridge: float) -> float:
        return _mean_by_term(1 / _ranks(centred, solver.solve(offsets, ridge), rows), rows) or 0.0

    return max(Ridge.CHOICES, key=merit)


def _solve(
    tally: _Tally,
    kept: list[int],
    halves: tuple[_LeadUps, _LeadUps],
    fixed: float | None,
    budget: Budget,
) -> tuple[Tensor, list[dict[str, float | None]]]:
    """Templates [layers, kept, d_model], and each layer's ridge and held-out quality."""
    (choosing, measuring), ridge = halves, fixed or Ridge.DEFAULT
    stacks, reports, a_layer = [], [], 0.0
    with stage("solve for the templates", len(tally.sums)) as advance:
        for index, mean in enumerate(tally.moments.mean("x")):
            began = monotonic()
            solver = Ridge(tally.moments.covariance("x", index))
            offsets = (tally.sums[index, kept] / tally.counts[kept, None]).to(mean) - mean
            # Short of time for a choice and the layers to come, it keeps the ridge that it has.
            needed = a_layer * (len(tally.sums) - index + len(Ridge.CHOICES))
            if not fixed and len(choosing.rows) and budget.allows(needed):
                paused, centred = monotonic(), choosing.vectors[index].to(mean) - mean
                ridge = _best_ridge(solver, offsets, centred, choosing.rows)
                began += monotonic() - paused
            stacks.append(solver.solve(offsets, ridge).bfloat16().cpu())
            raw, templates = measuring.vectors[index].to(mean), stacks[-1].to(mean)
            report: dict[str, float | None] = {"ridge": ridge}
            for name, vectors in (("top10", raw - mean), ("top10_uncentred", raw)):
                hits = _ranks(vectors, templates, measuring.rows) <= 10
                report[name] = _mean_by_term(hits, measuring.rows)
            reports.append(report)
            a_layer = monotonic() - began
            advance(1)
    return torch.stack(stacks), reports


def fit(subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    options = parse_options(TemplateOptions, settings, "template")
    budget, layers = Budget(settings.minutes), settings.layers_of(subject.depth)
    expected = options.estimator == "expected"
    corpus = options.corpus(subject, settings, budget.part(0.35 if expected else 0.7))
    terms = _choose_terms(subject, corpus.train, options, choosing := budget.part(0.4))
    tally, train = _Tally(subject, layers, terms, expected), corpus.train
    resume = Resume(out, digest(subject.fingerprint, corpus.source, layers, options.estimator))
    if (state := resume.load()) and state["passages"] <= len(train):
        tally.take_over(state)
    size = tally.capture.rows
    for first, end in steps("read text", tally.passages, len(train), size, budget.part(0.7)):
        tally.add(train[first:end])
        if resume.due:
            resume.save(tally.state())
    resume.save(tally.state())
    if tally.moments.count < 2 or not (kept := tally.frequent(options.min_count)):
        raise InputError(f"{settings.corpus or subject.name}: the text has too few words to fit on")
    chosen = list(map(list(terms).__getitem__, kept))
    held_out = corpus.held_out[:_HELD_OUT_PASSAGES]
    halves = _held_out(subject, held_out, chosen, tally.capture, budget.part(0.3))
    templates, reports = _solve(tally, kept, halves, options.ridge, budget)
    tensors = {"templates": templates, "mean": tally.moments.mean("x").cpu()}
    save(out, subject, options, layers, [terms[term] for term in chosen], tensors)
    all_read = not corpus.cut_short and tally.passages == len(train)
    if all_read:  # terms that a longer fit would add need the text read again
        resume.clear()
    return {
        "layers": layers,
        "complete": all_read and not choosing.ran_out,
        "resumed": resume.resumed,
        "corpus": corpus.summary | {"passages_read": tally.passages},
        "words": sum(len(term) == 1 for term in chosen),
        "phrases": sum(len(term) > 1 for term in chosen),
        "estimator": options.estimator,
        "counted_terms": int(tally.counted[kept].sum()),
        "held_out": {
            "lead_ups": len(halves[1].rows),
            "chance_top10": round(min(1, 10 / len(kept)), 4),
            "by_layer": dict(zip(map(str, layers), reports, strict=True)),
        },
    }
