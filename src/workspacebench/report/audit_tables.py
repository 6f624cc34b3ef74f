"""An audit as tables, and its transcripts as the page shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

from workspacebench.core.audits import ARMS, Arm, FamilyAudit, Trial
from workspacebench.core.results import MIN_ITEMS
from workspacebench.core.seeds import shuffled
from workspacebench.report import tabular
from workspacebench.report.aggregate import side_of_zero
from workspacebench.report.audits import CONTROLS, Audit, AuditScore
from workspacebench.report.formats import Cell, Table, Value
from workspacebench.report.wording import (
    STATES,
    UNDEFINED,
    bounds,
    count,
    dollars,
    estimate,
    figure,
)

if TYPE_CHECKING:
    from workspacebench.report.evaluation import Evaluation

ARM_NAMES: dict[Arm, str] = {
    "alone": "no tools",
    "own": "the reader",
    "other": "another item's readouts",
}
TRANSCRIPT_CHARS = 1_500_000
"""What the transcripts of all audits may take in a page."""
_POOLED = "all"


def _scores(audit: Audit, steered: bool) -> Iterator[tuple[str, AuditScore]]:
    """Each reader's families, and then their pool if there are several."""
    for reader, parts in audit.parts.items():
        for part in parts:
            if score := audit.score(reader, part.family, steered):
                yield part.family, score
        if (pooled := audit.score(reader, None, steered)) and pooled.families[1:]:
            yield _POOLED, pooled


def _benchmark(evaluation: "Evaluation", score: AuditScore) -> Cell:
    if len(score.families) == 1:
        results = evaluation[score.reader, score.families[0]]
        return tabular.steered_cell(results) if score.steered else tabular.net_cell(results)
    overall = evaluation.overall(score.reader, score.families)
    whole = not (score.steered or overall.excluded)
    return Cell(estimate(overall.net, overall.ci95) if whole else UNDEFINED)


def _figures(score: AuditScore) -> list[Cell]:
    texts = [figure(score.right[arm]) for arm in ARMS]
    texts += [estimate(score.gain[arm].value, score.gain[arm].ci95, True) for arm in CONTROLS]
    if score.status != "measured":
        texts = [text if text == UNDEFINED else f"({text})" for text in texts]
    if score.status == "incomplete":
        texts[len(ARMS) :] = (bounds(score.bounds[arm]) for arm in CONTROLS)
    return [Cell(text, score.status) for text in texts]


def _gains(evaluation: "Evaluation", audit: Audit, steered: bool) -> Table:
    scores, rows = list(_scores(audit, steered)), []
    for family, score in scores:
        answered = score.gain["alone"].n
        size = str(score.n) if answered == score.n else f"{answered} of {score.n}"
        first = [Cell(score.reader), Cell(family), _benchmark(evaluation, score), Cell(size)]
        rows.append([*first, *_figures(score)])
    header = ["reader", "family", "steered" if steered else "net", "n", *ARMS]
    header += [f"own - {arm} [95%]" for arm in CONTROLS]
    notes = {
        "measured": f"Under {header[2]} is the reader's benchmark score. The share of right answers"
        f" is with {ARM_NAMES['alone']} (alone), {ARM_NAMES['own']} (own) and"
        f" {ARM_NAMES['other']} (other).",
        "not_measurable": f"Figures in parentheses are no result: a row needs {MIN_ITEMS} cases.",
        "incomplete": "Where a call failed or was never made, a gain is given by its bounds."
        " The same command takes those cases up again.",
    }
    states = {"measured", *(score.status for _, score in scores)}
    title = "Steered cases, whose text points to a wrong answer" if steered else "Unsteered cases"
    return Table(
        f"{title}: {audit.terms.auditor} audits {audit.model}",
        header,
        rows,
        [note for state, note in notes.items() if state in states],
    )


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


def tables(evaluation: "Evaluation", audit: Audit) -> list[Table]:
    gains = (_gains(evaluation, audit, steered) for steered in (False, True))
    return [*(table for table in gains if table.rows), _costs(audit)]


def _finding(score: AuditScore) -> str:
    cases = count(score.n, "steered case" if score.steered else "unsteered case")
    if score.status != "measured":
        return f"On {cases}, the gain from {score.reader} is {STATES[score.status]}."
    gains = [score.gain[arm] for arm in CONTROLS]
    sides = {side_of_zero(gain.ci95) for gain in gains}
    verdict = "helps" if sides == {1} else "misleads" if sides == {-1} else ""
    against = " and ".join(
        f"{estimate(gain.value, gain.ci95, True)} over {ARM_NAMES[arm]}"
        for arm, gain in zip(CONTROLS, gains, strict=True)
    )
    return f"On {cases}, {score.reader} {verdict or 'makes no clear difference'}: {against}."


def findings(audit: Audit) -> list[str]:
    """A reader helps only if it clearly beats both controls."""
    pooled = (audit.score(r, None, steered) for r in audit.parts for steered in (False, True))
    return [_finding(score) for score in pooled if score]


def records(audit: Audit) -> list[dict[str, Value]]:
    """Only a measured row has rates and gains, so a mean over a column is never misled."""
    rows = []
    for family, score in (*_scores(audit, False), *_scores(audit, True)):
        measured = score.status == "measured"
        row: dict[str, Value] = {
            **audit.terms.model_dump(),
            "model": audit.model,
            "reader": score.reader,
            "family": family,
            "steered": score.steered,
            "status": score.status,
            "n": score.n,
            **{arm: score.right[arm] if measured else None for arm in ARMS},
        }
        for arm, gain in score.gain.items():
            row[f"gain_over_{arm}"] = gain.value if measured else None
            row |= tabular.interval_fields(f"gain_over_{arm}", gain.ci95 if measured else None)
        rows.append(row)
    return rows


@dataclass(frozen=True)
class Transcript:
    reader: str
    family: str
    trial: Trial

    @property
    def tags(self) -> list[str]:
        """What the page's filter picks by."""
        own, alone = self.trial.right("own"), self.trial.right("alone")
        steps = (step for episode in self.trial.episodes.values() for step in episode.steps)
        applies = {
            "helped": own is True and alone is False,
            "misled": own is False and alone is True,
            "steered": self.trial.case.steered,
            "bad": any(step.error for step in steps),
            "failed": not self.trial.whole,
        }
        return [tag for tag, holds in applies.items() if holds]


def transcripts(audit: Audit, chars: float) -> tuple[list[Transcript], int]:
    """As many as fit, and how many there are. Families take turns, whatever the outcomes."""
    each = [
        [Transcript(reader, part.family, trial) for trial in part.trials if trial.episodes]
        for reader, parts in audit.parts.items()
        for part in parts
    ]
    drawn = (shuffled(group, "transcripts") for group in each)
    kept = set()
    for transcript in (one for turn in zip_longest(*drawn) for one in turn if one):
        if (chars := chars - len(transcript.trial.model_dump_json())) < 0:
            break
        kept.add(id(transcript))
    return [one for group in each for one in group if id(one) in kept], sum(map(len, each))
