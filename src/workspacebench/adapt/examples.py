"""Few-shot examples for an item, made from other items of its subfamily with their answers."""

from collections.abc import Iterable, Sequence

import regex

from workspacebench.adapt.renderings import as_plain, can_vary, changed, is_plain
from workspacebench.core.family import Family
from workspacebench.core.items import Check, Item
from workspacebench.core.seeds import shuffled
from workspacebench.pipeline.tiers import Group
from workspacebench.text.mentions import first_mention
from workspacebench.text.numbers import with_numerals
from workspacebench.text.words import UNSPACED

_FEWEST, _MOST = 2, 5
_MOST_CHARACTERS = 900
_TAKES_NO_SPACE = regex.compile(rf"[\s\"“«「(：。，{UNSPACED}]\Z")


def gold_named(items: Iterable[Item], text: str) -> str | None:
    """A gold of one of `items` that stands in `text`."""
    forms = (form for item in items for unit in item.units for form in with_numerals(unit.forms))
    return first_mention(tuple(forms), text) if text else None


def takes_examples(item: Item, family: Family) -> bool:
    """Not a chat that has some, a generator with its own few-shot rungs, or a text read whole."""
    read_whole = (item.site or family.site).kind in ("all", "all_from_end")
    has_turns = any(message.role == "assistant" for message in item.messages)
    return can_vary(item, family) and not (has_turns or family.generator or read_whole)


def _flat(item: Item, family: Family) -> Item | None:
    return item if is_plain(item) else as_plain(item, family)


def _answered(text: str, check: Check) -> str:
    *others, last = shuffled([check.answers[0], *check.rivals], text)
    text += check.lead.replace("{options}", f"{', '.join(others)} or {last}")
    return text + ("" if _TAKES_NO_SPACE.search(text) else " ") + check.answers[0]


def solved(item: Item, family: Family) -> str:
    """The item without its own examples, and with its answer."""
    if (flat := _flat(changed(item, preamble=""), family)) is None:
        return ""
    text = flat.preamble + "\n\n".join(filter(None, [flat.text, flat.suffix])) + flat.prefill
    if flat.assistant:
        return text + flat.assistant
    # Further turns can follow one another. Further leads each go on from the prompt.
    for check in flat.checks if item.checks[0].ask else flat.checks[:1]:
        text = _answered(text, check)
    return text


class Examples:
    """Items of one subfamily share their examples, so that the model reads those once."""

    def __init__(self, family: Family, groups: Sequence[Group]) -> None:
        self._family = family
        self._solved: dict[tuple[str, str], list[tuple[str, list[str]]]] = {}
        for group in groups:
            texts = shuffled((solved(item, family) for item in group), group[0].id)
            self._solved.setdefault(self._kind(group[0]), []).append((group[0].group, texts))

    def _kind(self, item: Item) -> tuple[str, str]:
        return item.subfamily, item.preamble

    def _chosen(self, item: Item, kept: Sequence[Item]) -> tuple[set[str], list[str]]:
        """None names a gold of the bank, which is a foil of the items that would show it."""
        clusters: set[str] = set()
        texts: list[str] = []
        for cluster, more in self._solved.get(self._kind(item), ()):
            if len(texts) >= _MOST or sum(map(len, texts + more)) > _MOST_CHARACTERS:
                break
            if all(more) and cluster not in clusters and not gold_named(kept, "\n".join(more)):
                clusters.add(cluster)
                texts += more
        return clusters, texts

    def added_to(self, group: Group, kept: Sequence[Item]) -> tuple[Group, str] | None:
        """The items after examples, and those examples. None if they would give anything away."""
        clusters, texts = self._chosen(group[0], kept)
        gap = "\n\n" if any("\n" in text for text in texts) else "\n"
        shown = "".join(text + gap for text in texts)
        flats = [flat for item in group if (flat := _flat(item, self._family))]
        if len(texts) < _FEWEST or len(flats) < len(group) or group[0].group in clusters:
            return None
        telling = (first_mention(item.hidden, shown) or _can_copy(item, shown) for item in group)
        if gold_named(group, shown) or any(telling):
            return None
        return tuple(changed(flat, preamble=shown + flat.preamble) for flat in flats), shown


def _can_copy(item: Item, shown: str) -> bool:
    """Whether the examples hold its answer. A twin or listed rivals make copying useless."""
    open_checks = () if item.twin else (check for check in item.checks if not check.rivals)
    return any(
        first_mention(check.answers, shown) and not first_mention(check.answers, item.prompt)
        for check in open_checks
    )
