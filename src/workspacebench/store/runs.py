"""A run folder: where each file lies, and reading and writing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from workspacebench.core import workers
from workspacebench.core.errors import InputError
from workspacebench.core.results import RESULTS_FORMAT, Results
from workspacebench.core.runs import GATE_FORMAT, RUN_FORMAT, Decision, GatedFamily, RunInfo, Stamp
from workspacebench.store.banks import check_format
from workspacebench.store.files import (
    read_json,
    read_records,
    validate,
    write_json,
    write_jsonl,
)
from workspacebench.store.published_results import as_ours


@dataclass(frozen=True)
class RunFolder:
    """A folder of `wsb judge` has `gate/` and `readouts/` too, and its results at the top."""

    path: Path

    @property
    def info(self) -> Path:
        return self.path / "run.json"

    def gate(self, family: str) -> Path:
        return self.path / "gate" / f"{family}.jsonl"

    def readouts(self, reader: str, family: str) -> Path:
        return self.path / "readouts" / reader / f"{family}.jsonl"

    def floor(self, name: str, family: str) -> Path:
        """Readouts that belong to no reader: a floor's, or the reference J-lens's."""
        return self.path / "floors" / name / f"{family}.jsonl"

    def results(self, reader: str, family: str) -> Path:
        return self.path / "scores" / reader / family / "results.json"

    def read_info(self) -> RunInfo:
        data = read_json(self.info)
        found = data.get("format") if isinstance(data, dict) else None
        check_format(found, RUN_FORMAT, str(self.info))
        return validate(RunInfo, data, str(self.info))

    def write_info(self, info: RunInfo) -> None:
        write_json(self.info, info.model_dump(mode="json"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        if not workers.current().first:  # the first holds it for them all
            yield
            return
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"{self.path}: another run is using this folder") from error
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror or error}") from error
        try:
            yield
        finally:
            lock.release()


def read_gate(path: Path) -> GatedFamily:
    """Each line is a decision. The first also holds, under `header`, what they have in common."""
    header: GatedFamily | None = None
    decisions: list[Decision] = []
    for line, record in read_records(path):
        where = f"{path}:{line}"
        if header is None:
            fields = record.get("header") if isinstance(record, dict) else None
            if not isinstance(fields, dict):
                raise InputError(f"{where}: not a gate file: it has no `header`")
            check_format(fields.get("format"), GATE_FORMAT, where)
            header = validate(GatedFamily, fields, where)
        decisions.append(validate(Decision, record, where))
    if header is None:
        raise InputError(f"{path}: holds no items")
    return header.model_copy(update={"decisions": tuple(decisions)})


def write_gate(path: Path, gated: GatedFamily) -> None:
    header = {"format": GATE_FORMAT, **gated.model_dump(mode="json", exclude={"decisions"})}
    first, *rest = (d.model_dump(mode="json", exclude_defaults=True) for d in gated.decisions)
    write_jsonl(path, [{**first, "header": header}, *rest])


def stamp_path(readouts: Path) -> Path:
    return readouts.with_name(f".{readouts.stem}.stamp")


def read_stamp(readouts: Path) -> Stamp | None:
    if not (path := stamp_path(readouts)).exists():
        return None
    stamp = validate(Stamp, read_json(path), str(path))
    check_format(stamp.format, RUN_FORMAT, str(path))
    return stamp


def write_stamp(readouts: Path, stamp: Stamp) -> None:
    write_jsonl(stamp_path(readouts), [stamp.model_dump(mode="json")])


def read_results(path: Path) -> Results:
    results = validate(Results, as_ours(read_json(path)), str(path))
    check_format(results.schema_version, 1, str(path))
    check_format(results.numbers.extras.format, RESULTS_FORMAT, str(path))
    return results


def write_results(path: Path, results: Results) -> None:
    write_json(path, results.model_dump(mode="json"))
