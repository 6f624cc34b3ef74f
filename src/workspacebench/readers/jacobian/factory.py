"""The J-lens and the R-lens: the unembedding of J·h. They differ only in the backward pass."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.readers.base import LoadedReader, ReaderSettings
from workspacebench.readers.checkpoints import file_hash, files_under
from workspacebench.readers.factory import Layers, ReaderFactory
from workspacebench.readers.jacobian import files, published
from workspacebench.readers.jacobian.fitting import JacobianOptions, fit_jacobians
from workspacebench.readers.lens import Lens
from workspacebench.readers.provenance import FittedOn, check_model
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_PROBED_MODULES = ("Experts",)
"""`chained` has no closed form for modules whose class is so named."""


class JacobianFactory(ReaderFactory[JacobianOptions]):
    options_type = JacobianOptions
    needs_gradients = True
    bare_fit_minutes = 60

    def load(self, subject: Subject, source: Path, settings: ReaderSettings) -> LoadedReader:
        options, path = self.options(settings), self._file(subject, source)
        found, facts = files.read_lens(path)
        held = facts.get("reader") or published.reader_in_path(path.absolute())
        if held not in (None, self.name):
            raise InputError(f"{path}: it holds a fit of {held}, not of {self.name}")
        model = facts.get("model_id") or published.model_in_path(path.absolute().as_posix())
        fitted_on = FittedOn(model, facts.get("unembed_hash"), facts.get("portable_hash"))
        check_model(subject, path, fitted_on, options.any_model)
        matrices = files.checked_matrices(found, subject, path)

        estimator = str(facts.get("estimator", "not recorded"))
        if "estimator" in options.model_fields_set and estimator != options.estimator:
            logger.warning("The estimator of %s is `%s`, not the one asked for", path, estimator)
        readout = options.readout
        if path.name == published.BENCHMARK_LENS and "readout" not in options.model_fields_set:
            readout = "cosine"
        # At the target itself J is the identity, which the reference layout does not store.
        target = facts.get("target_layer")
        target = target % subject.depth if isinstance(target, int) else subject.depth - 1
        return LoadedReader(
            self.name,
            Lens(subject, options.top, matrices, None, readout == "cosine", options.words_only),
            layers=tuple(sorted({*matrices, target})),
            settings={
                "estimator": estimator,
                "prompts": str(facts["n_prompts"]),
                "readout": readout,
                **options.settings,
                "weights": file_hash(path),
            },
        )

    def _file(self, subject: Subject, source: Path) -> Path:
        if not source.is_dir():
            return source
        chosen = published.choose_file(files_under(source), self.name, subject.name)
        if chosen is None:
            raise InputError(f"{source}: it has no {files.LENS_FILE}; name the lens's file")
        return source / chosen

    def fit(self, subject: Subject, out: Path, settings: ReaderSettings) -> dict[str, Any]:
        return fit_jacobians(self.name, subject, out, settings, self.options(settings))

    def check(self, subject: Subject, source: Path | None, settings: ReaderSettings) -> Layers:
        return self.load(subject, source, settings).layers if source else None

    def check_fit(self, subject: Subject, settings: ReaderSettings) -> Layers:
        return tuple(range(self.options(settings).target_in(subject) + 1))

    def checkpoint_files(
        self, listing: Sequence[str], subject: Subject, settings: ReaderSettings
    ) -> list[str]:
        chosen = published.choose_file(listing, self.name, subject.name)
        return [chosen] if chosen else []

    def published(self, subject: Subject, settings: ReaderSettings) -> str | None:
        options = self.options(settings)
        asks_for_a_fit = settings.corpus or options.model_fields_set & options.of_fit.keys()
        return None if asks_for_a_fit else published.source_for(self.name, subject.name)

    def fit_flops(self, subject: Subject, settings: ReaderSettings) -> float:
        options = self.options(settings)
        one_pass = (
            2 * sum(weight.numel() for weight in subject.blocks.parameters()) * options.tokens
        )
        classes = {type(module).__name__ for module in subject.blocks.modules()}
        is_probed = any(kind in name for name in classes for kind in _PROBED_MODULES)
        chained_passes = subject.width // 8 if is_probed else 6  # for one prompt, roughly
        passes = chained_passes * options.prompts + subject.width * options.exact_prompts
        return float(one_pass * passes)

    def fit_key(self, subject: Subject, settings: ReaderSettings) -> object:
        """Every layer is fitted, whichever are read."""
        return self.options(settings).of_fit
