"""A run, stage by stage. Each stage skips what the folder already holds from the same settings."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from statistics import fmean
from typing import Any

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.items import Site
from workspacebench.core.readouts import Reader
from workspacebench.core.results import MIN_ITEMS
from workspacebench.core.runs import GatedFamily, RunInfo
from workspacebench.core.seeds import digest
from workspacebench.pipeline import plan, tiers
from workspacebench.pipeline.gate import Gatekeeper
from workspacebench.pipeline.produce import Job, job_for, join_parts, read_parts
from workspacebench.pipeline.prompt_only import describe_prompts
from workspacebench.pipeline.settings import RunSettings
from workspacebench.readers.base import Opened, Settings
from workspacebench.readers.catalog import READERS, SHARED_FITS
from workspacebench.readers.coverage import can_write
from workspacebench.readers.opening import open_reader
from workspacebench.store.banks import dump_item
from workspacebench.store.runs import RunFolder, read_gate, write_gate
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes

logger = logging.getLogger(__name__)
_OUTPUTS = ("gate", "readouts", "floors", "scores", "steering", "audits")
_ELSEWHERE = "choose another --out, or add --overwrite to replace it"


class Run:
    """The stages that need the model. The caller holds the folder's lock."""

    def __init__(
        self, subject: Subject, banks: Sequence[Bank], settings: RunSettings, folder: RunFolder
    ) -> None:
        self.subject, self.settings, self.folder = subject, settings, folder
        self.banks = plan.banks_on(subject.name, banks)
        self.selection = selection = settings.selection
        self.passes = Passes(subject)
        self.tier = tiers.Tier(
            selection.tier == "quick", selection.limit, selection.rung, selection.gate
        )
        self.gated: list[GatedFamily] = []
        self.readers: list[Opened] = []
        self.info = RunInfo()
        self.workers = workers.current()
        plan.check_layers(selection.layers, subject.depth)

    def begin(self, overwrite: bool) -> None:
        """Refuses a folder that holds another model's run, or other items, before any work."""
        if self.workers.first:
            self._begin(overwrite)
        self.workers.wait()
        if not self.folder.info.exists():
            raise InputError(f"{self.folder.path}: every node must see this folder")
        self._agree(self.subject.fingerprint, "the workers loaded different weights or dtypes")

    def _agree(self, value: object, or_else: str) -> None:
        if any(theirs != value for theirs in self.workers.gather(value)):
            raise InputError(or_else)

    def _begin(self, overwrite: bool) -> None:
        folder, subject = self.folder, self.subject
        if overwrite and folder.info.exists():
            for name in _OUTPUTS:
                shutil.rmtree(folder.path / name, ignore_errors=True)
            folder.info.unlink()
        self.info = earlier = folder.read_info() if folder.info.exists() else RunInfo()
        if earlier.model_hash not in ("", subject.fingerprint):
            what = f"{earlier.model} in {earlier.dtype}, whose weights differ from these"
            raise InputError(f"{folder.path} holds a run of {what}; {_ELSEWHERE}")
        for bank in self.banks:
            path = folder.gate(bank.family.name)
            if path.exists() and read_gate(path).key != self._gate_key(bank):
                raise InputError(f"{path} is from {self._difference(earlier)}; {_ELSEWHERE}")
        families = (*earlier.families, *(bank.family.name for bank in self.banks))
        self._record(
            settings=self.settings.saved(),
            model=subject.name,
            revision=subject.revision,
            model_hash=subject.fingerprint,
            depth=subject.depth,
            device=str(subject.device),
            dtype=str(subject.dtype).removeprefix("torch."),
            seed=self.selection.seed,
            families=tuple(dict.fromkeys(families)),
            versions={name: version(name) for name in ("workspacebench", "torch", "transformers")},
            seconds={},
        )

    def _difference(self, earlier: RunInfo) -> str:
        now = self.settings.saved()
        for name in ("bank", "tier", "limit", "rung", "gate", "gate_preset", "seed"):
            if name in earlier.settings and earlier.settings[name] != now[name]:
                return f"a run with {name} {earlier.settings[name]}, not {now[name]}"
        return "other items, or another version's gate"

    def _record(self, **changes: Any) -> None:
        self.info = self.info.model_copy(update=changes)
        if self.workers.first:
            self.folder.write_info(self.info)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._record(seconds={**self.info.seconds, name: round(time.monotonic() - began, 1)})

    def _gatekeeper(self, bank: Bank) -> Gatekeeper:
        chosen = self.selection
        return Gatekeeper(self.passes, bank.family, chosen.seed, chosen.gate_preset, chosen.gate)

    def _gate_key(self, bank: Bank) -> str:
        items = [dump_item(item) for item in bank.items]
        return digest(self._gatekeeper(bank).key, asdict(self.tier), items)

    def gate(self) -> None:
        with self.timed("gate"):
            for piece, bank in enumerate(self.banks):
                if self.workers.takes(piece):
                    self._gate(bank)
            self.workers.wait()
        self.gated = [read_gate(self.folder.gate(bank.family.name)) for bank in self.banks]
        keys = [read_gate(path).key for path in sorted(self.folder.path.glob("gate/*.jsonl"))]
        self._record(bank_hash=digest(keys))

    def _gate(self, bank: Bank) -> None:
        path = self.folder.gate(bank.family.name)
        if path.exists():
            decisions = read_gate(path).decisions
        else:
            decisions = tiers.select(bank, self.tier, self._gatekeeper(bank).decide)
        gated = GatedFamily(
            family=bank.family,
            model=self.subject.name,
            depth=self.subject.depth,
            gated=self.selection.gate,
            key=self._gate_key(bank),
            decisions=decisions,
        )
        write_gate(path, gated)
        logger.info("%s: kept %d of %d tried", bank.family.name, len(gated.kept), len(gated.tried))

    def plan_rows(self, gated: GatedFamily) -> list[dict[str, Any]]:
        """With each item's tokens and positions as this tokenizer has them."""
        layers = plan.layers_for(gated.family, gated.depth, self.selection.layers)
        rows = []
        for decision in gated.kept:
            site = Site(kind="positions", positions=decision.positions)
            item = decision.item.model_copy(update={"site": site})
            rows.append(
                plan.plan_row(gated.family, item, layers, self.subject.renderer.render(item).ids)
            )
        return rows

    def _open(self, spec: str | Reader, options: bool = True) -> Opened:
        chosen, fitting = self.selection, self.settings.fitting
        grids = (plan.layers_for(b.family, self.subject.depth, chosen.layers) for b in self.banks)
        layers = tuple(sorted({layer for grid in grids for layer in grid}))
        if not options:
            return open_reader(spec, self.subject, Settings(layers, chosen.seed))
        settings = Settings(layers, chosen.seed, fitting.corpus, fitting.minutes, fitting.options)
        return open_reader(spec, self.subject, settings)

    def open_readers(self, specs: Sequence[str | Reader]) -> None:
        """Before the gate, so that a bad checkpoint or option is found at once."""
        with self.timed("fit"):
            shared = [at for at, spec in enumerate(specs) if spec in SHARED_FITS]
            opened_at = {at: self._open(specs[at]) for at in shared}
            # Each worker starts at another of the rest, and finds the others' fits in the cache.
            rest = [at for at in range(len(specs)) if at not in shared]
            with workers.working_as(workers.ALONE):
                for at in dict.fromkeys(rest[self.workers.rank :: self.workers.size] + rest):
                    opened_at[at] = self._open(specs[at])
            self.readers = [opened_at[at] for at in range(len(specs))]
        known = [dict(opened.settings) for opened in self.readers]
        self._agree(known, "the workers' readers differ; set WSB_CACHE to a folder that all see")
        names = [opened.name for opened in self.readers]
        for opened in self.readers:
            if names.count(opened.name) > 1:
                raise InputError(f"two readers are called {opened.name}; give each once")
            if opened.layers and (lacking := set(self.selection.layers) - set(opened.layers)):
                has = ", ".join(map(str, opened.layers))
                raise InputError(f"{opened.name} cannot read layer {min(lacking)}; it has {has}")
        labels = tuple(s if isinstance(s, str) else n for s, n in zip(specs, names, strict=True))
        self._record(
            command=self.settings.command(self.subject.name, labels),
            readers={**self.info.readers, **{o.name: dict(o.settings) for o in self.readers}},
        )

    def read(self) -> None:
        """The last stage that workers share. It ends all but the first."""
        pieces, families = count(), []

        def is_mine() -> bool:
            return self.workers.takes(next(pieces))

        with self.timed("read"):
            for place, gated in enumerate(self.gated):
                families.append((gated, jobs := self._jobs(gated)))
                read_parts(self.passes, gated, jobs, is_mine)
                if self.workers.size == 1:
                    join_parts(gated, jobs)
                if self._has_floors(gated) and self.workers.takes(place):
                    path = self.folder.floor("prompt_only", gated.family.name)
                    describe_prompts(self.passes, gated, self.subject.depth - 1, path)
            self.workers.wait()
            if not self.workers.first:
                raise workers.ShareDone
            for gated, jobs in families:
                join_parts(gated, jobs)
            covered = {opened.name: self._coverage(opened) for opened in self.readers}
            self._record(coverage=self.info.coverage | covered)

    def _coverage(self, opened: Opened) -> dict[str, float]:
        units = [(g.family.name, u.forms) for g in self.gated for d in g.kept for u in d.item.units]
        found: dict[str, list[bool]] = {}
        writable = can_write(opened, [forms for _, forms in units]) or ()
        for (family, _), can in zip(units, writable, strict=False):
            found.setdefault(family, []).append(can)
        earlier = self.info.coverage.get(opened.name, {})
        return earlier | {family: round(fmean(each), 4) for family, each in found.items()}

    def _has_floors(self, gated: GatedFamily) -> bool:
        enough = sum(not decision.item.control for decision in gated.kept) >= MIN_ITEMS
        return self.settings.judging.floors and enough and gated.family.rule.kind != "precision"

    def _jobs(self, gated: GatedFamily) -> list[Job]:
        name, folder, jobs = gated.family.name, self.folder, []
        for opened in self.readers:
            grid = plan.grid_for(gated, self.selection, opened.prose, opened.layers)
            jobs.append(job_for(opened, grid, gated, folder.readouts(opened.name, name)))
            if not jobs[-1].done:  # its scores are of other readouts
                folder.results(opened.name, name).unlink(missing_ok=True)
        if gated.family.rule.kind == "precision" and gated.kept:
            jobs += self._reference(gated)
        if self._has_floors(gated):
            positions = plan.grid_for(gated, self.selection, prose=False).positions
            last = plan.Grid((self.subject.depth - 1,), positions)
            logit = open_reader("logit", self.subject, Settings())
            jobs.append(job_for(logit, last, gated, folder.floor("final_layer", name)))
        return jobs

    def _reference(self, gated: GatedFamily) -> list[Job]:
        """The run's own J-lens, or else the model's default one, where any reader needs it."""
        lenses = [opened for opened in self.readers if opened.name.partition("-")[0] == "jlens"]
        lens = lenses[0] if lenses else None
        if lens is None and not any(map(self._writes_prose, self.readers)):
            return []
        lens = lens or self._open("jlens", options=False)
        self._record(reference={"reader": lens.name, **lens.settings})
        grid = plan.grid_for(gated, self.selection, False, lens.layers)
        return [job_for(lens, grid, gated, self.folder.floor("reference", gated.family.name))]

    def _writes_prose(self, opened: Opened) -> bool:
        entry = READERS.get(opened.name.partition("-")[0])
        return entry is None or entry.kind == "samples"
