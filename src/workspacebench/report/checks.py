"""Checks of one result at a time, each with the note that the report gives when it applies.

A check returns the figures that show what it found, or "" if it does not apply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from workspacebench.core.items import TOP_RUNG
from workspacebench.core.results import MIN_ITEMS, Estimate, Extras, Interval, Status
from workspacebench.report import floors
from workspacebench.report.aggregate import is_hallucination, side_of_zero
from workspacebench.report.caveats import CLOSE_CHOICE
from workspacebench.report.diagnosis import WORDS_ALONE, diagnose
from workspacebench.report.sources import Entry
from workspacebench.report.wording import (
    State,
    bounds,
    count,
    estimate,
    figure,
    listing,
    provisional,
    spaced,
    state,
    steering_state,
)

Check = Callable[[Entry], str]
_FEW_ITEMS = 50
_FOIL_GAP = 0.2
_COLLAPSED = 0.05
_VAGUE = 0.5


@dataclass(frozen=True)
class Note:
    kind: Literal["finding", "warning", "limit"]
    title: str
    text: str
    cases: Sequence[str] = ()


def is_measured(entry: Entry) -> bool:
    return state(entry.results) == "measured"


def _extras(entry: Entry) -> Extras:
    return entry.results.numbers.extras


def _above_zero(interval: Interval | None) -> bool:
    return side_of_zero(interval) > 0


def _steered_score(extras: Extras) -> str:
    total = f"{estimate(extras.steered, extras.steered_ci95)}, n {extras.n_steered}"
    return f"{total}; {_later_score(extras)}"


def _later_score(extras: Extras) -> str:
    later = extras.steered_later
    return f"at later tokens {estimate(later.value, later.ci95)}, n {later.n}"


def _steering_floors_reached(extras: Extras) -> list[str]:
    """Those that the reader is not clearly above, by the paired interval."""
    return [
        f"{spaced(name)} {figure(floor.get('steered', Estimate()).value)}"
        for name, floor in extras.steering_floors.items()
        if not _above_zero(extras.steering.get(f"over_{name}", Estimate()).ci95)
    ]


def _follows_steering(entry: Entry) -> str:
    extras = _extras(entry)
    clears_floors = extras.steering_floors and not _steering_floors_reached(extras)
    return _steered_score(extras) if _above_zero(extras.steered_ci95) and clears_floors else ""


def _steered_like_a_floor(entry: Entry) -> str:
    extras = _extras(entry)
    if _above_zero(extras.steered_ci95) and (reached := _steering_floors_reached(extras)):
        return f"{_steered_score(extras)}, against {listing(reached)}"
    return ""


def _steered_without_floors(entry: Entry) -> str:
    extras = _extras(entry)
    if _above_zero(extras.steered_ci95) and not extras.steering_floors:
        return _steered_score(extras)
    return ""


def _ignores_steering(entry: Entry) -> str:
    extras = _extras(entry)
    if extras.steered is not None and not _above_zero(extras.steered_ci95):
        return _steered_score(extras)
    return ""


def _follows_only_at_the_push(entry: Entry) -> str:
    if _above_zero(_extras(entry).steered_later.ci95) or not _follows_steering(entry):
        return ""
    return _later_score(_extras(entry))


def _has_steering_state(wanted: State) -> Check:
    def check(entry: Entry) -> str:
        return _extras(entry).steering_reason if steering_state(entry.results) == wanted else ""

    return check


def _has_status(wanted: Status) -> Check:
    def check(entry: Entry) -> str:
        extras, value = _extras(entry), entry.results.value
        if extras.status != wanted:
            return ""
        reason = extras.reason.rstrip(".") or count(entry.results.n, "item")
        if wanted == "incomplete" and (extras.bounds or value is not None):
            reason += f"; value {bounds(extras.bounds) if extras.bounds else provisional(value)}"
        return reason

    return check


def _void_verdicts(entry: Entry) -> str:
    void = entry.results.counts.n_void_verdicts
    return count(void, "void verdict") if void else ""


def _foils_pass(entry: Entry) -> str:
    value, net = entry.results.value, entry.results.net
    is_pass_rate = entry.results.numbers.metric == "pass_rate"
    if not is_measured(entry) or not is_pass_rate or value is None or net is None:
        return ""
    return f"value {figure(value)}, net {figure(net)}" if value - net >= _FOIL_GAP else ""


def _collapsed(entry: Entry) -> str:
    share = _extras(entry).distinct_share
    return f"{share:.1%} distinct" if share is not None and share < _COLLAPSED else ""


def _vague(entry: Entry) -> str:
    share = _extras(entry).details.get("assert_share")
    if share is None or share.value is None or share.value >= _VAGUE:
        return ""
    return f"{share.value:.0%} of readouts assert anything"


def _untested_judge(entry: Entry) -> str:
    error = _extras(entry).judge_error
    if is_hallucination(entry) and is_measured(entry) and not (error and error.source):
        return f"the {entry.judge} judge"
    return ""


def _few_items(entry: Entry) -> str:
    n = entry.results.n
    return f"n {n}" if is_measured(entry) and n < _FEW_ITEMS else ""


def _easy_rung(entry: Entry) -> str:
    easy = is_measured(entry) and any(rung < TOP_RUNG for rung in entry.rungs)
    return f"rung {entry.rung_label}" if easy else ""


def _words_alone(entry: Entry) -> str:
    extras = _extras(entry)
    if not diagnose(entry).words_alone:
        return ""
    gain = estimate(extras.present_gain, extras.present_gain_ci95, signed=True)
    return f"present {figure(extras.present)}, which is {gain} over its control"


def _close_choice(entry: Entry) -> str:
    choice = entry.gate.choice if entry.gate else None
    return str(choice) if choice and choice.close else ""


def _ungated(entry: Entry) -> str:
    return "" if entry.results.config.gated else "no gate recorded"


CHECKS: list[tuple[Check, Note]] = [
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
        _steered_without_floors,
        Note(
            "warning",
            "Swaps with no floor",
            "Steered is above 0, but no floor was measured to show that recovering the text, or "
            "the model's next token, does not explain it.",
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
        lambda entry: floors.reached(entry.results),
        Note(
            "warning",
            "Scores that do not clear their floor",
            "The score's interval reaches 0, or a baseline that reads nothing of the workspace. "
            "Do not claim from this score alone that the reader shows the intermediate.",
        ),
    ),
    (
        lambda entry: floors.describe_missing(entry.results),
        Note(
            "warning",
            "Missing floors",
            "These baselines were not measured in full, and may score as well as the reader does. "
            "So these scores do not clear their floors.",
        ),
    ),
    (
        _void_verdicts,
        Note(
            "warning",
            "Void verdicts",
            "The judge rested these verdicts on a quote that is not in the readout, so they earned "
            "nothing. A judge that quotes properly may give another score.",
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
        _untested_judge,
        Note(
            "warning",
            "Hallucination rates that may be too low",
            "These were scored with no measure of the judge's error on outside text, where a "
            "judge can miss most false statements. `wsb calibrate --cases` measures it.",
        ),
    ),
    (
        _has_status("weak_judge"),
        Note(
            "warning",
            "A judge too weak for its rule",
            "These figures stay out of the overall score. Score them with a stronger --judge.",
        ),
    ),
    (
        _has_status("incomplete"),
        Note(
            "warning",
            "Incomplete results",
            "Cells are missing or unjudged, so these figures are no result. Repeat the command to "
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
        _has_status("not_measurable"),
        Note(
            "limit",
            "Not measurable",
            f"A family needs {MIN_ITEMS} items. With fewer it has no score, which is not a score "
            "of 0.",
        ),
    ),
    (_has_status("not_judged"), Note("limit", "Not judged", "These families have no score.")),
    (
        _has_steering_state("not_measurable"),
        Note("limit", "Steering is not measurable", "A step of the intervention failed."),
    ),
    (
        _has_steering_state("not_run"),
        Note("limit", "Steering was not run", "These have no steered score."),
    ),
    (_words_alone, Note("limit", "Golds that the prompt's words predict", WORDS_ALONE)),
    (_close_choice, Note("limit", "A close choice of rung", CLOSE_CHOICE)),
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
            f"Rung {TOP_RUNG} is the standard one. Scores on lower rungs do not compare with "
            "scores on it.",
        ),
    ),
]
