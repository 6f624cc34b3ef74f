"""`evaluate` and `read`, and the steps that they share with the command line."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from workspacebench.core.errors import InputError, unknown
from workspacebench.core.family import Bank
from workspacebench.core.readouts import Reader
from workspacebench.pipeline import plan
from workspacebench.pipeline.repeating import with_its_settings
from workspacebench.pipeline.score_run import score_run
from workspacebench.pipeline.settings import Fitting, Hardware, Judging, RunSettings, Selection
from workspacebench.pipeline.status import warn_of_judge, warn_of_own_prose
from workspacebench.readers.labels import (
    Labelled,
    ReaderSpec,
    check_need_no_blocks,
    check_readers,
    labelled,
)
from workspacebench.report.evaluation import Evaluation
from workspacebench.steering.cases import check_steerable
from workspacebench.store.runs import RunFolder

if TYPE_CHECKING:
    from workspacebench.exports.opening import StoredInputs
    from workspacebench.judges.opening import Judges
    from workspacebench.pipeline.run import Run
    from workspacebench.report.grid import ReadoutGrid

Part = TypeVar("Part", Selection, Hardware, Fitting, Judging)
Readers = str | Reader | Sequence[str | Reader] | Mapping[str, str | Reader]
_LISTS = ("families", "layers", "opt", "local_model")


def evaluate(
    model: Any,
    readers: Readers = ("logit", "jlens"),
    *,
    tokenizer: Any = None,
    out: str | os.PathLike[str] | None = None,
    steer: bool = False,
    activations: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Evaluation:
    """Gate, fit, read, judge and report, as `wsb run` does.

    `model` is a Hugging Face name, a folder, or a loaded model, which is left as it was found.
    A reader is a name as `--reader` takes it, or an object with `read(vectors, layer)`. A
    dict gives each a label: `{"low": Mine(0.1), "high": Mine(0.9)}`.
    `steer` adds the `steered` score, for the families that have clue sets.
    `activations` is a store of cells, which are read in place of running the model.
    `settings` are the flags of `wsb run`: `families="single-token", tier="quick", gate=False`.
    """
    _check_names(settings, Selection, Hardware, Fitting, Judging)
    chosen = RunSettings(
        selection=_part(Selection, settings),
        hardware=_part(Hardware, settings),
        fitting=_part(Fitting, settings),
        judging=_part(Judging, settings),
        steer=steer,
        activations=None if activations is None else Path(activations),
    )
    folder = None if out is None else Path(out)
    return run_all(model, tokenizer, _specs(readers), chosen, folder, overwrite)[0]


def read(
    model: Any,
    readers: Readers,
    text: str | Sequence[Mapping[str, str]] = "",
    *,
    messages: Sequence[Mapping[str, str]] = (),
    tokenizer: Any = None,
    system: str | None = None,
    chat: bool = False,
    track: str | None = None,
    layers: Sequence[int] = (),
    last: int | None = None,
    template_tokens: bool = True,
    seed: int = 0,
    **settings: Any,
) -> "ReadoutGrid":
    """Read one prompt at each layer and token, as `wsb read` does.

    The grid draws itself in a notebook, and has `save(path)` for a heat map and `to_records()`.

    `model` and `readers` are as `evaluate` takes them. Give a `text`, or `messages` in its place:
    dicts with `role` and `content`. If the last is the assistant's, it is read as the reply so far.
    `chat` or `system` makes a text a user's turn. `track` adds a word's rank to each cell.
    `last` reads only so many tokens, and `template_tokens=False` only those that you wrote.
    `settings` are the flags for loading and fitting: `dtype="float32", opt={"top": 5}`.
    """
    if text and messages:
        raise InputError("give a text or messages, not both")
    _check_names(settings, Hardware, Fitting)
    specs, fitting = _specs(readers), _part(Fitting, settings)
    check_readers(specs, fitting.options)
    chosen = _part(Selection, {"layers": layers, "seed": seed})
    from workspacebench.explore import Query, read_grid
    from workspacebench.readers.base import ReaderSettings

    query = Query(text or messages, system, chat, last, template_tokens, track)
    for_readers = ReaderSettings(
        chosen.layers, chosen.seed, fitting.corpus, fitting.minutes, fitting.options
    )
    return read_grid(model, tokenizer, specs, query, for_readers, _part(Hardware, settings))


def _check_names(settings: Mapping[str, Any], *parts: type) -> None:
    known = [field.name for part in parts for field in fields(part)]
    for name in settings:
        if name not in known:
            raise unknown("setting", name, known)


def _specs(readers: Readers) -> Sequence[ReaderSpec]:
    if isinstance(readers, str):
        return split_list([readers])
    if isinstance(readers, Mapping):
        return [Labelled(str(label), reader) for label, reader in readers.items()]
    return readers if isinstance(readers, Sequence) else [readers]


def split_list(values: Sequence[str]) -> tuple[str, ...]:
    """`a,b` and `a b` as a list, each entry once."""
    parts = (part.strip() for value in values for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def _part(part: type[Part], settings: dict[str, Any]) -> Part:
    given = {field.name: settings[field.name] for field in fields(part) if field.name in settings}
    for name in given.keys() & _LISTS:
        value = given[name]
        if isinstance(value, dict):
            given[name] = [f"{key}={setting}" for key, setting in value.items()]
        elif isinstance(value, str | int | Path):
            given[name] = split_list([str(value)]) if name in ("families", "layers") else [value]
    try:
        return TypeAdapter(part).validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"setting `{first['loc'][0]}`: {first['msg']}") from error


def checked_inputs(
    readers: Sequence[ReaderSpec], settings: RunSettings, dry_run: bool = False
) -> tuple[list[Bank], "Judges"]:
    """A run's banks and judges, once all that does not depend on the model has been checked."""
    check_readers(readers, settings.fitting.options)
    if settings.activations:
        check_need_no_blocks(readers)
    banks = plan.banks_for(settings.selection)
    if settings.steer:
        check_steerable(banks)
    judges = settings.judging.judges(settings.hardware.device, dry_run)
    judges.check({bank.family.group for bank in banks})
    warn_of_judge(banks, judges, any(labelled(each).is_built_in_prose for each in readers))
    return banks, judges


@contextmanager
def started(
    model: Any,
    banks: Sequence[Bank],
    settings: RunSettings,
    out: Path | None,
    overwrite: bool = False,
    readers: Sequence[ReaderSpec] = (),
    tokenizer: Any = None,
) -> Iterator["Run"]:
    """A run with its folder locked, and its model and readers loaded."""
    from workspacebench.pipeline.preflight import check_run
    from workspacebench.pipeline.run import Run
    from workspacebench.subject import kernels
    from workspacebench.subject.borrowing import borrowed, ordinary_torch_modes

    model, settings = with_its_settings(model, settings)
    hardware = settings.hardware
    with ordinary_torch_modes(), kernels.restored(), ExitStack() as stack:
        if isinstance(model, str | os.PathLike):
            name = os.fspath(model)
            folder = RunFolder(out or settings.default_folder(name))
            weightless = hardware.load_without_weights(name)
            check_run(weightless, readers, banks, settings, None if overwrite else folder)
            stack.enter_context(folder.locked())
            subject = hardware.load(name)
        else:
            hardware.check_suits_loaded()
            subject = stack.enter_context(borrowed(model, tokenizer))
            name = f"{subject.name}-{subject.fingerprint[:6]}"
            folder = RunFolder(out or settings.default_folder(name))
            check_run(subject, readers, banks, settings, None)
            stack.enter_context(folder.locked())
        run = Run(subject, banks, settings, folder)
        run.begin(overwrite)
        if readers:
            run.open_readers(readers)
        yield run


@contextmanager
def started_from_store(
    inputs: "StoredInputs",
    banks: Sequence[Bank],
    out: Path | None,
    overwrite: bool,
    readers: Sequence[ReaderSpec],
) -> Iterator["Run"]:
    """As `started`, with no block of the model."""
    from workspacebench.exports.cells import StoredCells
    from workspacebench.exports.stored_run import StoredRun
    from workspacebench.pipeline.preflight import check_run
    from workspacebench.subject.borrowing import ordinary_torch_modes

    with ordinary_torch_modes():
        subject = inputs.load()
        cells = StoredCells(inputs.store, inputs.key, subject.width)
        banks = inputs.banks_in(cells, subject, banks)
        check_run(subject, readers, banks, inputs.settings, None)
        folder = RunFolder(out or inputs.settings.default_folder(inputs.model))
        with folder.locked():
            run = StoredRun(inputs, cells, subject, banks, folder)
            run.begin(overwrite)
            run.open_readers(readers)
            yield run


def run_all(
    model: Any,
    tokenizer: Any,
    readers: Sequence[ReaderSpec],
    settings: RunSettings,
    out: Path | None,
    overwrite: bool,
) -> tuple[Evaluation, Path]:
    from workspacebench.report.writing import write_report, write_summary

    if settings.activations:
        from workspacebench.exports.opening import StoredInputs

        inputs = StoredInputs.of(model, settings)
        banks, judges = checked_inputs(readers, inputs.settings)
        starting = started_from_store(inputs, banks, out, overwrite, readers)
    else:
        banks, judges = checked_inputs(readers, settings)
        starting = started(model, banks, settings, out, overwrite, readers, tokenizer)
    with starting as run:
        warn_of_own_prose(run.readers, run.banks, judges)
        run.gate()
        run.read()
        _steer_and_judge(run, judges)
        evaluation = Evaluation.load(run.folder.path)
        write_summary(evaluation, run.folder.path / "summary.md")
        write_report(evaluation, run.folder.path / "report.html")
    return evaluation, run.folder.path


def _steer_and_judge(run: "Run", judges: "Judges") -> None:
    from workspacebench.steering.stage import Steering

    steering = Steering(run)
    if run.settings.steer:
        with run.timed("steer"):
            steering.read()
    names, families = [r.name for r in run.readers], [bank.family.name for bank in run.banks]
    with run.timed("judge"):
        score_run(run.folder, names, families, judges, run.settings.judging.floors)
        steering.score(judges)
