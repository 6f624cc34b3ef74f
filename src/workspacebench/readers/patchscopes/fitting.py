"""Fitting the affine map from the subject's residuals to another model's, by ridge regression."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.core.items import Item
from workspacebench.core.progress import stage
from workspacebench.core.seeds import digest
from workspacebench.readers.base import Settings, parse_options
from workspacebench.readers.budget import Budget, Resume
from workspacebench.readers.checkpoints import save_tensors
from workspacebench.readers.corpus import Passage
from workspacebench.readers.patchscopes.reading import (
    MAPS_CONFIG,
    MAPS_FILE,
    MapsConfig,
    PatchscopesOptions,
)
from workspacebench.readers.regression import Moments, Ridge, explained
from workspacebench.readers.residuals import Capture, open_helper, spelled, steps
from workspacebench.store.files import write_json
from workspacebench.subject.model import Subject

_HELD_OUT_PASSAGES = 32
_Pairs = tuple[Tensor, Tensor]
"""The subject's residuals and the decoder's, each [layers, n, its width]."""


class _Pairing:
    """Pairs the positions at which both models have read exactly the same text."""

    def __init__(self, subject: Subject, decoder: Subject, targets: Mapping[int, int]) -> None:
        self._subject, self._decoder = subject, decoder
        self._ours = Capture(subject, list(targets))
        self._theirs = Capture(decoder, list(targets.values()))
        self._none = tuple(torch.zeros(len(targets), 0, m.width) for m in (subject, decoder))
        self.rows = self._ours.rows

    def __call__(self, passages: Sequence[Passage]) -> list[_Pairs]:
        """For each passage that has text."""
        ours, theirs, matches = [], [], []
        for passage in passages:
            text, ends = spelled(self._subject, passage)
            if text:
                prompt = self._decoder.renderer.render(Item(id="passage", text=text))
                offsets = prompt.offsets[: self._decoder.context]
                # Where a character takes several tokens, only the last has read it.
                our_at = {end: at for at, end in enumerate(ends)}
                at = {end: at for at, (_, end) in enumerate(offsets)}
                matches.append([(our_at[end], at[end]) for end in our_at if end in at])
                ours.append(passage)
                theirs.append(prompt.ids[: len(offsets)])
        pairs = []
        for x, y, matched in zip(self._ours(ours), self._theirs(theirs), matches, strict=True):
            left, right = torch.tensor(matched, dtype=torch.long).view(-1, 2).T
            usable = x.usable[left] & y.usable[right]
            pairs.append((x.vectors[:, left[usable]], y.vectors[:, right[usable]]))
        return pairs

    def joined(self, pairs: Sequence[_Pairs]) -> _Pairs:
        x, y = zip(self._none, *pairs, strict=True)
        return torch.cat(x, 1), torch.cat(y, 1)


def _solve(
    moments: Moments, row: int, choosing: _Pairs, measuring: _Pairs
) -> tuple[Tensor, Tensor, dict[str, float | None]]:
    solver, cross = Ridge(moments.covariance("x", row)), moments.covariance("y", row).T

    def solved(ridge: float) -> tuple[Tensor, Tensor]:
        weight = solver.solve(cross, ridge)
        return weight.cpu(), (moments.mean("y")[row] - weight @ moments.mean("x")[row]).cpu()

    def quality(ridge: float, pairs: _Pairs) -> float | None:
        (weight, bias), (x, y) = solved(ridge), pairs
        return explained(x[row] @ weight.T + bias, y[row])

    merits = {c: merit for c in Ridge.CHOICES if (merit := quality(c, choosing)) is not None}
    ridge = max(merits, key=merits.__getitem__, default=Ridge.DEFAULT)
    return *solved(ridge), {"ridge": ridge, "variance_explained": quality(ridge, measuring)}


def fit(subject: Subject, out: Path, settings: Settings) -> dict[str, Any]:
    options = parse_options(PatchscopesOptions, settings, "patchscopes")
    if not options.decoder:
        raise InputError(
            "patchscopes needs no fit unless another model decodes; name it in the option decoder"
        )
    budget, decoder = Budget(settings.minutes), open_helper(subject, options.decoder)
    targets = {n: options.target(n, subject, decoder) for n in settings.layers_of(subject.depth)}
    corpus = options.corpus(subject, settings, budget.part(0.4))
    key = digest(subject.fingerprint, decoder.fingerprint, corpus.source, targets)
    resume, moments, done = Resume(out, key), Moments(subject.device), 0
    if (state := resume.load()) and state["passages"] <= len(corpus.train):
        moments, done = Moments(subject.device, state["moments"]), state["passages"]
    pairing, train = _Pairing(subject, decoder, targets), corpus.train
    reading = steps("read text", done, len(train), pairing.rows, budget.part(0.8))
    for first, done in reading:
        moments.add(*pairing.joined(pairing(train[first:done])))
        if resume.due:
            resume.save({"moments": moments.sums, "passages": done})
    resume.save({"moments": moments.sums, "passages": done})
    if moments.count < 2:
        raise InputError(f"{decoder.name}: too few of its tokens end where the subject's do")
    passages, held_out = corpus.held_out[:_HELD_OUT_PASSAGES], []
    for first, end in steps("read held-out text", 0, len(passages), pairing.rows, budget.part(0.6)):
        held_out += pairing(passages[first:end])
    halves = pairing.joined(held_out[::2]), pairing.joined(held_out[1::2])
    by_layer = _save(out, subject, decoder, options, targets, moments, halves)
    if complete := not corpus.cut_short and done == len(train):
        resume.clear()
    return {
        "layers": list(targets),
        "complete": complete,
        "resumed": resume.resumed,
        "decoder": decoder.name,
        "corpus": corpus.summary | {"passages_read": done, "pairs": moments.count},
        "held_out": {"pairs": halves[1][0].shape[1], "by_layer": by_layer},
    }


def _save(
    out: Path,
    subject: Subject,
    decoder: Subject,
    options: PatchscopesOptions,
    targets: dict[int, int],
    moments: Moments,
    halves: tuple[_Pairs, _Pairs],
) -> dict[str, dict[str, float | None]]:
    """Solve for each layer's map and write them all. It gives their ridges and quality."""
    tensors: dict[str, Tensor] = {}
    reports = {}
    with stage("solve for the maps", len(targets)) as advance:
        for row, layer in enumerate(targets):
            weight, bias, reports[str(layer)] = _solve(moments, row, *halves)
            tensors |= {f"{layer}.weight": weight.contiguous(), f"{layer}.bias": bias}
            advance(1)
    folder = Path(options.decoder)
    config = MapsConfig(
        model=subject.name,
        unembed_hash=subject.unembed_hash,
        decoder=str(folder.resolve()) if folder.is_dir() else options.decoder,
        decoder_hash=decoder.unembed_hash,
        targets=targets,
    )
    (out / MAPS_CONFIG).unlink(missing_ok=True)  # a crash must not leave it beside other maps
    save_tensors(out / MAPS_FILE, tensors)
    write_json(out / MAPS_CONFIG, config.model_dump(mode="json"))
    return reports
