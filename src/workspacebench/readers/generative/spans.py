"""The words that the Oracle Lens pairs with an activation. The option `spans` picks a class."""

import random
from collections.abc import Sequence

from workspacebench.readers.generative.activations import Activations, Site
from workspacebench.readers.generative.verbalizer import Verbalizer, Written

BLANK = "¶"
"""Stands for a span with no words."""
_AHEAD = "..."
"""Opens a phrase that is still to come, where a list may also hold those that were read."""


class SpansAfter:
    """The published rule: a random number of the tokens that follow, up to `longest`."""

    def __init__(self, inverter: Verbalizer, longest: int) -> None:
        self._inverter, self._subject, self._longest = inverter, inverter.model, longest

    def draw(self, text: Activations, site: Site, rng: random.Random) -> str:
        after = text.ids(site.passage)[site.position + 1 :]
        return self._decode(after[: rng.randint(1, self._longest)])

    def is_usable(self, span: str) -> bool:
        return True

    def answer(self, span: str) -> list[int]:
        """What the inverter is taught to write. The span was cut at random, so it has no end."""
        return self._subject.renderer.continuation(span)

    def candidates(self, written: Written) -> list[str]:
        """The phrases in a sample of the inverter's: its first 1, 2, 4... tokens, and the whole."""
        ids = self._without_end(written)
        lengths = [*(1 << power for power in range(len(ids).bit_length())), len(ids)]
        return [self._decode(ids[:length]) for length in lengths]

    def _without_end(self, written: Written) -> list[int]:
        return [token for token in written.ids if token not in self._subject.stop_ids]

    def _decode(self, ids: Sequence[int]) -> str:
        """On one line, and never empty. It keeps a leading space, as the model would write it."""
        text = self._subject.decode(ids)
        if not text.strip():
            return BLANK
        leading_space = " " if text[0].isspace() else ""
        return leading_space + " ".join(text.split())


class SpansAround(SpansAfter):
    """The last phrase that was read, or the next one. The inverter learns where it ends."""

    def draw(self, text: Activations, site: Site, rng: random.Random) -> str:
        last, following = text.phrases(site)
        span = rng.choice([last, following and f"{_AHEAD} {following}"])
        return f" {span or BLANK}"

    def is_usable(self, span: str) -> bool:
        is_short = len(self._subject.renderer.continuation(span)) <= self._longest
        return is_short and span.strip() != BLANK

    def answer(self, span: str) -> list[int]:
        return self._inverter.answer(span)

    def candidates(self, written: Written) -> list[str]:
        return [self._decode(self._without_end(written))]


SPANS = {"after": SpansAfter, "around": SpansAround}
