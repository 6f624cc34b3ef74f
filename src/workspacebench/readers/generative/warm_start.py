"""The example explanations that both of an NLA's networks learn from, before RL."""

import math
import re
from collections.abc import Sequence

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import shuffled
from workspacebench.readers.generative.activations import Activations, Site
from workspacebench.readers.generative.cards import filled
from workspacebench.readers.generative.explaining import Explainer
from workspacebench.readers.generative.measuring import HeldOutBatch
from workspacebench.readers.generative.micro_batches import MicroBatch
from workspacebench.readers.generative.recipes import NlaRecipe
from workspacebench.readers.generative.verbalizer_fit import Demonstration, VerbalizerFit
from workspacebench.readers.leakage import is_bank_gold

_EXPLANATIONS_PER_BATCH = 64


class WarmStart:
    """The verbalizer, the reconstructor and RL each get passages of their own."""

    def __init__(self, fitting: VerbalizerFit[NlaRecipe], explainer: Explainer) -> None:
        self._fitting, self._recipe, self._explainer = fitting, fitting.recipe, explainer
        passages = range(len(fitting.text))
        first = max(1, round(len(passages) * self._recipe.verbalizer_share))
        second = first + max(1, round(len(passages) * self._recipe.reconstructor_share))
        # A corpus of a passage or two cannot be split, so it is shared.
        self._for_verbalizer = passages[:first]
        self._for_reconstructor = passages[first:second] or passages
        self.for_rl = passages[second:] or passages

    def _sites_to_explain(self) -> list[Site]:
        """One site from each passage, then a second from each, and so on.

        The two networks' passages are interleaved, so both have data wherever time runs out.
        """
        text, recipe = self._fitting.text, self._recipe
        order: dict[Site, float] = {}
        for passages in (self._for_verbalizer, self._for_reconstructor):
            per_passage = math.ceil(recipe.explain_rows / len(passages))
            for index, passage in enumerate(passages):
                positions = text.positions(passage)[:: recipe.explain_reuse]
                chosen = shuffled(positions, self._fitting.seed, passage)[:per_passage]
                for turn, position in enumerate(chosen):
                    order[Site(passage, position)] = turn + index / len(passages)
        return sorted(order, key=order.__getitem__)[: recipe.explain_rows]

    def _last_tokens(self, text: Activations, site: Site, count: int) -> str:
        """The last `count` tokens up to the site. With a count of 0, all of them."""
        subject = self._fitting.subject
        ids = text.ids(site.passage)[len(subject.renderer.bos) : site.position + 1]
        return subject.decode(ids[-count:] if count else ids)

    def _explain(self, text: Activations, sites: Sequence[Site]) -> list[str | None]:
        window = self._recipe.explain_window
        return self._explainer([self._last_tokens(text, site, window) for site in sites])

    def _quotes(self, text: Activations, site: Site) -> dict[str, str]:
        """What the frame says of the text itself."""
        last, following = text.phrases(site)
        quote = self._last_tokens(text, site, max(1, self._recipe.explain_quote))
        return {"last": last, "next": following, "quote": re.sub(r"\s+", " ", quote).rstrip()}

    def _with_quotes(self, explanation: str, text: Activations, site: Site) -> str:
        recipe = self._recipe
        if recipe.explain_frame:
            subject = explanation.strip(' .,;:"')
            return filled(recipe.explain_frame, explanation=subject, **self._quotes(text, site))
        if not recipe.explain_quote:
            return explanation
        quote = self._last_tokens(text, site, recipe.explain_quote)
        return " ".join([explanation.strip('.:"') + ":", *quote.split()])

    def _can_frame(self, explanation: str, site: Site) -> bool:
        """A frame needs an explanation and every quote, and no quote may be just a bank's gold."""
        quotes = self._quotes(self._fitting.text, site).values()
        return bool(explanation) and all(quote and not is_bank_gold(quote) for quote in quotes)

    def demonstrations(self) -> tuple[list[Demonstration], list[Demonstration]]:
        """The verbalizer's and the reconstructor's. No explanation is just a bank's gold."""
        fitting, recipe, sites = self._fitting, self._recipe, self._sites_to_explain()

        def explain(micro: MicroBatch) -> list[tuple[int, int, str]]:
            start = micro.number * _EXPLANATIONS_PER_BATCH
            batch = sites[start : start + micro.size]
            pairs = zip(batch, self._explain(fitting.text, batch), strict=True)
            return [(*site, explanation) for site, explanation in pairs if explanation is not None]

        options = recipe.starting_with("explain", "verbalizer_share", "reconstructor_share", "tag")
        settings = [options, self._explainer.identity]
        rows = fitting.collect("explain", explain, len(sites), _EXPLANATIONS_PER_BATCH, settings)
        rows = [row for row in rows if not is_bank_gold(row[-1])]
        found = []
        for passage, start, explanation in rows:
            end = fitting.text.positions(passage).stop
            for position in range(start, min(start + recipe.explain_reuse, end)):
                site = Site(passage, position)
                if not recipe.explain_frame or self._can_frame(explanation, site):
                    words = self._with_quotes(explanation, fitting.text, site)
                    found.append(Demonstration(fitting.layers[0], *site, words))
        for_verbalizer = [each for each in found if each.passage in self._for_verbalizer]
        for_reconstructor = [each for each in found if each.passage in self._for_reconstructor]
        if not for_verbalizer or not for_reconstructor:
            raise InputError(f"too few explanations to train on: {len(rows)} of {len(sites)}")
        return for_verbalizer, for_reconstructor

    def describe(self, batch: HeldOutBatch) -> list[str]:
        """Held-out explanations, made in the same way as the demonstrations."""
        text = self._fitting.held_out.text

        def explained_site(site: Site) -> Site:
            """The earlier site whose explanation this one reuses."""
            offset = site.position - text.positions(site.passage).start
            return Site(site.passage, site.position - offset % self._recipe.explain_reuse)

        distinct = sorted(set(map(explained_site, batch.sites)))
        explanations = dict(zip(distinct, self._explain(text, distinct), strict=True))
        return [
            self._with_quotes(explanations[explained_site(site)] or "", text, site)
            for site in batch.sites
        ]
