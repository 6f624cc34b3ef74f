"""`python -m benchmarks.reference`: the reference runs, and docs/results.md from them.

Everything resumes. Each model has one run folder, WORK/SIZE, and its fits in WORK/fits/SIZE/NAME.
A step fits whichever of its readers has no fit.json there, and then updates the summary and the
page. A step that fails does not stop the rest.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.results import page, summary
from workspacebench.core.errors import BenchError, InputError, unknown
from workspacebench.core.results import MIN_ITEMS
from workspacebench.store.runs import RunFolder

DOCS = Path(__file__).parents[1] / "docs"
MODELS = {
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "3B": "HuggingFaceTB/SmolLM3-3B",
}
RUN = "--split test --tier quick --judge local"
TEXT = "--opt passages=400 --opt tokens=96"  # sampled once, and shared with the fits of LONG
LONG = "--opt preset=cpu-long"
FITS = {  # the flags of `wsb fit`, for each reader that needs one
    "360M": {
        "tuned": f"{TEXT} --minutes 1.5",
        "jlens": "",
        "rlens": "",
        "jpp": "",
        "template": f"{TEXT} --minutes 1.5",
        "sae": f"{TEXT} --minutes 1.5",
        "selfie": "",  # the adapter that ships with the package is copied
        "oracle": LONG,
        "nla": LONG,
    },
    # At these ranks a SelfIE adapter stays under 2 MB, so that it can ship.
    "1.7B": {
        "jlens": "--minutes 30",
        "jpp": "--minutes 45",
        "selfie": "--opt rank=80 --minutes 60",
    },
    "3B": {"jlens": "--minutes 60", "selfie": "--opt rank=64 --minutes 60"},
}

LENSES = "logit,tuned,jlens,rlens,jpp,template,sae"
PROSE = "patchscopes,selfie"
ORACLE, NLA = "oracle,oracle-sft", "nla,nla-sft"
ONE = (  # the families that are read at one position
    "association,basic_readout,multihop,multilingual,poetry,typo,basic_readout_mt,multihop_mt,"
    "multilingual_mt,multilingual_multihop,multilingual_typo,typo_mt,relational_multihop,buggy_code"
)
MANY = (
    "directed_modulation,multi_concept_directed_modulation,arithmetic_intermediates,"
    "brew_intermediates,chain_intermediates,agentic_misalignment,jailbreak_recognition,"
    "conjunctive_association,role_bound_association,user_modeling,moral_rationale,introspection"
)
LEFT = "left"  # the families of which 1.7B kept too few items
STEER = "--steer"
AUDIT = f"--auditor hf/{MODELS['1.7B']} --limit 20 --calls 1 --cells 9 --no-notes"

STEPS = {  # SIZE-NAME: the command, its readers, its families and any further flags
    "360M-fit-lenses": ("fit", LENSES),
    "360M-fit-oracle": ("fit", ORACLE),
    "360M-fit-nla": ("fit", NLA),
    "360M-lenses-one": ("run", LENSES, ONE),
    "360M-prose-one": ("run", PROSE, ONE),
    "360M-oracle-one": ("run", ORACLE, ONE),
    "360M-nla-one": ("run", NLA, ONE),
    "360M-lenses-hallucination": ("run", LENSES, "hallucination"),
    # jlens_concept_pr compares prose with the step's own J-lens.
    "360M-prose-hallucination": ("run", f"jlens,{PROSE}", "hallucination,jlens_concept_pr"),
    "360M-oracle-hallucination": ("run", f"jlens,{ORACLE}", "hallucination,jlens_concept_pr"),
    "360M-nla-hallucination": ("run", f"jlens,{NLA}", "hallucination,jlens_concept_pr"),
    "360M-lenses-many": ("run", LENSES, MANY),
    "360M-prose-many": ("run", PROSE, MANY),
    "360M-oracle-many": ("run", ORACLE, MANY),
    "360M-nla-many": ("run", NLA, MANY),
    "360M-lenses-steer": ("run", LENSES, "multihop", STEER),
    "360M-prose-steer": ("run", PROSE, "multihop", STEER),
    "360M-oracle-steer": ("run", ORACLE, "multihop", STEER),
    "360M-nla-steer": ("run", NLA, "multihop", STEER),
    "360M-audit": ("audit", "selfie", "multihop", AUDIT),
    "1.7B-fit-lenses": ("fit", "jlens,jpp"),
    "1.7B-fit-selfie": ("fit", "selfie"),
    "1.7B-lenses-one": ("run", "logit,jlens,jpp", ONE),
    "1.7B-prose-one": ("run", PROSE, ONE),
    "1.7B-lenses-hallucination": ("run", "logit,jlens,jpp", "hallucination"),
    "1.7B-prose-hallucination": ("run", f"jlens,{PROSE}", "hallucination,jlens_concept_pr"),
    "1.7B-lenses-many": ("run", "logit,jlens,jpp", MANY),
    "1.7B-prose-many": ("run", PROSE, MANY),
    "1.7B-steer": ("run", f"logit,jlens,jpp,{PROSE}", "multihop", STEER),
    "3B-fit-selfie": ("fit", "selfie"),
    "3B-logit": ("run", "logit", LEFT),
    "3B-jlens": ("run", "jlens", LEFT),
    "3B-selfie": ("run", "selfie", LEFT),
}


@dataclass(frozen=True)
class Options:
    work: Path
    dtype: str = "auto"
    dry_run: bool = False

    def fits(self, size: str) -> Path:
        return self.work / "fits" / size


def _say(text: str) -> None:
    sys.stdout.write(f"{text}\n")
    sys.stdout.flush()


def wsb(words: Sequence[str]) -> int:
    """In a process of its own, so that one model's memory is free before the next is loaded."""
    return subprocess.run([sys.executable, "-m", "workspacebench", *words], check=False).returncode


def _left_by(size: str, dry_run: bool) -> str:
    """The families of which that model's gate kept too few items. Until then, forecast all."""
    found = summary.read_all(MODELS, DOCS).get(size)
    gates = {entry.family: entry.gate for entry in found.scores.entries} if found else {}
    if left := [family for family, gate in gates.items() if gate and gate.kept < MIN_ITEMS]:
        return ",".join(left)
    if dry_run:
        return "all"
    raise InputError(f"{size} has no family with too few items so far; run its steps first")


def _copy_shipped_selfie(size: str, fits: Path) -> None:
    """So that the summary finds its fit.json beside the others."""
    from workspacebench.readers.selfie.factory import SHIPPED

    shipped = SHIPPED / MODELS[size].rpartition("/")[2]
    if shipped.is_dir() and not (fits / "selfie").exists():
        shutil.copytree(shipped, fits / "selfie")


def commands(step: str, options: Options) -> Iterator[list[str]]:
    """The step's missing fits, and then its own command."""
    size, (command, names, *rest) = step.partition("-")[0], STEPS[step]
    fits, run, readers = options.fits(size), str(options.work / size), names.split(",")
    model = ["--model", MODELS[size], "--dtype", options.dtype]
    if "selfie" in readers and not options.dry_run:
        _copy_shipped_selfie(size, fits)
    fitted = {r: name for r in readers if (name := r.removesuffix("-sft")) in FITS[size]}
    missing = [n for n in dict.fromkeys(fitted.values()) if not (fits / n / "fit.json").exists()]
    for name in missing:
        yield ["fit", name, *model, "--out", str(fits / name), *FITS[size][name].split()]
    if command == "fit":
        return
    # A forecast takes the bare name of a reader that has no fit yet.
    loaded = [r for r, name in fitted.items() if not (options.dry_run and name in missing)]
    specs = [f"{r}={r}@{summary.checkpoint(r, fits)}" if r in loaded else r for r in readers]
    families = _left_by("1.7B", options.dry_run) if rest[0] == LEFT else rest[0]
    chosen = ["--reader", ",".join(specs), "--families", families, *" ".join(rest[1:]).split()]
    if command == "audit":
        yield ["audit", run, *chosen, "--dtype", options.dtype]
    else:
        forecast = ["--dry-run", "--minutes", "1"] if options.dry_run else []
        yield ["run", *model, *chosen, *RUN.split(), "--out", run, *forecast]


def publish(options: Options, sizes: Sequence[str]) -> None:
    """A model with no scores in the work folder keeps its summary."""
    earlier = summary.read_all(MODELS, DOCS)
    for size in sizes:
        if any((run := options.work / size).glob("scores/*/*/results.json")):
            made = summary.summarize(run, options.fits(size), earlier.get(size))
            summary.write(summary.path_of(size, DOCS), made)
    page.write(MODELS, summary.read_all(MODELS, DOCS), DOCS)


def add(run: Path) -> None:
    if not RunFolder(run).info.is_file():
        raise InputError(f"{run}: not a run folder; give the --out of `wsb run`")
    info, summaries = RunFolder(run).read_info(), summary.read_all(MODELS, DOCS)
    for size, found in summaries.items():
        if found.header.portable_hash == info.portable_hash:
            summary.write(summary.path_of(size, DOCS), summary.with_readers_of(run, found))
            page.write(MODELS, summary.read_all(MODELS, DOCS), DOCS)
            return
    raise InputError(f"{run}: no leaderboard is of these weights of {info.model}")


def take(step: str, options: Options) -> None:
    for words in commands(step, options):
        _say(f"[{step}] wsb {shlex.join(words)}")
        if (not options.dry_run or words[0] == "run") and (code := wsb(words)):
            raise BenchError(f"`wsb {words[0]}` exited with {code}")
    if not options.dry_run and STEPS[step][0] != "fit":
        publish(options, [step.partition("-")[0]])


def chosen_steps(words: Sequence[str]) -> list[str]:
    """`360M-prose` takes every step whose name begins so."""
    steps, known = [], [*STEPS, "page", "add"]
    for word in words or STEPS:
        if not (found := [step for step in known if f"{step}-".startswith(f"{word}-")]):
            raise unknown("step", word, known)
        steps += found
    return list(dict.fromkeys(steps))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reference", description=__doc__)
    parser.add_argument(
        "steps",
        nargs="*",
        metavar="STEP",
        help=f"a name or its start, by default all of {', '.join(STEPS)}; `page`, which only"
        " summarises the runs and writes the page; or `add`",
    )
    parser.add_argument("--work", type=Path, default=Path("runs/reference"))
    parser.add_argument("--dtype", default="auto", help="it must stay the same for one model")
    parser.add_argument("--dry-run", action="store_true", help="print commands and forecasts")
    parser.add_argument("--run", type=Path, help="for `add`: a run whose readers join the page")
    given = parser.parse_args(arguments)
    options, failed = Options(given.work, given.dtype, given.dry_run), []
    if ("add" in given.steps) != bool(given.run):
        parser.error("`add` and --run go together")
    try:
        steps = chosen_steps(given.steps)
    except InputError as error:
        parser.error(str(error))
    for step in steps:
        try:
            if step in STEPS:
                take(step, options)
            elif options.dry_run:
                _say(f"[{step}] would write {DOCS / 'results.md'}")
            elif step == "page":
                publish(options, list(MODELS))
            else:
                add(given.run)
        except Exception as error:  # hours of other steps may still succeed
            cause = error if isinstance(error, BenchError) else traceback.format_exc()
            sys.stderr.write(f"[{step}] {cause}\n")
            failed.append(step)
    if failed and len(steps) > 1:
        sys.stderr.write(f"These steps failed: {' '.join(failed)}\n")
    return BenchError.exit_code if failed else 0


if __name__ == "__main__":
    sys.exit(main())
