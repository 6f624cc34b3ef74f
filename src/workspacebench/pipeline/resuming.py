"""Whether a run folder's work was done on this model, and on these items."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from workspacebench.core.errors import InputError
from workspacebench.core.family import Bank
from workspacebench.core.runs import GatedFamily, RunInfo
from workspacebench.core.seeds import digest
from workspacebench.families.catalog import INTROSPECTION, built_in, is_declaration
from workspacebench.pipeline.gate import gate_key
from workspacebench.pipeline.settings import RunSettings, Selection
from workspacebench.pipeline.tiers import Tier
from workspacebench.readers.base import LoadedReader
from workspacebench.store.banks import dump_item
from workspacebench.store.migrations import FIRST_BANK_VERSION
from workspacebench.store.runs import RunFolder, read_gate, read_gate_header
from workspacebench.subject.loading import load_subject
from workspacebench.subject.model import Subject

ELSEWHERE = "choose another --out, or add --overwrite to replace it"
_ITEM_SETTINGS = ("bank", "tier", "limit", "rung", "gate", "gate_preset", "seed")


def items_key(model_hash: str, bank: Bank, chosen: Selection, frozen: str = "") -> str:
    """A hash of everything that decides which of a bank's items a run keeps.

    `frozen` is the hash of the frozen decisions, if it takes those.
    """
    gate = gate_key(model_hash, bank.family, chosen.seed, chosen.gate_preset, chosen.gate)
    tier = asdict(Tier.of(chosen))
    del tier["seed"]  # the gate's key has it
    key = digest(gate, tier, [dump_item(item) for item in bank.items])
    key = digest(key, frozen) if frozen else key
    return digest(key, sorted(bank.earlier.kept)) if bank.earlier else key


def banks_in(
    folder: RunFolder, earlier: RunInfo, banks: Sequence[Bank], settings: RunSettings
) -> list[Bank]:
    """The banks that a run in this folder goes on with. It needs no weights.

    A folder keeps the version of a built-in bank that it was made with, so that a reader which is
    added later gets the same items. A folder that holds any other items of a family is refused.
    A run of all the families that was made before introspection goes on without it.
    """
    lacking = {bank.family.name for bank in banks}.difference(earlier.families)
    if len(banks) == len(built_in()) and lacking == {INTROSPECTION}:
        banks = [bank for bank in banks if bank.family.name != INTROSPECTION]
    return [_bank_in(folder, earlier, bank, settings) for bank in banks]


def _bank_in(folder: RunFolder, earlier: RunInfo, bank: Bank, settings: RunSettings) -> Bank:
    path = folder.gate(bank.family.name)
    if not path.exists():
        return bank
    saved, chosen = read_gate_header(path), settings.selection
    if saved.split != chosen.split:
        origin = f"a run with split {saved.split or 'both'}, not {chosen.split or 'both'}"
        raise InputError(f"{path} is from {origin}; {ELSEWHERE}")
    if bank.earlier and saved.key == bank.earlier.key:
        return bank
    if saved.frozen and chosen.regate:
        raise InputError(f"{path} is from frozen decisions; for --regate, {ELSEWHERE}")
    changed = _changed_setting(earlier, settings)
    if _is_earlier_version(saved, bank) and earlier.model_hash and not changed:
        items = tuple(decision.item for decision in read_gate(path).decisions)
        version = saved.bank_version or FIRST_BANK_VERSION
        return replace(bank, family=saved.family, items=items, version=version)
    if saved.key == items_key(earlier.model_hash, bank, chosen, saved.frozen):
        return bank
    # A file of items takes a built-in family's declaration, which may have changed since.
    as_declared = replace(bank, family=saved.family)
    if not is_declaration(bank.source) and saved.key == items_key(
        earlier.model_hash, as_declared, chosen, saved.frozen
    ):
        return as_declared
    origin = changed or "other items, or another version's gate"
    raise InputError(f"{path} is from {origin}; {ELSEWHERE}")


def _is_earlier_version(saved: GatedFamily, bank: Bank) -> bool:
    """Whether `bank` is built in, and `saved` is of an earlier version of it."""
    if bank.source != "built-in" or saved.family.group != bank.family.group:
        return False
    earlier = map(str, range(1, int(bank.version)))
    return (saved.bank_version or FIRST_BANK_VERSION) in earlier


def _changed_setting(earlier: RunInfo, settings: RunSettings) -> str:
    """The first difference in a setting that chooses items, or nothing."""
    now = settings.saved()
    for name in _ITEM_SETTINGS:
        if earlier.settings.get(name, now[name]) != now[name]:
            return f"a run with {name} {earlier.settings[name]}, not {now[name]}"
    return ""


def shape_difference(earlier: RunInfo, subject: Subject) -> str:
    """How the run's model differs from this one, as far as shows without weights, or nothing."""
    dtype = str(subject.dtype).removeprefix("torch.")
    if earlier.model_hash and earlier.dtype != dtype:
        return f"not in {dtype}"
    if earlier.model_hash and earlier.depth != subject.depth:
        return f"which has {earlier.depth} blocks and not {subject.depth}"
    return ""


def model_difference(folder: RunFolder, earlier: RunInfo, subject: Subject) -> str:
    """How the run's model differs from this one, or nothing if it is the same."""
    if not earlier.model_hash or earlier.fingerprint == subject.fingerprint:
        return ""
    if earlier.model_hash != subject.fingerprint_v1:
        return shape_difference(earlier, subject) or "whose weights differ from these"
    if earlier.fingerprint:
        return "with another tokenizer, chat template or state of its adapters"
    # Release 0.1.0 recorded neither the tokenizer nor the adapters' state. The first shows in the
    # tokens that it saved. The second cannot be known.
    if subject.has_adapter:
        return "which does not record the state of its adapters"
    return "" if _renders_alike(folder, subject) else "which rendered its prompts as other tokens"


def _renders_alike(folder: RunFolder, subject: Subject) -> bool:
    kept = (each for path in folder.path.glob("gate/*.jsonl") for each in read_gate(path).kept)
    return all(each.tokens == subject.tokens_of(each.item) for each in kept)


def other_model(folder: RunFolder, earlier: RunInfo, difference: str, remedy: str) -> InputError:
    held = f"{earlier.model} in {earlier.dtype}, {difference}"
    return InputError(f"{folder.path} holds a run of {held}; {remedy}")


def model_of(
    folder: RunFolder, moved_to: str | None, device: str, revision: str | None = None
) -> Subject:
    """Loads the model of a finished run, at the commit and in the dtype that it was run with."""
    info = folder.read_info()
    revision = revision or (None if moved_to else info.revision)
    subject = load_subject(moved_to or info.model, device, info.dtype, revision)
    if difference := model_difference(folder, info, subject):
        raise other_model(folder, info, difference, f"{subject.name} is not that model")
    return subject


def as_recorded(reader: LoadedReader, info: RunInfo) -> LoadedReader:
    """A user's reader under the settings that release 0.1.0 recorded for it, if it is that one.

    That release hashed a reader's source, but not the weights or tables that it had loaded. Its
    readouts and audits are kept, and `info.reader_states` guards them from then on.
    """
    state, early = reader.settings.get("fingerprint"), {**reader.settings, "fingerprint": ""}
    unchanged = info.reader_states.get(reader.name, state) == state
    if unchanged and info.readers.get(reader.name) == early:
        return replace(reader, settings=early)
    return reader
