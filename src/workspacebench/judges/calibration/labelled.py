"""Labelled rows from a file, put to a judge as the `concept` and `hallucination` rules put theirs.

{"task": "names", "text": "A pale lemon colour.", "gold": ["yellow"], "label": true}
{"task": "supported", "text": "She pays cash.", "source_text": "I pay by card.", "label": false}
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from workspacebench import stats
from workspacebench.core.errors import InputError
from workspacebench.core.family import Split
from workspacebench.core.judging import Question, Slot, Verdict
from workspacebench.core.results import MIN_ITEMS, Estimate, Record
from workspacebench.core.seeds import digest
from workspacebench.judges.asking import Asker
from workspacebench.judges.local.claims import MARKER
from workspacebench.store.files import (
    RECORDS_HINT,
    is_printed_list,
    not_a_list,
    read_records,
    validate,
)
from workspacebench.text.words import strip_markup

logger = logging.getLogger(__name__)
RULE_OF = {"names": "concept", "supported": "hallucination"}
"""The scoring rule that each task stands for."""


class LabelledRow(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", coerce_numbers_to_str=True)

    task: Literal["names", "supported"]
    text: str
    label: bool
    """Under `names`, that the text gives the gold. Under `supported`, that the source allows it."""
    gold: tuple[str, ...] = ()
    """The answer's name, then its aliases."""
    source_text: str = ""
    question: str = ""
    """It only groups rows. The concept rule shows no prompt to the judge."""

    @field_validator("task", "label", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("gold", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if isinstance(value, str) and is_printed_list(value):
            raise ValueError(not_a_list(value))
        return value if isinstance(value, list | tuple | dict) else [value]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.task == "names" and not self.gold:
            raise ValueError("a `names` row needs a `gold`")
        if not all(map(str.strip, self.gold)):
            raise ValueError("field `gold` holds a blank name")
        if self.task == "supported" and not self.source_text.strip():
            raise ValueError("a `supported` row needs a `source_text`")
        return self

    @property
    def group(self) -> str:
        """Rows that share it are in one split, and are resampled together."""
        return self.question or self.source_text or self.text

    def asked(self) -> Question:
        """What the rule would ask if `text` were a prose readout."""
        texts = (strip_markup(self.text),)
        if self.task == "names":
            return Question("mentions", texts, slots=(Slot((self.gold,)),), pack=digest(self.gold))
        context = f"{self.source_text}\n\n{MARKER}"
        return Question("claims", texts, context=context, pack=digest(self.source_text))

    def label_by(self, verdict: Verdict) -> bool:
        """The label that the judge gives it."""
        if self.task == "names":
            return any(not pick.denied for pick in verdict.picks)
        return verdict.label != "hallucinated"


class Rated(NamedTuple):
    row: LabelledRow
    label: bool | None
    """The judge's. None is unjudged."""


class Agreement(Record):
    """A judge against the labels, in the labels' own terms under either task."""

    kappa: Estimate
    false_rows_passed: Estimate
    true_rows_failed: Estimate
    n_unjudged: int = 0


def read_labelled(path: Path, split: Split | None = None) -> list[LabelledRow]:
    """In the order of their SHA-256 hashes, the groups go to dev and test by turns."""
    rows = [_row(record, f"{path}:{line}") for line, record in read_records(path)]
    if split:
        groups = sorted({row.group for row in rows}, key=_hash)
        half = set(groups[split == "test" :: 2])
        rows = [row for row in rows if row.group in half]
    if not rows:
        raise InputError(f"{path}: it has no rows" + f" in the {split} half" * bool(split))
    return rows


def _hash(group: str) -> str:
    return hashlib.sha256(group.encode(errors="surrogatepass")).hexdigest()


def _row(record: Any, where: str) -> LabelledRow:
    if not isinstance(record, dict):
        raise InputError(f"{where}: each row is a JSON object; {RECORDS_HINT}")
    # A table that holds both tasks has null, NaN or "" in the columns that a row does not use.
    fields = {
        name.strip().lower(): value
        for name, value in record.items()
        if value is not None and value == value and str(value).strip()
    }
    if missing := [name for name in ("task", "text", "label") if name not in fields]:
        raise InputError(f"{where}: field `{missing[0]}` is missing or empty")
    return validate(LabelledRow, fields, where)


def rate(asker: Asker, rows: Sequence[LabelledRow]) -> list[Rated]:
    """Each row with the judge's label."""
    verdicts = asker.ask([row.asked() for row in rows])
    pairs = zip(rows, verdicts, strict=True)
    return [
        Rated(row, None if verdict is None else row.label_by(verdict)) for row, verdict in pairs
    ]


def rate_by_task(
    asker: Asker, files: Mapping[str, Sequence[LabelledRow]]
) -> dict[str, dict[str, list[Rated]]]:
    """By task, then by file. A task that the judge lacks is left out, unless it is the only one."""
    rated = {}
    examples = {row.task: row for rows in files.values() for row in rows}
    for task in sorted(examples):
        if asker.judge.supports(examples[task].asked().task):
            own = {name: [row for row in rows if row.task == task] for name, rows in files.items()}
            rated[str(task)] = {name: rate(asker, rows) for name, rows in own.items() if rows}
            continue
        cause = f"the {asker.judge.name} judge cannot judge `{task}` rows; use --judge local"
        if len(examples) == 1:
            raise InputError(cause)
        logger.warning("some rows are left out: %s", cause)
    return rated


def agreement(rated: Sequence[Rated]) -> Agreement:
    judged = [
        stats.Rating(row.group, row.label, label) for row, label in rated if label is not None
    ]
    return agreement_of(judged, len(rated) - len(judged))


def agreement_of(judged: Sequence[stats.Rating], n_unjudged: int) -> Agreement:
    """In each rating, the label comes first and the judge second."""

    def errors(label: bool) -> Estimate:
        own = (each for each in judged if each.first == label)
        return stats.estimate([stats.Observation(e.cluster, e.second != label) for e in own])

    has_both = len({each.first for each in judged}) > 1  # if not, κ is 0 however good the judge is
    return Agreement(
        kappa=stats.kappa(judged if has_both else []),
        false_rows_passed=errors(False),
        true_rows_failed=errors(True),
        n_unjudged=n_unjudged,
    )


def by_gold(rated: Sequence[Rated]) -> dict[str, list[Rated]]:
    """The rows of each gold that has enough of them for figures of its own."""
    parts: dict[str, list[Rated]] = {}
    for each in rated:
        if each.row.task == "names":
            parts.setdefault(each.row.gold[0].strip().lower(), []).append(each)
    return {gold: parts[gold] for gold in sorted(parts) if len(parts[gold]) >= MIN_ITEMS}
