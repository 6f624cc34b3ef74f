"""What the NLA's fit and the Oracle Lens's share: the text, and the stages that train networks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import ReaderSettings
from workspacebench.readers.budget import Budget
from workspacebench.readers.checkpoints import file_hash
from workspacebench.readers.generative.activations import Activations, Site, gather_text
from workspacebench.readers.generative.adapters import Adapter, AdapterConfig
from workspacebench.readers.generative.cards import CARD_FILE, SFT_FOLDER, Card
from workspacebench.readers.generative.collecting import MomentCollector, RowCollector
from workspacebench.readers.generative.descent import GradientDescent, Losses, ParameterGroup
from workspacebench.readers.generative.injection import save_means
from workspacebench.readers.generative.measuring import (
    PER_PAIR,
    Describe,
    HeldOut,
    paired,
    written_by,
)
from workspacebench.readers.generative.micro_batches import Batching, MicroBatch
from workspacebench.readers.generative.objectives import Grpo, cross_entropy
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.readers.generative.reconstructor import Reconstructor, at_root_d
from workspacebench.readers.generative.stages import Evaluate, StageRunner
from workspacebench.readers.generative.verbalizer import Verbalizer, Written
from workspacebench.store.files import write_json
from workspacebench.subject.model import Subject

_HEAD_MICRO_BATCHES_PER_STEP = 4
_PASSAGES_FOR_MEANS = 64
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)
DrawExamples = Callable[[MicroBatch], tuple[int, list[str], Tensor]]
"""Gives a layer, texts, and the activations [texts, d_model] that they describe."""


class Demonstration(NamedTuple):
    """The words that supervised training pairs with one activation."""

    layer: int
    passage: int
    position: int
    text: str


class Critic(Protocol):
    """Judges words by how well the reconstructor gets the activation back from them."""

    reconstructor: Reconstructor

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        """What the reconstructor's output should point along."""

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        """For each tensor of `activations`, the share of row i's variance that text i explains."""

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor: ...


class VerbalizerFit(Generic[AnyRecipe]):
    """Call `gather_text` first, then the stages in the order of `shares`, and `finish` last."""

    def __init__(
        self,
        subject: Subject,
        out: Path,
        settings: ReaderSettings,
        recipe: AnyRecipe,
        card: Mapping[str, Any],
        shares: Mapping[str, float],
    ) -> None:
        """Checks the set-up, and does no work. `card` gives the `kind` and the `layers`."""
        if subject.dtype == torch.float16:
            raise InputError("float16 gradients underflow; fit with --dtype bfloat16 or float32")
        if "{text}" not in recipe.reconstructor_prompt:
            raise InputError("the option reconstructor_prompt needs {text}")
        self.subject, self.recipe, self.seed = subject, recipe, settings.seed
        self._out, self._settings = out, settings
        self.lora = AdapterConfig(
            r=recipe.rank,
            lora_alpha=recipe.lora_alpha,
            use_rslora=recipe.rslora,
            base_model_name_or_path=subject.name,
        )
        model = {
            "model": subject.name,
            "unembed_hash": subject.unembed_hash,
            "portable_hash": subject.portable_hash,
        }
        self.card = Card.model_validate({**card, **model, **recipe.for_card()})
        self.layers = self.card.layers
        if self.card.injection == "add" and subject.depth < 3:
            raise InputError("the injection `add` needs a model of three blocks or more")
        adapter = Adapter.fresh(
            subject, self.lora, subject.depth, seed_for("verbalizer", self.seed)
        )
        self.verbalizer = Verbalizer(subject, self.card, [adapter])
        self.weights = list(adapter.weights.values())
        depends_on = [self.card.kind, subject.fingerprint, self.layers, self.seed]
        self.stages = StageRunner(out, depends_on, settings.minutes, shares)

    def gather_text(self) -> None:
        """Sets `text` and `held_out`. A small corpus also shrinks `recipe`."""
        subject, recipe, corpus = self.subject, self.recipe, self._settings.corpus
        text = self.stages.run_once(
            "text",
            lambda budget: gather_text(subject, self._settings, recipe, self.layers, budget),
            [recipe.passages, recipe.tokens, recipe.first_position, corpus and file_hash(corpus)],
        )
        self._corpus_summary = text["summary"]
        self.stages.depend_on(self._corpus_summary["hash"])
        if corpus is not None:
            recipe = recipe.of(subject, self._settings, self.card.kind, text["corpus_tokens"])
            self.recipe = recipe
        self.text = Activations(subject, self.layers, recipe.first_position, text["train"])
        held_out = Activations(subject, self.layers, recipe.first_position, text["held_out"])
        self.held_out = HeldOut(held_out, self.layers, recipe.held_out, self.seed)
        if self.card.injection == "blocks":
            means = self.text.whole(range(min(len(self.text), _PASSAGES_FOR_MEANS))).mean(1)
            self.verbalizer.means = dict(zip(self.layers, means, strict=True))

    def layer_of(self, micro: MicroBatch) -> int:
        """Micro-batches take the layers in turn."""
        return self.layers[micro.number % len(self.layers)]

    def evaluator(self, describe: Describe, critic: Critic, most: float = math.inf) -> Evaluate:
        return lambda budget: self.held_out.measure(describe, critic.explained, budget, most)

    def collect(
        self,
        name: str,
        make: Callable[[MicroBatch], list[Any]],
        rows: int,
        micro_batch_size: int,
        settings: object,
        evaluate: Evaluate | None = None,
    ) -> list[Any]:
        """A stage that makes training data. Each row is a plain tuple, so that it can be saved."""
        collector = RowCollector(make, rows, micro_batch_size, (name, self.seed))
        depends_on = [settings, rows, micro_batch_size, workers.current().size]
        self.stages.run(name, collector, collector.steps, depends_on, evaluate)
        self.stages.depend_on(collector.rows)
        return collector.rows

    def train_supervised(
        self,
        name: str,
        groups: Sequence[ParameterGroup],
        losses: Losses,
        settings: object,
        evaluate: Evaluate,
    ) -> None:
        """Its batch size and its steps are the options `NAME_batch` and `NAME_steps`."""
        recipe, options = self.recipe, self.recipe.starting_with(name)
        batching = Batching(options[f"{name}_batch"], recipe.part, (name, self.seed))
        descent = GradientDescent(name, groups, losses, batching)
        depends_on = [options, recipe.part, recipe.held_out, self.lora.model_dump(), settings]
        self.stages.run(name, descent, options[f"{name}_steps"], depends_on, evaluate)

    def sampler(self, demonstrations: Sequence[Demonstration]) -> DrawExamples:
        by_layer: dict[int, list[Demonstration]] = defaultdict(list)
        for demonstration in demonstrations:
            by_layer[demonstration.layer].append(demonstration)
        layers = sorted(by_layer)

        def draw(micro: MicroBatch) -> tuple[int, list[str], Tensor]:
            layer = layers[micro.number % len(layers)]
            chosen = micro.rng.choices(by_layer[layer], k=micro.size)
            sites = [Site(each.passage, each.position) for each in chosen]
            return layer, [each.text for each in chosen], self.text.at(sites, layer)

        return draw

    def _solve_head(self, critic: Critic, draw: DrawExamples, settings: object) -> None:
        """Start the reconstructor's head by ridge regression."""
        recipe, size = self.recipe, self.recipe.part * _HEAD_MICRO_BATCHES_PER_STEP

        def pairs(step: int) -> tuple[Tensor, Tensor]:
            (batch,) = Batching(size, size, self.seed).micro_batches(step)
            layer, texts, vectors = draw(batch)
            targets = at_root_d(critic.target(vectors, layer))
            return critic.reconstructor.features(texts, layer)[None], targets[None]

        collector, steps = (
            MomentCollector(pairs, self.subject.device),
            math.ceil(recipe.head_rows / size),
        )
        shape = [
            recipe.reconstructor_prompt,
            recipe.reconstructor_depth,
            recipe.reconstructor_pools,
        ]
        self.stages.run("head", collector, steps, [shape, steps, size, settings])
        critic.reconstructor.solve_head(collector.moments)

    def train_reconstructor(
        self, critic: Critic, draw: DrawExamples, settings: object, evaluate: Evaluate
    ) -> None:
        """`settings`: whatever `draw` depends on, beyond the earlier stages."""

        def losses(micro: MicroBatch) -> Iterator[Tensor]:
            layer, texts, vectors = draw(micro)
            return critic.reconstructor.losses(texts, critic.target(vectors, layer), layer)

        if self.recipe.head_rows:
            self._solve_head(critic, draw, settings)
        groups = critic.reconstructor.groups(self.recipe.reconstructor_rate)
        self.train_supervised("reconstructor", groups, losses, settings, evaluate)

    def train_sft(self, draw: DrawExamples, critic: Critic) -> None:
        """Supervised fine-tuning of the verbalizer."""
        verbalizer = self.verbalizer

        def losses(micro: MicroBatch) -> Iterator[Tensor]:
            layer, texts, vectors = draw(micro)
            yield cross_entropy(verbalizer, vectors, layer, list(map(verbalizer.answer, texts)))

        groups = [ParameterGroup(self.weights, self.recipe.sft_rate)]
        evaluate = self.evaluator(written_by(verbalizer), critic)
        self.train_supervised("sft", groups, losses, self.recipe.for_card(), evaluate)

    def train_rl(
        self,
        critic: Critic,
        passages: range,
        reconstructor_groups: Sequence[ParameterGroup],
        evaluate: Evaluate,
    ) -> None:
        """GRPO on the verbalizer. With `reconstructor_groups`, the reconstructor trains too."""
        self._save(self._out / SFT_FOLDER, after_rl=False)
        recipe, policy = self.recipe, self.verbalizer
        grpo = Grpo(policy, recipe.rl_kl, recipe.part)

        def losses(micro: MicroBatch) -> Iterator[Tensor]:
            layer, sites = self.layer_of(micro), self.text.draw(micro.rng, micro.size, passages)
            vectors = self.text.at(sites, layer).repeat_interleave(recipe.rl_samples, 0)
            seeds = [micro.rng.getrandbits(63) for _ in vectors]
            written = policy.write(vectors, layer, seeds, recipe.rl_tokens)
            rewards = critic.rewards(written, vectors, layer).view(micro.size, -1)
            answers = [each.ids for each in written]
            yield from grpo.losses(vectors, layer, answers, rewards, micro.metrics)
            closed = [row for row, each in enumerate(written) if each.closed]
            micro.metrics["closed"] = len(closed) / len(written)
            if reconstructor_groups:
                texts, targets = [written[row].text for row in closed], vectors[closed]
                yield from critic.reconstructor.losses(texts, critic.target(targets, layer), layer)

        prompts_at_once = max(1, recipe.part // recipe.rl_samples)
        batching = Batching(recipe.rl_prompts, prompts_at_once, ("rl", self.seed))
        groups = [ParameterGroup(self.weights, recipe.rl_rate), *reconstructor_groups]
        descent = GradientDescent("rl", groups, losses, batching, decays=False)
        # The rate is constant, so more steps go on from where fewer stopped.
        depends_on = recipe.starting_with("rl_") | {"rl_steps": None}
        self.stages.run("rl", descent, recipe.rl_steps, depends_on, evaluate)

    def evaluator_after_rl(self, critic: Critic) -> Evaluate:
        """It also gives the paired gain over SFT, on the same activations and seeds."""

        def evaluate(budget: Budget) -> dict[str, Any]:
            before = self.stages.logs["sft"].held_out
            after = self.evaluator(written_by(self.verbalizer), critic)(budget)
            gain = paired(after["values"], before["values"], after["passages"])
            return after | {"over_sft": gain}

        return evaluate

    def _save(self, folder: Path, after_rl: bool) -> None:
        if workers.current().first:
            # The card goes first, so that a crash cannot leave it beside other weights.
            (folder / CARD_FILE).unlink(missing_ok=True)
            self.verbalizer.adapters[0].save(folder)
            if self.verbalizer.means:
                save_means(folder, self.verbalizer.means)
            card = self.card.model_dump(mode="json")
            write_json(folder / CARD_FILE, card | self.verbalizer.marking | {"after_rl": after_rl})

    def finish(self) -> dict[str, Any]:
        """Write the reader, and give its entries for fit.json."""
        self._save(self._out, after_rl="rl" in self.stages.logs)
        by_stage = {
            name: {
                "steps": len(log.metrics),
                "seconds": round(log.seconds, 1),
                "held_out": {k: v for k, v in log.held_out.items() if k not in PER_PAIR} or None,
                "curve": log.curve(),
            }
            for name, log in self.stages.logs.items()
        }
        *_, last_stage = by_stage.values()
        return {
            "layers": list(self.layers),
            "complete": not self.stages.cut_short,
            "cut_short": self.stages.cut_short,
            "seconds_in_all": round(self.stages.seconds, 1),
            "processes": workers.current().size,
            "held_out": last_stage["held_out"],
            "corpus": self._corpus_summary,
            "recipe": self.recipe.model_dump(mode="json"),
            "stages": by_stage,
        }


def time_shares(shares: Mapping[str, float], recipe: Recipe, rl: bool) -> dict[str, float]:
    """`shares`, without the stages that this fit skips."""
    runs = {"rl": rl, "head": recipe.head_rows > 0}
    return {name: share for name, share in shares.items() if runs.get(name, True)}
