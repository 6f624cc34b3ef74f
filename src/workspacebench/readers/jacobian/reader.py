"""What the J-lens and the R-lens offer the framework. They differ only in the backward pass."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workspacebench.core.errors import InputError
from workspacebench.readers.base import Opened, Settings, parse_options
from workspacebench.readers.checkpoints import check_model, file_hash, files_under
from workspacebench.readers.jacobian import files
from workspacebench.readers.jacobian.fitting import JacobianOptions, fit_jacobians
from workspacebench.readers.lens import Lens
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JacobianReader:
    name: str

    def _options(self, settings: Settings) -> JacobianOptions:
        return parse_options(JacobianOptions, settings, self.name)

    def fit(self, subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
        return fit_jacobians(self.name, subject, out, settings, self._options(settings))

    def fit_key(self, subject: Subject, settings: Settings) -> object:
        """Every layer is fitted, whichever are read."""
        return self._options(settings).of_fit

    def fit_flops(self, subject: Subject, settings: Settings) -> float:
        options = self._options(settings)
        a_prompt = 2 * sum(p.numel() for p in subject.blocks.parameters()) * options.tokens
        classes = {type(module).__name__ for module in subject.blocks.modules()}
        probed = any(kind in name for name in classes for kind in ("DeltaNet", "Experts"))
        passes = subject.width // 8 if probed else 6  # rough costs of `chained`, in forward passes
        return float(a_prompt * (passes * options.prompts + subject.width * options.exact_prompts))

    def published(self, subject: Subject, settings: Settings) -> str | None:
        """None where the user has said how to fit one."""
        options = self._options(settings)
        asked = settings.corpus or options.model_fields_set & options.of_fit.keys()
        return None if asked else files.published_source(self.name, subject.name)

    def hub_files(self, listing: Sequence[str], subject: Subject, settings: Settings) -> list[str]:
        return files.choose_file(listing, self.name, subject.name)

    def load(self, subject: Subject, source: Path | None, settings: Settings) -> Opened:
        options = self._options(settings)
        path = self._file(subject, source)
        found, facts = files.read_lens(path)
        if facts.get("reader", self.name) != self.name:
            raise InputError(f"{path}: it holds a fit of {facts['reader']}, not of {self.name}")
        model = facts.get("model_id") or files.model_in_path(path.as_posix())
        check_model(subject, path, options, model, facts.get("unembed_hash"))
        matrices = files.checked(found, subject, path)
        estimator = str(facts.get("estimator", "not recorded"))
        if "estimator" in options.model_fields_set and estimator != options.estimator:
            logger.warning("The estimator of %s is `%s`, not the one asked for", path, estimator)
        # At the target itself J is the identity, which the reference layout does not store.
        target = facts.get("target_layer")
        target = target % subject.depth if isinstance(target, int) else subject.depth - 1
        return Opened(
            self.name,
            Lens(subject, options.top, matrices, cosine=options.readout == "cosine"),
            layers=tuple(sorted({*matrices, target})),
            settings={
                "estimator": estimator,
                "prompts": str(facts["n_prompts"]),
                "readout": options.readout,
                "top": str(options.top),
                "weights": file_hash(path),
            },
        )

    def _file(self, subject: Subject, source: Path | None) -> Path:
        if source is None:
            raise InputError(f"{self.name} needs a checkpoint")
        if not source.is_dir():
            return source
        chosen = files.choose_file(files_under(source), self.name, subject.name)
        if not chosen:
            raise InputError(f"{source}: it has no {files.LENS_FILE}; name the lens's file")
        return source / chosen[0]
