"""Fitting an NLA: explanations, a reconstructor, a verbalizer, and GRPO on both."""

import logging
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import seed_for, shuffled
from workspacebench.readers.base import Settings
from workspacebench.readers.budget import Budget
from workspacebench.readers.generative.activations import Activations, Site
from workspacebench.readers.generative.explaining import Explainer
from workspacebench.readers.generative.measuring import Cells, paired, repeating
from workspacebench.readers.generative.recipes import NlaRecipe
from workspacebench.readers.generative.reconstructor import Reconstructor
from workspacebench.readers.generative.verbalizer import Written
from workspacebench.readers.generative.work import Part
from workspacebench.readers.generative.workshop import Lesson, Workshop
from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_SHARES = {"text": 25, "explain": 6, "head": 4, "reconstructor": 7, "sft": 22, "rl": 36}
_EXPLANATIONS_A_PART = 64
_UNCLOSED_REWARD = -2.0


class NlaCritic:
    """With both vectors scaled to √d the mean squared error is 2(1 − cos). Variance explained is
    one less its ratio to the variance of the scaled held-out activations."""

    def __init__(self, reconstructor: Reconstructor, held_out: Tensor, recipe: NlaRecipe) -> None:
        self.reconstructor, self._recipe = reconstructor, recipe
        self._variance = max(1e-9, 1 - float(normalize(held_out, dim=-1).mean(0).square().sum()))

    def target(self, vectors: Tensor, layer: int) -> Tensor:
        return vectors

    def _errors(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        guesses = self.reconstructor.directions(texts, layer)
        return [(guesses - normalize(each, dim=-1)).square().sum(-1).cpu() for each in activations]

    def explained(
        self, texts: Sequence[str], layer: int, activations: Sequence[Tensor]
    ) -> list[Tensor]:
        return [1 - errors / self._variance for errors in self._errors(texts, layer, activations)]

    def rewards(self, written: Sequence[Written], vectors: Tensor, layer: int) -> Tensor:
        (errors,) = self._errors([each.text for each in written], layer, [vectors])
        excess = torch.tensor([len(each.ids) - self._recipe.rl_free_tokens for each in written])
        rewards = (-errors).where(torch.tensor([each.closed for each in written]), _UNCLOSED_REWARD)
        return rewards - self._recipe.rl_length_penalty * excess.clamp(min=0)


class _WarmStart:
    def __init__(self, shop: Workshop[NlaRecipe], explainer: Explainer) -> None:
        self._shop, self._recipe, self._explainer = shop, shop.recipe, explainer
        every, recipe = range(len(shop.text)), shop.recipe
        first = max(1, round(len(every) * recipe.verbalizer_share))
        second = first + max(1, round(len(every) * recipe.reconstructor_share))
        # A corpus of a passage or two cannot be split.
        self._for_verbalizer, self._for_reconstructor = every[:first], every[first:second] or every
        self.for_rl = every[second:] or every

    def _starts(self, text: Activations, passage: int) -> range:
        return text.positions(passage)[:: self._recipe.explain_reuse]

    def _jobs(self) -> list[Site]:
        """In an order that gives both networks their share, wherever it is cut."""
        shop, ranked = self._shop, dict[Site, float]()
        for passages in (self._for_verbalizer, self._for_reconstructor):
            most = -(-self._recipe.explain_rows // len(passages))
            for n in passages:
                starts = shuffled(self._starts(shop.text, n), shop.seed, n)[:most]
                place = (n - passages.start) / len(passages)
                ranked |= {Site(n, start): turn + place for turn, start in enumerate(starts)}
        return list(islice(sorted(ranked, key=ranked.__getitem__), self._recipe.explain_rows))

    def _explain(self, text: Activations, sites: Sequence[Site]) -> list[str | None]:
        skip, decode = len(self._shop.subject.renderer.bos), self._shop.subject.decode
        return self._explainer([decode(text.ids(n)[skip : at + 1]) for n, at in sites])

    def _quoting(self, explanation: str, ids: Sequence[int], position: int) -> str:
        if not self._recipe.explain_quote:
            return explanation
        last = self._shop.subject.decode(ids[: position + 1][-self._recipe.explain_quote :])
        return " ".join([explanation.strip('.:"') + ":", *last.split()])

    def lessons(self) -> tuple[list[Lesson], list[Lesson]]:
        """The verbalizer's and the reconstructor's."""
        shop, recipe, jobs = self._shop, self._recipe, self._jobs()

        def explain(part: Part) -> list[tuple[int, int, str]]:
            sites = jobs[part.number * _EXPLANATIONS_A_PART :][: part.size]
            pairs = zip(sites, self._explain(shop.text, sites), strict=True)
            return [(*site, said) for site, said in pairs if said is not None]

        own = recipe.named("explain", "verbalizer_share", "reconstructor_share", "tag")
        rows = shop.collect("explain", explain, len(jobs), _EXPLANATIONS_A_PART, own)
        lessons = []
        for passage, start, said in rows:
            ids, end = shop.text.ids(passage), shop.text.positions(passage).stop
            for at in range(start, min(start + recipe.explain_reuse, end)):
                lessons.append((shop.layers[0], passage, at, self._quoting(said, ids, at)))
        first, second = (
            [lesson for lesson in lessons if lesson[1] in passages]
            for passages in (self._for_verbalizer, self._for_reconstructor)
        )
        if not first or not second:
            raise InputError(f"too few explanations to train on: {len(rows)} of {len(jobs)} came")
        return first, second

    def say(self, cells: Cells) -> list[str]:
        """Held-out explanations, made as the lessons are."""
        text, reuse = self._shop.held_out.text, self._recipe.explain_reuse
        starts = [Site(n, at - (at - text.positions(n).start) % reuse) for n, at in cells.sites]
        distinct = sorted(set(starts))
        said = dict(zip(distinct, self._explain(text, distinct), strict=True))
        pairs = zip(starts, cells.sites, strict=True)
        return [self._quoting(said[start] or "", text.ids(n), at) for start, (n, at) in pairs]


def fit(subject: Subject, out: Path, settings: Settings, name: str, rl: bool) -> dict[str, Any]:
    recipe = NlaRecipe.of(subject, settings, name)
    if recipe.verbalizer_share + recipe.reconstructor_share >= 1:
        raise InputError("verbalizer_share and reconstructor_share leave no passages for RL")
    layer = settings.one_layer(subject.depth, recipe.layer)
    if recipe.layer is None and len(set(settings.layers)) > 1:
        logger.warning("An NLA reads one layer: fitting %d (the option layer picks another)", layer)
    shares = _SHARES | ({} if rl else {"rl": 0}) | ({} if recipe.head_rows else {"head": 0})
    shop = Workshop(subject, out, settings, recipe, {"kind": "nla", "layers": (layer,)}, shares)
    explainer = Explainer(subject, recipe)
    shop.gather_text()
    start = _WarmStart(shop, explainer)
    for_verbalizer, for_reconstructor = start.lessons()
    seed = seed_for("reconstructor", shop.seed)
    reconstructor = Reconstructor(subject, recipe, shop.lora, layer + 1, centred=False, seed=seed)
    critic = NlaCritic(reconstructor, shop.held_out.vectors[layer], recipe)
    measure = shop.measuring(start.say, critic)
    shop.train_reconstructor(critic, shop.drawing(for_reconstructor), None, measure)
    shop.teach(shop.drawing(for_verbalizer), critic)

    def after_rl(budget: Budget) -> dict[str, Any]:
        """The reconstructor has trained on too, so the earlier words are also judged by it."""
        after, texts = shop.over_sft(critic)(budget), shop.trainer.logs["sft"].held_out["texts"]
        before = shop.measuring(repeating(texts), critic, most=len(texts))(Budget(None))
        gain = paired(after["values"], before["values"], after["passages"])
        return after | {"over_sft_by_one_reconstructor": gain}

    if rl:
        learning = reconstructor.groups(recipe.rl_reconstructor_rate)
        shop.reinforce(critic, start.for_rl, learning, after_rl)
    return shop.finish()
