"""Centring: a token lens reads an activation less its layer's mean over a corpus."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from workspacebench.core.errors import NEEDS_BLOCKS, InputError
from workspacebench.core.seeds import digest
from workspacebench.readers.base import LoadedReader, ReaderSettings
from workspacebench.readers.budget import batched
from workspacebench.readers.corpus import Passage, load_corpus, with_held_out
from workspacebench.readers.lens import Lens
from workspacebench.readers.residuals import Capture
from workspacebench.subject.model import Subject

_PASSAGES, _TOKENS = 32, 64
"""The text of a default J-lens fit, so that the two share their cached samples."""
_BATCH = 8


def centred(opened: LoadedReader, subject: Subject, settings: ReaderSettings) -> LoadedReader:
    """No checkpoint holds the means, so they are taken each time that the lens is opened."""
    assert isinstance(opened.reader, Lens)
    if not subject.has_blocks:
        raise InputError(f"reader {opened.name}: centre=true {NEEDS_BLOCKS}")
    passages = load_corpus(subject, settings, with_held_out(_PASSAGES), _TOKENS).train
    if all(len(passage) < 2 for passage in passages):
        raise InputError(f"{settings.corpus or subject.name}: too little text to take a mean of")
    opened.reader.means = dict(enumerate(_means(subject, passages)))
    return replace(opened, settings={**opened.settings, "centre": digest(passages)})


def _means(subject: Subject, passages: Sequence[Passage]) -> Tensor:
    """fp32 [layers, d_model], with attention sinks left out."""
    capture = Capture(subject, range(subject.depth))
    total, count = torch.zeros(subject.depth, subject.width), 0
    for batch in batched(passages, _BATCH):
        for vectors, usable in capture(batch):
            total += vectors[:, usable].float().sum(1).cpu()
            count += int(usable.sum())
    return total / count
