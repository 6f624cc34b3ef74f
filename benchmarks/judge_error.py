"""Measure the judges' error again, for the figures that ship and the tables of docs/judges.md.

    WSB_CACHE=$(mktemp -d) python -m benchmarks.judge_error [DATA [JUDGE ...]]

DATA is the folder of the labelled files in `SETS`. They are other people's, and are not in this
repository. Only their test halves are judged, so tune a judge on `--split dev` alone. Without
DATA, only `local` is measured, and only on the readouts that `benchmarks.labelling` has stored.
"""

import argparse
import re
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks import labelling
from workspacebench import stats
from workspacebench.core.judging import Judge
from workspacebench.core.results import Record
from workspacebench.core.seeds import digest
from workspacebench.judges.asking import Asker
from workspacebench.judges.calibration import calibrate, labelled, measuring, outside
from workspacebench.judges.calibration.cases import RULES, TASKS
from workspacebench.judges.opening import Judges, JudgeSettings
from workspacebench.report.wording import estimate, share_of
from workspacebench.store.files import read_json, read_text, write_json, write_text

PAGE = Path(__file__).parents[1] / "docs" / "judges.md"
JUDGES = ("local", "match")
AGREEMENT = labelling.ROWS.with_name("agreement.json")
READOUTS = "real readouts, model-labelled"
"""The source that results give for an error on `labelling.ROWS`."""


class ReadoutAgreement(Record):
    """`local` against the labelled readouts, whether or not they are enough to quote."""

    format: Literal[1] = 1
    judge: dict[str, str]
    rows_hash: str
    rules: dict[str, labelled.Agreement]


class LabelledSet(NamedTuple):
    name: str
    file: str
    gold: str = ""
    """Only the rows with this gold. Those on sycophancy count mere hints, unlike our rules."""


SETS = {
    "concept": [
        LabelledSet("NLA yellow", "nla.jsonl", "yellow"),
        LabelledSet("NLA sadness", "nla.jsonl", "sadness"),
        LabelledSet("EVOUNA", "evouna.jsonl"),
    ],
    "hallucination": [LabelledSet("SummEdits", "summedits.jsonl")],
}
CREDIT = {
    "concept": "NLA: syvb/natural_language_autoencoders at 0ce1ebd, a fork of the code of"
    " Fraser-Taliente, Kantamneni, Ong et al. (2026), Apache-2.0; labelled by a model. EVOUNA: Wang"
    " et al., NeurIPS 2023, wangcunxiang/QA-Eval at 90007d3, Apache-2.0, on Natural Questions"
    " (Kwiatkowski et al., 2019), CC BY-SA 3.0; labelled by people.",
    "hallucination": "SummEdits: Laban et al., EMNLP 2023, salesforce/factualNLG at 0da1dfa,"
    " Apache-2.0; labelled by people.",
}


def _judge(name: str) -> Judge:
    return Judges(JudgeSettings(name)).for_group()


def _rules(judge: Judge) -> list[str]:
    return [rule for rule in RULES if judge.supports(TASKS[rule])]


def outside_error(judge: Judge, rule: str, data: Path) -> outside.OutsideError:
    rated = {}
    for name, file, gold in SETS[rule]:
        rows = labelled.read_labelled(data / file, "test")
        rated[name] = labelled.rate(Asker(judge), [row for row in rows if gold in ("", *row.gold)])
    return outside.outside_error(judge, rated, CREDIT[rule])


def measure(judge: Judge, data: Path) -> None:
    """Replaces the judge's shipped figures, those of its earlier versions included."""
    measured = [outside_error(judge, rule, data) for rule in SETS if rule in _rules(judge)]
    calibrate(judge)
    for path in list(measuring.SHIPPED.rglob("*.json")):
        if read_json(path)["judge"]["judge_model"] == judge.describe()["judge_model"]:
            path.unlink()
    for each in measured:
        each.save(measuring.SHIPPED)
    for rule in _rules(judge):
        shutil.copy(measuring.saved_folder() / measuring.file_name(judge, rule), measuring.SHIPPED)


def measure_readouts() -> None:
    """Replaces the figures of `local` on the labelled readouts."""
    judge, rows, found = _judge("local"), labelling.read(labelling.ROWS), {}
    for rule in labelling.RULES:
        own = [row for row in rows if row.rule == rule]
        pairs = zip(own, Asker(judge).ask([row.question for row in own]), strict=True)
        ratings = [stats.Rating(r.cluster, r.label, r.passes(v)) for r, v in pairs if v is not None]
        found[rule] = labelled.agreement_of(ratings, len(own) - len(ratings))
        (measuring.SHIPPED / outside.file_name(judge.describe(), rule)).unlink(missing_ok=True)
        if error := outside.quotable(found[rule], rule, READOUTS):
            quoted = outside.OutsideError(judge=judge.describe(), rule=rule, error=error, sets={})
            quoted.save(measuring.SHIPPED)
    made = ReadoutAgreement(judge=judge.describe(), rows_hash=_rows_hash(), rules=found)
    write_json(AGREEMENT, made.model_dump(mode="json"))


def _rows_hash() -> str:
    return digest(read_text(labelling.ROWS))


def on_readouts() -> dict[str, labelled.Agreement]:
    """By rule, as last measured. With no labelled readouts, each figure is undefined."""
    if not labelling.ROWS.exists():
        return dict.fromkeys(labelling.RULES, labelled.agreement_of([], 0))
    found = ReadoutAgreement.model_validate(read_json(AGREEMENT))
    if (found.judge, found.rows_hash) != (_judge("local").describe(), _rows_hash()):
        raise ValueError(f"{AGREEMENT} is of another judge or other rows; measure it again")
    return found.rules


def _cells(found: labelled.Agreement) -> list[str]:
    rates = share_of(found.false_rows_passed), share_of(found.true_rows_failed)
    return [estimate(found.kappa.value, found.kappa.ci95), *rates]


def _table(header: str, rows: list[list[str]]) -> str:
    lines = [f"| {header} |", "|---" * len(rows[0]) + "|"]
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows])


def tables() -> dict[str, str]:
    """From the shipped figures, by the name that the page gives each."""
    quoted, by_set = [], []
    for judge in map(_judge, JUDGES):
        for rule in _rules(judge):
            path = measuring.SHIPPED / measuring.file_name(judge, rule)
            ours = measuring.Measurement.model_validate(read_json(path)).error
            errors, sets = {f"`{rule}`": ours}, {}
            path = measuring.SHIPPED / outside.file_name(judge.describe(), rule)
            if path.exists():
                found = outside.OutsideError.model_validate(read_json(path))
                errors[f"`{rule}`"], sets = found.error, found.sets
            if rule == "concept":
                errors["`concept`, exact"] = ours
            for name, error in errors.items():
                rates = [share_of(error.passes), share_of(error.fails)]
                text = {"": "ours", READOUTS: "readouts"}.get(error.source, "outside")
                quoted.append([f"`{judge.name}`", name, text, *rates, "weak" * error.weak])
            by_set += [[f"`{judge.name}`", name, *_cells(each)] for name, each in sets.items()]
    by_rule = [[f"`{rule}`", *_cells(each)] for rule, each in on_readouts().items()]
    return {
        "sets": _table("Judge | Set | κ | False rows passed | True rows failed", by_set),
        "readouts": _table("Rule | κ | False passes | False fails", by_rule),
        "rules": _table("Judge | Rule | Text | False passes | False fails | ", quoted),
    }


def with_tables(page: str) -> str:
    for name, table in tables().items():
        mark = f"<!-- {name}: written by benchmarks/judge_error.py -->\n"
        page, count = re.subn(rf"{re.escape(mark)}(\|.*\n)*", f"{mark}{table}\n", page)
        if count != 1:
            raise ValueError(f"{PAGE} must have this line once: {mark}")
    return page


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("judges", nargs="*", default=JUDGES)
    arguments = parser.parse_args()
    for name in arguments.judges if arguments.data else ():
        measure(_judge(name), arguments.data)
    if "local" in arguments.judges and labelling.ROWS.exists():
        measure_readouts()
    write_text(PAGE, with_tables(read_text(PAGE)))
