"""Fitting mean Jacobians with any estimator, within a time limit and resumably."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest, seed_for
from workspacebench.readers.base import Settings
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.corpus import Passage, load_corpus, with_held_out
from workspacebench.readers.jacobian.chained import Chain, product
from workspacebench.readers.jacobian.exact import Graph, exact_rows
from workspacebench.readers.jacobian.files import LENS_FILE, save_lens
from workspacebench.readers.jacobian.prompts import Prompts
from workspacebench.readers.jacobian.rules import relevance_rules
from workspacebench.readers.lens import LensOptions
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_BATCH_TOKENS = 2048
_HELD_OUT_PASSAGES = 4
_HELD_OUT_PROBES = 3


class JacobianOptions(LensOptions):
    readout: Literal["norm", "cosine"] = "norm"
    estimator: Literal["chained", "exact", "corrected"] = "chained"
    prompts: Annotated[int, Field(ge=1)] = 32
    corrections: Annotated[int, Field(ge=1)] = 4
    """For `corrected`: how many of the prompts also get the exact estimator."""
    tokens: Annotated[int, Field(ge=2)] = 64
    skip: Annotated[int, Field(ge=0)] = 8
    """The first positions are attention sinks, and are left out."""
    target: int = -1
    """The block whose output is differentiated. Negative ones count from the end."""

    @model_validator(mode="after")
    def _leaves_positions(self) -> Self:
        if self.skip > self.tokens - 2:
            raise ValueError(f"skip={self.skip} leaves none of tokens={self.tokens} to fit on")
        return self

    @property
    def of_fit(self) -> dict[str, Any]:
        return self.model_dump(exclude={"readout", *LensOptions.model_fields})

    @property
    def exact_prompts(self) -> int:
        counts = {"chained": 0, "exact": self.prompts, "corrected": self.corrections}
        return min(counts[self.estimator], self.prompts)

    def target_in(self, subject: Subject) -> int:
        target = self.target + subject.depth * (self.target < 0)
        if not 0 < target < subject.depth:
            raise InputError(f"target={self.target}: choose a block from 1 to {subject.depth - 1}")
        return target


@dataclass
class _Sums:
    """All that a fit has done. J-shaped tensors are [layers, d, d]."""

    chained: list[Tensor] = field(default_factory=list)
    """Each block's stages; for `corrected`, one J-shaped sum of single prompts' products."""
    n_chained: int = 0
    exact: list[Tensor] = field(default_factory=list)
    """One J-shaped sum; for `corrected`, each prompt's chained product is taken off."""
    n_exact: int = 0
    rows: list[Tensor] = field(default_factory=list)
    """The rows so far of the next prompt's exact J."""
    methods: dict[str, int] = field(default_factory=dict)


def _add(totals: list[Tensor], parts: Sequence[Tensor]) -> None:
    for total, part in zip(totals, parts, strict=False):
        total += part
    totals += parts[len(totals) :]


class _Fit:
    def __init__(
        self, subject: Subject, options: JacobianOptions, rules: bool, resume: Resume
    ) -> None:
        self.subject, self.options, self.resume = subject, options, resume
        self.target = options.target_in(subject)
        self.chain = Chain(subject, self.target, rules)
        self.workers = workers.current()
        self.sums = _Sums(**(self.workers.agreed(resume.load) or {}))
        self.corrected = options.estimator == "corrected"

    def _one_product(self, passage: Passage) -> Tensor:
        sums = self.chain.sums(Prompts.of([passage], self.options.skip))
        return product(sums, 1, self.subject.device)

    def save(self) -> None:
        if self.workers.first:
            self.resume.save(vars(self.sums))

    def add_chained(self, passages: Sequence[Passage], budget: Budget) -> None:
        sums, most = self.sums, max(1, _BATCH_TOKENS // self.options.tokens)
        rows = 1  # the first batch also pays for confirming each sublayer's method
        with budget.stage("chained Jacobians", max(0, len(passages) - sums.n_chained)) as advance:
            while rows and (batch := passages[sums.n_chained : sums.n_chained + rows]):
                began = time.monotonic()
                if self.corrected:
                    _add(sums.chained, [self._one_product(batch[0])])
                    advance(1)
                else:
                    prompts = Prompts.of(batch, self.options.skip)
                    _add(sums.chained, self.chain.sums(prompts, advance))
                sums.n_chained += len(batch)
                methods = map(Counter, self.workers.gather(self.chain.methods))
                sums.methods = dict(sorted(sum(methods, Counter[str]()).items()))
                affordable = budget.left * len(batch) / (time.monotonic() - began)
                rows = self.workers.sent(int(min(1 if self.corrected else most, affordable)))
                if self.resume.due:
                    self.save()

    def add_exact(self, passages: Sequence[Passage], budget: Budget) -> None:
        sums, skip, took = self.sums, self.options.skip, 0.0
        done = sum(rows.shape[1] for rows in sums.rows)
        total = (len(passages) - sums.n_exact) * self.subject.width - done
        with budget.stage("exact Jacobians", max(0, total)) as advance:
            for passage in passages[sums.n_exact :]:
                began = time.monotonic()
                for rows in exact_rows(self.subject, passage, skip, self.target, done):
                    sums.rows.append(rows)
                    advance(rows.shape[1])
                    if self.resume.due:
                        self.save()
                    took, began = time.monotonic() - began, time.monotonic()
                    if not self.workers.sent(budget.allows(took)):
                        return
                jacobian, sums.rows, done = torch.cat(sums.rows, 1), [], 0
                _add(sums.exact, [jacobian - (self._one_product(passage) if self.corrected else 0)])
                sums.n_exact += 1

    def estimate(self) -> tuple[str, Tensor, int]:
        """The estimator that the work so far amounts to, its J, and its count of prompts."""
        sums = self.sums
        if sums.n_exact and not self.corrected:
            return "exact", sums.exact[0] / sums.n_exact, sums.n_exact
        if not self.corrected:
            mean = product(sums.chained, sums.n_chained, self.subject.device)
        else:
            mean = sums.chained[0] / sums.n_chained
        if sums.n_exact:
            return "corrected", mean + sums.exact[0] / sums.n_exact, sums.n_chained
        return "chained", mean, sums.n_chained

    def held_out(
        self, jacobians: Tensor, passages: Sequence[Passage], seed: int, budget: Budget
    ) -> dict[str, Any]:
        """The cosine of cᵀ·J with autograd's on other passages, for a few random c."""
        passages = passages[: _HELD_OUT_PASSAGES if budget.allows() else 1]
        generator = torch.Generator().manual_seed(seed_for("held out", seed))
        directions = torch.randn(_HELD_OUT_PROBES, self.subject.width, generator=generator)
        graph = Graph(self.subject, Prompts.of(passages, self.options.skip), self.target)
        true: list[Tensor] = []
        for direction in directions:
            if not true or budget.allows():
                true.append(graph.pull(direction).mean(1))
        directions = directions[: len(true)]

        def cosines(rows: Tensor) -> dict[str, float]:
            values = torch.cosine_similarity(rows.flatten(1), torch.cat(true, 1))
            return {str(layer): round(value, 3) for layer, value in enumerate(values.tolist())}

        return {
            "passages": len(passages),
            "probes": len(true),
            "cosine": cosines(directions @ jacobians),
            "cosine_of_logit_lens": cosines(directions[None]),
        }


def fit_jacobians(
    reader: str, subject: Subject, out: Path, settings: Settings, options: JacobianOptions
) -> dict[str, Any]:
    budget, target = Budget(settings.minutes), options.target_in(subject)
    wanted = with_held_out(options.prompts)
    corpus = load_corpus(subject, settings, wanted, options.tokens, budget.part(0.5))
    train, held_out = (
        [passage for passage in part if len(passage) >= options.skip + 2]
        for part in (corpus.train, corpus.held_out)
    )
    if not train:
        raise InputError(
            f"no passage of the corpus is longer than the {options.skip} tokens skipped"
        )
    same_work = options.of_fit | {"prompts": None, "corrections": None}
    key = digest(reader, subject.fingerprint, same_work, corpus.source)
    fit, work = _Fit(subject, options, reader == "rlens", Resume(out, key)), budget.part(0.85)
    exact = train[: options.exact_prompts]
    with relevance_rules(subject) if reader == "rlens" else nullcontext():
        # Under a limit, `exact` may not finish one prompt, and there must still be a lens.
        if options.estimator != "exact" or (settings.minutes and not fit.sums.n_exact):
            fit.add_chained(train, work.part(0.3) if exact else work)
        if exact:
            fit.add_exact(exact, work)
        if not fit.workers.first:
            return {}
        estimator, jacobians, count = fit.estimate()
        quality = fit.held_out(jacobians, held_out, settings.seed, budget) if held_out else None
    facts = {"estimator": estimator, "target_layer": target, "skip_first": options.skip}
    facts |= {"t_max": options.tokens, "n_exact_prompts": fit.sums.n_exact}
    model = {"reader": reader, "model_id": subject.name, "unembed_hash": subject.unembed_hash}
    save_lens(out / LENS_FILE, jacobians, count, model | facts)
    complete = not corpus.cut_short and count >= len(train) and fit.sums.n_exact >= len(exact)
    if complete:
        fit.resume.clear()
    else:
        fit.save()
        logger.warning("Out of time at `%s` on %d prompts; run again to go on", estimator, count)
    return facts | {
        "complete": complete,
        "resumed": fit.resume.resumed,
        "n_prompts": count,
        "methods": fit.sums.methods if estimator != "exact" else {},
        "held_out": quality,
        "corpus": corpus.summary,
    }
