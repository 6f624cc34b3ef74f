"""The published findings, tested on one model's summary. Every sentence follows from its figures.

Only the reference run's finished readers are tested, and no added reader or `-sft` checkpoint.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.results.summary import Summary
from workspacebench import stats
from workspacebench.core.results import Results
from workspacebench.report import floors
from workspacebench.report.aggregate import (
    exclusion,
    hallucination_rates,
    is_hallucination,
    side_of_zero,
)
from workspacebench.report.comparison import ALPHA, Comparison
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.wording import KINDS, count, estimate, figure, listing, p_equals, state

Verdict = Literal["holds", "does not hold at this size", "is undecided"]
ORDER = ("role_bound_association", "relational_multihop")
COMPOUND = (
    *("basic_readout_mt", "multihop_mt", "multilingual_mt", "typo_mt"),
    *("multilingual_multihop", "multilingual_typo", "conjunctive_association"),
)
LENS = "jlens"
MARGIN = 0.25
"""A claim of a lead does not hold once every interval rules out a lead of this much."""


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str
    results: Sequence[Entry]
    """Those that the verdict rests on, with their own status."""

    @property
    def weak(self) -> bool:
        return any(state(entry.results) == "weak_judge" for entry in self.results)

    @property
    def label(self) -> str:
        if self.weak:
            return f"no result, as the judge is weak; by that judge it {self.verdict}"
        return f"it {self.verdict}"


def _tested(summary: Summary) -> list[str]:
    readers = summary.header.readers
    return [name for name, about in readers.items() if not (about.added or name.endswith("-sft"))]


def writes_phrases(summary: Summary, reader: str) -> bool:
    return summary.scores.kind(reader) == KINDS["samples"]


def _gaps(
    scores: ResultSet, readers: Iterable[str], rival: str, families: Sequence[str]
) -> dict[str, Comparison]:
    """By reader: its difference from `rival`, on those of `families` that both measured."""
    gaps = {}
    for reader in readers:
        shared = [
            family
            for family in families
            if not any(exclusion(scores.entry(each, family)) for each in (reader, rival))
        ]
        if shared:
            gaps[reader] = scores.compare(reader, rival, shared)
    return gaps


def lead(
    summary: Summary, readers: Sequence[str], rival: str, families: Sequence[str]
) -> Finding | None:
    """Whether any of `readers` beats `rival`, with Holm's correction. None if none was tested.

    A weak judge's families are used only where there are no others. A reader whose own net does
    not clear 0 beats no one.
    """
    scores = summary.scores
    if not (gaps := _gaps(scores, readers, rival, families)):
        scores = summary.unofficial
        gaps = _gaps(scores, readers, rival, families)
    if not gaps:
        return None
    p_holm = dict(zip(gaps, stats.holm([gap.p for gap in gaps.values()]), strict=True))
    nets = {reader: scores.overall(reader, gap.families) for reader, gap in gaps.items()}
    ahead = [r for r, gap in gaps.items() if min(map(side_of_zero, (gap.ci95, nets[r].ci95))) > 0]
    winners = [reader for reader in ahead if p_holm[reader] <= ALPHA]
    ruled_out = not ahead and all(gap.ci95 and gap.ci95[1] < MARGIN for gap in gaps.values())
    best = max(winners or gaps, key=lambda reader: gaps[reader].net)
    gap, net, theirs = gaps[best], nets[best], scores.overall(rival, gaps[best].families)
    several = len(gaps) > 1
    on = listing(gap.families) if len(gap.families) <= 2 else count(len(gap.families), "family")
    evidence = (
        f"{best}{f', the best of {len(gaps)} readers,' * several} nets"
        f" {estimate(net.net, net.ci95)} on {on}, and {rival} {figure(theirs.net)}. The paired"
        f" difference is {gap.text} ({'Holm-corrected ' * several}{p_equals(p_holm[best])})."
    )
    used = [summary.scores.entry(r, f) for r, each in gaps.items() for f in each.families]
    if winners:
        cleared = sum(bool(floors.cleared(entry.results)) for entry in scores.entries_of(net))
        evidence += f" {best} clears its floors on {cleared} of the {len(gap.families)}."
        if others := [reader for reader in winners if reader != best]:
            evidence += f" It holds for {listing(others)} too."
    elif side_of_zero(net.ci95) <= 0 and side_of_zero(theirs.ci95) <= 0:
        evidence += " Neither clears 0."
    wider = _gaps(summary.unofficial, [best], rival, families)[best]
    if more := len(wider.families) - len(gap.families):
        evidence += f" A weak judge keeps out {count(more, 'family')}; over all, the difference is"
        evidence += f" ({wider.text})."
    return Finding(_verdict(bool(winners), ruled_out), evidence, [e for e in used if e])


def _verdict(shown: bool, ruled_out: bool) -> Verdict:
    if shown:
        return "holds"
    return "does not hold at this size" if ruled_out else "is undecided"


def beats_the_lens(summary: Summary, families: Sequence[str]) -> Finding | None:
    readers = [reader for reader in _tested(summary) if writes_phrases(summary, reader)]
    return lead(summary, readers, LENS, families)


def nla_surfaces_more(summary: Summary) -> Finding | None:
    return lead(summary, ["nla"], LENS, summary.scores.overall_families)


def _rate_gaps(a: Results, b: Results) -> list[stats.Observation]:
    """Of two hallucination rates, item by item, where both readers assert something."""
    theirs = {row.id: row.value for row in b.rows if row.value is not None}
    return [
        stats.Observation(row.cluster or row.id, row.value - theirs[row.id])
        for row in a.rows
        if row.value is not None and row.id in theirs
    ]


def nla_hallucinates_most(summary: Summary) -> Finding | None:
    """It must be above every rival, which needs no correction, and falls to any one, which does."""
    rates = hallucination_rates(summary.scores.entries, _tested(summary))
    rated = {
        e.reader: e for e in summary.scores.entries if is_hallucination(e) and e.reader in rates
    }
    if "nla" not in rated:
        return None
    nla = rated.pop("nla")
    paired = {r: own for r, e in rated.items() if (own := _rate_gaps(nla.results, e.results))}
    if not paired:
        return None
    gaps = {reader: stats.estimate(each, (-1.0, 1.0)) for reader, each in paired.items()}
    p = [stats.paired_p([each]) for each in paired.values()]
    sides = [side_of_zero(gap.ci95) for gap in gaps.values()]
    above = [side > 0 and raw <= ALPHA for side, raw in zip(sides, p, strict=True)]
    p_holm = dict(zip(gaps, stats.holm(p), strict=True))
    below = [r for r, side in zip(gaps, sides, strict=True) if side < 0 and p_holm[r] <= ALPHA]
    top = max(gaps, key=lambda reader: rates[reader].value or 0.0)
    evidence = (
        f"Its rate is {estimate(rates['nla'].value, rates['nla'].ci95)}, clearly above that of"
        f" {sum(above)} of {count(len(gaps), 'other reader')}. The highest of them is {top}, at"
        f" {figure(rates[top].value)}, and the paired difference is"
        f" {estimate(gaps[top].value, gaps[top].ci95, signed=True)}"
        f" (Holm-corrected {p_equals(p_holm[top])})."
    )
    if below:
        evidence += f" It is clearly below {listing(below)}."
    return Finding(_verdict(all(above), bool(below)), evidence, [nla, *rated.values()])
