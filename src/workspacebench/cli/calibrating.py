"""`calibrate`: how often a judge is wrong."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from workspacebench.cli import options
from workspacebench.cli.options import DEFAULTS
from workspacebench.cli.screen import emit, show, show_table, tell
from workspacebench.cli.steering import calibrate_planted
from workspacebench.core.errors import InputError, StoppedEarly, unknown
from workspacebench.core.family import Split

if TYPE_CHECKING:
    from workspacebench.judges.calibration.labelled import Rated
    from workspacebench.judges.opening import Judges

_SAMPLED_ITEMS = 24
_FLAGS_OF = {
    "--planted": ("--out", "--seed"),
    "--run": ("--against", "--reader", "--families", "--limit", "--seed", "--dry-run"),
    "--cases": ("--split", "--limit", "--seed", "--keep", "--dry-run"),
    "the built-in cases": ("--rules", "--dry-run"),
}
_ERROR_HEADINGS = {
    "names": ["false passes (false rows passed)", "false fails (true rows failed)"],
    "supported": ["misses (false rows passed)", "false alarms (true rows failed)"],
}


class _Sample(NamedTuple):
    limit: int | None
    seed: int


def calibrate(
    *,
    rules: tuple[str, ...] = (),
    cases: tuple[Path, ...] = (),
    split: Split | None = None,
    keep: bool = False,
    run: Path | None = None,
    against: str | None = None,
    reader: tuple[str, ...] = (),
    families: tuple[str, ...] = (),
    limit: int | None = None,
    seed: int = 0,
    dry_run: bool = False,
    planted: bool = False,
    out: Path | None = None,
    judging: options.Judging = DEFAULTS.judging,
) -> None:
    """Measure a judge's error: on built-in cases, on your labelled rows, or against another judge.

    Example: `wsb calibrate --judge match`

    Args:
        rules: The scoring rules whose built-in cases are judged. By default, all.
        cases: Your own labelled rows, as JSONL with `task` (names or supported), `text`, `gold`
            or `source_text`, and `label`.
        split: For --cases, only this half of each file.
        keep: For --cases, have later results with this judge quote the error on these rows.
        run: A run folder, a sample of whose readouts is judged again. It is not changed.
        against: For --run, the second judge, as --judge takes it.
        reader: For --run, only these readers.
        families: For --run, only these families.
        limit: Sample so many rows of each file (by default all), or items of each family (24).
        seed: Of the sample, or for --planted of the training and the run.
        dry_run: Print the calls, tokens and cost of a hosted judge, and call nothing.
        planted: Grade the benchmark itself instead: train a small model whose intermediate is
            known, and run with --steer on readers whose true standing is known.
        out: For --planted, the folder for the model and its run. By default, runs/planted-SEED.
    """
    given = {
        **{"--planted": planted, "--run": run, "--cases": cases, "--rules": rules, "--out": out},
        **{"--against": against, "--reader": reader, "--families": families, "--split": split},
        **{"--limit": limit is not None, "--seed": seed, "--keep": keep, "--dry-run": dry_run},
    }
    _check_flags([flag for flag, value in given.items() if value])
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    if planted:
        if judging != DEFAULTS.judging:
            raise InputError("--planted takes only --out and --seed: its readouts need no judge")
        calibrate_planted(out or Path("runs") / f"planted-{seed}", seed)
        return
    if run and (not against or judging.judge not in (DEFAULTS.judging.judge, against)):
        raise InputError("the first judge is the run's own; name the second with --against alone")
    judges = replace(judging, judge=against or judging.judge).judges(dry_run=dry_run)
    if run:
        _on_a_run(run, reader, families, _Sample(limit, seed), judges)
    elif cases:
        _on_labelled_rows(cases, split, _Sample(limit, seed), keep, judges)
    else:
        _on_built_in_cases(rules, judges)
    if dry_run:
        emit(str(judges.estimate))
    elif judges.used.calls:
        tell(f"Judge: {judges.used}")


def _check_flags(given: Sequence[str]) -> None:
    mode = next((flag for flag in given if flag in _FLAGS_OF), "the built-in cases")
    for flag in given:
        if flag != mode and flag not in _FLAGS_OF[mode]:
            homes = " or ".join(name for name, flags in _FLAGS_OF.items() if flag in flags)
            hint = f"; it goes with {homes}" if homes else ""
            raise InputError(f"{flag} does not go with {mode}{hint}")


def _has_nothing_to_count(judges: "Judges") -> bool:
    """A dry run counts calls to a server. Any other judge would really do the work."""
    from workspacebench.judges.opening import OFFLINE

    return judges.settings.dry_run and judges.settings.name in OFFLINE


def _on_a_run(
    folder: Path, readers: Sequence[str], families: Sequence[str], sample: _Sample, judges: "Judges"
) -> None:
    from workspacebench.families.catalog import plain_name
    from workspacebench.pipeline.rejudging import rejudge, saved_results
    from workspacebench.report import rejudged_tables
    from workspacebench.report.formats import Terminal
    from workspacebench.store.runs import RunFolder

    run, name = RunFolder(folder), judges.settings.name
    saved = saved_results(run, readers, [plain_name(family) for family in families])
    if _has_nothing_to_count(judges):
        return
    found = list(rejudge(run, saved, judges, sample.limit or _SAMPLED_ITEMS, sample.seed))
    if not found:
        raise InputError(f"{folder}: none of its scores can be compared with the {name} judge's")
    if judges.settings.dry_run:
        return
    if not any(each.n_items for each in found):
        raise StoppedEarly(f"no sampled item was judged in full by both {name} and the run's judge")
    show(*map(Terminal, rejudged_tables.tables(found, name)))


def _on_labelled_rows(
    files: Sequence[Path], split: Split | None, sample: _Sample, keep: bool, judges: "Judges"
) -> None:
    from workspacebench.core.seeds import shuffled
    from workspacebench.judges.asking import Asker
    from workspacebench.judges.calibration import labelled, measuring, outside

    alike = len({file.name for file in files}) < len(files)
    rows = {str(f) if alike else f.name: labelled.read_labelled(f, split) for f in files}
    if _has_nothing_to_count(judges):
        return
    if sample.limit:
        rows = {name: shuffled(own, sample.seed)[: sample.limit] for name, own in rows.items()}
    asker = Asker(judges.for_group())
    by_task = labelled.rate_by_task(asker, rows)
    if judges.settings.dry_run:
        return
    if all(r.label is None for sets in by_task.values() for own in sets.values() for r in own):
        raise StoppedEarly(f"{asker.judge.name} judged no row")
    for task, sets in by_task.items():
        title = f"The {asker.judge.name} judge on `{task}` rows" + f", {split} half" * bool(split)
        table = [line for name, rated in sets.items() for line in _agreement_lines(name, rated)]
        show_table(["rows", "Cohen's κ", *_ERROR_HEADINGS[task], "unjudged"], table, title)
    show("Brackets are 95% intervals. Rows of one question or source are resampled together.")
    if asker.n_void:
        tell(f"warning: {asker.void_report}")
    for each in [outside.outside_error(asker.judge, sets) for sets in by_task.values() if keep]:
        path = each.save(measuring.saved_folder())
        weak = ", and be marked as having a weak judge" * each.error.weak
        tell(f"Results on the {each.rule} rule will quote this error{weak}: {path}")


def _agreement_lines(name: str, rated: Sequence["Rated"]) -> list[list[object]]:
    """One for the file, and one for each of its common golds."""
    from workspacebench.judges.calibration.labelled import agreement, by_gold
    from workspacebench.report.wording import estimate, share_of

    golds = {f"  {gold}": own for gold, own in by_gold(rated).items() if len(own) < len(rated)}
    lines: list[list[object]] = []
    for label, own in ({name: rated} | golds).items():
        found = agreement(own)
        errors = map(share_of, (found.false_rows_passed, found.true_rows_failed))
        lines.append(
            [label, estimate(found.kappa.value, found.kappa.ci95), *errors, found.n_unjudged]
        )
    return lines


def _on_built_in_cases(rules: tuple[str, ...], judges: "Judges") -> None:
    from workspacebench.families.catalog import built_in
    from workspacebench.judges import calibration
    from workspacebench.judges.calibration.cases import TASKS
    from workspacebench.judges.calibration.measuring import known_outside_error
    from workspacebench.report.wording import share_of

    groups: dict[str, set[str]] = {}
    for family in built_in().values():
        if family.rule.kind in TASKS:  # the rules that have cases
            groups.setdefault(family.rule.kind, set()).add(family.group)
    if strangers := [rule for rule in rules if rule not in groups]:
        raise unknown("rule", strangers[0], groups)
    if _has_nothing_to_count(judges):
        return
    name, rows, supported = judges.settings.name, [], False
    for rule in rules or groups:
        # `published` has two models, and the rubric rule goes to both.
        for each in dict.fromkeys(map(judges.for_group, sorted(groups[rule]))):
            supported |= each.supports(TASKS[rule])
            for error in calibration.calibrate(each, [rule]).values():
                outside = known_outside_error(each, rule)
                model = f" ({each.describe()['judge_model']})" * (each.name == "published")
                for found in filter(None, (error, outside)):
                    rates = share_of(found.passes), share_of(found.fails)
                    weak = "weak" * (found.weak and found is (outside or error))
                    text = "labelled" if found.source else "built-in"
                    rows.append([rule + model, text, *rates, found.n_unjudged, weak])
    if judges.settings.dry_run:
        return
    if not supported:
        raise InputError(f"the {name} judge does not support {', '.join(rules)}")
    if not rows:
        raise StoppedEarly(f"{name} judged no case of {', '.join(rules) or 'any rule'}")
    headings = ["rule", "cases", "false passes", "false fails", "unjudged", ""]
    show_table(headings, rows, f"Errors of the {name} judge")
    show("Results quote the outside figure where there is one: it is the better guide.")
    if any(row[0] == "hallucination" for row in rows):
        show("Under hallucination, to pass is to be found hallucinated.")
