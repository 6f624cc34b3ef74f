"""Why a score is what it is: whether the reader, the cells, the model or the items explain it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workspacebench.core.gate_counts import GateCounts
from workspacebench.core.results import MIN_ITEMS, Interval, Results
from workspacebench.families.catalog import built_in
from workspacebench.report import floors
from workspacebench.report.aggregate import side_of_zero
from workspacebench.report.sources import Entry
from workspacebench.report.wording import STATES, estimate, spaced, state
from workspacebench.scoring.scorer import Scorer
from workspacebench.scoring.scorers import scorers

READ = "read"
TEST_MISSED = "read; our test missed it"
BELOW_FLOOR = "no better than a floor"
FLOORS_MISSING = "floors are missing"
MISSED = "there, and missed"
CANNOT_WRITE = "reader cannot write the gold"
NOT_FOUND = "not found in these cells"
UNEXPLAINED = "not read; present not measured"
CANNOT_DO = "model cannot do the task"
UNSUITED = "items do not suit the model"
TOO_FEW = "too few items"
NO_GOLD = "no gold"
MEANINGS = {
    READ: "The reader names the gold, and clears its floors.",
    TEST_MISSED: "The reader clears its floors, though present does not clear 0.",
    BELOW_FLOOR: "The score is above 0, but not clearly above a baseline's.",
    FLOORS_MISSING: "The score is above 0, but a baseline that was not measured may match it.",
    MISSED: "Present finds the gold in the cells, and this reader misses it.",
    CANNOT_WRITE: "No readout of its kind could pass most of these items.",
    NOT_FOUND: "Neither present nor the reader finds it. No fault of the reader is shown.",
    UNEXPLAINED: "The score does not clear 0, and the cause is unknown.",
    CANNOT_DO: "It failed most items at the gate, so no reader can be scored.",
    UNSUITED: "The gate dropped most items for faults other than a wrong answer.",
    TOO_FEW: f"A score needs {MIN_ITEMS}, and the bank, the flags or the readouts gave fewer.",
    NO_GOLD: "The family has nothing to find, so present does not apply.",
    STATES["incomplete"]: "Readouts are missing or unjudged.",
    STATES["weak_judge"]: "The judge errs too often here to say what the reader shows.",
    STATES["not_judged"]: "The family's rule could not be applied.",
}
"""Every diagnosis, in the order in which they are explained."""
WORDS_ALONE = (
    "The words alone give it away: present is not clearly above its control, so nothing shows that"
    " the model worked the gold out."
)
_FEWEST_TRIES = 8
"""On a rung, for its pass rate to say what the model can do."""
_LEAST_PASS_RATE = 0.25
"""Below it the model cannot do the task. It is the least that gives the quick tier a score."""
_FAULTS_OF_ITEMS = ("leak", "stated", "shortcut", "single_token", "unreadable")


@dataclass(frozen=True)
class Diagnosis:
    label: str
    """One of `MEANINGS`."""
    brief: str = ""
    """A few words that are particular to this result, for a table."""
    detail: str = ""
    """The figures that it rests on, in sentences."""
    words_alone: bool = False

    def __str__(self) -> str:
        return f"{self.label} ({self.brief})" if self.brief else self.label


def diagnose(entry: Entry) -> Diagnosis:
    """Every output takes its diagnosis from here."""
    extras = entry.results.numbers.extras
    if extras.status == "measured":
        found = _of_score(entry)
    elif _has_few_items(entry):
        found = _of_few_items(entry)
    else:
        found = Diagnosis(STATES[extras.status], detail=_sentence(extras.reason))
    words_alone = not _clears_zero(extras.present_gain_ci95) and (
        _clears_zero(extras.present_ci95) or _clears_zero(extras.present_control_ci95)
    )
    sentences = (found.detail, _present_in_words(entry), WORDS_ALONE if words_alone else "")
    return replace(found, detail=" ".join(filter(None, sentences)), words_alone=words_alone)


def diagnose_family(entries: Sequence[Entry]) -> str:
    """Given every reader's results on one family: the label of the reader that got furthest."""
    scored = [entry for entry in entries if state(entry.results) in ("measured", "weak_judge")]
    labels = {diagnose(entry).label.replace(TEST_MISSED, READ) for entry in scored or entries}
    # That a reader cannot write the gold says nothing of the family, so it comes last.
    label = min(labels, key=lambda each: (each == CANNOT_WRITE, [*MEANINGS].index(each)))
    weak = STATES["weak_judge"]
    if weak in labels and label not in (READ, weak):
        return f"{label}; {weak} for some readers"
    return label


def widest_present(entries: Sequence[Entry]) -> Entry | None:
    """Of one family's results, that whose `present` was measured on the most cells."""
    tested = [entry for entry in entries if entry.results.numbers.extras.present is not None]
    return max(tested, key=lambda e: e.results.numbers.extras.cells_per_item or 0.0, default=None)


def _has_few_items(entry: Entry) -> bool:
    """If the gate kept too few, no other judge or readouts would give a score."""
    kept_few = entry.gate is not None and entry.gate.kept < MIN_ITEMS
    return kept_few or entry.results.numbers.extras.status == "not_measurable"


def why_no_present(entry: Entry) -> str:
    """Nothing if it was measured, or if the diagnosis itself says why it could not be."""
    extras, scorer = entry.results.numbers.extras, _scorer(entry.results)
    if extras.present is not None or _has_few_items(entry) or not scorer.has_gold:
        return ""
    return extras.present_reason.rstrip(".") or "these results are from a version without it"


def _present_in_words(entry: Entry) -> str:
    extras = entry.results.numbers.extras
    if extras.present is None:
        reason = why_no_present(entry)
        return f"Present was not measured: {reason}." if reason else ""
    control = estimate(extras.present_control, extras.present_control_ci95)
    return f"Present is {estimate(extras.present, extras.present_ci95)}, and its control {control}."


def _clears_zero(interval: Interval | None) -> bool:
    return side_of_zero(interval) > 0


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}." if text else ""


def _scorer(results: Results) -> type[Scorer]:
    """The published tool's results do not name their rule."""
    family = built_in().get(results.family)
    return scorers().get(results.config.rule or (family.rule.kind if family else ""), Scorer)


def _of_score(entry: Entry) -> Diagnosis:
    results, extras = entry.results, entry.results.numbers.extras
    if not _scorer(results).has_gold:
        return Diagnosis(NO_GOLD)
    name, score, interval = "net", extras.net, extras.net_ci95
    if score is None:
        name, score, interval = "value", results.value, results.numbers.ci95
    stated = f"Its {name} is {estimate(score, interval)}."
    if floors.cleared(results):
        unseen = extras.present is not None and not _clears_zero(extras.present_ci95)
        return Diagnosis(TEST_MISSED if unseen else READ, detail=stated)
    if not _clears_zero(interval or (score or 0.0, score or 0.0)):
        found = _cannot_write(entry) or _of_miss(entry)
        return replace(found, detail=f"{stated} {found.detail}".strip())
    if floor := floors.highest_reached(results):
        return Diagnosis(BELOW_FLOOR, spaced(floor.name), f"It has {floor.in_words}.")
    return Diagnosis(FLOORS_MISSING, "", f"{stated} Missing: {floors.describe_missing(results)}.")


def _cannot_write(entry: Entry) -> Diagnosis | None:
    scorer, config, coverage = _scorer(entry.results), entry.results.config, entry.coverage
    if scorer.binds_roles and config.readout_kind == "tokens":
        detail = "The gold is who did what to whom, and a bag of tokens has no order."
        return Diagnosis(CANNOT_WRITE, "no order", detail)
    # A judge that picks an option by its meaning can credit words that do not spell the gold.
    spelt_out = scorer.matches_words or config.rule == "number" or config.judge == "match"
    if spelt_out and coverage is not None and coverage < 0.5:
        detail = f"Its vocabulary holds the gold of {coverage:.0%} of the items."
        return Diagnosis(CANNOT_WRITE, f"covers {coverage:.0%}", detail)
    return None


def _of_miss(entry: Entry) -> Diagnosis:
    extras, config = entry.results.numbers.extras, entry.results.config
    brief, doubts = "", []
    unknown_tokens = config.readout_kind == "tokens" and entry.coverage is None
    if unknown_tokens and config.group == "basic_multi_token":
        brief = "vocabulary unknown"
        doubts.append("These golds span several tokens, and its vocabulary may not hold them.")
    if not config.gated:
        doubts.append("No gate shows that the model can do these items.")
    found = MISSED if _clears_zero(extras.present_ci95) else NOT_FOUND
    return Diagnosis(UNEXPLAINED if extras.present is None else found, brief, " ".join(doubts))


def _of_few_items(entry: Entry) -> Diagnosis:
    results, gate = entry.results, entry.gate
    reason = _sentence(results.numbers.extras.reason)
    if gate is None:
        return Diagnosis(TOO_FEW, detail=reason)
    kept, counts = f"kept {gate.kept}/{gate.tried}", _gate_in_words(gate)
    if gate.kept >= MIN_ITEMS:  # only some were given, or the rule could not score them
        return Diagnosis(TOO_FEW, f"only some of the {gate.kept} kept", f"{reason} {counts}")
    if gate.limit is not None and gate.kept >= gate.limit:
        return Diagnosis(TOO_FEW, f"--limit {gate.limit}", counts)
    can_do_a_rung = any(rung.tried >= _FEWEST_TRIES and rung.rate >= 0.5 for rung in gate.by_rung)
    if gate.tried < MIN_ITEMS or can_do_a_rung:
        where = f"the {gate.split} split" if gate.split else "the bank"
        return Diagnosis(TOO_FEW, kept, f"{counts} It needs more items than {where} gave it.")
    if gate.passed / gate.tried >= _LEAST_PASS_RATE:
        return Diagnosis(TOO_FEW, kept, f"{counts} Try more, with the full tier and both splits.")
    # A twin falls with its pair, which says nothing of why.
    of_items = sum(gate.dropped.get(reason, 0) for reason in _FAULTS_OF_ITEMS)
    of_model = sum(gate.dropped.values()) - of_items - gate.dropped.get("twin", 0)
    return Diagnosis(UNSUITED if of_items > of_model else CANNOT_DO, kept, counts)


def _gate_in_words(gate: GateCounts) -> str:
    passed = ", ".join(map(str, gate.by_rung)) or "no item"
    sentences = [f"The gate passed {passed}."]
    if gate.dropped:
        sentences.append(f"Of the rest, {gate.reasons}.")
    if untried := gate.candidates - gate.tried:
        sentences.append(f"{untried} more were not tried.")
    return " ".join(sentences)
