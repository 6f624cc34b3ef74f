"""A judge's error on labelled text that we did not write, which outranks that on our cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from workspacebench.core.errors import InputError
from workspacebench.core.judging import Judge
from workspacebench.core.results import MIN_ITEMS, JudgeError, Record
from workspacebench.core.seeds import digest
from workspacebench.judges.calibration.labelled import RULE_OF, Agreement, Rated, agreement
from workspacebench.store.files import write_json


class OutsideError(Record):
    format: Literal[1] = 1
    judge: dict[str, str]
    rule: str
    error: JudgeError
    """Over the rows of all the sets."""
    sets: dict[str, Agreement]
    credit: str = ""

    def save(self, folder: Path) -> Path:
        path = folder / file_name(self.judge, self.rule)
        write_json(path, self.model_dump(mode="json"))
        return path


def file_name(judge: Mapping[str, str], rule: str) -> str:
    return f"outside/{rule}-{digest(judge)}.json"


def outside_error(
    judge: Judge, sets: Mapping[str, Sequence[Rated]], credit: str = ""
) -> OutsideError:
    """`sets` holds rows of one task, by the name that results will give as their source."""
    rated = [each for own in sets.values() for each in own]
    task = rated[0].row.task
    error = quotable(agreement(rated), RULE_OF[task], ", ".join(sets))
    if error is None:
        raise InputError(
            f"too few `{task}` rows were judged for an error that results can quote: it takes"
            f" {MIN_ITEMS} true and {MIN_ITEMS} false ones, on more than one question or source"
        )
    return OutsideError(
        judge=judge.describe(),
        rule=RULE_OF[task],
        error=error,
        sets={name: agreement(own) for name, own in sets.items()},
        credit=credit,
    )


def quotable(found: Agreement, rule: str, source: str) -> JudgeError | None:
    """None if there are too few true rows, or too few false ones."""
    passes, fails = found.false_rows_passed, found.true_rows_failed
    if rule == "hallucination":  # it passes a readout that it finds hallucinated
        passes, fails = fails, passes
    if min(passes.n, fails.n) < MIN_ITEMS or passes.ci95 is None or fails.ci95 is None:
        return None
    error = {
        "false_pass": passes.value,
        "false_pass_ci95": passes.ci95,
        "n_wrong": passes.n,
        "false_fail": fails.value,
        "false_fail_ci95": fails.ci95,
        "n_right": fails.n,
        "n_unjudged": found.n_unjudged,
        "kappa": found.kappa,
        "source": source,
    }
    return JudgeError.model_validate(error)
