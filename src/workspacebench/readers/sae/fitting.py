"""Fitting an SAE: gathering residuals, training on them, and labelling the features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Settings, parse_options
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.checkpoints import file_hash
from workspacebench.readers.corpus import Passage
from workspacebench.readers.residuals import Capture, open_helper, steps
from workspacebench.readers.sae.autoencoder import Autoencoder, SaeOptions
from workspacebench.readers.sae.formats import OWN_WEIGHTS, save_sae_lens
from workspacebench.readers.sae.labels import LABELS_FILE, Examples, describe, write_labels
from workspacebench.readers.sae.reading import LINK_FILE, Link, open_weights
from workspacebench.readers.sae.training import Schedule, Trainer, variance_explained
from workspacebench.store.files import write_json
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes

_POOL_BYTES = 2 << 30
_HELD_OUT_PASSAGES = 64
_DEFAULT_K = 32


def fit_flops(subject: Subject, settings: Settings) -> float:
    options = parse_options(SaeOptions, settings, "sae")
    tokens = options.wanted(subject, settings) * options.tokens
    features = _feature_count(options, tokens, subject.width)
    training = 4 * options.epochs * tokens * features * subject.width
    labelling = 400 * features * subject.model.num_parameters() if options.labeller else 0
    return float(options.flops(subject, settings) + training + labelling)


def fit_key(subject: Subject, settings: Settings) -> object:
    options = parse_options(SaeOptions, settings, "sae")
    own = options.model_dump(mode="json", exclude={"top", "labels", "layer"})
    return settings.one_layer(subject.depth, options.layer), own


def _feature_count(options: SaeOptions, tokens: int, width: int) -> int:
    return options.features or width * min(max(tokens // (16 * width), 1), 8)


@dataclass
class _Pool:
    """The residuals of the passages that were read last, as many as `_POOL_BYTES` holds."""

    vectors: Tensor
    places: Tensor = field(default_factory=lambda: torch.zeros(0, 2, dtype=torch.long))
    """[n, 2]: the passage and position of each."""
    passages: int = 0
    """How many have been read in all."""

    def fill(self, capture: Capture, passages: Sequence[Passage], title: str, time: Budget) -> bool:
        """Whether there was time to read all that it has room for."""
        room = _POOL_BYTES // (4 * self.vectors.shape[1])
        stop = min(len(passages), self.passages + max(1, room // max(map(len, passages))))
        vectors, places = [self.vectors], [self.places]
        for first, end in steps(title, self.passages, stop, capture.rows, time):
            self.passages = end
            for index, (cells, usable) in enumerate(capture(passages[first:end]), first):
                positions = usable.nonzero()
                vectors.append(cells[0, usable])
                places.append(torch.cat([torch.full_like(positions, index), positions], 1))
        self.vectors, self.places = torch.cat(vectors)[-room:], torch.cat(places)[-room:]
        return self.passages == stop


class _Fit:
    def __init__(self, subject: Subject, out: Path, settings: Settings) -> None:
        self.subject, self.settings = subject, settings
        self.options = options = parse_options(SaeOptions, settings, "sae")
        self.budget = Budget(settings.minutes)
        self.given = open_weights(subject, options.weights, settings) if options.weights else None
        self.given_hash = file_hash(self.given.path) if self.given else ""
        chosen = self.given.layer if self.given else options.layer
        self.layer = settings.one_layer(subject.depth, chosen)
        self.labeller = open_helper(subject, options.labeller) if options.labeller else None
        # All but the labeller's work keeps to this.
        self.early = self.budget.part(0.5 if self.labeller else 0.96)
        self.corpus = options.corpus(subject, settings, self.early.part(0.4))
        self.capture = Capture(subject, [self.layer])
        shape = (self.layer, settings.seed, options.k, options.features, self.given_hash)
        self.resume = Resume(out, digest(subject.fingerprint, self.corpus.source, shape))
        self.pool = _Pool(torch.zeros(0, subject.width))
        self.trainer: Trainer | None = None
        self.described: dict[int, str] = {}
        """The labeller's labels for the weights as they stand."""
        if (state := self.resume.load()) and state["pool"]["passages"] <= len(self.corpus.train):
            self.pool = _Pool(**state["pool"])
            self.trainer = state["trainer"] and Trainer.resume(state["trainer"], subject.device)
            self.described = state["described"].get(options.labeller, {})

    def save_state(self) -> None:
        trainer = self.trainer and self.trainer.state()
        described = {self.options.labeller: self.described}
        self.resume.save({"pool": vars(self.pool), "trainer": trainer, "described": described})

    def read_more(self, share: float) -> bool:
        full = self.pool.fill(self.capture, self.corpus.train, "read text", self.early.part(share))
        if len(self.pool.vectors) < 2:
            raise InputError(f"{self.settings.corpus or self.subject.name}: too little text")
        return full

    @property
    def read_all(self) -> bool:
        return self.pool.passages == len(self.corpus.train)

    def train(self) -> tuple[Autoencoder, dict[str, Any]]:
        options, seed = self.options, self.settings.seed
        held_out = _Pool(torch.zeros(0, self.subject.width))
        passages = self.corpus.held_out[:_HELD_OUT_PASSAGES]
        held_out.fill(self.capture, passages, "read held-out text", self.early.part(0.08))
        # Alternate passages: one half says when to stop, and the other measures the result.
        choosing, measuring = (held_out.vectors[held_out.places[:, 0] % 2 == n] for n in (0, 1))
        if self.trainer is None:
            self.read_more(0.55)
            tokens = sum(map(len, self.corpus.train))
            features = _feature_count(options, tokens, self.subject.width)
            k = min(options.k or _DEFAULT_K, features)
            self.trainer = Trainer.begin(self.pool.vectors, features, k, seed, self.subject.device)
        elif self.trainer.settled(options.epochs) or self.settings.minutes:
            self._take_more(self.trainer)
        trainer, time = self.trainer, self.early.part(0.92)
        while not trainer.settled(options.epochs):
            trainer.epoch(self.pool.vectors, choosing, seed, time)
            self.described = {}
            if self.resume.due:
                self.save_state()
            if not time.allows():
                break
            if trainer.settled(options.epochs):
                self._take_more(trainer)
        explained = variance_explained(trainer.best, measuring)
        quality = {"tokens": len(measuring), "variance_explained": explained}
        return trainer.best, {"steps": trainer.steps, "k": trainer.best.k, "held_out": quality}

    def _take_more(self, trainer: Trainer) -> None:
        if not self.read_all:
            self.read_more(0.5)
            trainer.schedule = Schedule()

    def examples(self, sae: Autoencoder) -> Examples:
        examples = Examples(self.subject, sae, self.corpus.train)
        size = max(256, (1 << 24) // len(sae.encoder))
        time = self.budget.part(0.2 if self.labeller else 0.7)
        for first, end in steps("find top examples", 0, len(self.pool.vectors), size, time):
            examples.add(self.pool.vectors[first:end], self.pool.places[first:end])
        return examples

    def describe(self, labeller: Subject, examples: Examples) -> bool:
        """The most active features first. Whether there was time for all."""
        waiting = [feature for feature in examples.alive if feature not in self.described]
        passes, end = Passes(labeller), 0
        size = passes.batch_rows // 2
        for first, end in steps("label features", 0, len(waiting), size, self.budget.part(0.97)):
            labels = describe(passes, [examples.of(feature) for feature in waiting[first:end]])
            self.described.update(zip(waiting[first:end], labels, strict=True))
            if self.resume.due:
                self.save_state()
        return end == len(waiting)

    def save_weights(self, out: Path, sae: Autoencoder) -> None:
        # Labels go first, so that a crash cannot leave them beside weights that they do not name.
        for name in (LABELS_FILE, LINK_FILE):
            (out / name).unlink(missing_ok=True)
        if self.given is None:
            save_sae_lens(out, sae, self.subject, self.layer)
        elif self.given.path.absolute() != (out / OWN_WEIGHTS).absolute():
            path = self.given.path.absolute()
            link = Link(weights=path, weights_hash=self.given_hash, layer=self.layer)
            write_json(out / LINK_FILE, link.model_dump(mode="json"))


def fit(subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    work = _Fit(subject, out, settings)
    options, record = work.options, dict[str, Any]()
    if work.given is None:
        sae, record = work.train()
        ready = work.read_all and work.trainer is not None and work.trainer.settled(options.epochs)
    else:
        sae, ready = work.given.autoencoder, work.read_more(0.8)
    work.save_state()
    examples = work.examples(sae)
    top_words = {feature: examples.top_words(feature) for feature in examples.alive}
    labelled = work.labeller is None or work.describe(work.labeller, examples)
    described = {feature: label for feature, label in work.described.items() if label}
    work.save_weights(out, sae)
    if top_words:
        write_labels(out, {"top tokens": top_words, options.labeller or "none": described})
    searched = examples.tokens == len(work.pool.vectors)
    if complete := ready and searched and labelled and not work.corpus.cut_short:
        work.resume.clear()
    elif work.labeller:
        work.save_state()
    return record | {
        "layers": [work.layer],
        "complete": complete,
        "resumed": work.resume.resumed,
        "corpus": work.corpus.summary | {"passages_read": work.pool.passages},
        "features": len(sae.encoder),
        "dead_features": len(sae.encoder) - len(top_words),
        "dead_over_tokens": examples.tokens,
        "labelled_by_model": len(described),
    }
