"""The stages that the two fits share, and what they work on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest, seed_for
from workspacebench.readers.base import Settings
from workspacebench.readers.budget import Budget
from workspacebench.readers.checkpoints import file_hash
from workspacebench.readers.generative.activations import Activations, Site, gather_text
from workspacebench.readers.generative.adapters import Adapter, AdapterConfig
from workspacebench.readers.generative.cards import CARD_FILE, SFT_FOLDER, Card
from workspacebench.readers.generative.measuring import PER_PAIR, HeldOut, Say, paired, speaking
from workspacebench.readers.generative.objectives import Grpo, cross_entropy
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.readers.generative.reconstructor import Reconstructor, Summing, at_root_d
from workspacebench.readers.generative.trainer import Measure, Trainer
from workspacebench.readers.generative.verbalizer import Verbalizer, Written
from workspacebench.readers.generative.work import (
    Batching,
    Collecting,
    Descent,
    Group,
    Losses,
    Part,
)
from workspacebench.store.files import write_json
from workspacebench.subject.model import Subject

_FORMAT = 1
_HEAD_PARTS_A_STEP = 4
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)
Lesson = tuple[int, int, int, str]
"""A layer, a passage, a position, and the words for that activation."""
Examples = Callable[[Part], tuple[int, list[str], Tensor]]
"""A layer, texts, and their activations."""


class Critic(Protocol):
    """Judges words by how well the reconstructor gets the activation back from them."""

    reconstructor: Reconstructor

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        """What the reconstructor's output should point along."""

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]: ...

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor: ...


class Workshop(Generic[AnyRecipe]):
    def __init__(
        self,
        subject: Subject,
        out: Path,
        settings: Settings,
        recipe: AnyRecipe,
        card: Mapping[str, Any],
        shares: Mapping[str, float],
    ) -> None:
        """It checks the set-up, and does no work. `card` gives the `kind` and the `layers`."""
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
        model = {"model": subject.name, "unembed_hash": subject.unembed_hash}
        self.card = Card.model_validate({**card, **model, **recipe.for_card()})
        self.layers = self.card.layers
        if self.card.injection == "add" and subject.depth < 3:
            raise InputError("the injection `add` needs a model of three blocks or more")
        adapter = Adapter.fresh(
            subject, self.lora, subject.depth, seed_for("verbalizer", self.seed)
        )
        self.verbalizer = Verbalizer(subject, self.card, [adapter])
        self.weights = list(adapter.weights.values())
        key = digest(_FORMAT, self.card.kind, subject.fingerprint, self.layers, self.seed)
        self.trainer = Trainer(out, key, settings.minutes, shares)

    def gather_text(self) -> None:
        subject, recipe, corpus = self.subject, self.recipe, self._settings.corpus
        text = self.trainer.once(
            "text",
            lambda budget: gather_text(subject, self._settings, recipe, self.layers, budget),
            [recipe.passages, recipe.tokens, recipe.first_position, corpus and file_hash(corpus)],
        )
        if corpus is not None:
            self.recipe = recipe = recipe.of(
                subject, self._settings, self.card.kind, text["offered"]
            )
        self.text, held_out = (
            Activations(subject, self.layers, recipe.first_position, text[part])
            for part in ("train", "held_out")
        )
        self.held_out = HeldOut(held_out, self.layers, recipe.held_out, self.seed)
        self._corpus = text["summary"]

    def layer_of(self, part: Part) -> int:
        return self.layers[part.number % len(self.layers)]

    def measuring(self, say: Say, critic: Critic, most: float = math.inf) -> Measure:
        return lambda budget: self.held_out.measure(say, critic.explained, budget, most)

    def collect(
        self,
        name: str,
        make: Callable[[Part], list[Any]],
        rows: int,
        part: int,
        settings: object,
        measure: Measure | None = None,
    ) -> list[Any]:
        """Each part is made in one process, from its number alone."""
        crew, parts = self.trainer.workers, math.ceil(rows / part)

        def within(one: Part) -> list[Any]:
            one.size = min(part, rows - one.number * part)
            return make(one) if one.size > 0 else []

        work = Collecting(within, Batching(crew.size * part, part, (name, self.seed)), crew)
        key = [settings, rows, part, crew.size]
        self.trainer.run(name, work, math.ceil(parts / crew.size), key, measure)
        return work.state

    def descend(
        self, name: str, groups: Sequence[Group], losses: Losses, settings: object, measure: Measure
    ) -> None:
        """A supervised stage, under the recipe's options that begin with its name."""
        own, part = self.recipe.named(name), self.recipe.part
        batching = Batching(own[f"{name}_batch"], part, (name, self.seed))
        work = Descent(name, groups, losses, batching, self.trainer.workers)
        key = [own, part, self.recipe.held_out, self.lora.model_dump(), settings]
        self.trainer.run(name, work, own[f"{name}_steps"], key, measure)

    def drawing(self, lessons: Sequence[Lesson]) -> Examples:
        by_layer: dict[int, list[Lesson]] = defaultdict(list)
        for lesson in lessons:
            by_layer[lesson[0]].append(lesson)
        layers = sorted(by_layer)

        def draw(part: Part) -> tuple[int, list[str], Tensor]:
            layer = layers[part.number % len(layers)]
            chosen = part.rng.choices(by_layer[layer], k=part.size)
            sites = [Site(passage, position) for _, passage, position, _ in chosen]
            return layer, [lesson[-1] for lesson in chosen], self.text.at(sites, layer)

        return draw

    def train_reconstructor(
        self, critic: Critic, examples: Examples, settings: object, measure: Measure
    ) -> None:
        recipe, reconstructor = self.recipe, critic.reconstructor
        size = recipe.part * _HEAD_PARTS_A_STEP

        def pairs(step: int) -> tuple[Tensor, Tensor]:
            layer, texts, vectors = examples(Batching(size, size, self.seed).parts(step)[0])
            targets = at_root_d(critic.target(vectors, layer))
            return reconstructor.features(texts, layer)[None], targets[None]

        def losses(part: Part) -> Iterator[Tensor]:
            layer, texts, vectors = examples(part)
            return reconstructor.losses(texts, critic.target(vectors, layer), layer)

        if recipe.head_rows:
            sums = Summing(pairs, self.subject.device)
            shape = [recipe.named(f"reconstructor_{n}") for n in ("prompt", "depth", "pools")]
            steps = math.ceil(recipe.head_rows / size)
            self.trainer.run("head", sums, steps, [shape, steps, size, settings])
            reconstructor.solve_head(sums.moments)
        groups = reconstructor.groups(recipe.reconstructor_rate)
        self.descend("reconstructor", groups, losses, settings, measure)

    def teach(self, examples: Examples, critic: Critic) -> None:
        """The verbalizer's supervised stage."""
        verbalizer = self.verbalizer

        def losses(part: Part) -> Iterator[Tensor]:
            layer, texts, vectors = examples(part)
            yield cross_entropy(verbalizer, vectors, layer, list(map(verbalizer.answer, texts)))

        groups = [Group(self.weights, self.recipe.sft_rate)]
        measure = self.measuring(speaking(verbalizer), critic)
        self.descend("sft", groups, losses, self.recipe.for_card(), measure)

    def reinforce(
        self, critic: Critic, among: range, learning: Sequence[Group], measure: Measure
    ) -> None:
        """GRPO on the passages `among`. `learning` is the reconstructor, if it trains on."""
        self._save(self._out / SFT_FOLDER, after_rl=False)
        recipe, policy = self.recipe, self.verbalizer
        grpo = Grpo(policy, recipe.rl_kl, recipe.part)

        def losses(part: Part) -> Iterator[Tensor]:
            layer, sites = self.layer_of(part), self.text.draw(part.rng, part.size, among)
            vectors = self.text.at(sites, layer).repeat_interleave(recipe.rl_samples, 0)
            seeds = [part.rng.getrandbits(63) for _ in vectors]
            written = policy.write(vectors, layer, seeds, recipe.rl_tokens)
            rewards = critic.rewards(written, vectors, layer).view(part.size, -1)
            yield from grpo.losses(vectors, layer, [w.ids for w in written], rewards, part.notes)
            closed = [row for row, each in enumerate(written) if each.closed]
            part.notes["closed"] = len(closed) / len(written)
            if learning:
                texts, targets = [written[row].text for row in closed], vectors[closed]
                yield from critic.reconstructor.losses(texts, critic.target(targets, layer), layer)

        prompts = max(1, recipe.part // recipe.rl_samples)
        batching = Batching(recipe.rl_prompts, prompts, ("rl", self.seed))
        groups = [Group(self.weights, recipe.rl_rate), *learning]
        work = Descent("rl", groups, losses, batching, self.trainer.workers, decays=False)
        # The rate is constant, so more steps go on from where fewer stopped.
        key = recipe.named("rl_") | {"rl_steps": None}
        self.trainer.run("rl", work, recipe.rl_steps, key, measure)

    def over_sft(self, critic: Critic) -> Callable[[Budget], dict[str, Any]]:
        """The measure after RL: the same cells and seeds as before it, and the paired gain."""

        def measure(budget: Budget) -> dict[str, Any]:
            before = self.trainer.logs["sft"].held_out
            after = self.measuring(speaking(self.verbalizer), critic)(budget)
            return after | {
                "over_sft": paired(after["values"], before["values"], after["passages"])
            }

        return measure

    def _save(self, folder: Path, after_rl: bool) -> None:
        if self.trainer.workers.first:
            (folder / CARD_FILE).unlink(missing_ok=True)  # never beside other weights
            self.verbalizer.adapters[0].save(folder)
            card = self.card.model_dump(mode="json")
            write_json(folder / CARD_FILE, card | self.verbalizer.marking | {"after_rl": after_rl})

    def finish(self) -> dict[str, Any]:
        """Write the reader, and give its part of fit.json."""
        trainer = self.trainer
        self._save(self._out, after_rl="rl" in trainer.logs)
        stages = {
            name: {
                "steps": len(log.notes),
                "seconds": round(log.seconds, 1),
                "held_out": {k: v for k, v in log.held_out.items() if k not in PER_PAIR} or None,
                "curve": log.curve(),
            }
            for name, log in trainer.logs.items()
        }
        return {
            "layers": list(self.layers),
            "complete": not trainer.cut_short,
            "cut_short": trainer.cut_short,
            "seconds_in_all": round(trainer.spent, 1),
            "processes": trainer.workers.size,
            "held_out": stages[[*stages][-1]]["held_out"],
            "corpus": self._corpus,
            "recipe": self.recipe.model_dump(mode="json"),
            "stages": stages,
        }
