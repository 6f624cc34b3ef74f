"""What may be claimed: notes that are worked out from the results."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from workspacebench.core.errors import InputError
from workspacebench.core.items import TOP_RUNG
from workspacebench.core.results import MIN_ITEMS, Estimate, Interval
from workspacebench.report.aggregate import (
    Ranking,
    hallucination_rates,
    mismatch,
    side_of_zero,
    uncleared,
)
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.sources import Entry
from workspacebench.report.tabular import cleared, has_floors, ranking_basis, rungs
from workspacebench.report.wording import (
    bounds,
    count,
    estimate,
    figure,
    listing,
    state,
    steering_state,
)

_FEW_ITEMS = 50
_FOIL_GAP = 0.2
_COLLAPSED = 0.05
_VAGUE = 0.5
_UNEQUAL_TRIES = 1.5


@dataclass(frozen=True)
class Note:
    kind: Literal["finding", "warning", "limit"]
    title: str
    text: str
    cases: Sequence[str] = ()


def lead(evaluation: Evaluation, ranking: Ranking) -> str:
    """The answer to which reader is best, with what it costs in hallucination."""
    readers = [score.reader for score in ranking.readers]
    rates, parts = hallucination_rates(evaluation.entries, readers), [_ahead(evaluation, ranking)]
    if has_floors(evaluation, ranking):
        parts.append(
            f"Families in which it clears its floors: {cleared(evaluation, ranking.readers[0])}."
        )
    if own := rates.get(readers[0]):
        parts.append(f"Its hallucination rate is {estimate(own.value, own.ci95)}.")
    lowest = min(rates, key=lambda reader: rates[reader].value or 0.0, default=readers[0])
    if lowest != readers[0]:
        rate = estimate(rates[lowest].value, rates[lowest].ci95)
        parts.append(f"The lowest hallucination rate is that of {lowest}, {rate}.")
    return " ".join(parts)


def _ahead(evaluation: Evaluation, ranking: Ranking) -> str:
    """Whether the first reader of a ranking is ahead of every other, by paired intervals."""
    first, *rest = ranking.readers
    opening = f"net of {estimate(first.net, first.ci95)} on {ranking_basis(ranking)}."
    if not rest:
        return f"{first.reader} has a {opening}"
    try:
        gaps = {
            s.reader: evaluation.compare(first.reader, s.reader, ranking.families) for s in rest
        }
    except InputError:
        return f"{first.reader} has the highest {opening} The items could not be paired."
    level = [reader for reader, gap in gaps.items() if not gap.clear]
    rival = level[0] if level else rest[0].reader
    gap = f"{estimate(gaps[rival].net, gaps[rival].ci95, signed=True)} from {rival}"
    if level:
        return (
            f"These items do not tell {listing([first.reader, *level])} apart. {first.reader} has "
            f"a {opening} Its paired difference is {gap}."
        )
    return f"{first.reader} leads, with a {opening} Its paired difference is {gap}."


def _measured(entry: Entry) -> bool:
    return state(entry.results) == "measured"


def _steered(entry: Entry) -> tuple[bool, bool, str]:
    """Whether the interval clears 0, whether it clears each floor of steering, and the figures."""
    extras = entry.results.numbers.extras
    text = f"{estimate(extras.steered, extras.steered_ci95)}, n {extras.n_steered}"
    reached = [
        f"{name.replace('_', ' ')} {figure(floor['steered'].value)}"
        for name, floor in extras.steering_floors.items()
        if "steered" in floor
        and not _above_zero(extras.steering.get(f"over_{name}", Estimate()).ci95)
    ]
    against = f", against {listing(reached)}" if reached else ""
    follows = _above_zero(extras.steered_ci95)
    return follows, not reached, text + against * follows


def _above_zero(interval: Interval | None) -> bool:
    return side_of_zero(interval) > 0


def _follows_steering(entry: Entry) -> str:
    follows, clear, text = _steered(entry)
    return text * (follows and clear)


def _steered_like_a_floor(entry: Entry) -> str:
    follows, clear, text = _steered(entry)
    return text * (follows and not clear)


def _ignores_steering(entry: Entry) -> str:
    follows, _, text = _steered(entry)
    return text * (entry.results.numbers.extras.steered is not None and not follows)


def _follows_only_at_the_push(entry: Entry) -> str:
    later = entry.results.numbers.extras.steering.get("after_push")
    if later is None or _above_zero(later.ci95) or not _follows_steering(entry):
        return ""
    return f"after the push {estimate(later.value, later.ci95)}"


def _unsteered(status: str) -> Callable[[Entry], str]:
    return lambda e: (
        e.results.numbers.extras.steering_reason * (steering_state(e.results) == status)
    )


def _foils_pass(entry: Entry) -> str:
    numbers = entry.results.numbers
    value, net = numbers.value, numbers.extras.net
    if not _measured(entry) or numbers.metric != "pass_rate" or value is None or net is None:
        return ""
    return f"value {figure(value)}, net {figure(net)}" if value - net >= _FOIL_GAP else ""


def _collapsed(entry: Entry) -> str:
    share = entry.results.numbers.extras.distinct_share
    return f"{share:.1%} distinct" if share is not None and share < _COLLAPSED else ""


def _because(status: str) -> Callable[[Entry], str]:
    def reason(entry: Entry) -> str:
        extras = entry.results.numbers.extras
        if extras.status != status:
            return ""
        parts = [extras.reason.rstrip(".") or count(entry.results.n_items, "item")]
        if status == "incomplete" and extras.bounds:
            parts.append(f"value {bounds(extras.bounds)}")
        return "; ".join(parts)

    return reason


def _few_items(entry: Entry) -> str:
    few = _measured(entry) and entry.results.n_items < _FEW_ITEMS
    return f"n {entry.results.n_items}" * few


def _vague(entry: Entry) -> str:
    share = entry.results.numbers.extras.details.get("assert_share")
    if share is None or share.value is None or share.value >= _VAGUE:
        return ""
    return f"{share.value:.0%} of readouts assert anything"


def _easy_rung(entry: Entry) -> str:
    easy = _measured(entry) and any(rung < TOP_RUNG for rung in entry.rungs)
    return f"rung {rungs(entry)}" * easy


def _no_floors(entry: Entry) -> str:
    numbers = entry.results.numbers
    lacking = _measured(entry) and numbers.extras.net is not None and not numbers.extras.floors
    return "no floor was measured" * lacking


def _ungated(entry: Entry) -> str:
    return "no gate recorded" * (not entry.results.config.gated)


_CHECKS: list[tuple[Callable[[Entry], str], Note]] = [
    (
        _follows_steering,
        Note(
            "finding",
            "Follows the swapped thought",
            "With the text unchanged and the intermediate swapped inside the model, these readouts "
            "follow the swap. Recovering the prompt does not explain that.",
        ),
    ),
    (
        _steered_like_a_floor,
        Note(
            "warning",
            "Swaps that a floor follows too",
            "Steered is above 0, but these items do not put it above a floor that reads the same "
            "cells. Recovering the text, or the model's next token, may explain it.",
        ),
    ),
    (
        _follows_only_at_the_push,
        Note(
            "limit",
            "Followed only at the pushed token",
            "That token's cells still hold the vector that was added. Nothing here shows that the "
            "reader follows the thought once the model has carried it to another token.",
        ),
    ),
    (
        _ignores_steering,
        Note(
            "warning",
            "Swaps that are not followed",
            "The interval of steered reaches 0, so a score here may come from recovering the text.",
        ),
    ),
    (
        lambda entry: uncleared(entry.results),
        Note(
            "warning",
            "Scores that do not clear their floor",
            "The score's interval reaches 0, or a baseline that reads nothing of the workspace. "
            "Do not claim from this score alone that the reader shows the intermediate.",
        ),
    ),
    (
        _foils_pass,
        Note(
            "warning",
            "Values that overstate a reader",
            "Wrong answers pass on the same readouts, or the gold is named only to be denied. "
            "Quote net.",
        ),
    ),
    (
        _collapsed,
        Note("warning", "Repeated readouts", "The reader says much the same for every activation."),
    ),
    (
        _vague,
        Note(
            "warning",
            "Vague readouts",
            "The hallucination rate counts only readouts that assert something, so saying little "
            "keeps it low.",
        ),
    ),
    (
        _because("weak_judge"),
        Note(
            "warning",
            "A judge too weak for its rule",
            "These figures stay out of the overall score. Score them with a stronger --judge.",
        ),
    ),
    (
        _because("incomplete"),
        Note(
            "warning",
            "Incomplete results",
            "Cells are missing or unjudged, so only bounds are known. Repeat the command to "
            "finish them.",
        ),
    ),
    (
        _ungated,
        Note(
            "warning",
            "Ungated items",
            "Nothing in these results shows that the model computes the intermediates, so a miss "
            "may be the model's and not the reader's.",
        ),
    ),
    (
        _because("not_measurable"),
        Note(
            "limit",
            "Not measurable",
            f"A family needs {MIN_ITEMS} items. With fewer it has no score, which is not a score "
            "of 0.",
        ),
    ),
    (_because("not_judged"), Note("limit", "Not judged", "These families have no score.")),
    (
        _unsteered("not_measurable"),
        Note("limit", "Steering is not measurable", "A step of the intervention failed."),
    ),
    (_unsteered("not_run"), Note("limit", "Steering was not run", "These have no steered score.")),
    (_no_floors, Note("limit", "No floors", "These scores were held against 0 alone.")),
    (
        _few_items,
        Note(
            "limit",
            "Few items",
            f"With under {_FEW_ITEMS} items, only large differences within a family can be seen.",
        ),
    ),
    (
        _easy_rung,
        Note(
            "limit",
            "Easier items",
            f"Rung {TOP_RUNG} is the published difficulty. Scores on lower rungs do not compare "
            "with scores on it.",
        ),
    ),
]


def _cases(evaluation: Evaluation, check: Callable[[Entry], str]) -> list[str]:
    """What holds for every reader of a family is said once, and alike families share a line."""
    lines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for family in evaluation.families:
        readers = defaultdict(list)
        entries = evaluation.family_entries(family)
        for entry in entries:
            readers[check(entry)].append(entry.reader)
        for fact, names in readers.items():
            if fact:
                everyone = len(names) == len(evaluation.readers)
                lines["" if everyone else f"{listing(names)} on ", fact].append(family)
    return [f"{who}{listing(families)}: {fact}" for (who, fact), families in lines.items()]


def _pairs(evaluation: Evaluation, check: Callable[[Entry, Entry], str]) -> list[str]:
    lines: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for family in evaluation.families:
        for a, b in combinations(evaluation.family_entries(family), 2):
            if reason := check(a, b):
                lines[a.reader, b.reader, reason].append(family)
    return [f"{a} and {b} on {listing(on)}: {why}" for (a, b, why), on in lines.items()]


def _other_instrument(a: Entry, b: Entry) -> str:
    if not (_measured(a) and _measured(b)) or mismatch(a, b):
        return ""
    ours, theirs = (
        config.judge_settings | config.model_dump(include={"judge_model", "prompt_version"})
        for config in (a.results.config, b.results.config)
    )
    return ", ".join(
        f"{name.replace('_', ' ')} ({value or 'unknown'}, {theirs[name] or 'unknown'})"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    )


def _unequal_tries(evaluation: Evaluation) -> Iterator[str]:
    for family in evaluation.families:
        cells = {
            entry.reader: tries
            for entry in evaluation.family_entries(family)
            if _measured(entry) and (tries := entry.results.numbers.extras.cells_per_item)
        }
        if cells and max(cells.values()) > _UNEQUAL_TRIES * min(cells.values()):
            least, most = min(cells, key=cells.__getitem__), max(cells, key=cells.__getitem__)
            yield f"{family}: {least} {cells[least]:.0f} cells an item, {most} {cells[most]:.0f}"


def _across_readers(evaluation: Evaluation) -> list[Note]:
    return [
        Note(
            "warning",
            "Results that cannot be compared",
            "No difference is given for these, and they are not ranked on these families.",
            _pairs(evaluation, mismatch),
        ),
        Note(
            "warning",
            "One judge, in two versions",
            "The judge's models or prompts differ, which may account for part of a difference.",
            _pairs(evaluation, _other_instrument),
        ),
        Note(
            "limit",
            "Unequal tries",
            "More cells give more tries at the gold. Foils get the same tries, so compare net.",
            list(_unequal_tries(evaluation)),
        ),
    ]


def _absent(evaluation: Evaluation) -> Iterator[Note]:
    if all(results.numbers.extras.steered is None for results in evaluation.results):
        text = "Without steering, a reader that recovers the prompt and solves it again scores "
        text += "like one that reads the workspace. A run with --steer tells them apart."
        yield Note("limit", "No steered score", text)
    unrated = [r for r in evaluation.readers if not hallucination_rates(evaluation.entries, [r])]
    if unrated:
        text = f"Nothing here shows how often the readouts of {listing(unrated)} are made up."
        yield Note("limit", "No hallucination rate", text)
    if not all(results.pinned_instrument for results in evaluation.results):
        text = "The judge is not the release's, so these values do not compare with its figures."
        yield Note("limit", "Not the published instrument", text)


def notes(evaluation: Evaluation) -> list[Note]:
    """Findings, then warnings, then limits."""
    found = [
        Note("finding", f"Overall, on {ranking.model or 'this model'}", lead(evaluation, ranking))
        for ranking in evaluation.rankings()
    ]
    checked = [replace(note, cases=_cases(evaluation, check)) for check, note in _CHECKS]
    found += [note for note in [*checked, *_across_readers(evaluation)] if note.cases]
    found += _absent(evaluation)
    return sorted(found, key=lambda note: ("finding", "warning", "limit").index(note.kind))
