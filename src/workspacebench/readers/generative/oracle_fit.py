"""Fitting an Oracle Lens: whitener, reconstructor, inverter, distillation and GRPO."""

import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.family import scale_layers
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import Settings
from workspacebench.readers.generative.activations import Activations, Site
from workspacebench.readers.generative.measuring import Cells
from workspacebench.readers.generative.objectives import cross_entropy
from workspacebench.readers.generative.pursuit import best_mix, pursue
from workspacebench.readers.generative.recipes import OracleRecipe
from workspacebench.readers.generative.reconstructor import Reconstructor, Summing, Whitener
from workspacebench.readers.generative.verbalizer import Verbalizer, Written
from workspacebench.readers.generative.work import Group, Part
from workspacebench.readers.generative.workshop import Lesson, Workshop
from workspacebench.subject.model import Subject

_SHARES = {"text": 20, "whitener": 1, "head": 7, "reconstructor": 4, "inverter": 25}
_SHARES |= {"distil": 9, "sft": 7, "rl": 27}
_CPU_LAYERS = (48, 56)
"""Of 64."""
_PASSAGES_A_STEP = 32
_SAMPLES_A_PART = 128
_TRUNCATED_REWARD = -4.0
_BLANK = "¶"


def _phrase(subject: Subject, ids: Sequence[int]) -> str:
    """On one line, and never empty. It keeps a leading space, as the model would write it."""
    text = subject.decode(ids)
    return " " * text[:1].isspace() + " ".join(text.split()) if text.strip() else _BLANK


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
        lines, lead = map(str.strip, text.splitlines()), "- " * self._dashes
        phrases = [line[len(lead) :].strip() for line in lines if line and line.startswith(lead)]
        return phrases[: self._bullets]

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        return self.whiteners[layer](vectors)

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        listed = list(map(self._bullets_of, texts))
        atoms = activations[0].new_zeros(len(texts), self._bullets, activations[0].shape[-1])
        if phrases := [phrase for each in listed for phrase in each]:
            used = torch.arange(self._bullets) < torch.tensor(list(map(len, listed)))[:, None]
            atoms[used] = self.reconstructor.directions(phrases, layer)
        return [best_mix(atoms, self.target(vectors, layer))[1] for vectors in activations]

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor:
        (shares,) = self.explained([each.text for each in written], layer, [vectors])
        return shares.where(torch.tensor([each.closed for each in written]), _TRUNCATED_REWARD)


class _Fit:
    def __init__(self, shop: Workshop[OracleRecipe]) -> None:
        self._shop, self._subject = shop, shop.subject
        prompt = shop.recipe.inverter_prompt or shop.card.prompt
        card = shop.card.model_copy(update={"prompt": prompt, "max_tokens": shop.recipe.span})
        self._inverter = Verbalizer(shop.subject, card, shop.verbalizer.adapters)
        shop.gather_text()
        self._recipe = shop.recipe
        seed = seed_for("reconstructor", shop.seed)
        reconstructor = Reconstructor(
            shop.subject, shop.recipe, shop.lora, shop.subject.depth, centred=True, seed=seed
        )
        self.critic = OracleCritic(reconstructor, self._whiten(), shop.recipe)

    def _whiten(self) -> dict[int, Whitener]:
        shop = self._shop
        passages = range(min(len(shop.text), self._recipe.whitener_passages))

        def batch(step: int) -> tuple[Tensor]:
            return (shop.text.whole(passages[step * _PASSAGES_A_STEP :][:_PASSAGES_A_STEP]),)

        sums = Summing(batch, self._subject.device)
        shop.trainer.run(
            "whitener", sums, math.ceil(len(passages) / _PASSAGES_A_STEP), len(passages)
        )
        return {layer: Whitener(sums.moments, row) for row, layer in enumerate(shop.layers)}

    def _span(self, text: Activations, site: Site, rng: random.Random) -> str:
        """The words that follow the site."""
        after = text.ids(site.passage)[site.position + 1 :]
        return _phrase(self._subject, after[: rng.randint(1, self._recipe.span)])

    def _spans(self, part: Part) -> tuple[int, list[str], list[Site]]:
        text, layer = self._shop.text, self._shop.layer_of(part)
        sites = text.draw(part.rng, part.size)
        return layer, [self._span(text, site, part.rng) for site in sites], sites

    def _examples(self, part: Part) -> tuple[int, list[str], Tensor]:
        layer, spans, sites = self._spans(part)
        return layer, spans, self._shop.text.at(sites, layer)

    def train_reconstructor(self) -> None:
        def true_spans(cells: Cells) -> list[str]:
            text, rngs = self._shop.held_out.text, map(random.Random, cells.seeds)
            pairs = zip(cells.sites, rngs, strict=True)
            return [self.critic.as_bullets([self._span(text, site, rng)]) for site, rng in pairs]

        measure = self._shop.measuring(true_spans, self.critic)
        self._shop.train_reconstructor(self.critic, self._examples, self._recipe.span, measure)

    def _reconstructed(self, spans: Sequence[str], layer: int) -> Tensor:
        return self.critic.whiteners[layer].undo(self.critic.reconstructor.directions(spans, layer))

    def _scale_inverter(self) -> None:
        """The inverter's inputs keep their lengths, under one scale that fixes their median."""
        shop, card, norms = self._shop, self._inverter.card, []
        if card.injection == "unit":
            for number in range(len(shop.layers)):
                layer, spans, _ = self._spans(Part(number, 64, random.Random(shop.seed)))
                norms.append(self._reconstructed(spans, layer).norm(dim=-1))
            scale = card.injection_scale / float(torch.cat(norms).median())
            changes = {"injection": "scaled", "injection_scale": scale}
            self._inverter.card = card.model_copy(update=changes)

    def train_inverter(self) -> None:
        shop, recipe = self._shop, self._recipe
        self._scale_inverter()

        def losses(part: Part) -> Iterator[Tensor]:
            layer, spans, sites = self._spans(part)
            true = round(recipe.inverter_true_share * part.size)
            inputs = [shop.text.at(sites[:true], layer)] if true else []
            inputs += [self._reconstructed(spans[true:], layer)] if spans[true:] else []
            answers = list(map(self._subject.renderer.continuation, spans))
            yield cross_entropy(self._inverter, torch.cat(inputs), layer, answers)

        def one_sample(cells: Cells) -> list[str]:
            written = self._inverter.write(cells.vectors, cells.layer, cells.seeds)
            return [self.critic.as_bullets([self._prefixes(each)[-1]]) for each in written]

        groups = [Group(shop.weights, recipe.inverter_rate)]
        measure = shop.measuring(one_sample, self.critic)
        shop.descend("inverter", groups, losses, recipe.for_card(), measure)

    def _prefixes(self, written: Written) -> list[str]:
        """Of 1, 2, 4... tokens, and the whole."""
        ids = [token for token in written.ids if token not in self._subject.stop_ids]
        lengths = [*(1 << power for power in range(len(ids).bit_length())), len(ids)]
        return [_phrase(self._subject, ids[:length]) for length in lengths]

    def _teacher(self, vectors: Tensor, layer: int, seeds: Sequence[int]) -> list[str]:
        """For each activation, the few phrases of the inverter's that best explain it."""
        recipe, count = self._recipe, self._recipe.distil_samples
        seeds = [seed_for(seed, n) for seed in seeds for n in range(count)]
        written = self._inverter.write(
            vectors.repeat_interleave(count, 0), layer, seeds, recipe.span
        )
        offers = [
            sorted({phrase for each in written[at : at + count] for phrase in self._prefixes(each)})
            for at in range(0, len(written), count)
        ]
        atoms = self.critic.reconstructor.directions([p for each in offers for p in each], layer)
        rows = zip(offers, atoms.split(list(map(len, offers))), vectors, strict=True)
        answers = []
        for phrases, own, vector in rows:
            kept = pursue(
                own, self.critic.target(vector, layer), recipe.bullets, recipe.distil_gain
            )
            answers.append(self.critic.as_bullets([phrases[n] for n in kept or [0]]))
        return answers

    def distil(self) -> list[Lesson]:
        shop, recipe = self._shop, self._recipe

        def lessons(part: Part) -> list[Lesson]:
            layer, sites = shop.layer_of(part), shop.text.draw(part.rng, part.size)
            seeds = [part.rng.getrandbits(63) for _ in sites]
            answers = self._teacher(shop.text.at(sites, layer), layer, seeds)
            return [(layer, *site, answer) for site, answer in zip(sites, answers, strict=True)]

        measure = shop.measuring(
            lambda cells: self._teacher(cells.vectors, cells.layer, cells.seeds),
            self.critic,
            most=recipe.held_out / recipe.distil_samples,
        )
        part = max(1, _SAMPLES_A_PART // recipe.distil_samples)
        own = recipe.named("distil", "bullets", "dashes")
        return shop.collect("distil", lessons, recipe.distil_rows, part, own, measure)


def fit(subject: Subject, out: Path, settings: Settings, name: str, rl: bool) -> dict[str, Any]:
    recipe = OracleRecipe.of(subject, settings, name)
    if recipe.tag or recipe.prefill:
        raise InputError(f"{name} is fitted to write a bare list: it takes no tag and no prefill")
    layers = settings.layers_of(subject.depth)
    if recipe.preset == "cpu" and not settings.layers:
        layers = scale_layers(_CPU_LAYERS, subject.depth)
    shares = _SHARES | ({} if rl else {"rl": 0}) | ({} if recipe.head_rows else {"head": 0})
    shop = Workshop(subject, out, settings, recipe, {"kind": "oracle", "layers": layers}, shares)
    stages = _Fit(shop)
    stages.train_reconstructor()
    stages.train_inverter()
    shop.teach(shop.drawing(stages.distil()), stages.critic)
    if rl:
        shop.reinforce(stages.critic, range(len(shop.text)), [], shop.over_sft(stages.critic))
    return shop.finish()
