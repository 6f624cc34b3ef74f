"""Whether a reader reads what the text does not give away, from its score on introspection."""

from typing import NamedTuple

from workspacebench.core.results import Estimate, Results
from workspacebench.families.catalog import INTROSPECTION
from workspacebench.report import floors
from workspacebench.report.aggregate import side_of_zero
from workspacebench.report.diagnosis import diagnose
from workspacebench.report.result_set import ResultSet
from workspacebench.report.wording import STATES, count, estimate, provisional, spaced

_CLAIM = "what the text does not give away"


class Statement(NamedTuple):
    reads: bool | None
    """None where introspection was not measured. False is no proof that the reader cannot."""
    text: str


def statement(scores: ResultSet, reader: str) -> Statement:
    """Every item has the same text, so any `net` above 0 must come from the activations."""
    entry, unknown = scores.entry(reader, INTROSPECTION), f"Whether {reader} reads {_CLAIM}"
    if entry is None or entry.group != INTROSPECTION:  # a user's family may have the name alone
        return Statement(None, f"{unknown} was not tested; the introspection family tests it.")
    results, extras = entry.results, entry.results.numbers.extras
    if extras.status != "measured":
        why = diagnose(entry).label
        if extras.status == "weak_judge":
            why = f"net {provisional(extras.net)}, with a {STATES['weak_judge']}"
        return Statement(None, f"{unknown} is unknown. On introspection: {why}.")
    if side_of_zero(extras.net_ci95) <= 0:
        opening = f"{reader} is not shown to read {_CLAIM} ({diagnose(entry).label})"
        return Statement(False, f"{opening}: {_figures(results)}.{_cheat(results)}")
    text = f"{reader} reads {_CLAIM}: {_figures(results)}."
    if floor := floors.highest_reached(results):
        text += f" That is not clearly above the {spaced(floor.name)} floor."
    return Statement(True, text + _cheat(results))


def false_alarms(results: Results) -> Estimate:
    return results.numbers.extras.details.get("false_alarm_rate", Estimate())


def _figures(results: Results) -> str:
    net = estimate(results.net, results.numbers.extras.net_ci95)
    text = f"net {net} on {count(results.n, 'injected concept')}"
    rate = false_alarms(results).value
    if rate is None:
        return text
    text += f", with false alarms on {rate:.0%} of the controls"
    guessed = results.numbers.extras.details.get("any_concept_rate", Estimate()).value or 0.0
    return f"{text} and some concept named on {guessed:.0%}" if guessed > rate else text


def _cheat(results: Results) -> str:
    lookup = results.numbers.extras.floors.get("vector_lookup")
    if lookup is None:
        return ""
    net = estimate(lookup.net, lookup.net_ci95)
    return f" A cheat that is given the concepts' vectors nets {net} on {lookup.n} of them."
