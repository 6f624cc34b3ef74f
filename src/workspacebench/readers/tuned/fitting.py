"""Training translators to minimise KL(model ‖ lens)."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest, seed_for
from workspacebench.readers.base import Settings, parse_options
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.corpus import Passage
from workspacebench.readers.regression import Moments
from workspacebench.readers.residuals import Capture, steps
from workspacebench.readers.tuned.reading import TunedOptions, save
from workspacebench.readers.tuned.shortlist import Shortlist
from workspacebench.readers.tuned.translator import Translator
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_STEPS_A_ROUND = 16
"""A round reads some passages, and deals their tokens out at random over this many steps."""
_START_TOKENS_A_DIMENSION = 16
_SHORTLIST_A_POSITION = 24


def _layers(subject: Subject, settings: Settings) -> list[int]:
    return [layer for layer in settings.layers_of(subject.depth) if layer < subject.depth - 1]


def fit_key(subject: Subject, settings: Settings) -> object:
    return _layers(subject, settings), parse_options(TunedOptions, settings, "tuned").of_fit


def fit_flops(subject: Subject, settings: Settings) -> float:
    options = parse_options(TunedOptions, settings, "tuned")
    tokens = options.wanted(subject, settings) * options.tokens * options.epochs
    a_layer = subject.width * (4 * (options.shortlist or 4096) + 6 * subject.width)
    return options.flops(subject, settings) + a_layer * len(_layers(subject, settings)) * tokens


class _Trainer:
    def __init__(self, subject: Subject, layers: list[int], shortlist: int | None) -> None:
        self.subject, self.layers, self._shortlist = subject, layers, shortlist
        self._capture = Capture(subject, [*layers, subject.depth - 1])
        self.translators = [Translator(subject.width) for _ in layers]
        self._all = nn.ModuleList(self.translators).to(subject.head.weight.device)
        self.optimizer = torch.optim.Adam(self._all.parameters(), betas=(0.8, 0.99))
        self.steps = self.tokens = 0

    @property
    def state(self) -> dict[str, Any]:
        parts = {"weights": self._all.state_dict(), "adam": self.optimizer.state_dict()}
        return parts | {"steps": self.steps, "tokens": self.tokens}

    def restore(self, state: dict[str, Any]) -> None:
        self._all.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["adam"])
        self.steps, self.tokens = state["steps"], state["tokens"]

    def residuals(self, passages: Sequence[Passage]) -> Tensor:
        """[layers + 1, tokens, d_model], with the last block's at the end."""
        kept = [vectors[:, usable] for vectors, usable in self._capture(passages)]
        return torch.cat(kept, 1).to(self.subject.head.weight.device)

    def start(self, passages: Sequence[Passage], budget: Budget) -> None:
        """By regression, which gets as far in seconds as gradient steps from zero do in minutes."""
        moments = Moments(self.subject.head.weight.device)
        enough = _START_TOKENS_A_DIMENSION * self.subject.width / max(map(len, passages))
        stop = min(len(passages), math.ceil(enough))
        for first, end in steps("regress the last block", 0, stop, self._capture.rows, budget):
            residuals = self.residuals(passages[first:end])
            moments.add(residuals, residuals[-1] - residuals)
        for row, translator in enumerate(self.translators if moments.count > 1 else ()):
            translator.start_from(moments, row)

    def _divergence(self, final: Tensor, hidden: Tensor) -> Tensor:
        """`final`: the model's log-probabilities."""
        ours = self.subject.unembed(hidden).log_softmax(-1)
        return nn.functional.kl_div(ours, final, reduction="batchmean", log_target=True)

    def step(self, batch: Tensor, rate: float) -> None:
        self.steps, self.tokens = self.steps + 1, self.tokens + batch.shape[1]
        if not batch.shape[1]:
            return
        size = self._shortlist or _SHORTLIST_A_POSITION * max(128, batch.shape[1])
        shortlist = Shortlist(self.subject, batch[-1], size, seed_for("shortlist", self.steps))
        for translator, hidden in zip(self.translators, batch, strict=False):
            with torch.enable_grad():
                loss = shortlist.loss(translator(hidden))
            if not loss.isfinite():
                raise InputError("the tuned lens's loss is not finite; try a lower `rate`")
            loss.backward(inputs=list(translator.parameters()))
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def held_out(self, passages: Sequence[Passage], budget: Budget) -> dict[str, Any]:
        """Mean KL in nats at each layer, beside the logit lens's."""
        totals, tokens = torch.zeros(2, len(self.layers)), 0
        for passage in passages:
            began, batch = time.monotonic(), self.residuals([passage])
            if count := batch.shape[1]:
                final = self.subject.unembed(batch[-1]).log_softmax(-1)
                for row, translator in enumerate(self.translators):
                    for kind, hidden in enumerate((translator(batch[row]), batch[row])):
                        totals[kind, row] += self._divergence(final, hidden).item() * count
            if (tokens := tokens + count) and not budget.allows(time.monotonic() - began):
                break
        ours, plain = (
            {str(layer): round(total / tokens, 3) for layer, total in pairs} if tokens else None
            for pairs in (zip(self.layers, row, strict=True) for row in totals.tolist())
        )
        return {"tokens": tokens, "kl": ours, "kl_of_logit_lens": plain}


def _batches(trainer: _Trainer, rounds: list[Sequence[Passage]], seed: int) -> Iterator[Tensor]:
    """From the step that the trainer has reached."""
    for number in range(trainer.steps // _STEPS_A_ROUND, len(rounds)):
        residuals = trainer.residuals(rounds[number])
        generator = torch.Generator().manual_seed(seed_for("tuned", seed, number))
        dealt = torch.randperm(residuals.shape[1], generator=generator).tensor_split(_STEPS_A_ROUND)
        for tokens in dealt[trainer.steps % _STEPS_A_ROUND :]:
            yield residuals[:, tokens]


def _train(
    trainer: _Trainer, batches: Iterator[Tensor], total: int, rate: float, budget: Budget
) -> Iterator[None]:
    """Yields after each step. The rate runs down with the data or the time, whichever is less."""
    allowed, first = budget.left, trainer.steps
    with budget.stage("train translators", max(0, total - first)) as advance:
        for batch in batches:
            began = time.monotonic()
            time_left = budget.left / allowed if 0 < allowed < math.inf else 1.0
            trainer.step(batch, rate * min(1 - trainer.steps / total, max(time_left, 0.05)))
            advance(1)
            yield
            if not budget.allows(time.monotonic() - began):
                return


def fit(subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    options, layers = parse_options(TunedOptions, settings, "tuned"), _layers(subject, settings)
    if not layers:
        raise InputError("the last block needs no translator; give the tuned lens earlier layers")
    budget, on_cpu = Budget(settings.minutes), subject.device.type == "cpu"
    corpus = options.corpus(subject, settings, budget.part(0.3))
    size = _STEPS_A_ROUND * (1 if on_cpu else 8)
    rounds: list[Sequence[Passage]] = [
        corpus.train[start : start + size] for start in range(0, len(corpus.train), size)
    ]
    trainer = _Trainer(subject, layers, options.shortlist)
    same_work = options.of_fit | {"passages": None}
    resume = Resume(out, digest("tuned", subject.fingerprint, layers, same_work, corpus.source))
    if state := resume.load():
        trainer.restore(state)
    elif options.epochs:
        trainer.start(corpus.train, budget.part(0.3))
    rounds *= options.epochs
    total, batches = len(rounds) * _STEPS_A_ROUND, _batches(trainer, rounds, settings.seed)
    rate = options.rate or 0.1 / math.sqrt(max(total, 3 * _STEPS_A_ROUND))
    for _ in _train(trainer, batches, total, rate, budget.part(0.85)):
        if resume.due:
            resume.save(trainer.state)
    save(out, subject, dict(zip(layers, map(Translator.affine, trainer.translators), strict=True)))
    if complete := trainer.steps >= total and not corpus.cut_short:
        resume.clear()
    else:
        resume.save(trainer.state)
        logger.warning("Out of time after %d tokens; run again to go on", trainer.tokens)
    return {
        "complete": complete,
        "resumed": resume.resumed,
        "layers": layers,
        "rate": round(rate, 5),
        "steps": trainer.steps,
        "trained_tokens": trainer.tokens,
        "held_out": trainer.held_out(corpus.held_out[: 8 if on_cpu else 64], budget),
        "corpus": corpus.summary,
    }
