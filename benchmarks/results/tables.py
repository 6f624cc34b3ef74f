"""The tables of the results page."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from benchmarks.results.findings import Finding, writes_phrases
from benchmarks.results.summary import ReaderInfo, Summary, common
from workspacebench.core.items import TOP_RUNG
from workspacebench.core.results import MIN_ITEMS, Estimate
from workspacebench.families.catalog import INTROSPECTION, built_in
from workspacebench.report import caveats, floors
from workspacebench.report.aggregate import Ranking, is_hallucination, mean_interval, side_of_zero
from workspacebench.report.diagnosis import NO_GOLD, READ, diagnose_family, widest_present
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Cell, Table
from workspacebench.report.wording import (
    STATES,
    UNDEFINED,
    count,
    estimate,
    listing,
    spaced,
    state,
    steering_state,
)

_NOT_RUN = Cell(STATES["not_run"], "not_run")
_STEERED = "multihop"


def ranking(summary: Summary) -> Ranking | None:
    readers, families = summary.ranked, summary.ranked_on
    if not readers:
        return None
    means = [summary.scores.overall(reader, families) for reader in readers]
    means.sort(key=lambda mean: -(mean.net or 0.0))
    judge = summary.scores.entries_of(means[0])[0].judge
    return Ranking(summary.header.model, judge, tuple(families), tuple(means))


def _is_weak(entries: Sequence[Entry | None]) -> bool:
    return any(entry and state(entry.results) == "weak_judge" for entry in entries)


def _judged(text: str, entries: Sequence[Entry | None]) -> str:
    """In parentheses if it rests on a weak judge."""
    return f"({text})" if _is_weak(entries) else text


def _minutes(about: ReaderInfo) -> str:
    if about.minutes is None:
        return "not known"
    minutes = "under 1" if 0 < about.minutes < 0.5 else f"{about.minutes:.0f}"
    return f"{minutes}, after resuming" if about.resumed else minutes


def _clears(scores: ResultSet, reader: str) -> str:
    own = [
        entry.results
        for entry in scores.entries
        if entry.reader == reader and state(entry.results) == "measured"
        if entry.results.numbers.higher_is_better
    ]
    return f"{sum(bool(floors.cleared(results)) for results in own)} of {len(own)}"


def leaderboard(summary: Summary, ranked: Ranking) -> Table:
    """A second mean takes in the families that a weak judge alone keeps out of the first."""
    scores, readers = summary.scores, [mean.reader for mean in ranked.readers]
    wider = common(summary.unofficial, readers)
    more = [family for family in wider if family not in ranked.families]
    rows = []
    for reader in dict.fromkeys([*readers, *scores.readers]):
        about = summary.header.readers[reader]
        row = {"reader": Cell(reader, remark="(added)" if about.added else "")}
        for families in [ranked.families, wider][: 2 if more else 1]:
            cell = Cell("not ranked", "not_run")
            if reader in readers:
                mean = summary.unofficial.overall(reader, families)
                entries = scores.entries_of(mean)
                text = _judged(estimate(mean.net, mean.ci95), entries)
                cell = Cell(text, caveats=caveats.of_mean(entries))
            row[f"net on {count(len(families), 'family')}"] = cell
        row["clears floors"] = Cell(_clears(scores, reader))
        row["minutes of training"] = Cell(_minutes(about))
        rows.append(row)
    basis = f"Ranked on the families that all of them measured: {listing(ranked.families)}."
    if more:
        basis += f" The second mean adds {listing(more)}, where the judge is weak for some."
    return Table.from_rows("Leaderboard", rows, [basis])


def _gain(entries: Sequence[Entry], floor: str) -> Cell:
    """The mean over the families in which that floor counts."""
    gains = [
        entry.results.numbers.extras.gain_over.get(floor, Estimate())
        for entry in entries
        if floor not in entry.results.numbers.extras.uncounted_floors
    ]
    known = [(gain.value, gain.ci95) for gain in gains if gain.value is not None]
    if not gains or len(known) < len(gains):
        return Cell(UNDEFINED)
    return Cell(estimate(fmean(value for value, _ in known), mean_interval(known), signed=True))


def _score(entry: Entry | None) -> Cell:
    """Its net, or the rate of a family that has none."""
    if entry is None:
        return _NOT_RUN
    numbers = entry.results.numbers
    if numbers.extras.status not in ("measured", "weak_judge"):
        return Cell(STATES[numbers.extras.status], numbers.extras.status)
    text = estimate(numbers.extras.net, numbers.extras.net_ci95)
    if numbers.extras.net is None:
        text = estimate(numbers.value, numbers.ci95)
    return Cell(_judged(text, [entry]) + "†" * bool(caveats.not_cleared(entry)))


def _steered(entry: Entry | None) -> Cell:
    status = steering_state(entry.results if entry else None)
    if entry is None or status != "measured":
        return Cell(STATES[status], status)
    extras = entry.results.numbers.extras
    return Cell(_judged(estimate(extras.steered, extras.steered_ci95), [entry]))


def _mean(numbers: Sequence[float | None], spec: str) -> Cell:
    known = [number for number in numbers if number is not None]
    return Cell(format(fmean(known), spec) if known else UNDEFINED)


def phrases(summary: Summary) -> Table | None:
    """Whether each reader of phrases does more than recover or continue the text."""
    scores, rows = summary.scores, []
    for reader in (each for each in scores.readers if writes_phrases(summary, each)):
        families = summary.ranked_on if reader in summary.ranked else []
        entries = scores.entries_of(scores.overall(reader, families))
        extras = [entry.results.numbers.extras for entry in entries]
        gains = {f"over {spaced(name)}": _gain(entries, name) for name in floors.TEXT_FLOORS}
        rows.append(
            {"reader": Cell(reader), **gains}
            | {
                "introspection": _score(scores.entry(reader, INTROSPECTION)),
                "steered": _steered(scores.entry(reader, _STEERED)),
                "hallucination": _score(scores.entry(reader, "hallucination")),
                "words": _mean([each.words_per_cell for each in extras], ".1f"),
                "distinct": _mean([each.distinct_share for each in extras], ".0%"),
            }
        )
    remark = (
        "Paired gains over two floors, words a readout and the share of distinct readouts are means"
        f" over the ranked families, less any where that floor does not count. Steered is on"
        f" {_STEERED}. Less hallucination is better."
    )
    return Table.from_rows("Phrase readers", rows, [remark]) if rows else None


def diagnoses(summary: Summary) -> Table | None:
    """A family with too few items has its yield."""
    by_label: dict[str, list[str]] = defaultdict(list)
    for family in summary.scores.families:
        entries = summary.scores.family_entries(family)
        label, gate = diagnose_family(entries), entries[0].gate
        if label not in (READ, NO_GOLD):
            few = gate and gate.kept < MIN_ITEMS
            by_label[label].append(f"{family} {gate.kept}/{gate.tried}" if gate and few else family)
    rows = [[Cell(label), Cell(", ".join(names))] for label, names in sorted(by_label.items())]
    header = ["diagnosis", f"families, with items kept/tried where under {MIN_ITEMS} were kept"]
    return Table("Where no reader clears every floor", header, rows) if rows else None


def judge_errors(findings: Sequence[Finding]) -> Table | None:
    """For each rule that these findings rest on."""
    rows: dict[tuple[str, ...], None] = {}
    for entry in (entry for finding in findings for entry in finding.results):
        figures = [UNDEFINED, UNDEFINED, "not measured"]
        if error := entry.results.numbers.extras.judge_error:
            rates = [f"{error.false_pass:.0%}", f"{error.false_fail:.0%}"]
            # Under hallucination, to pass is to be found false.
            figures = [*(reversed(rates) if is_hallucination(entry) else rates), error.measured_on]
        rows[entry.judge, entry.results.config.rule, *figures] = None
    header = ["judge", "rule", "wrong readouts accepted", "right ones rejected", "measured on"]
    cells = [[Cell(text) for text in row] for row in rows]
    return Table("The judge that decided, and its error", header, cells) if rows else None


def _has_present(entries: Sequence[Entry]) -> bool:
    entry = widest_present(entries)
    return entry is not None and side_of_zero(entry.results.numbers.extras.present_ci95) > 0


def _beats_its_control(entries: Sequence[Entry]) -> bool:
    entry = widest_present(entries)
    return entry is not None and side_of_zero(entry.results.numbers.extras.present_gain_ci95) > 0


def _families_where(summary: Summary, holds: Callable[[Sequence[Entry]], bool]) -> set[str]:
    return {f for f in _published() if holds(summary.scores.family_entries(f))}


def _published() -> list[str]:
    return [family for family in built_in() if family != INTROSPECTION]


def coverage(summaries: Mapping[str, Summary]) -> Table:
    def measured(entries: Sequence[Entry]) -> bool:
        return any(state(entry.results) == "measured" for entry in entries)

    def scored(entries: Sequence[Entry]) -> bool:
        return measured(entries) or _is_weak(entries)

    def is_standard(entries: Sequence[Entry]) -> bool:
        return scored(entries) and any(entry.rungs == (TOP_RUNG,) for entry in entries)

    tests: dict[str, Callable[[Sequence[Entry]], bool]] = {
        f"scored on {MIN_ITEMS} or more items": scored,
        "scored by a judge that is not weak": measured,
        "scored on the standard rung alone": is_standard,
        "present clears 0": _has_present,
        "present is clearly above its control": _beats_its_control,
        "some reader clears every floor": lambda each: any(floors.cleared(e.results) for e in each),
    }
    rows = []
    for name, holds in tests.items():
        found = {size: _families_where(summary, holds) for size, summary in summaries.items()}
        if len(found) > 1:
            found["any model"] = set().union(*found.values())
        rows.append({"families": Cell(name)} | {k: Cell(len(v)) for k, v in found.items()})
    remark = "A model that fails the standard rung gets easier items, as each family's page says."
    return Table.from_rows(f"Of the {len(_published())} published families", rows, [remark])
