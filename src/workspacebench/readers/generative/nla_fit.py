"""Fitting an NLA: explanations, a reconstructor, a verbalizer, and GRPO on both.

1. Another model explains the text up to each position.
2. The reconstructor learns to predict the activation from an explanation.
3. The verbalizer learns to write the explanation, given the activation.
4. GRPO rewards the verbalizer for a small reconstruction error, while the reconstructor trains on.
"""

import logging
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import SINGLE_LAYER, ReaderSettings
from workspacebench.readers.budget import Budget
from workspacebench.readers.generative.explaining import Explainer
from workspacebench.readers.generative.measuring import paired, replaying
from workspacebench.readers.generative.recipes import NlaRecipe
from workspacebench.readers.generative.reconstructor import Reconstructor
from workspacebench.readers.generative.verbalizer import Written
from workspacebench.readers.generative.verbalizer_fit import (
    VerbalizerFit,
    time_shares,
)
from workspacebench.readers.generative.warm_start import WarmStart
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_TIME_SHARES = {"text": 25, "explain": 6, "head": 4, "reconstructor": 7, "sft": 22, "rl": 36}
_LONG_SHARES = {"text": 12, "explain": 7, "head": 4, "reconstructor": 4, "sft": 55, "rl": 18}
_LONG_LAYER = 52
"""In a model of 64 layers. At the published 42, a small model has yet to find its next phrase."""
_UNCLOSED_REWARD = -2.0
_DISTRACTORS = 255
_CONTRAST_TEMPERATURE = 0.1


class NlaCritic:
    """Compares directions: the squared error between two unit vectors, which is 2(1 − cos).

    Variance explained is 1 − error / the variance of the held-out activations as unit vectors.
    """

    def __init__(
        self, reconstructor: Reconstructor, held_out: Tensor, distractors: Tensor, recipe: NlaRecipe
    ) -> None:
        """`distractors` [n, d_model] are training activations, for the contrastive reward."""
        self.reconstructor, self._recipe = reconstructor, recipe
        self._distractors = normalize(distractors, dim=-1)
        self._variance = max(1e-9, 1 - float(normalize(held_out, dim=-1).mean(0).square().sum()))

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        return vectors

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        guesses = self.reconstructor.directions(texts, layer)
        return [1 - _errors(guesses, vectors) / self._variance for vectors in activations]

    def _contrast(self, guesses: Tensor, vectors: Tensor) -> Tensor:
        """InfoNCE: how badly each guess picks its own activation out from the distractors.

        It is from 0 to 1, where 1 is chance or worse. Words that fit any activation get that,
        however small their error. All activations share a large mean, so it is taken off first.
        """
        mean = self._distractors.mean(0)
        guesses, own, others = (
            normalize(each - mean, dim=-1)
            for each in (guesses, normalize(vectors, dim=-1), self._distractors)
        )
        cosines = torch.cat([(guesses * own).sum(-1, keepdim=True), guesses @ others.T], 1)
        losses = -(cosines / _CONTRAST_TEMPERATURE).log_softmax(-1)[:, 0]
        return (losses / math.log(cosines.shape[1])).clamp(max=1).cpu()

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor:
        recipe = self._recipe
        guesses = self.reconstructor.directions([each.text for each in written], layer)
        losses = _errors(guesses, vectors).lerp(
            self._contrast(guesses, vectors), recipe.rl_contrast
        )
        rewards = (-losses).where(torch.tensor([each.closed for each in written]), _UNCLOSED_REWARD)
        excess = torch.tensor([len(each.ids) - recipe.rl_free_tokens for each in written])
        return rewards - recipe.rl_length_penalty * excess.clamp(min=0)


def _errors(guesses: Tensor, vectors: Tensor) -> Tensor:
    return (guesses - normalize(vectors, dim=-1)).square().sum(-1).cpu()


def layer_to_fit(subject: Subject, settings: ReaderSettings, recipe: NlaRecipe) -> int:
    usual = _LONG_LAYER if recipe.preset == "cpu-long" else SINGLE_LAYER
    return settings.one_layer(subject.depth, recipe.layer, usual)


def fit(
    subject: Subject, out: Path, settings: ReaderSettings, name: str, rl: bool
) -> dict[str, Any]:
    recipe = NlaRecipe.of(subject, settings, name)
    if recipe.verbalizer_share + recipe.reconstructor_share >= 1:
        raise InputError("verbalizer_share and reconstructor_share leave no passages for RL")
    layer = layer_to_fit(subject, settings, recipe)
    if recipe.layer is None and len(set(settings.layers)) > 1:
        logger.warning("An NLA reads one layer: fitting %d (the option layer picks another)", layer)
    shares = time_shares(_LONG_SHARES if recipe.preset == "cpu-long" else _TIME_SHARES, recipe, rl)
    card = {"kind": "nla", "layers": (layer,)}
    fitting = VerbalizerFit(subject, out, settings, recipe, card, shares)
    explainer = Explainer(subject, recipe)
    fitting.gather_text()
    warm_start = WarmStart(fitting, explainer)
    for_verbalizer, for_reconstructor = warm_start.demonstrations()

    seed = seed_for("reconstructor", fitting.seed)
    reconstructor = Reconstructor(
        subject, recipe, fitting.lora, layer + 1, centred=False, seed=seed
    )
    distractors = fitting.text.at(fitting.text.draw(random.Random(seed), _DISTRACTORS), layer)
    critic = NlaCritic(reconstructor, fitting.held_out.vectors[layer], distractors, recipe)
    evaluate = fitting.evaluator(warm_start.describe, critic)
    fitting.train_reconstructor(critic, fitting.sampler(for_reconstructor), None, evaluate)
    fitting.train_sft(fitting.sampler(for_verbalizer), critic)

    def evaluate_after_rl(budget: Budget) -> dict[str, Any]:
        """RL also trains the reconstructor, so SFT's words are scored again by the new one."""
        after = fitting.evaluator_after_rl(critic)(budget)
        texts = fitting.stages.logs["sft"].held_out["texts"]
        before = fitting.evaluator(replaying(texts), critic, most=len(texts))(Budget(None))
        gain = paired(after["values"], before["values"], after["passages"])
        return after | {"over_sft_by_one_reconstructor": gain}

    if rl:
        groups = reconstructor.groups(recipe.rl_reconstructor_rate)
        fitting.train_rl(critic, warm_start.for_rl, groups, evaluate_after_rl)
    return fitting.finish()
