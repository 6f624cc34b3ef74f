"""The files of frozen gate decisions: MODEL/model.json, and MODEL/SPLIT-TIER/FAMILY.jsonl."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workspacebench.core.family import Bank
from workspacebench.core.gate_counts import RungChoice
from workspacebench.core.results import Record
from workspacebench.core.runs import Reason
from workspacebench.core.seeds import digest
from workspacebench.store.banks import check_format
from workspacebench.store.files import read_json, validate, write_json
from workspacebench.store.runs import read_listing, write_listing

FROZEN_GATE_FORMAT = 1


class ReferenceModel(Record):
    """`model.json`: the model that a folder's decisions were made on."""

    format: int = FROZEN_GATE_FORMAT
    name: str
    revision: str | None = None
    setup_hash: str
    weights_hash: str


class FrozenDecision(Record):
    """A `Decision`, less what the bank and the tokenizer give. With no `reason`, it is kept."""

    id: str
    reason: Reason | None = None
    cause: str = ""
    question: int | str = ""
    """A number is an index into `Gatekeeper.questions`."""
    count: tuple[int, int, int] | None = None
    """`n_right`, `n_samples` and `n_unfinished`."""
    alike: bool = False
    """The count is of samples that agree, and not of right ones."""
    answer: str = ""
    filled: dict[str, Any] = {}
    """The item's fields that the gate changed, such as the model's own gold, or the dose."""
    reply_ids: tuple[int, ...] = ()
    """Of a rollout. The item's `input_ids` are the prompt's, and then these."""


class FrozenGate(Record):
    """One family's decisions, on the items that a tier tried in a split."""

    key: str
    """A hash of the gate's version, its settings and the bank's items."""
    bank_version: str
    choice: RungChoice | None = None
    decisions: tuple[FrozenDecision, ...] = ()

    @property
    def hash(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def info(self) -> Path:
        return self.path / "model.json"

    def gate(self, bank: Bank, tier: str) -> Path:
        return self.path / f"{bank.split or 'both'}-{tier}" / f"{bank.family.name}.jsonl"

    def gates(self) -> list[Path]:
        return sorted(self.path.glob("*/*.jsonl"))

    def read_info(self) -> ReferenceModel:
        data = read_json(self.info)
        found = data.get("format") if isinstance(data, dict) else None
        check_format(found, FROZEN_GATE_FORMAT, str(self.info))
        return validate(ReferenceModel, data, str(self.info))

    def write_info(self, model: ReferenceModel) -> None:
        write_json(self.info, model.model_dump(mode="json"))


def model_folders(root: Path) -> list[ModelFolder]:
    return [ModelFolder(path.parent) for path in sorted(root.glob("*/model.json"))]


def read_frozen_gate(path: Path) -> FrozenGate:
    header, records = read_listing(path, "frozen gate", FROZEN_GATE_FORMAT)
    decisions = tuple(validate(FrozenDecision, record, where) for where, record in records)
    return validate(FrozenGate, header, str(path)).model_copy(update={"decisions": decisions})


def write_frozen_gate(path: Path, frozen: FrozenGate) -> None:
    fields = frozen.model_dump(mode="json", exclude_defaults=True)
    records = fields.pop("decisions")
    write_listing(path, {"format": FROZEN_GATE_FORMAT, **fields}, records)
