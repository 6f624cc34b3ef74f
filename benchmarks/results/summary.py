"""What is committed of a model's reference run: enough to rank and pair its readers again.

The file has a line for each family. What its readers' results have in common is stored once.
"""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from workspacebench.core.errors import InputError
from workspacebench.core.results import Results
from workspacebench.core.runs import RunInfo
from workspacebench.readers.labels import labelled
from workspacebench.report.aggregate import exclusion, mismatch, other_judge_version
from workspacebench.report.audits import AuditScore
from workspacebench.report.evaluation import Evaluation
from workspacebench.report.floors import TEXT_FLOORS
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.wording import listing, state
from workspacebench.store.files import read_json, validate
from workspacebench.store.runs import RunFolder, read_listing, write_listing

logger = logging.getLogger(__name__)
FORMAT = 2
_LEAST_SHARED = 3
"""A reader is left unranked if it would leave the others fewer families in common."""
_EXTRAS: dict[str, Any] = dict.fromkeys(
    (
        *("status", "reason", "gate", "net", "net_ci95", "missing_floors", "uncounted_floors"),
        *("cells_per_item", "words_per_cell", "distinct_share", "item_coverage", "judge_error"),
        *("present", "present_ci95", "present_control_ci95", "present_gain_ci95"),
        *("steered", "steered_ci95", "steering_steps"),
    ),
    True,
) | {"floors": {"__all__": {"value", "net"}}, "gain_over": set(TEXT_FLOORS)}
_KEPT: dict[str, Any] = {
    "n_items": True,
    "counts": {"n_void_verdicts"},
    "numbers": dict.fromkeys(("metric", "value", "ci95", "higher_is_better"), True)
    | {"extras": _EXTRAS},
}
_NOT_KEPT_OF_CONFIG = {"reader", "reader_settings", "reference", "layers"}
_Json = dict[str, Any]


class ReaderInfo(BaseModel):
    minutes: float | None = None
    """Of training. None where it is not known."""
    resumed: bool = False
    """The fit was resumed, and `minutes` are those of its last part."""
    added: bool = False
    """It came from another folder than the reference run's."""


class AuditSummary(BaseModel):
    auditor: str
    scores: list[AuditScore]


class Header(BaseModel):
    model: str
    portable_hash: str
    release: str
    dtype: str
    tier: str
    readers: dict[str, ReaderInfo]
    audits: list[AuditSummary] = []


class _Line(BaseModel):
    family: str
    shared: _Json
    readers: dict[str, _Json]


@dataclass(frozen=True)
class Summary:
    header: Header
    scores: ResultSet = field(repr=False)

    @cached_property
    def unofficial(self) -> ResultSet:
        """The scores with a weak judge's taken as measured. Whatever shows one must say so."""
        return ResultSet(
            replace(entry, results=entry.results.with_extras(status="measured"))
            if state(entry.results) == "weak_judge"
            else entry
            for entry in self.scores.entries
        )

    @cached_property
    def ranked(self) -> list[str]:
        """The leaderboard's readers. Those that were run on the most families join it first."""
        readers: list[str] = []
        scored = {r: len(common(self.unofficial, [r])) for r in self.scores.readers}
        for reader in sorted(scored, key=lambda reader: -scored[reader]):
            joined = [*readers, reader]
            least = min(_LEAST_SHARED, scored[joined[0]])
            if common(self.scores, joined) and len(common(self.unofficial, joined)) >= least:
                readers = joined
        return readers

    @property
    def ranked_on(self) -> list[str]:
        return common(self.scores, self.ranked) if self.ranked else []


def common(scores: ResultSet, readers: Sequence[str]) -> list[str]:
    """The families of an overall figure on which all these readers have a measured net."""
    return [
        family
        for family in scores.overall_families
        if not any(exclusion(scores.entry(reader, family)) for reader in readers)
    ]


def summarize(run: Path, fits: Path, earlier: Summary | None = None) -> Summary:
    """Of the readers in `earlier`, it keeps the added ones that still compare with the run's."""
    info, evaluation = RunFolder(run).read_info(), Evaluation.load(run)
    entries = _current(evaluation)
    audits = [
        AuditSummary(
            auditor=audit.terms.auditor,
            scores=[
                score
                for reader in audit.parts
                for steered in (False, True)
                if (score := audit.score(reader, None, steered))
            ],
        )
        for audit in evaluation.audits
    ]
    header = Header(
        model=info.model,
        portable_hash=info.portable_hash,
        release=info.versions.get("workspacebench", ""),
        dtype=info.dtype,
        tier=info.settings.get("tier", ""),
        readers={e.reader: _training(e.reader, checkpoint(e.reader, fits)) for e in entries},
        audits=audits,
    )
    summary = Summary(header, ResultSet(entries))
    for reader, about in earlier.header.readers.items() if earlier else ():
        if earlier and about.added:
            own = [entry for entry in earlier.scores.entries if entry.reader == reader]
            try:
                summary = _with_reader(summary, own, about)
            except InputError as error:
                logger.warning("%s leaves the leaderboard: %s", reader, error)
    return summary


def with_readers_of(run: Path, summary: Summary) -> Summary:
    """Adds each reader of `run`, in place of an added one of the same name."""
    info, entries = RunFolder(run).read_info(), _current(Evaluation.load(run))
    if (tier := info.settings.get("tier")) != summary.header.tier:
        raise InputError(f"{run}: its tier is {tier}, and the leaderboard's {summary.header.tier}")
    for reader in dict.fromkeys(entry.reader for entry in entries):
        about = _training(reader, _given_checkpoint(reader, info))
        own = [_of_model(e, summary.header.model) for e in entries if e.reader == reader]
        try:
            summary = _with_reader(summary, own, about.model_copy(update={"added": True}))
        except InputError as error:
            raise InputError(f"{run}: {error}") from error
    return summary


def _with_reader(summary: Summary, entries: Sequence[Entry], about: ReaderInfo) -> Summary:
    """A family that the reference run lacks is left out, since its items cannot be checked."""
    reader, readers = entries[0].reader, summary.header.readers
    if reader in readers and not readers[reader].added:
        raise InputError(f"the leaderboard has a {reader}; label yours, as --reader LABEL=SPEC")
    others = ResultSet(entry for entry in summary.scores.entries if entry.reader != reader)
    entries = [entry for entry in entries if others.family_entries(entry.family)]
    for entry in entries:
        reference = others.family_entries(entry.family)[0]
        if version := other_judge_version(entry, reference):
            version = f"another version of the judge: {version}"
        if reason := mismatch(entry, reference) or version:
            raise InputError(f"{reader} on {entry.family} differs from the leaderboard: {reason}")
    run_on = {entry.family for entry in entries}
    if lacking := [family for family in summary.ranked_on if family not in run_on]:
        raise InputError(f"{reader} was not run on {listing(lacking)}, which readers are ranked on")
    header = summary.header.model_copy(update={"readers": readers | {reader: about}})
    return Summary(header, ResultSet([*others.entries, *entries]))


def _current(evaluation: Evaluation) -> list[Entry]:
    """Without the results from before a reader was changed, and apart from the run's dtype."""
    current = (entry for entry in evaluation.entries if entry.reader == entry.stored_as)
    return [replace(entry, run=None) for entry in current]


def _of_model(entry: Entry, model: str) -> Entry:
    """The same weights may have been loaded from a folder, under another name."""
    config = entry.results.config.model_copy(update={"model": model})
    return replace(entry, results=entry.results.model_copy(update={"config": config}))


def checkpoint(reader: str, fits: Path) -> Path:
    """Where a reference reader's fit is, if it has one."""
    fitted = reader.removesuffix("-sft")
    return fits / fitted / "sft" if fitted != reader else fits / reader


def _given_checkpoint(reader: str, info: RunInfo) -> Path | None:
    """The path after the reader's @, if the run's last command had it."""
    words = shlex.split(info.command)
    specs = words[words.index("--reader") + 1].split(",") if "--reader" in words else []
    for given in map(labelled, specs):
        if given.label == reader and given.built_in and "@" in str(given.reader):
            return Path(str(given.reader).partition("@")[2])
    return None


def _training(reader: str, folder: Path | None) -> ReaderInfo:
    """The reader from before RL has its fit's time, less that of RL."""
    before_rl = folder is not None and folder.name == "sft"
    path = folder and (folder.parent if before_rl else folder) / "fit.json"
    if not (path and path.is_file()):
        return ReaderInfo(minutes=0.0 if reader in ("logit", "patchscopes") else None)
    fit = read_json(path)
    seconds = fit.get("seconds_in_all", fit["seconds"])
    if before_rl:
        seconds -= fit.get("stages", {}).get("rl", {}).get("seconds", 0.0)
    return ReaderInfo(minutes=round(seconds / 60, 3), resumed=bool(fit.get("resumed")))


def _packed(results: Results) -> _Json:
    """The items are stored by column, so that readers share their ids."""
    packed = results.model_dump(mode="json", include=_KEPT, exclude_defaults=True)
    packed["config"] = results.config.model_dump(
        mode="json", exclude=_NOT_KEPT_OF_CONFIG, exclude_defaults=True
    )
    scores = ("net",) if results.numbers.higher_is_better else ("value", "weight")
    rows = [row for row in results.rows if getattr(row, scores[0]) is not None]
    if rows and state(results) in ("measured", "weak_judge"):
        columns = ("id", "cluster", "rung", *scores)
        packed["rows"] = {name: [getattr(row, name) for row in rows] for name in columns}
    return packed


def _unpacked(packed: _Json, family: str, where: str) -> Results:
    columns = packed.get("rows", {})
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return validate(Results, packed | {"family": family, "rows": rows}, where)


def _shared(records: Sequence[_Json]) -> _Json:
    """The fields, at any depth, that all the records have alike."""
    shared = {}
    for key, first in records[0].items():
        if all(key in record for record in records):
            values = [record[key] for record in records]
            if all(value == first for value in values):
                shared[key] = first
            elif all(isinstance(value, dict) for value in values):
                shared[key] = _shared(values)
    return shared


def _without(record: _Json, shared: _Json) -> _Json:
    return {
        key: _without(value, shared[key]) if key in shared else value
        for key, value in record.items()
        if key not in shared or value != shared[key]
    }


def _joined(own: _Json, shared: _Json) -> _Json:
    return shared | {k: _joined(v, shared[k]) if k in shared else v for k, v in own.items()}


def write(path: Path, summary: Summary) -> None:
    lines = []
    for family in summary.scores.families:
        packed = {e.reader: _packed(e.results) for e in summary.scores.family_entries(family)}
        shared = _shared([*packed.values()])
        readers = {reader: _without(own, shared) for reader, own in packed.items()}
        lines.append({"family": family, "shared": shared, "readers": readers})
    header = summary.header.model_dump(mode="json", exclude_defaults=True)
    write_listing(path, {"format": FORMAT, **header}, lines)


def read(path: Path) -> Summary:
    fields, records = read_listing(path, "summary", FORMAT)
    header = validate(Header, fields, f"{path}:1")
    lines = {where: validate(_Line, record, where) for where, record in records}
    entries = [
        Entry(
            reader,
            reader,
            _unpacked(_joined(line.readers[reader], line.shared), line.family, where),
            RunFolder(path),
        )
        for reader in header.readers
        for where, line in lines.items()
        if reader in line.readers
    ]
    return Summary(header, ResultSet(entries))


def path_of(size: str, docs: Path) -> Path:
    return docs / "results" / f"{size}.jsonl"


def read_all(models: Mapping[str, str], docs: Path) -> dict[str, Summary]:
    """By size, for the models that have one."""
    return {size: read(path) for size in models if (path := path_of(size, docs)).exists()}
