"""The table of families by readers, in each of its views: net, value, steered and differences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from workspacebench.core.errors import InputError
from workspacebench.families.catalog import GROUPS
from workspacebench.report import caveats, floors
from workspacebench.report.aggregate import best_of
from workspacebench.report.result_set import ResultSet
from workspacebench.report.score_tables import overall_cell
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, Cell, Table
from workspacebench.report.wording import (
    STATES,
    UNDEFINED,
    State,
    bounds,
    count,
    figure,
    provisional,
    span,
    steering_state,
)

SINGLE_TOKEN = GROUPS[0]
_MAX_BASELINES = 12
"""The page holds differences from so many readers, since pairs grow as the square."""
_CAPTIONS = {
    "net": "Net: the family's rule with denied mentions left out, less the rate at which wrong "
    "answers of the same kind pass. A floor is the net of the best baseline. Each reader's mean is "
    "over its own measured families.",
    "value": "Value: the family's published rule, with nothing subtracted. A floor is the value of "
    "the best baseline.",
    "steered": "Steered: how often the reader follows an intermediate that was swapped inside the "
    f"model, with the text unchanged. {caveats.PUSH_DECODER}",
    "later": "Later: steered, at the tokens after the one where the swap was made. A reader can "
    f"follow there only if the model has carried the swap on. {caveats.PUSH_DECODER}",
}


@dataclass(frozen=True)
class Tile:
    """A cell as the page lays it out: a large figure, with up to two small lines under it."""

    text: str
    interval: str = ""
    remark: str = ""
    state: State = "measured"
    shade: float = 0.0
    """From -1 to 1."""
    caveats: Sequence[Caveat] = ()
    merit: float | None = None
    """The figure, signed so that more is better. None where it is no result."""
    best: bool = False

    @property
    def cell(self) -> Cell:
        content = f"{self.text} {self.interval}".strip()
        return Cell(content, self.state, self.caveats, self.remark, self.best)


@dataclass(frozen=True)
class View:
    name: str
    label: str
    caption: str
    rows: dict[str, list[Tile]]
    """By family, a tile for each reader."""
    totals: dict[str, list[Tile]] = field(default_factory=dict)
    """For `all` families and for the `single`-token subset, where the view has a mean."""

    @property
    def title(self) -> str:
        """The label of a view of differences is its baseline."""
        is_difference = self.name.startswith("difference")
        return f"Difference from {self.label}" if is_difference else self.name.capitalize()


def subsets(scores: ResultSet) -> dict[str, Sequence[str]]:
    """Those of the overall figure, and the single-token ones if there are those and others."""
    single = [name for name, group in scores.groups.items() if group == SINGLE_TOKEN]
    if 0 < len(single) < len(scores.families):
        return {"all": scores.overall_families, "single": single}
    return {"all": scores.overall_families}


def sizes(scores: ResultSet, family: str) -> tuple[Cell, Cell]:
    """A family's n and rung. Where readers differ, each distinct one."""
    entries = scores.family_entries(family)
    counts = dict.fromkeys(str(entry.results.n) for entry in entries)
    rungs = dict.fromkeys(entry.rung_label for entry in entries if entry.rungs)
    close = [caveat for entry in entries if rungs for caveat in caveats.close_choice(entry.gate)]
    return Cell(" / ".join(counts)), Cell(" / ".join(rungs), caveats=close)


def _unmeasured_tile(entry: Entry, net: bool) -> Tile:
    results, extras = entry.results, entry.results.numbers.extras
    known_bounds = extras.net_bounds if net else extras.bounds
    number = results.net if net else results.value
    tile = Tile(STATES[extras.status], state=extras.status)
    if extras.status == "incomplete" and known_bounds:
        return replace(tile, interval=bounds(known_bounds))
    if number is None and results.value is not None:
        return replace(tile, remark=f"value {provisional(results.value)}")
    return replace(tile, interval=provisional(number))


def _measured_tile(entry: Entry, net: bool) -> Tile:
    numbers, extras = entry.results.numbers, entry.results.numbers.extras
    number, interval = (extras.net, extras.net_ci95) if net else (numbers.value, numbers.ci95)
    if number is None:
        return Tile(UNDEFINED, remark=f"value {figure(numbers.value)}" if net else "")
    if not numbers.higher_is_better:
        return Tile(figure(number), span(interval), "lower is better", merit=-number)
    floor = floors.highest(entry.results, net)
    remark = f"floor {figure(floor.level)}" if floor else ""
    shade = number if abs(number) <= 1 else 0.0
    return Tile(figure(number), span(interval), remark, shade=shade, merit=number)


def _score_tile(entry: Entry, net: bool) -> Tile:
    measured = entry.results.numbers.extras.status == "measured"
    tile = _measured_tile(entry, net) if measured else _unmeasured_tile(entry, net)
    return replace(tile, caveats=caveats.of(entry))


def net_tile(entry: Entry) -> Tile:
    return _score_tile(entry, net=True)


def _steered_tile(entry: Entry) -> Tile:
    extras = entry.results.numbers.extras
    if extras.steered is None:
        status = steering_state(entry.results)
        return Tile(STATES[status], state=status)
    remark = f"later {figure(extras.steered_later.value)}, n {extras.n_steered}"
    if floor := extras.steering_floors.get("inverter", {}).get("steered"):
        remark += f", inverter {figure(floor.value)}"
    steered, interval = extras.steered, span(extras.steered_ci95)
    return Tile(figure(steered), interval, remark, shade=steered, merit=steered)


def _later_tile(entry: Entry) -> Tile:
    extras = entry.results.numbers.extras
    if extras.steered is None:
        return _steered_tile(entry)
    later = extras.steered_later
    remark = f"in all {figure(extras.steered)}, n {later.n}"
    if floor := extras.steering_floors.get("inverter", {}).get("after_push"):
        remark += f", inverter {figure(floor.value)}"
    shade = later.value or 0.0
    return Tile(figure(later.value), span(later.ci95), remark, shade=shade, merit=later.value)


def _mean_tiles(scores: ResultSet, families: Sequence[str]) -> list[Tile]:
    """For each reader. One can be best only among means over the same families."""
    means = {reader: scores.overall(reader, families) for reader in scores.readers}
    rivals = {
        score.reader: ranking.readers
        for ranking in scores.rankings(families)
        if all(means[each.reader].families == ranking.families for each in ranking.readers)
        for score in ranking.readers
    }
    tiles = []
    for reader, mean in means.items():
        cell = overall_cell(scores, mean, rivals.get(reader, ()))
        tile = Tile(figure(mean.net), span(mean.ci95), cell.remark, shade=mean.net or 0.0)
        tiles.append(replace(tile, caveats=cell.caveats, best=cell.best))
    return tiles


def _view(scores: ResultSet, name: str, tile_of: Callable[[Entry], Tile]) -> View:
    not_run = Tile(STATES["not_run"], state="not_run")
    rows = {}
    for family in scores.families:
        best = best_of(scores.family_entries(family), lambda entry: tile_of(entry).merit)
        entries = (scores.entry(reader, family) for reader in scores.readers)
        rows[family] = [replace(tile_of(e), best=e in best) if e else not_run for e in entries]
    return View(name, name, _CAPTIONS[name], rows)


def views(scores: ResultSet) -> list[View]:
    means = {name: _mean_tiles(scores, families) for name, families in subsets(scores).items()}
    return [
        replace(_view(scores, "net", net_tile), totals=means),
        _view(scores, "value", partial(_score_tile, net=False)),
        _view(scores, "steered", _steered_tile),
        *([_view(scores, "later", _later_tile)] if scores.steered else []),
    ]


def _difference_tile(
    scores: ResultSet, reader: str, baseline: str, families: Sequence[str]
) -> Tile:
    if reader == baseline:
        return Tile("baseline", state="not_run")
    try:
        gap = scores.compare(reader, baseline, families)
    except InputError:
        return Tile("no pair", state="not_run")
    over = count(len(gap.families), "family") if len(families) > 1 else f"n {gap.n}"
    shade = gap.net if gap.better else 0.0
    found = [c for pair in gap.pairs.values() for e in pair for c in caveats.void_verdicts(e)]
    return Tile(figure(gap.net, signed=True), span(gap.ci95), over, shade=shade, caveats=found)


def _difference_view(scores: ResultSet, name: str, baseline: str) -> View:
    def tiles(families: Sequence[str]) -> list[Tile]:
        return [_difference_tile(scores, reader, baseline, families) for reader in scores.readers]

    caption = (
        f"Each reader's net less that of {baseline}, on the same items. A cell is shaded where its "
        "interval leaves out 0 and p is at most .05, with no allowance for many comparisons."
    )
    rows = {family: tiles([family]) for family in scores.families}
    totals = {subset: tiles(families) for subset, families in subsets(scores).items()}
    return View(name, baseline, caption, rows, totals)


def differences(scores: ResultSet) -> Iterator[View]:
    """A view for each reader that the others can be compared with."""
    if len(scores.readers) > 1:
        for place, baseline in enumerate(scores.readers[:_MAX_BASELINES]):
            yield _difference_view(scores, f"difference-{place}", baseline)


def as_table(scores: ResultSet, view: View) -> Table:
    rows = [
        [Cell(family), *sizes(scores, family), *(tile.cell for tile in tiles)]
        for family, tiles in view.rows.items()
    ]
    for subset, tiles in view.totals.items():
        label = "mean" if subset == "all" else "mean, single-token subset"
        rows.append([Cell(label), Cell(""), Cell(""), *(tile.cell for tile in tiles)])
    header = ["family", "n", "rung", *scores.readers]
    remarks = [view.caption, caveats.source(scores.entries)]
    return Table(f"{view.title}, with 95% intervals", header, rows, remarks, len(view.totals))


def within(view: View, subset: str, families: Sequence[str]) -> View:
    """The view as the page shows it when one of `subsets` is chosen."""
    rows = view.rows if subset == "all" else {family: view.rows[family] for family in families}
    totals = {name: tiles for name, tiles in view.totals.items() if name == subset}
    return replace(view, rows=rows, totals=totals)
