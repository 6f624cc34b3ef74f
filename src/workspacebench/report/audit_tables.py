"""An audit as tables and findings."""

from collections.abc import Iterator, Sequence

from workspacebench.core.audits import ARMS, Arm, FamilyAudit
from workspacebench.core.results import MIN_ITEMS, Status
from workspacebench.report.aggregate import side_of_zero
from workspacebench.report.audits import CONTROLS, Audit, AuditScore
from workspacebench.report.caveats import source
from workspacebench.report.result_set import ResultSet
from workspacebench.report.score_tables import net_cell, overall_cell
from workspacebench.report.steering_table import steered_cell
from workspacebench.report.table import Caveat, Cell, Table
from workspacebench.report.wording import (
    STATES,
    UNDEFINED,
    bounds,
    count,
    dollars,
    estimate,
    figure,
)

ARM_NAMES: dict[Arm, str] = {
    "alone": "no tools",
    "own": "the reader",
    "other": "another item's readouts",
}
_STATES: dict[Status, str] = {
    "not_measurable": f"Figures in parentheses are no result: a row needs {MIN_ITEMS} cases.",
    "incomplete": "Where a call failed or was never made, a gain is given by its bounds."
    " The same command takes those cases up again.",
}
_POOLED = "all"


def scores_by_family(audit: Audit, steered: bool) -> Iterator[tuple[str, AuditScore]]:
    """Each reader's families, and then their pool if there are several."""
    for reader, parts in audit.parts.items():
        for part in parts:
            if score := audit.score(reader, part.family, steered):
                yield part.family, score
        if (pooled := audit.score(reader, None, steered)) and len(pooled.families) > 1:
            yield _POOLED, pooled


def score_caveats(score: AuditScore) -> list[Caveat]:
    return [Caveat("", _STATES[score.status])] if score.status in _STATES else []


def _benchmark_cell(scores: ResultSet, score: AuditScore) -> Cell:
    """The reader's benchmark score on the same families."""
    if len(score.families) == 1:
        if score.steered:
            return steered_cell(scores[score.reader, score.families[0]])
        return net_cell(scores.entry(score.reader, score.families[0]))
    overall = scores.overall(score.reader, score.families)
    if score.steered or overall.excluded:
        return Cell(UNDEFINED)
    return overall_cell(scores, overall)


def _figure_cells(score: AuditScore) -> list[Cell]:
    """The share of right answers in each arm, and then the gain over each control."""

    def shown(text: str) -> str:
        return text if score.status == "measured" or text == UNDEFINED else f"({text})"

    texts = [shown(figure(score.right[arm])) for arm in ARMS]
    for arm in CONTROLS:
        gain = score.gain[arm]
        if score.status == "incomplete":
            texts.append(bounds(score.bounds[arm]))
        else:
            texts.append(shown(estimate(gain.value, gain.ci95, signed=True)))
    return [Cell(text, score.status, score_caveats(score)) for text in texts]


def _gains(scores: ResultSet, audit: Audit, steered: bool) -> Table:
    rows = []
    for family, score in scores_by_family(audit, steered):
        answered = score.gain["alone"].n
        size = str(score.n) if answered == score.n else f"{answered} of {score.n}"
        first = [Cell(score.reader), Cell(family), _benchmark_cell(scores, score), Cell(size)]
        rows.append([*first, *_figure_cells(score)])
    benchmark = "steered" if steered else "net"
    header = ["reader", "family", benchmark, "n", *ARMS]
    header += [f"own - {arm} [95%]" for arm in CONTROLS]
    remark = (
        f"Under {benchmark} is the reader's benchmark score. The share of right answers is with"
        f" {ARM_NAMES['alone']} (alone), {ARM_NAMES['own']} (own) and {ARM_NAMES['other']} (other)."
    )
    cases = "Steered cases, whose text points to a wrong answer" if steered else "Unsteered cases"
    remarks = [remark, source([e for e in scores.entries if e.reader in audit.parts])]
    return Table(f"{cases}: {audit.terms.auditor} audits {audit.model}", header, rows, remarks)


def _paid(parts: Sequence[FamilyAudit]) -> str:
    if not all(part.priced for part in parts):
        return "no price known"
    return dollars(sum(part.spend_usd for part in parts))


def _costs(audit: Audit) -> Table:
    rows = []
    for reader, parts in audit.parts.items():
        episodes = [e for part in parts for trial in part.trials for e in trial.episodes.values()]
        steps = [step for episode in episodes for step in episode.steps]
        counts = (
            sum(episode.turns for episode in episodes),
            len(steps),
            sum(bool(step.error) for step in steps),
            sum(step.cells for step in steps),
            sum(episode.budget_spent for episode in episodes),
            sum(episode.answer is None for episode in episodes),
            round(sum(part.seconds for part in parts)),
        )
        rows.append([Cell(reader), *(Cell(f"{n:,}") for n in counts), Cell(_paid(parts))])
    header = ["reader", "turns", "tool calls", "bad calls", "cells read", "budget spent"]
    title = f"Cost, over all three arms, with {count(audit.terms.calls, 'tool call')} a case"
    note = "A request that is repeated, in another arm or for another reader, is paid for once."
    return Table(title, [*header, "failed", "seconds", "paid"], rows, [note])


def tables(scores: ResultSet, audit: Audit) -> list[Table]:
    gains = (_gains(scores, audit, steered) for steered in (False, True))
    return [*(table for table in gains if table.rows), _costs(audit)]


def finding(score: AuditScore) -> str:
    cases = count(score.n, "steered case" if score.steered else "unsteered case")
    if score.status != "measured":
        return f"On {cases}, the gain from {score.reader} is {STATES[score.status]}."
    gains = [score.gain[arm] for arm in CONTROLS]
    sides = {side_of_zero(gain.ci95) for gain in gains}
    verdict = "makes no clear difference"
    if sides == {1}:
        verdict = "helps"
    elif sides == {-1}:
        verdict = "misleads"
    against = " and ".join(
        f"{estimate(gain.value, gain.ci95, signed=True)} over {ARM_NAMES[arm]}"
        for arm, gain in zip(CONTROLS, gains, strict=True)
    )
    return f"On {cases}, {score.reader} {verdict}: {against}."


def findings(audit: Audit) -> list[str]:
    """A reader helps only if it clearly beats both controls."""
    pooled = (audit.score(r, None, steered) for r in audit.parts for steered in (False, True))
    return [finding(score) for score in pooled if score]
