"""Fitting an Oracle Lens.

1. The reconstructor learns to predict a whitened activation from the words that follow it.
2. The inverter learns the reverse: to write those words, given their reconstruction.
3. Distillation samples phrases from the inverter, and keeps the few that best explain each vector.
4. The verbalizer, which starts from the inverter's weights, learns to write those lists.
5. GRPO rewards it for the variance that its lists explain.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.family import scale_layers
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.budget import batched
from workspacebench.readers.generative.activations import Site
from workspacebench.readers.generative.collecting import MomentCollector
from workspacebench.readers.generative.descent import ParameterGroup
from workspacebench.readers.generative.measuring import HeldOutBatch
from workspacebench.readers.generative.micro_batches import MicroBatch
from workspacebench.readers.generative.objectives import cross_entropy
from workspacebench.readers.generative.pursuit import best_mix, pursue
from workspacebench.readers.generative.recipes import OracleRecipe
from workspacebench.readers.generative.reconstructor import Reconstructor, Whitener
from workspacebench.readers.generative.spans import BLANK, SPANS
from workspacebench.readers.generative.verbalizer import Verbalizer, Written
from workspacebench.readers.generative.verbalizer_fit import (
    Demonstration,
    VerbalizerFit,
    time_shares,
)
from workspacebench.readers.leakage import is_bank_gold
from workspacebench.subject.model import Subject

_TIME_SHARES = {
    "text": 20,
    "whitener": 1,
    "head": 7,
    "reconstructor": 4,
    "inverter": 25,
    "distil": 9,
    "sft": 7,
    "rl": 27,
}
_LONG_SHARES = _TIME_SHARES | {"text": 16, "head": 3, "reconstructor": 3, "inverter": 40}
_LONG_SHARES |= {"distil": 16, "sft": 11, "rl": 10}
_CPU_LAYERS = {"cpu": (48, 56), "cpu-long": (36, 44, 52, 60)}
"""In a model of 64 layers. They are scaled to the subject's depth."""
_WHITENER_PASSAGES_PER_STEP = 32
_SAMPLES_PER_BATCH = 128
_TRUNCATED_REWARD = -4.0
_MOST_DRAWS = 200


class OracleCritic:
    """Variance explained: the share of the whitened activation in the best mix of the bullets."""

    def __init__(
        self, reconstructor: Reconstructor, whiteners: dict[int, Whitener], recipe: OracleRecipe
    ) -> None:
        self.reconstructor, self.whiteners = reconstructor, whiteners
        self._bullets, self._dashes = recipe.bullets, recipe.dashes

    def as_bullets(self, phrases: Sequence[str]) -> str:
        return "\n".join(f"- {phrase.strip()}" if self._dashes else phrase for phrase in phrases)

    def _bullets_of(self, text: str) -> list[str]:
        lines, lead = map(str.strip, text.splitlines()), "- " if self._dashes else ""
        phrases = [line[len(lead) :].strip() for line in lines if line and line.startswith(lead)]
        return phrases[: self._bullets]

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        return self.whiteners[layer](vectors)

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        listed = list(map(self._bullets_of, texts))
        # [texts, bullets, d_model], with zeros where a text has fewer bullets.
        atoms = activations[0].new_zeros(len(texts), self._bullets, activations[0].shape[-1])
        if phrases := [phrase for each in listed for phrase in each]:
            used = torch.arange(self._bullets) < torch.tensor(list(map(len, listed)))[:, None]
            atoms[used] = self.reconstructor.directions(phrases, layer)
        return [best_mix(atoms, self.target(vectors, layer))[1] for vectors in activations]

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor:
        (shares,) = self.explained([each.text for each in written], layer, [vectors])
        return shares.where(torch.tensor([each.closed for each in written]), _TRUNCATED_REWARD)


class _OracleStages:
    def __init__(self, fitting: VerbalizerFit[OracleRecipe]) -> None:
        self._fitting, self._subject = fitting, fitting.subject
        prompt = fitting.recipe.inverter_prompt or fitting.card.prompt
        card = fitting.card.model_copy(update={"prompt": prompt, "max_tokens": fitting.recipe.span})
        self._inverter = Verbalizer(fitting.subject, card, fitting.verbalizer.adapters)
        fitting.gather_text()
        self._recipe, self._inverter.means = fitting.recipe, fitting.verbalizer.means
        self._spans = SPANS[self._recipe.spans](self._inverter, self._recipe.span)
        seed = seed_for("reconstructor", fitting.seed)
        reconstructor = Reconstructor(
            fitting.subject,
            fitting.recipe,
            fitting.lora,
            fitting.subject.depth,
            centred=True,
            seed=seed,
        )
        self.critic = OracleCritic(reconstructor, self._whiten(), fitting.recipe)

    def _whiten(self) -> dict[int, Whitener]:
        fitting = self._fitting
        passages = range(min(len(fitting.text), self._recipe.whitener_passages))
        batches = list(batched(passages, _WHITENER_PASSAGES_PER_STEP))
        collector = MomentCollector(
            lambda step: (fitting.text.whole(batches[step]),), self._subject.device
        )
        fitting.stages.run("whitener", collector, len(batches), len(passages))
        return {layer: Whitener(collector.moments, row) for row, layer in enumerate(fitting.layers)}

    def _draw_spans(self, micro: MicroBatch) -> tuple[int, list[str], list[Site]]:
        """A site whose span cannot be used is drawn again."""
        text, spans, sites = self._fitting.text, list[str](), list[Site]()
        for _ in range(_MOST_DRAWS):
            for site in text.draw(micro.rng, micro.size - len(sites)):
                span = self._spans.draw(text, site, micro.rng)
                if self._spans.is_usable(span) and not is_bank_gold(span):
                    spans.append(span)
                    sites.append(site)
            if len(sites) == micro.size:
                return self._fitting.layer_of(micro), spans, sites
        raise InputError("the text has too few phrases that fit in `span` and are no bank's gold")

    def _draw_examples(self, micro: MicroBatch) -> tuple[int, list[str], Tensor]:
        layer, spans, sites = self._draw_spans(micro)
        return layer, spans, self._fitting.text.at(sites, layer)

    def train_reconstructor(self) -> None:
        def true_spans(batch: HeldOutBatch) -> list[str]:
            text, rngs = self._fitting.held_out.text, map(random.Random, batch.seeds)
            pairs = zip(batch.sites, rngs, strict=True)
            spans = [self._spans.draw(text, site, rng) for site, rng in pairs]
            return [self.critic.as_bullets([span]) for span in spans]

        evaluate = self._fitting.evaluator(true_spans, self.critic)
        spans = self._recipe.starting_with("span")
        self._fitting.train_reconstructor(self.critic, self._draw_examples, spans, evaluate)

    def _reconstructed(self, spans: Sequence[str], layer: int) -> Tensor:
        return self.critic.whiteners[layer].undo(self.critic.reconstructor.directions(spans, layer))

    def _scale_inverter(self) -> None:
        """Swap `unit` injection for one shared scale, at which the median input has that length.

        The inverter can then use an input's length.
        """
        fitting, card, norms = self._fitting, self._inverter.card, []
        if card.injection == "unit":
            for number in range(len(fitting.layers)):
                layer, spans, _ = self._draw_spans(
                    MicroBatch(number, 64, random.Random(fitting.seed))
                )
                norms.append(self._reconstructed(spans, layer).norm(dim=-1))
            scale = card.injection_scale / float(torch.cat(norms).median())
            changes = {"injection": "scaled", "injection_scale": scale}
            self._inverter.card = card.model_copy(update=changes)

    def train_inverter(self) -> None:
        fitting, recipe = self._fitting, self._recipe
        self._scale_inverter()

        def losses(micro: MicroBatch) -> Iterator[Tensor]:
            layer, spans, sites = self._draw_spans(micro)
            # The first rows get the true activation, and the rest get its reconstruction.
            n_true, inputs = round(recipe.inverter_true_share * micro.size), []
            if n_true > 0:
                inputs.append(fitting.text.at(sites[:n_true], layer))
            if n_true < len(spans):
                inputs.append(self._reconstructed(spans[n_true:], layer))
            answers = list(map(self._spans.answer, spans))
            yield cross_entropy(self._inverter, torch.cat(inputs), layer, answers)

        def one_sample(batch: HeldOutBatch) -> list[str]:
            written = self._inverter.write(batch.vectors, batch.layer, batch.seeds)
            return [self.critic.as_bullets([self._spans.candidates(each)[-1]]) for each in written]

        groups = [ParameterGroup(fitting.weights, recipe.inverter_rate)]
        evaluate = fitting.evaluator(one_sample, self.critic)
        fitting.train_supervised("inverter", groups, losses, recipe.for_card(), evaluate)

    def _teacher(self, vectors: Tensor, layer: int, seeds: Sequence[int]) -> list[str]:
        """For each activation, the few phrases of the inverter's that best explain it."""
        recipe, count = self._recipe, self._recipe.distil_samples
        seeds = [seed_for(seed, n) for seed in seeds for n in range(count)]
        written = self._inverter.write(
            vectors.repeat_interleave(count, 0), layer, seeds, recipe.span
        )
        candidates = []
        for samples in batched(written, count):
            distinct = {phrase for sample in samples for phrase in self._spans.candidates(sample)}
            candidates.append(sorted(filterfalse(is_bank_gold, distinct)) or [BLANK])
        every_phrase = [phrase for phrases in candidates for phrase in phrases]
        directions = self.critic.reconstructor.directions(every_phrase, layer)
        atoms_by_vector = directions.split(list(map(len, candidates)))
        answers = []
        for phrases, atoms, vector in zip(candidates, atoms_by_vector, vectors, strict=True):
            target = self.critic.target(vector, layer)
            kept = pursue(atoms, target, recipe.bullets, recipe.distil_gain) or [0]
            answers.append(self.critic.as_bullets([phrases[n] for n in kept]))
        return answers

    def distil(self) -> list[Demonstration]:
        fitting, recipe = self._fitting, self._recipe

        def demonstrate(micro: MicroBatch) -> list[tuple[int, int, int, str]]:
            layer, sites = fitting.layer_of(micro), fitting.text.draw(micro.rng, micro.size)
            seeds = [micro.rng.getrandbits(63) for _ in sites]
            answers = self._teacher(fitting.text.at(sites, layer), layer, seeds)
            return [(layer, *site, answer) for site, answer in zip(sites, answers, strict=True)]

        evaluate = fitting.evaluator(
            lambda batch: self._teacher(batch.vectors, batch.layer, batch.seeds),
            self.critic,
            most=recipe.held_out / recipe.distil_samples,
        )
        size = max(1, _SAMPLES_PER_BATCH // recipe.distil_samples)
        options = recipe.starting_with("distil", "bullets", "dashes")
        rows = fitting.collect("distil", demonstrate, recipe.distil_rows, size, options, evaluate)
        return [Demonstration(*row) for row in rows]


def fit(
    subject: Subject, out: Path, settings: ReaderSettings, name: str, rl: bool
) -> dict[str, Any]:
    recipe = OracleRecipe.of(subject, settings, name)
    if recipe.tag or recipe.prefill:
        raise InputError(f"{name} is fitted to write a bare list: it takes no tag and no prefill")
    layers = settings.layers_of(subject.depth)
    if recipe.preset in _CPU_LAYERS and not settings.layers:
        layers = scale_layers(_CPU_LAYERS[recipe.preset], subject.depth)
    shares = time_shares(_LONG_SHARES if recipe.preset == "cpu-long" else _TIME_SHARES, recipe, rl)
    card = {"kind": "oracle", "layers": layers}
    fitting = VerbalizerFit(subject, out, settings, recipe, card, shares)
    oracle = _OracleStages(fitting)
    oracle.train_reconstructor()
    oracle.train_inverter()
    fitting.train_sft(fitting.sampler(oracle.distil()), oracle.critic)
    if rl:
        evaluate = fitting.evaluator_after_rl(oracle.critic)
        fitting.train_rl(oracle.critic, range(len(fitting.text)), [], evaluate)
    return fitting.finish()
