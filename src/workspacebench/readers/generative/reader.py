"""The four readers, as `readers.base` wants them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.readouts import Readout
from workspacebench.core.seeds import seed_for
from workspacebench.readers.base import Opened, Settings
from workspacebench.readers.checkpoints import check_model, file_hash, short_name
from workspacebench.readers.generative import layouts, nla_fit, oracle_fit
from workspacebench.readers.generative.adapters import ADAPTER_CONFIG, Adapter, weights_file
from workspacebench.readers.generative.cards import CARD_FILE
from workspacebench.readers.generative.recipes import NlaRecipe, OracleRecipe, Recipe
from workspacebench.readers.generative.verbalizer import Verbalizer
from workspacebench.readers.residuals import open_helper
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
UNCLOSED = "[…]"
"""Ends a readout that never closed. It holds no word, so it can match no answer."""
_PUBLISHED = {
    ("oracle", "qwen3.6-27b"): "agu18dec/mOre-lenses/qwen3.6-27b/rl/s3d.ddp600.s0",
    ("nla", "qwen3.6-27b"): "ceselder/qwen3.6-27b-nla-rl",
    ("nla-sft", "qwen3.6-27b"): "ceselder/qwen3.6-27b-nla-rl",
    ("nla", "qwen2.5-7b-instruct"): "kitft/nla-qwen2.5-7b-L20-av",
    ("nla", "gemma-3-12b-it"): "kitft/nla-gemma3-12b-L32-av",
    ("nla", "gemma-3-27b-it"): "kitft/nla-gemma3-27b-L41-av",
} | {
    ("oracle", model): f"agu18dec/mOre-lenses/{model}/rl"
    for model in ("qwen3.5-0.8b", "qwen3.5-2b", "qwen3.5-4b", "qwen3.5-9b", "qwen3-8b")
}


class _Speaker:
    def __init__(
        self, name: str, verbalizer: Verbalizer, width: int, samples: int, seed: int
    ) -> None:
        self._name, self._verbalizer, self._width = name, verbalizer, width
        self._samples, self._seed = samples, seed
        self._warned = False

    @torch.no_grad()
    def read(self, vectors: Tensor, layer: int) -> Sequence[Readout]:
        if vectors.shape[-1] != self._width or not vectors.isfinite().all():
            raise InputError(f"it reads finite vectors of width {self._width}")
        count = self._samples
        # Seeded by its signs, a vector reads the same in any batch, whatever rounding that adds.
        names = [seed_for(self._seed, layer, signs) for signs in (vectors > 0).int().tolist()]
        seeds = [seed_for(name, n) for name in names for n in range(count)]
        written = self._verbalizer.write(vectors.repeat_interleave(count, 0), layer, seeds)
        texts = [
            each.text if each.closed else f"{each.text} {UNCLOSED}".strip() for each in written
        ]
        if not self._warned and not all(each.closed for each in written):
            self._warned = True
            logger.warning(
                "Some of %s's readouts never close; they end in %s", self._name, UNCLOSED
            )
        return [Readout(samples=tuple(texts[n * count :][:count])) for n in range(len(vectors))]


class GenerativeReader:
    def __init__(self, kind: Literal["oracle", "nla"], rl: bool) -> None:
        self._kind, self._rl = kind, rl
        self._name = kind if rl else f"{kind}-sft"

    def _recipe(self, subject: Subject, settings: Settings) -> Recipe:
        declared = OracleRecipe if self._kind == "oracle" else NlaRecipe
        return declared.of(subject, settings, self._name)

    def fit(self, subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
        fit = oracle_fit.fit if self._kind == "oracle" else nla_fit.fit
        return fit(subject, out, settings, self._name, self._rl)

    def published(self, subject: Subject, settings: Settings) -> str | None:
        return _PUBLISHED.get((self._name, short_name(subject.name)))

    def hub_files(self, listing: list[str], subject: Subject, settings: Settings) -> list[str]:
        layout = layouts.find(
            listing, self._kind, self._rl, self._recipe(subject, settings).adapter
        )
        return layouts.files_of(layout, listing) if layout else []

    def load(self, subject: Subject, source: Path, settings: Settings) -> Opened:
        recipe = self._recipe(subject, settings)
        overrides = recipe.for_card(settings)
        checkpoint = layouts.open_checkpoint(source, self._kind, self._rl, recipe, overrides)
        self._check(checkpoint, subject, recipe)
        card, model, described = checkpoint.card, subject, {}
        if checkpoint.verbalizer is not None:
            model = open_helper(subject, str(checkpoint.verbalizer), recipe.device)
            described["verbalizer"] = model.fingerprint
        if model.width != subject.width:
            raise InputError(f"{source}: its width is {model.width}, not {subject.width}")
        try:
            verbalizer = Verbalizer(model, card, [])
        except InputError as error:
            raise InputError(f"{checkpoint.card_file}: {error}") from error
        verbalizer.adapters = [Adapter.load(model, folder) for folder in checkpoint.adapters]
        files = [f for at in checkpoint.adapters for f in (weights_file(at), at / ADAPTER_CONFIG)]
        described |= card.model_dump(exclude={"format", "model", "unembed_hash"}, exclude_none=True)
        described |= {"checkpoint": file_hash(checkpoint.card_file, *files)}
        if checkpoint.card_file.name != CARD_FILE:  # a published one may hold several
            described["adapters"] = ", ".join(folder.name for folder in checkpoint.adapters)
        described |= {"samples": str(recipe.samples), "seed": str(settings.seed)}
        return Opened(
            self._name,
            _Speaker(self._name, verbalizer, subject.width, recipe.samples, settings.seed),
            prose=True,
            layers=tuple(sorted(card.layers)),
            settings={key: str(value) for key, value in described.items()},
        )

    def _check(self, checkpoint: layouts.Checkpoint, subject: Subject, recipe: Recipe) -> None:
        card, where = checkpoint.card, checkpoint.card_file
        after_rl = self._rl if card.after_rl is None else card.after_rl
        if (card.kind, after_rl) != (self._kind, self._rl):
            held = card.kind if after_rl else f"{card.kind}-sft"
            raise InputError(f"{where}: it holds a fit of {held}, not of {self._name}")
        check_model(subject, where, recipe, card.model, card.unembed_hash)
        if card.width not in (None, subject.width) or max(card.layers) >= subject.depth:
            raise InputError(
                f"{where}: it is for layer {max(card.layers)}, width {card.width or subject.width};"
                f" {subject.name} has {subject.depth} layers of width {subject.width}"
            )
        if recipe.samples > 1 and not card.temperature:
            raise InputError(
                f"{self._name} options: several `samples` need a `temperature` above 0"
            )
