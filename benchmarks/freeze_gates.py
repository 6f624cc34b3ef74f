"""`python -m benchmarks.freeze_gates RUN ...`: add runs' gate decisions to the shipped ones.

Each RUN is a folder of `wsb gate --dtype float32 --regate`, and need not be finished. Its model is
loaded to be identified, and is not run.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from workspacebench.cli.screen import emit, tell
from workspacebench.core.errors import BenchError, InputError
from workspacebench.core.family import Bank
from workspacebench.core.runs import GatedFamily
from workspacebench.core.seeds import digest
from workspacebench.families import catalog
from workspacebench.families.splits import only_split
from workspacebench.pipeline import frozen_gates, repeating, resuming
from workspacebench.pipeline.gate import Gatekeeper
from workspacebench.pipeline.settings import Selection
from workspacebench.store.frozen_gates import ModelFolder, ReferenceModel, write_frozen_gate
from workspacebench.store.runs import RunFolder, read_gate
from workspacebench.subject import identity
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Runner

_AT_DEFAULT = ("seed", "gate", "gate_preset", "limit", "rung", "bank")


def _selection(run: RunFolder) -> Selection:
    """The run's, if its decisions are those that a run with the default settings would make."""
    chosen, dtype = repeating.selection_of(run), run.read_info().dtype
    if dtype != "float32":
        raise InputError(f"{run.info}: its dtype is {dtype}; gate with --dtype float32")
    for name in _AT_DEFAULT:
        if (value := getattr(chosen, name)) != getattr(Selection(), name):
            raise InputError(f"{run.info}: its {name} is {value}; gate with the default")
    return chosen


def _families(run: RunFolder, chosen: Selection) -> list[tuple[Bank, GatedFamily]]:
    """Those that the run has finished, each with today's bank."""
    found, model_hash = [], run.read_info().model_hash
    for path in sorted(run.path.glob("gate/*.jsonl")):
        gated = read_gate(path)
        if gated.frozen:
            raise InputError(f"{path}: it is itself from frozen decisions; gate with --regate")
        if gated.family.name not in catalog.built_in():
            raise InputError(f"{path}: it is not of a built-in family")
        bank = only_split(catalog.load_family(gated.family.name), chosen.split)
        if gated.key != resuming.items_key(model_hash, bank, chosen):
            raise InputError(
                f"{path}: it is from other settings than {run.info.name}'s, or from another"
                " version of the bank or the gate"
            )
        found.append((bank, gated))
    if not found:
        raise InputError(f"{run.path}: it has gated no family")
    return found


def _folder(subject: Subject) -> ModelFolder:
    """The model's own. It is made if there is none."""
    if folder := frozen_gates.folder_for(subject, Selection()):
        return folder
    hashes = identity.setup_hash(subject), identity.weights_hash(subject)
    tag = subject.revision or digest(hashes)
    folder = ModelFolder(frozen_gates.SHIPPED / f"{Path(subject.name).name}-{tag[:7]}")
    folder.write_info(
        ReferenceModel(
            name=subject.name,
            revision=subject.revision,
            setup_hash=hashes[0],
            weights_hash=hashes[1],
        )
    )
    return folder


def add(run: RunFolder) -> list[Path]:
    """Returns the files that it wrote. It writes none if any family is refused."""
    chosen = _selection(run)
    families = _families(run, chosen)
    subject = resuming.model_of(run, None, "cpu")
    if subject.has_adapter or subject.quantisation:
        raise InputError(f"{run.info}: its model is quantised, or an adapter")
    runner, made = Runner(subject), []
    for bank, gated in families:
        keeper = Gatekeeper(runner, bank.family, chosen.seed)
        frozen = frozen_gates.freeze(keeper, bank, gated, chosen)
        if frozen_gates.restore(keeper, bank, frozen, chosen).decisions != gated.decisions:
            path = run.gate(bank.family.name)
            raise InputError(f"{path}: its decisions cannot be rebuilt from the bank and tokenizer")
        made.append((bank, frozen))
    folder = _folder(subject)
    for bank, frozen in made:
        write_frozen_gate(folder.gate(bank, chosen.tier), frozen)
    return [folder.gate(bank, chosen.tier) for bank, _ in made]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    try:
        for path in parser.parse_args(arguments).runs:
            written = add(RunFolder(path))
            size = sum(file.stat().st_size for file in written)
            emit(f"{written[0].parent}: wrote {len(written)} families, {size / 1e3:,.0f} kB")
    except BenchError as error:
        tell(str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
