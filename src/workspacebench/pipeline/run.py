"""A run, stage by stage. Each stage skips what the folder already holds from the same settings."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from statistics import fmean
from typing import Any

from workspacebench.compat.plan_rows import PlanRow, rows_on_model
from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.progress import watched_by
from workspacebench.core.results import MIN_ITEMS
from workspacebench.core.runs import Decision, GatedFamily, RunInfo
from workspacebench.core.seeds import digest
from workspacebench.pipeline import frozen_gates, plan, repeating, resuming, tiers
from workspacebench.pipeline.capture import gated_samples
from workspacebench.pipeline.floors import floors, floors_for
from workspacebench.pipeline.floors.base import ModelFloor, ModelInputs
from workspacebench.pipeline.gate import Gatekeeper, decide_together
from workspacebench.pipeline.presence.job import presence_job
from workspacebench.pipeline.reading import (
    Job,
    Part,
    ReaderJob,
    grid_job,
    in_parts,
    pooled,
    ranking_job,
    read_parts,
    run_jobs,
)
from workspacebench.pipeline.score_run import REFERENCE
from workspacebench.pipeline.settings import RunSettings
from workspacebench.readers.base import LoadedReader, ReaderSettings, require_layers
from workspacebench.readers.catalog import READERS
from workspacebench.readers.coverage import can_write
from workspacebench.readers.labels import ReaderSpec, check_case, labelled
from workspacebench.readers.opening import open_reader
from workspacebench.readers.ranking import can_rank
from workspacebench.scoring.gold import GoldScorer
from workspacebench.scoring.scorers import scorer_for
from workspacebench.store.runs import RunFolder, read_gate, read_gate_header, write_gate
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Runner

logger = logging.getLogger(__name__)
_OUTPUTS = ("gate", "readouts", "floors", "presence", "scores", "steering", "audits")
_SECONDS_BETWEEN_SAVES = 5


def reader_settings(banks: Sequence[Bank], depth: int, settings: RunSettings) -> ReaderSettings:
    """A reader is opened once, for the layers of all the families."""
    chosen, fitting = settings.selection, settings.fitting
    layers = {at for bank in banks for at in plan.layers_for(bank.family, depth, chosen.layers)}
    return ReaderSettings(
        tuple(sorted(layers)), chosen.seed, fitting.corpus, fitting.minutes, fitting.options
    )


class Run:
    """The stages that need the model: `begin`, `open_readers`, `gate` and `read`, in that order.

    The caller holds the folder's lock.
    """

    def __init__(
        self, subject: Subject, banks: Sequence[Bank], settings: RunSettings, folder: RunFolder
    ) -> None:
        self.subject, self.settings, self.folder = subject, settings, folder
        self.banks = plan.banks_on(subject.name, banks)
        self.selection = settings.selection
        self.model_source = subject.name
        """What `--model` is in the recorded command."""
        self.runner = Runner(subject)
        self.gated: list[GatedFamily] = []
        self.readers: list[LoadedReader] = []
        self.info = RunInfo()
        self.workers = workers.current()

    def begin(self, overwrite: bool) -> None:
        """Refuses a folder that holds another model's run, or other items, before any work."""
        if self.workers.first:
            self._begin(overwrite)
        self.info, self.banks = self.workers.sent((self.info, self.banks))
        if not self.folder.info.exists():
            raise InputError(f"{self.folder.path}: every node must see this folder")
        self._agree(self.subject.fingerprint, "the workers loaded different weights or dtypes")

    def _begin(self, overwrite: bool) -> None:
        folder, subject = self.folder, self.subject
        if overwrite and folder.info.exists():
            if any(bank.earlier and bank.earlier.run.samefile(folder.path) for bank in self.banks):
                raise InputError(f"{folder.path} holds the items; --overwrite would delete them")
            for name in _OUTPUTS:
                shutil.rmtree(folder.path / name, ignore_errors=True)
            folder.info.unlink()
        new = RunInfo(floors=tuple(floor.name for floor in floors()))
        self.info = earlier = folder.read_info() if folder.info.exists() else new
        if difference := resuming.model_difference(folder, earlier, subject):
            raise resuming.other_model(folder, earlier, difference, resuming.ELSEWHERE)
        current = self.banks
        self.banks = resuming.banks_in(folder, earlier, current, self.settings)
        versions = {bank.family.name: bank.version for bank in current}
        if len(self.banks) < len(current):
            logger.info("%s has no introspection; --families introspection adds it", folder.path)
        if older := [b.family.name for b in self.banks if b.version != versions[b.family.name]]:
            logger.warning(
                "%s keeps its own items of %s, from an earlier version of the bank; a new folder"
                " gets today's",
                folder.path,
                ", ".join(older),
            )
        families = (*earlier.families, *(bank.family.name for bank in self.banks))
        self._record(
            settings=self.settings.saved(),
            model=subject.name,
            revision=subject.revision,
            model_hash=earlier.model_hash or subject.fingerprint_v1,
            fingerprint=subject.fingerprint,
            portable_hash=subject.portable_hash,
            depth=subject.depth,
            device=str(subject.device),
            dtype=str(subject.dtype).removeprefix("torch."),
            quantisation=subject.quantisation,
            seed=self.selection.seed,
            families=tuple(dict.fromkeys(families)),
            versions={name: version(name) for name in ("workspacebench", "torch", "transformers")},
            seconds={},
        )

    def _agree(self, value: object, or_else: str) -> None:
        if any(theirs != value for theirs in self.workers.gather(value)):
            raise InputError(or_else)

    def _record(self, **changes: Any) -> None:
        self.info = self.info.model_copy(update=changes)
        if self.workers.first:
            self.folder.write_info(self.info)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Its seconds are saved as it goes, so that a run which is killed shows the slow stage."""
        began = saved = time.monotonic()

        def save(after: float = 0.0) -> None:
            nonlocal saved
            if (now := time.monotonic()) - saved >= after:
                saved = now
                self._record(seconds={**self.info.seconds, name: round(now - began, 1)})

        save()
        try:
            with watched_by(lambda: save(after=_SECONDS_BETWEEN_SAVES)):
                yield
        finally:
            save()

    def open_readers(self, specs: Sequence[ReaderSpec]) -> None:
        """Before the gate, so that a bad checkpoint or option is found at once."""
        given = [labelled(spec) for spec in specs]
        for reader in given:
            check_case(reader.name, self.info.readers)
        with self.timed("fit"):
            loaded = self._fit_or_load(specs)
        self.readers = [resuming.as_recorded(reader, self.info) for reader in loaded]
        states = {
            now.name: now.settings["fingerprint"]
            for now, recorded in zip(loaded, self.readers, strict=True)
            if now.settings != recorded.settings
        }
        known = [dict(reader.settings) for reader in self.readers]
        self._agree(known, "the workers' readers differ; set WSB_CACHE to a folder that all see")
        for opened in self.readers:
            require_layers(opened.name, opened.layers, self.selection.layers)
        asked = ReaderSettings(options=self.settings.fitting.options)
        options = {each.name: dict(asked.for_reader(each.prefix).options) for each in given}
        pinned = self.settings.pinned(self.subject.revision, self.info.dtype)
        self._record(
            command=pinned.command(self.model_source, tuple(map(str, given))),
            reader_options=self.info.reader_options | options,
            reader_states=self.info.reader_states | states,
            readers={**self.info.readers, **{r.name: dict(r.settings) for r in self.readers}},
        )

    def _fit_or_load(self, specs: Sequence[ReaderSpec]) -> list[LoadedReader]:
        settings = reader_settings(self.banks, self.subject.depth, self.settings)
        opened: dict[int, LoadedReader] = {}
        for index, spec in enumerate(specs):  # first, the fits that all workers make together
            name = labelled(spec).reader
            if isinstance(name, str) and name in READERS and READERS[name].shared_fit:
                opened[index] = open_reader(spec, self.subject, settings)
        rest = [index for index in range(len(specs)) if index not in opened]
        # Each worker fits its share of the rest, and then finds the others' fits in the cache.
        mine = rest[self.workers.rank :: self.workers.size]
        theirs = [index for index in rest if index not in mine]
        with workers.working_as(workers.ALONE):
            for index in mine + theirs:
                opened[index] = open_reader(specs[index], self.subject, settings)
        return [opened[index] for index in range(len(specs))]

    def gate(self) -> None:
        with self.timed("gate"):
            ungated = []
            for bank in self.banks[self.workers.rank :: self.workers.size]:
                if saved := self._saved_gate(bank):
                    self._write_gate(bank, saved)
                else:
                    ungated.append(bank)
            if ungated := self._take_frozen(ungated):
                self._gate(ungated)
            self.workers.wait()
        self.gated = [read_gate(self.folder.gate(bank.family.name)) for bank in self.banks]
        keys = [
            read_gate_header(path).key for path in sorted(self.folder.path.glob("gate/*.jsonl"))
        ]
        self._record(bank_hash=digest(keys))

    def _saved_gate(self, bank: Bank) -> GatedFamily | None:
        """The folder's own, or that of the run whose items the bank holds."""
        if decisions := self._saved_decisions(bank):
            header = read_gate_header(self.folder.gate(bank.family.name))
            return header.model_copy(update={"decisions": decisions})
        return repeating.gated_by_earlier_run(bank, self.subject) if bank.earlier else None

    def _keeper(self, bank: Bank) -> Gatekeeper:
        chosen = self.selection
        enforced = chosen.gate and not bank.earlier
        return Gatekeeper(self.runner, bank.family, chosen.seed, chosen.gate_preset, enforced)

    def _take_frozen(self, banks: Sequence[Bank]) -> list[Bank]:
        """Writes the gate of each bank that has frozen decisions, and returns the other banks."""
        chosen = self.selection
        folder = frozen_gates.folder_for(self.subject, chosen) if banks else None
        if folder is None:
            return list(banks)
        # A family that this folder gated itself, and whose file is damaged, is gated again.
        paths = [self.folder.gate(bank.family.name) for bank in banks]
        own = {path.stem for path in paths if path.exists() and not read_gate_header(path).frozen}
        found = frozen_gates.applicable(
            folder, [bank for bank in banks if bank.family.name not in own], chosen
        )
        if found:
            name = folder.read_info().name
            logger.info("Using the frozen gate decisions of %s; --regate gates afresh", name)
        for bank in banks:
            if frozen := found.get(bank.family.name):
                gated = frozen_gates.restore(self._keeper(bank), bank, frozen, chosen)
                key = resuming.items_key(self.info.model_hash, bank, chosen, gated.frozen)
                self._write_gate(bank, gated.model_copy(update={"key": key}))
        rest = [bank for bank in banks if bank.family.name not in found]
        if rest:
            names = ", ".join(bank.family.name for bank in rest)
            logger.info("No frozen gate decisions fit these settings, so gating afresh: %s", names)
        return rest

    def _gate(self, banks: Sequence[Bank]) -> None:
        chosen, keepers = self.selection, [self._keeper(bank) for bank in banks]

        def decide(asked: Mapping[int, Sequence[tiers.Group]]) -> dict[int, list[list[Decision]]]:
            decided = decide_together({keepers[at]: groups for at, groups in asked.items()})
            return {at: decided[keepers[at]] for at in asked}

        tier, pooled_items = tiers.Tier.of(chosen), self.subject.limits.pooled_items
        for at, selected in tiers.select_together(banks, tier, decide, pooled_items):
            decided = GatedFamily(
                family=banks[at].family,
                gated=keepers[at].enforce,
                key=resuming.items_key(self.info.model_hash, banks[at], chosen),
                choice=selected.choice,
                decisions=selected.decisions,
            )
            self._write_gate(banks[at], decided)

    def _write_gate(self, bank: Bank, decided: GatedFamily) -> None:
        """With this run's model, layers and bank in the header."""
        chosen, family, choice = self.selection, bank.family, decided.choice
        gated = GatedFamily(
            family=family,
            model=self.subject.name,
            quantisation=self.subject.quantisation,
            depth=self.subject.depth,
            gated=decided.gated,
            frozen=decided.frozen,
            key=decided.key,
            layers=plan.layers_for(family, self.subject.depth, chosen.layers),
            split=bank.split,
            bank_version=bank.version,
            limit=chosen.limit,
            choice=choice,
            decisions=decided.decisions,
        )
        write_gate(self.folder.gate(family.name), gated)
        counts = gated.counts
        why = f"; {counts.reasons}" if counts.dropped else ""
        name = f"{family.name} (frozen)" if gated.frozen else family.name
        logger.info("%s: kept %d of %d tried%s", name, counts.kept, counts.tried, why)
        if counts.injection:
            logger.info("%s: injected at %s", family.name, counts.injection)
        if choice and choice.close:
            logger.info("%s: a close choice of %s", family.name, choice)

    def _saved_decisions(self, bank: Bank) -> tuple[Decision, ...]:
        """Those in the folder, if there is one for each of the bank's items."""
        path = self.folder.gate(bank.family.name)
        if not path.exists():
            return ()
        with suppress(InputError):
            decisions = read_gate(path).decisions
            if [each.id for each in decisions] == [item.id for item in bank.items]:
                return decisions
        logger.warning("%s is cut off or damaged; gating it again", path)
        return ()

    def plan_rows(self, gated: GatedFamily) -> list[PlanRow]:
        """With each item's tokens and positions as this tokenizer has them."""
        render = self.subject.renderer.render
        return rows_on_model(gated, gated.layers, lambda item: render(item).ids)

    def read(self) -> None:
        """The last stage that workers share. It ends all but the first."""
        pieces = count()
        unjoined: list[Job] = []
        tests: list[Job] = []

        def is_mine() -> bool:
            return self.workers.takes(next(pieces))

        with self.timed("read"):
            for families in pooled(self.gated, lambda gated: len(gated.kept), self.runner):
                jobs: list[Job] = []
                for gated in families:
                    parts = in_parts(gated_samples(self.subject, gated))
                    own, test = self._jobs(gated, parts), self._presence_job(gated, parts)
                    jobs += [*own, test]
                    unjoined += own
                    tests.append(test)
                title = (
                    families[0].family.name if len(families) == 1 else f"{len(families)} families"
                )
                read_parts(self.runner, jobs, f"Reading {title}", is_mine)
                while unjoined and self.workers.size == 1:  # with no one to wait for
                    unjoined.pop().join_parts()
            self.workers.wait()
            if not self.workers.first:
                raise workers.ShareDone
            for job in unjoined:
                job.join_parts()
            for reader in self.readers:
                self._record_coverage(reader)
        with self.timed("present"):
            for job in tests:
                job.join_parts()

    def read_steered(self, jobs: Sequence[Job], family: str) -> None:
        run_jobs(self.runner, jobs, f"Reading {family}, steered")

    def _presence_job(self, gated: GatedFamily, parts: Sequence[Part]) -> Job:
        """At the readers' layers, and at the family's for readouts that are judged later."""
        grids = [plan.grid_for(gated, self.selection, r.prose, r.layers) for r in self.readers]
        layers = set(gated.layers).union(*(grid.layers for grid in grids))
        return presence_job(self.runner, gated, parts, layers, self.folder)

    def _jobs(self, gated: GatedFamily, parts: Sequence[Part]) -> list[Job]:
        """The readers, the reference J-lens if the scorer needs one, and the model's floors."""
        family, folder, scorer = gated.family.name, self.folder, scorer_for(gated.family.rule)
        jobs: list[Job] = []
        for reader in self.readers:
            job = self._reader_job(reader, gated, parts)
            if not job.was_done:  # so any scores are of other readouts
                folder.results(reader.name, family).unlink(missing_ok=True)
            jobs.append(job)
            if scorer.matches_words and can_rank(reader):
                jobs.append(ranking_job(reader, job))
        if scorer.needs_reference and gated.kept and (lens := self._reference_lens(gated)):
            self._record(reference={"reader": lens.name, **lens.settings})
            grid = self._reference_grid(lens, gated)
            jobs.append(grid_job(lens, grid, gated, parts, folder.floor(REFERENCE, family)))
        measurable = sum(not decision.item.control for decision in gated.kept) >= MIN_ITEMS
        if self.settings.judging.floors and measurable:
            inputs = ModelInputs(self.runner, gated, self.selection, parts)
            for floor in floors_for(gated.family, folder):
                if isinstance(floor, ModelFloor):
                    jobs.append(floor.job(inputs, folder.floor(floor.name, family)))
        return jobs

    def _reader_job(
        self, reader: LoadedReader, gated: GatedFamily, parts: Sequence[Part]
    ) -> ReaderJob:
        grid = plan.grid_for(gated, self.selection, reader.prose, reader.layers)
        path = self.folder.readouts(reader.name, gated.family.name)
        return grid_job(reader, grid, gated, parts, path)

    def _reference_grid(self, lens: LoadedReader, gated: GatedFamily) -> plan.Grid:
        """The family's cells, and those of any reader with a layer of its own, as an NLA."""
        grid = plan.grid_for(gated, self.selection, False, lens.layers)
        layers = set(grid.layers)
        for reader in self.readers:
            own = plan.grid_for(gated, self.selection, reader.prose, reader.layers).layers
            layers |= set(own) & set(lens.layers or own)
        return plan.Grid(tuple(sorted(layers)), grid.positions)

    def _reference_lens(self, gated: GatedFamily) -> LoadedReader | None:
        """The run's own J-lens, or else the model's default one if any reader writes prose."""
        lens = next((reader for reader in self.readers if reader.built_in == "jlens"), None)
        tokens_only = all(r.built_in and READERS[r.built_in].kind == "tokens" for r in self.readers)
        return lens if lens or tokens_only or not self.subject.has_blocks else self._default_jlens()

    def _default_jlens(self) -> LoadedReader:
        layers = reader_settings(self.banks, self.subject.depth, self.settings).layers
        return open_reader("jlens", self.subject, ReaderSettings(layers, self.selection.seed))

    def _record_coverage(self, reader: LoadedReader) -> None:
        """By family, how much of the gold a reader with a fixed vocabulary could write."""
        units = [unit for gated in self.gated for d in gated.kept for unit in d.item.units]
        writable = dict(zip(units, can_write(reader, [u.forms for u in units]) or (), strict=False))
        golds = dict(self.info.coverage.get(reader.name, {}))
        items = dict(self.info.item_coverage.get(reader.name, {}))
        for gated in self.gated if writable else ():
            by_item = [[writable[u] for u in d.item.units] for d in gated.kept if d.item.units]
            if by_item:
                scorer, family = scorer_for(gated.family.rule), gated.family.name
                enough = all if isinstance(scorer, GoldScorer) and scorer.needs_every_unit else any
                golds[family] = round(fmean(can for each in by_item for can in each), 4)
                items[family] = round(fmean(map(enough, by_item)), 4)
        self._record(
            coverage=self.info.coverage | {reader.name: golds},
            item_coverage=self.info.item_coverage | {reader.name: items},
        )
