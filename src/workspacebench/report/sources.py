"""Finding results on disk, and giving each reader a name of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from workspacebench.core.errors import InputError
from workspacebench.core.results import Results
from workspacebench.core.runs import RunInfo
from workspacebench.families.catalog import built_in
from workspacebench.store.runs import RunFolder, read_results

_MAX_DEPTH = 2
"""How far below a given folder results are looked for: `out/<reader>/<family>`."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One reader's results on one family, and where they came from."""

    reader: str
    """Unique in an evaluation."""
    stored_as: str
    """The reader's name inside `folder`."""
    results: Results
    folder: RunFolder
    run: RunInfo | None = None
    """None for a judge folder."""

    @property
    def family(self) -> str:
        return self.results.family

    @property
    def group(self) -> str:
        known = built_in().get(self.family)
        return self.results.config.group or (known.group if known else "custom")

    @property
    def model(self) -> str:
        return self.results.config.model or (self.run.model if self.run else "")

    @property
    def weights(self) -> str:
        """Tells apart two models of one name, where the run recorded it."""
        return (self.run.model_hash or self.run.revision or "") if self.run else ""

    @property
    def judge(self) -> str:
        return self.results.config.judge or self.results.config.judge_model

    @cached_property
    def nets(self) -> dict[str, tuple[str, float]]:
        """By item that has a net: its cluster, and the net."""
        rows = self.results.rows
        return {row.id: (row.cluster or row.id, row.net) for row in rows if row.net is not None}

    @cached_property
    def rungs(self) -> tuple[int, ...]:
        found = {row.rung for row in self.results.rows} | set(self.results.numbers.extras.by_rung)
        return tuple(sorted(found - {0}))


def find(paths: Iterable[Path]) -> list[Entry]:
    """A folder that is reached twice counts once."""
    found: dict[tuple[Path, str, str], Entry] = {}
    for path in paths:
        for entry in _under(path):
            found[entry.folder.path, entry.reader, entry.family] = entry
    return _named(list(found.values()))


def _under(path: Path) -> list[Entry]:
    try:
        if not path.exists():
            raise InputError(f"{path}: no such folder")
        folder = path.parent if path.name == "results.json" else path
        if not folder.is_dir():
            raise InputError(f"{path}: not a folder; give the --out of `wsb run` or `wsb judge`")
        entries = list(_walk(folder.resolve(), _MAX_DEPTH))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from error
    if entries:
        return entries
    if RunFolder(path).info.is_file():
        raise InputError(f"{path}: this run has no scores yet; repeat its `wsb run` to finish it")
    raise InputError(f"{path}: holds no results.json; give the --out of `wsb run` or `wsb judge`")


def _walk(path: Path, depth: int) -> Iterator[Entry]:
    folder, judged = RunFolder(path), (path / "results.json").is_file()
    if is_run := (path / "scores").is_dir() and folder.info.is_file():
        yield from _run(folder)
    if judged:
        results = read_results(path / "results.json")
        name = results.config.reader or (path.parent if path.name == results.family else path).name
        yield Entry(f"{name} (judged)" if is_run else name, name, results, folder)
    for child in sorted(path.iterdir()) if depth and not (is_run or judged) else ():
        if child.is_dir() and not child.name.startswith("."):
            yield from _walk(child.resolve(), depth - 1)


def _run(folder: RunFolder) -> Iterator[Entry]:
    info = folder.read_info()
    order = {name: place for place, name in enumerate(info.readers)}
    files = sorted(folder.path.glob("scores/*/*/results.json"))
    for file in sorted(files, key=lambda file: order.get(file.parents[1].name, len(order))):
        reader, results = file.parents[1].name, read_results(file)
        if results.family != file.parent.name:
            raise InputError(f"{file}: holds {results.family!r}, but lies in another's folder")
        yield Entry(reader, reader, results, folder, info)


def _columns(entries: list[Entry]) -> Iterator[tuple[Path, list[Entry]]]:
    """Sibling judge folders of one reader are joined, unless they cannot be one reader's."""
    siblings: dict[tuple[str, Path, bool], list[Entry]] = defaultdict(list)
    for entry in entries:
        home = entry.folder.path if entry.run else entry.folder.path.parent
        siblings[entry.reader, home, entry.run is None].append(entry)
    for (_, home, judged), group in siblings.items():
        repeated = len({entry.family for entry in group}) < len(group)
        mixed = len({entry.model for entry in group} - {""}) > 1
        if judged and (len(group) == 1 or repeated or mixed):
            yield from ((entry.folder.path, [entry]) for entry in group)
        else:
            yield home, group


def _named(entries: list[Entry]) -> list[Entry]:
    """A name that two readers share gets as much of each one's path as tells them apart."""
    columns = list(_columns(entries))
    named: list[Entry] = []
    for home, group in columns:
        label = name = group[0].reader
        others = [path for path, other in columns if other[0].reader == name and path != home]
        for length in range(1, len(home.parts) + 1) if others else ():
            tail = home.parts[-length:]
            label = f"{name} ({Path(*tail).as_posix()})"
            if all(path.parts[-length:] != tail for path in others):
                break
        while any(entry.reader == label for entry in named):
            label += "'"
        named += [replace(entry, reader=label) for entry in group]
    return named
