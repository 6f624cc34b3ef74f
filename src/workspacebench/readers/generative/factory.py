"""The generative readers, as the catalog opens and fits them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from workspacebench.core.errors import InputError
from workspacebench.readers.base import LoadedReader, ReaderSettings
from workspacebench.readers.catalog import READERS
from workspacebench.readers.checkpoints import file_hash, folder_stamp
from workspacebench.readers.factory import Layers, ReaderFactory
from workspacebench.readers.generative import layouts, nla_fit, oracle_fit
from workspacebench.readers.generative.adapters import ADAPTER_CONFIG, Adapter, weights_file
from workspacebench.readers.generative.cards import CARD_FILE, MEANS_FILE, Kind
from workspacebench.readers.generative.injection import load_means
from workspacebench.readers.generative.reader import GenerativeReader
from workspacebench.readers.generative.recipes import NlaRecipe, OracleRecipe, ReadingOptions
from workspacebench.readers.generative.verbalizer import Verbalizer
from workspacebench.readers.provenance import FittedOn, check_model
from workspacebench.readers.residuals import open_helper
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_NOT_SETTINGS = {"format", "model", "unembed_hash", "portable_hash"}
"""The fields of a card that change no readout."""


class _GenerativeFactory(ReaderFactory[ReadingOptions]):
    kind: ClassVar[Kind]
    needs_gradients = True

    @property
    def _after_rl(self) -> bool:
        return self.name == self.kind

    def _recipe(self, subject: Subject, settings: ReaderSettings) -> ReadingOptions:
        return self.options_type.of(subject, settings, self.name)

    def load(self, subject: Subject, source: Path, settings: ReaderSettings) -> LoadedReader:
        recipe = self._recipe(subject, settings)
        checkpoint = self._checkpoint(subject, source, settings)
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

        files = [checkpoint.card_file]
        if card.injection == "blocks":
            verbalizer.means = load_means(checkpoint.card_file.parent, card.layers, model.width)
            files.append(checkpoint.card_file.with_name(MEANS_FILE))
        for folder in checkpoint.adapters:
            files += [weights_file(folder), folder / ADAPTER_CONFIG]
        described |= card.model_dump(exclude=_NOT_SETTINGS, exclude_none=True)
        described["checkpoint"] = file_hash(*files)
        if checkpoint.card_file.name != CARD_FILE:  # a published one may hold several
            described["adapters"] = ", ".join(folder.name for folder in checkpoint.adapters)
        described |= {"samples": str(recipe.samples), "seed": str(settings.seed)}
        return LoadedReader(
            self.name,
            GenerativeReader(self.name, verbalizer, recipe.samples, settings.seed),
            prose=True,
            layers=tuple(sorted(card.layers)),
            settings={key: str(value) for key, value in described.items()},
        )

    def _checkpoint(
        self, subject: Subject, source: Path, settings: ReaderSettings
    ) -> layouts.Checkpoint:
        """Refuses one of another reader, model or shape. It loads no weights."""
        recipe = self._recipe(subject, settings)
        overrides = recipe.for_card(settings)
        checkpoint = layouts.open_checkpoint(
            source, self.kind, self._after_rl, subject.depth, recipe, overrides
        )
        card, where = checkpoint.card, checkpoint.card_file
        after_rl = self._after_rl if card.after_rl is None else card.after_rl
        if (card.kind, after_rl) != (self.kind, self._after_rl):
            held = card.kind if after_rl else f"{card.kind}-sft"
            raise InputError(f"{where}: it holds a fit of {held}, not of {self.name}")
        if card.after_rl is None and READERS[self.kind].before_rl:
            logger.warning("%s does not say if it is from before RL; read as %s", where, self.name)
        fitted_on = FittedOn(card.model, card.unembed_hash, card.portable_hash)
        check_model(subject, where, fitted_on, recipe.any_model)
        if card.width not in (None, subject.width) or max(card.layers) >= subject.depth:
            raise InputError(
                f"{where}: it is for layer {max(card.layers)}, width {card.width or subject.width};"
                f" {subject.name} has {subject.depth} layers of width {subject.width}"
            )
        if recipe.samples > 1 and not card.temperature:
            raise InputError(f"{self.name} options: several `samples` need a `temperature` above 0")
        return checkpoint

    def check(self, subject: Subject, source: Path | None, settings: ReaderSettings) -> Layers:
        if source is None:
            return None
        return tuple(sorted(self._checkpoint(subject, source, settings).card.layers))

    def checkpoint_files(
        self, listing: Sequence[str], subject: Subject, settings: ReaderSettings
    ) -> list[str]:
        layout = layouts.find(listing, self.kind, self._after_rl, self.options(settings).adapter)
        return layouts.files_of(layout, listing) if layout else []

    def published(self, subject: Subject, settings: ReaderSettings) -> str | None:
        return layouts.published_source(self.name, subject.name)

    def fit_key(self, subject: Subject, settings: ReaderSettings) -> object:
        """The whole recipe, since its preset depends on the device and its prompt on a file."""
        recipe = self._recipe(subject, settings).as_key()
        explainer = folder_stamp(recipe.get("explain_model", "self"))
        return sorted(set(settings.layers)), recipe, explainer


class NlaFactory(_GenerativeFactory):
    kind = "nla"
    options_type = NlaRecipe

    def fit(self, subject: Subject, out: Path, settings: ReaderSettings) -> dict[str, Any]:
        return nla_fit.fit(subject, out, settings, self.name, self._after_rl)

    def check_fit(self, subject: Subject, settings: ReaderSettings) -> Layers:
        recipe = NlaRecipe.of(subject, settings, self.name)
        return (nla_fit.layer_to_fit(subject, settings, recipe),)


class OracleFactory(_GenerativeFactory):
    kind = "oracle"
    options_type = OracleRecipe

    def fit(self, subject: Subject, out: Path, settings: ReaderSettings) -> dict[str, Any]:
        return oracle_fit.fit(subject, out, settings, self.name, self._after_rl)


class ActivationOracleFactory(_GenerativeFactory):
    kind = "activation-oracle"
    options_type = ReadingOptions
