"""What it takes to repeat a run: its command, versions, hashes and cost."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workspacebench.core.runs import RunInfo
from workspacebench.report.result_set import ResultSet
from workspacebench.report.sources import Entry
from workspacebench.report.table import Cell, Table
from workspacebench.report.wording import dollars, items_of, printable


@dataclass(frozen=True)
class Origin:
    """Where some results came from: one run, or one reader's judged files."""

    title: str
    command: str
    facts: Table
    banks: Table


def _pairs(fields: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in fields.items())


def _run_facts(run: RunInfo) -> dict[str, str]:
    return {
        "model": run.model,
        "revision": run.revision or "",
        "model hash": run.model_hash,
        "model fingerprint": run.fingerprint,
        "layers": str(run.depth or ""),
        "device": f"{run.device} {run.dtype}".strip(),
        "quantisation": run.quantisation,
        "seed": str(run.seed),
        "bank hash": run.bank_hash,
        "reference J-lens": _pairs(run.reference),
        "versions": _pairs(run.versions),
        "time, latest invocation": _pairs({k: f"{s:,.0f} s" for k, s in run.seconds.items()}),
    }


def _cost(entries: Sequence[Entry]) -> str:
    """Early results record a call of unknown price as costing nothing."""
    usd = sum(entry.results.counts.spend_usd for entry in entries)
    if not all(entry.results.counts.priced for entry in entries):
        return "unknown" + (f"; the calls of known price cost {dollars(usd)}" if usd else "")
    if not usd and any("judge_url" in entry.results.config.judge_settings for entry in entries):
        return "none recorded: the verdicts were cached, or no price is known"
    return dollars(usd)


def _gate(entry: Entry) -> str:
    if entry.gate and entry.gate.frozen:
        return f"frozen {entry.gate.frozen}"
    return "afresh" if entry.results.config.gated else "none"


def _bank_row(entry: Entry) -> dict[str, Cell]:
    config = entry.results.config
    return {
        "family": Cell(entry.family),
        "split": Cell(config.split),
        "bank version": Cell(config.bank_version),
        "gate": Cell(_gate(entry)),
        "hash of the items": Cell(config.bank_hash),
        "layers": Cell(",".join(map(str, config.layers))),
        "judge model": Cell(config.judge_model),
        "prompt version": Cell(config.prompt_version),
    }


def _origin(entries: Sequence[Entry]) -> Origin:
    run, configs = entries[0].run, [entry.results.config for entry in entries]
    facts = _run_facts(run) if run else {"model": entries[0].model}
    facts["items"] = items_of(entry.results for entry in entries)
    for entry in entries:
        recorded = run.readers.get(entry.stored_as, {}) if run else {}
        facts[f"reader {entry.reader}"] = _pairs(entry.results.config.reader_settings or recorded)
    facts["judge"] = ", ".join(dict.fromkeys(entry.judge for entry in entries))
    facts["judge settings"] = "; ".join(
        dict.fromkeys(_pairs(c.judge_settings) for c in configs if c.judge_settings)
    )
    facts["judge cost, without cached verdicts"] = _cost(entries)
    banks = {repr(row): row for row in map(_bank_row, entries)}
    first = entries[0]
    return Origin(
        title=f"Folder: {first.folder.path.name}" if run else f"Readouts of {first.reader}",
        command=printable(run.command) if run else "",
        facts=Table.from_pairs("Settings", facts),
        banks=Table.from_rows("By family", list(banks.values())),
    )


def origins(scores: ResultSet) -> list[Origin]:
    """One for each run, and one for each reader whose readouts were only judged."""
    together: dict[object, list[Entry]] = defaultdict(list)
    for entry in scores.by_seed:
        together[entry.folder.path if entry.run else entry.reader].append(entry)
    return [_origin(entries) for entries in together.values()]
