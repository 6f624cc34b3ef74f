"""Steering as a stage of a run: find the swaps, read them, and add the figures to the results."""

from collections.abc import Mapping

from workspacebench.core.family import Bank
from workspacebench.core.runs import GatedFamily
from workspacebench.core.seeds import digest
from workspacebench.judges.opening import Judges
from workspacebench.pipeline import plan
from workspacebench.pipeline.run import Run
from workspacebench.pipeline.settings import Selection
from workspacebench.readers.base import Opened
from workspacebench.readers.checkpoints import save_tensors
from workspacebench.steering import scoring
from workspacebench.steering.arms import load_pushes
from workspacebench.steering.cases import (
    FLOORS,
    Cell,
    Steered,
    SteeringFolder,
    is_current,
    read_cases,
    write_cases,
)
from workspacebench.steering.finding import Search, find
from workspacebench.steering.reading import Reading, cheat_readings, read_all
from workspacebench.steering.sets import sets_for
from workspacebench.store.runs import read_results, write_results

_QUICK_CLUES = 32
"""More than the tier's items, as a reader of few layers has no cell in some of them."""
_STALE = "the swaps were not read with this reader and these settings; run it with --steer"


def _cells(
    steered: Steered, opened: Opened, selection: Selection, depth: int
) -> dict[str, list[Cell]]:
    """The verified ones among those that the run's plan gives this reader."""
    gated = GatedFamily(family=steered.family, depth=depth)
    layers = plan.grid_for(gated, selection, opened.prose, opened.layers).layers
    cells = {case.id: case.cells_at(layers) for case in steered.kept}
    for case in steered.kept if _is_sparing(opened, selection) else ():
        ends = (case.positions[0], case.positions[-1])
        cells[case.id] = [cell for cell in cells[case.id] if cell[1] in ends]
    return cells


def _is_sparing(opened: Opened, selection: Selection) -> bool:
    return opened.prose and selection.tier == "quick"


def _reader_key(steered: Steered, settings: Mapping[str, str]) -> str:
    return digest(steered.key, dict(settings))


class Steering:
    """The caller has begun the run, and opened its readers."""

    def __init__(self, run: Run) -> None:
        self.run, self.folder = run, SteeringFolder(run.folder)

    def _search(self, bank: Bank) -> Search:
        chosen = self.run.selection
        sets = tuple(each for each in sets_for(bank) if chosen.rung in (None, each.rung))
        layers = plan.layers_for(bank.family, self.run.subject.depth, chosen.layers)
        caps = [chosen.limit, _QUICK_CLUES if chosen.tier == "quick" else None]
        return Search(bank.family, sets, layers, chosen.seed, min(filter(None, caps), default=None))

    def _current(self, search: Search) -> Steered | None:
        path = self.folder.cases(search.family.name)
        steered = read_cases(path) if path.exists() else None
        fresh = steered and steered.key == search.key(self.run.subject.fingerprint)
        return steered if fresh else None

    def _found(self, search: Search) -> Steered:
        name = search.family.name
        if (steered := self._current(search)) and self.folder.pushes(name).exists():
            return steered
        steered, vectors = find(self.run.passes, search)
        # Without its cases the rest counts for nothing, so they go first and come back last.
        for path in (self.folder.cases(name), *self.folder.inner.path.glob(f"*/*/{name}.jsonl")):
            path.unlink(missing_ok=True)
        save_tensors(self.folder.pushes(name), vectors)
        write_cases(self.folder.cases(name), steered)
        return steered

    def _reading(self, steered: Steered, opened: Opened) -> Reading:
        return Reading(
            lambda _: opened,
            _cells(steered, opened, self.run.selection, self.run.subject.depth),
            self.folder.inner.readouts(opened.name, steered.family.name),
            _reader_key(steered, opened.settings),
            alone=not _is_sparing(opened, self.run.selection),
        )

    def read(self) -> None:
        run = self.run
        for search in map(self._search, run.banks):
            if search.sets:
                steered = self._found(search)
                readings = [self._reading(steered, opened) for opened in run.readers]
                floors = FLOORS if run.settings.judging.floors else ()
                readings += cheat_readings(run.passes, self.folder, steered, floors)
                read_all(run.passes, steered, load_pushes(self.folder, steered), readings)

    def score(self, judges: Judges) -> None:
        """With or without --steer: figures that still hold are kept, and others withdrawn."""
        for bank in self.run.banks:
            name = bank.family.name
            if self.folder.cases(name).exists():
                self._score(name, self._current(self._search(bank)), judges)
            elif self.run.settings.steer and sets_for(bank):
                reason = f"no clue set is at rung {self.run.selection.rung}"
                for opened in self.run.readers:
                    self._record(opened.name, name, scoring.Standing(reason=reason))

    def _score(self, family: str, steered: Steered | None, judges: Judges) -> None:
        judged = {opened.name for opened in self.run.readers}
        floors = scoring.floor_sheets(self.folder, steered) if steered else {}
        for reader, settings in self.run.info.readers.items():
            path = self.folder.inner.readouts(reader, family)
            if steered is None and reader not in judged:
                continue  # its results and the swaps are both of an earlier run
            if steered is None or not is_current(path, _reader_key(steered, settings)):
                self._record(reader, family, scoring.Standing(reason=_STALE))
            elif reader in judged:
                judge = judges.for_group(steered.family.group)
                standing = scoring.score(steered, scoring.read_sheet(path), judge, floors)
                self._record(reader, family, standing)

    def _record(self, reader: str, family: str, standing: scoring.Standing) -> None:
        if (path := self.run.folder.results(reader, family)).exists():
            write_results(path, standing.added_to(read_results(path)))
