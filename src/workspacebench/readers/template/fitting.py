"""Fitting templates: t = (Σ + λI)⁻¹(μ_term - μ), over the positions that lead up to each term."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Settings, parse_options
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.corpus import Passage
from workspacebench.readers.residuals import Capture, Moments, Ridge, spelled, steps
from workspacebench.readers.template.reading import TemplateOptions, cosines, save
from workspacebench.readers.template.terms import Census, Term, mentions
from workspacebench.subject.model import Subject

_HELD_OUT_PASSAGES = 128
_FEWEST_TERMS = 20
"""`min_count` gives way until there are this many, so that the shortest fit can be read with."""


def fit_flops(subject: Subject, settings: Settings) -> float:
    return parse_options(TemplateOptions, settings, "template").flops(subject, settings)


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


@dataclass
class _Tally:
    terms: dict[Term, str]
    sums: Tensor
    """[layers, terms, d_model]."""
    counts: Tensor
    moments: Moments
    passages: int = 0

    def state(self) -> dict[str, Any]:
        return {**vars(self), "moments": self.moments.sums}

    def take_over(self, state: dict[str, Any], device: torch.device) -> None:
        """A larger corpus may have other terms. Those that stay keep what they had gathered."""
        row_of = {term: row for row, term in enumerate(state["terms"])}
        rows = [row for row, term in enumerate(self.terms) if term in row_of]
        earlier = [row_of[term] for term in self.terms if term in row_of]
        self.sums[:, rows], self.counts[rows] = state["sums"][:, earlier], state["counts"][earlier]
        self.moments, self.passages = Moments(device, state["moments"]), state["passages"]

    def add(self, subject: Subject, passages: Sequence[Passage], capture: Capture) -> None:
        row_of = {term: row for row, term in enumerate(self.terms)}
        pooled = []
        for passage, (vectors, usable) in zip(passages, capture(passages), strict=True):
            positions, rows = _lead_ups(subject, passage, usable, row_of)
            self.sums.index_add_(1, rows, vectors[:, positions])
            self.counts[rows] += 1
            pooled.append(vectors[:, sorted(set(positions))])
        self.moments.add(torch.cat(pooled, 1))
        self.passages += len(passages)

    def frequent(self, min_count: int) -> list[int]:
        """The rows that have enough passages."""
        enough = self.counts.topk(min(_FEWEST_TERMS, len(self.counts))).values.tolist()
        floor = max(1, min([min_count, *enough]))
        return [row for row, count in enumerate(self.counts.tolist()) if count >= floor]


def _choose_terms(
    subject: Subject, passages: Sequence[Passage], options: TemplateOptions, budget: Budget
) -> dict[Term, str]:
    census = Census()
    for first, end in steps("count words and phrases", 0, len(passages), 64, budget):
        for passage in passages[first:end]:
            census.add(mentions(*spelled(subject, passage)))
    return census.commonest(options.words, options.phrases)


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


def _solve(
    tally: _Tally,
    kept: list[int],
    halves: tuple[_LeadUps, _LeadUps],
    fixed: float | None,
    budget: Budget,
) -> tuple[Tensor, list[dict[str, float | None]]]:
    """Templates [layers, kept, d_model], and each layer's ridge and held-out quality."""
    (choosing, measuring), ridge = halves, fixed or Ridge.DEFAULT
    stacks, reports = [], []
    with stage("solve for the templates", len(tally.sums)) as advance:
        for index, mean in enumerate(tally.moments.mean("x")):
            solver = Ridge(tally.moments.covariance("x", index))
            offsets = (tally.sums[index, kept] / tally.counts[kept, None]).to(mean) - mean
            # Once time is up, a layer takes the ridge of the layer before.
            if not fixed and len(choosing.rows) and (not index or budget.allows()):
                centred, merit = choosing.vectors[index].to(mean) - mean, {}
                for choice in Ridge.CHOICES:
                    ranks = _ranks(centred, solver.solve(offsets, choice), choosing.rows)
                    merit[choice] = _mean_by_term(1 / ranks, choosing.rows) or 0.0
                ridge = max(merit, key=merit.__getitem__)
            stacks.append(solver.solve(offsets, ridge).bfloat16().cpu())
            raw, templates = measuring.vectors[index].to(mean), stacks[-1].to(mean)
            report: dict[str, float | None] = {"ridge": ridge}
            for name, vectors in (("top10", raw - mean), ("top10_uncentred", raw)):
                hits = _ranks(vectors, templates, measuring.rows) <= 10
                report[name] = _mean_by_term(hits, measuring.rows)
            reports.append(report)
            advance(1)
    return torch.stack(stacks), reports


def fit(subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    options = parse_options(TemplateOptions, settings, "template")
    budget, layers = Budget(settings.minutes), settings.layers_of(subject.depth)
    corpus = options.corpus(subject, settings, budget.part(0.65))
    terms = _choose_terms(subject, corpus.train, options, budget.part(0.2))
    sums = torch.zeros(len(layers), len(terms), subject.width)
    tally = _Tally(terms, sums, torch.zeros(len(terms), dtype=torch.long), Moments(subject.device))
    resume = Resume(out, digest(subject.fingerprint, corpus.source, layers))
    if (state := resume.load()) and state["passages"] <= len(corpus.train):
        tally.take_over(state, subject.device)
    capture, train = Capture(subject, layers), corpus.train
    for first, end in steps(
        "read text", tally.passages, len(train), capture.rows, budget.part(0.8)
    ):
        tally.add(subject, train[first:end], capture)
        if resume.due:
            resume.save(tally.state())
    resume.save(tally.state())
    if tally.moments.count < 2 or not (kept := tally.frequent(options.min_count)):
        raise InputError(f"{settings.corpus or subject.name}: the text has too few words to fit on")
    chosen = list(map(list(terms).__getitem__, kept))
    held_out = corpus.held_out[:_HELD_OUT_PASSAGES]
    halves = _held_out(subject, held_out, chosen, capture, budget.part(0.65))
    templates, reports = _solve(tally, kept, halves, options.ridge, budget)
    tensors = {"templates": templates, "mean": tally.moments.mean("x").cpu()}
    save(out, subject, options.variant, layers, [terms[term] for term in chosen], tensors)
    complete = not corpus.cut_short and tally.passages == len(train)
    if complete:
        resume.clear()
    return {
        "layers": layers,
        "complete": complete,
        "corpus": corpus.summary | {"passages_read": tally.passages},
        "words": sum(len(term) == 1 for term in chosen),
        "phrases": sum(len(term) > 1 for term in chosen),
        "fewest_passages": int(tally.counts[kept].min()),
        "held_out": {
            "lead_ups": len(halves[1].rows),
            "chance_top10": round(min(1, 10 / len(kept)), 4),
            "by_layer": dict(zip(map(str, layers), reports, strict=True)),
        },
    }
