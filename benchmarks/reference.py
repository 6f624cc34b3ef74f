"""`python -m benchmarks.reference`: the reference runs, and docs/results.md from them.

Everything resumes, and fits that are in the work folder are reused. A model that has no run there
keeps its committed summary.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results_page import SIZES, summarize, write_page
from workspacebench.cli.main import main as wsb

FITS = {
    "jlens": "",
    "rlens": "",
    "tuned": "--opt passages=200 --minutes 1.2",
    "template": "--opt passages=200 --minutes 1.8",
    "sae": "--opt passages=200 --minutes 1",
    "nla": "",
    "oracle": "",
}
_LENSES = "logit,tuned@{0}/tuned,jlens@{0}/jlens,rlens@{0}/rlens,template@{0}/template,sae@{0}/sae"
_TRAINED = "nla@{0}/nla,nla-sft@{0}/nla/sft,oracle@{0}/oracle,oracle-sft@{0}/oracle/sft"
STEPS = {
    # A prose reader has 72 cells a family, and 144 where an item has several read sites.
    "135M-lenses": f"--reader {_LENSES},patchscopes --families single-token",
    "135M-steered": f"--reader {_LENSES} --families multihop --steer",
    "135M-trained": f"--reader {_TRAINED} --families basic_readout,poetry,typo",
    "135M-hallucination": f"--reader jlens@{{0}}/jlens,patchscopes,{_TRAINED}"
    " --families hallucination",
    "135M-prose-steered": f"--reader patchscopes,{_TRAINED} --families multihop --steer",
    "360M-all": "--reader logit,jlens",
    "360M-prose": "--reader patchscopes --families multihop,typo,basic_readout_mt,typo_mt,"
    "multilingual_typo,conjunctive_association,relational_multihop",
    "1.7B-lenses": "--reader logit,jlens --families multihop,multilingual,poetry,typo",
    "1.7B-prose": "--reader logit,jlens,patchscopes --families basic_readout_mt,typo_mt,"
    "multilingual_typo,relational_multihop",
}


def _model(size: str) -> list[str]:
    return ["--model", f"HuggingFaceTB/SmolLM2-{size}-Instruct"]


def _commands(step: str, work: Path) -> Iterator[list[str]]:
    size, fits = step.partition("-")[0], work / "fits" / step.partition("-")[0]
    for name, options in FITS.items():
        if f"{name}@" in STEPS[step] and not (fits / name / "fit.json").exists():
            yield ["fit", name, *_model(size), "--out", str(fits / name), *options.split()]
    words = [word.format(fits) for word in STEPS[step].split()]
    yield ["run", *_model(size), *words, "--tier", "quick", "--out", str(work / size)]


def _publish(work: Path) -> None:
    for size in SIZES:
        if (work / size / "scores").exists():
            summarize(size, work / size)
    write_page()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"by default all of {', '.join(STEPS)}, and page")
    parser.add_argument("--work", type=Path, default=Path("runs/reference"))
    given = parser.parse_args()
    if strangers := set(given.steps) - {*STEPS, "page"}:
        parser.error(f"unknown step {min(strangers)}")
    for step in given.steps or [*STEPS, "page"]:
        if step == "page":
            _publish(given.work)
        for words in _commands(step, given.work) if step in STEPS else ():
            if code := wsb(words):
                return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
