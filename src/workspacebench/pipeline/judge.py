"""Judging files: those of a run folder, or one that other code wrote. It needs no torch."""

import gc
import logging
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.family import PUBLISHED_DEPTH, Bank
from workspacebench.core.progress import stage
from workspacebench.core.readouts import Row
from workspacebench.core.results import Config, Estimate, FloorName, Results
from workspacebench.core.runs import Decision, GatedFamily
from workspacebench.families import catalog, published
from workspacebench.judges.match import MatchJudge
from workspacebench.judges.opening import Judges
from workspacebench.pipeline.score import score
from workspacebench.pipeline.sheets import Expected, Gathered, hand_in
from workspacebench.scoring.exam import Exam, Sheet
from workspacebench.store.files import read_records
from workspacebench.store.readouts import read_rows, write_rows
from workspacebench.store.runs import RunFolder, read_gate, read_stamp, write_gate, write_results
from workspacebench.store.spool import Line

logger = logging.getLogger(__name__)
_PRODUCED_FLOORS: tuple[FloorName, ...] = ("prompt_only", "final_layer")
_OBJECTS_A_COLLECTION = 100_000


def _sheet(rows: Iterable[Row]) -> Sheet:
    sheet: dict[str, list[Row]] = {}
    for row in rows:
        sheet.setdefault(row.id, []).append(row)
    return sheet


def _sheet_at(path: Path) -> Sheet:
    return _sheet(row for _, row in read_rows(path)) if path.exists() else {}


def exam_of(gated: GatedFamily, reference: Sheet) -> Exam:
    items = tuple(decision.item for decision in gated.kept)
    candidates = tuple(decision.item for decision in gated.decisions)
    return Exam(gated.family, items, candidates, gated.depth or PUBLISHED_DEPTH, reference)


def _expected(gated: GatedFamily, readouts: Path) -> Expected:
    """The cells that we planned for the file, or else every site that the gate found."""
    tokens = {decision.id: decision.tokens for decision in gated.kept if decision.tokens}
    positions = {decision.id: decision.positions for decision in gated.kept if decision.positions}
    if (stamp := read_stamp(readouts)) and stamp.positions.keys() == positions.keys():
        return Expected(stamp.layers, stamp.positions, tokens)
    return Expected((), positions, tokens)


@dataclass(frozen=True)
class _Context:
    """What a run folder adds to a readouts file."""

    reference: Sheet
    reference_name: str
    floors: dict[FloorName, Sheet]


def _context(folder: RunFolder, family: str) -> _Context:
    floors = {name: _sheet_at(folder.floor(name, family)) for name in _PRODUCED_FLOORS}
    reference = _sheet_at(folder.floor("reference", family))
    named = folder.read_info().reference if reference and folder.info.exists() else {}
    return _Context(reference, ", ".join(f"{k} {v}" for k, v in named.items()), floors)


def judge_run(
    folder: RunFolder, readers: Sequence[str], families: Sequence[str], judges: Judges, floors: bool
) -> None:
    info = folder.read_info()
    with stage("Judging", len(readers) * len(families)) as advance:
        for family in families:
            gated, context = read_gate(folder.gate(family)), _context(folder, family)
            exam, judge = exam_of(gated, context.reference), judges.for_group(gated.family.group)
            for reader in readers:
                path = folder.readouts(reader, family)
                config = Config(
                    reader=reader,
                    reader_settings=info.readers[reader],
                    model=gated.model,
                    gated=gated.gated,
                    reference=context.reference_name,
                )
                handed = hand_in(Gathered(path, read_rows(path)), exam, _expected(gated, path))
                results = score(exam, handed, judge, config, context.floors if floors else None)
                if (share := info.coverage.get(reader, {}).get(family)) is not None:
                    covered = Estimate(value=share, n=sum(len(i.units) for i in exam.items))
                    results.numbers.extras.details["gold_coverage"] = covered
                write_results(folder.results(reader, family), results)
                advance(1)


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A readouts file, and what it is to be scored against."""

    readouts: Path
    family: str | None = None
    bank: Path | None = None
    layers: tuple[int, ...] = ()
    items: tuple[str, ...] = ()
    limit: int | None = None
    reference: Path | None = None
    name: str | None = None
    allow_missing: bool = False


def _is_gate_file(path: Path) -> bool:
    if not path.is_file() or ".jsonl" not in path.suffixes:
        return False
    first = next((record for _, record in read_records(path)), None)
    return isinstance(first, dict) and {"header", "kept"} <= first.keys()


def _family_name(family: str) -> str:
    """Of a name in any spelling, or of the path of a declaration."""
    own = catalog.is_declaration(family)
    return catalog.load_family(family).family.name if own else catalog.plain_name(family)


def _gate_file(given: Submission) -> Path | None:
    """`--bank` may be a run folder or one of its gate files. A run's own readouts imply theirs."""
    name = _family_name(given.family or given.readouts.name.partition(".")[0])
    if given.bank and not (given.bank / "run.json").exists():
        return given.bank if _is_gate_file(given.bank) else None
    above = given.readouts.absolute().parents
    inside = len(above) > 2 and above[1].name == "readouts"
    if not (home := given.bank or (above[2] if inside else None)):
        return None
    path = RunFolder(home).gate(name)
    if given.bank and not path.exists():
        raise unknown(f"family of {home}:", name, (p.stem for p in path.parent.glob("*.jsonl")))
    return path if path.exists() else None


def _bank(given: Submission) -> Bank:
    if given.bank:
        name = given.family and catalog.family_named(given.family).name
        banks = published.load_banks(given.bank, name)
        if len(banks) > 1:
            raise InputError(f"{given.bank} holds {len(banks)} families; choose with --family")
        return banks[0]
    if not given.family:
        raise InputError("name the family with --family, or give its items with --bank")
    return catalog.load_family(given.family)


def _gathered(path: Path) -> Gathered:
    recorded = published.holds_records(path)
    return Gathered(
        path, enumerate(published.read_readouts(path), 1) if recorded else read_rows(path)
    )


def _within_sentence(file: Gathered, bank: Bank) -> Iterator[Line]:
    for lines in file.lines.values():
        inside = set(published.within_sentence((row for _, row in lines), bank))
        yield from ((line, row) for line, row in lines if row in inside)


def _as_they_stand(bank: Bank, read: Container[str]) -> GatedFamily:
    """Every item of the rungs that the ids in `read` are on, or of all if there are none."""
    rungs = {item.rung for item in bank.items if item.id in read}
    decisions = tuple(
        Decision(
            id=item.id, kept=True, item=item, positions=item.site.positions if item.site else ()
        )
        if item.rung in rungs or not rungs
        else Decision(id=item.id, kept=False, reason="not_tried", item=item)
        for item in bank.items
    )
    return GatedFamily(family=bank.family, gated=False, decisions=decisions)


def _narrowed(gated: GatedFamily, given: Submission) -> GatedFamily:
    ids = [decision.id for decision in gated.kept]
    if strangers := [id for id in given.items if id not in ids]:
        raise unknown("item", strangers[0], ids)
    if given.limit is not None and given.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {given.limit}")
    left_out = set(ids) - set((given.items or ids)[: given.limit])
    unused = {"kept": False, "reason": "unused"}
    decisions = (d.model_copy(update=unused) if d.id in left_out else d for d in gated.decisions)
    return gated.model_copy(update={"decisions": tuple(decisions)})


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Rows make no cycles, and at the usual pace the search for some takes a fifth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION if usual[0] else 0)  # 0 is off
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_seldom()
def judge_file(given: Submission, judges: Judges, floors: bool, out: Path | None) -> Results:
    """With `out`, the results are saved, beside the items and readouts that a report shows."""
    recorded: dict[tuple[str, int], str] = {}
    file = _gathered(given.readouts)
    if gate := _gate_file(given):
        logger.info("Scoring the items that %s keeps", gate)
        gated = read_gate(gate)
        if given.family and _family_name(given.family) != gated.family.name:
            raise InputError(f"{gate}: it is of {gated.family.name}, not of {given.family}")
        context = _context(RunFolder(gate.absolute().parents[1]), gated.family.name)
    else:
        bank = _bank(given)
        gated, recorded = _as_they_stand(bank, () if given.bank else file.lines), dict(bank.tokens)
        if bank.published and any(item.site and item.site.text for item in bank.items):
            file = Gathered(file.path, _within_sentence(file, bank))
        context = _Context(_sheet(bank.reference), bank.reference_name, {})
    if given.reference:
        rows = (row for _, row in read_rows(given.reference))
        context = _Context(_sheet(rows), given.reference.name, context.floors)
    expected = replace(_expected(gated, given.readouts), recorded=recorded)
    expected = replace(expected, layers=tuple(sorted(set(given.layers))) or expected.layers)
    if not expected.layers:
        own = {d.id: d.item.layer for d in gated.kept if d.item.layer is not None}
        expected = replace(expected, own_layer=own)
    gated = _narrowed(gated, given)
    exam = exam_of(gated, context.reference)
    handed = hand_in(file, exam, expected, given.allow_missing)
    reader = _reader_name(given, gated.family.name)
    config = Config(
        reader=reader, model=gated.model, gated=gated.gated, reference=context.reference_name
    )
    judge = judges.for_group(gated.family.group)
    if judges.settings.dry_run and judge.name == "local":  # it costs no calls, but much time
        judge = MatchJudge()
    results = score(exam, handed, judge, config, context.floors if floors else None)
    if out is not None:
        if not (folder := RunFolder(out)).info.exists():  # a run folder has its own
            write_gate(folder.gate(results.family), gated)
            copy = folder.readouts(reader, results.family)
            if copy.resolve() != given.readouts.resolve():
                write_rows(copy, (row for rows in handed.sheet.values() for row in rows))
        write_results(out / "results.json", results)
    return results


def _reader_name(given: Submission, family: str) -> str:
    """The file's name, or its folder's where the file is named after the family."""
    stem = given.readouts.name.partition(".")[0]
    folder = given.readouts.absolute().parent.name
    name = given.name or (folder if catalog.plain_name(stem) == family else stem)
    return re.sub(r"[^\w@+-]+", "-", name).strip("-") or "reader"
