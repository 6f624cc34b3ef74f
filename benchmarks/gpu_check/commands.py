"""The command lines that are checked, and what must come out alike on the device and the CPU.

Each side runs in a folder of its own. `../inputs` has the tiny models, and `../planted` has a
model that was trained to pass the gates and to follow a swap, which random weights cannot do.
"""

import json
import shlex
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from workspacebench.cli.main import main
from workspacebench.readers.catalog import READERS
from workspacebench.steering.planted.task import COLOURS


@dataclass(frozen=True)
class Case:
    name: str
    line: str
    """What follows `wsb`. `{device}` stands for the side's device."""
    compared: tuple[str, ...] = ()
    """Patterns of the files that must agree."""
    on_cpu_too: bool = True
    prepare: Callable[[], None] | None = None

    @property
    def command(self) -> str:
        return self.line.split()[0]


def printed(name: str) -> str:
    """The file that gets a case's stdout."""
    return f"printed/{name}.txt"


def run_case(case: Case, device: str) -> None:
    if case.prepare:
        case.prepare()
    words = shlex.split(case.line.format(device=device))
    output = Path(printed(case.name))
    output.parent.mkdir(exist_ok=True)
    # The `local` judge takes bfloat16 on a CPU that has it, and the reference must be float32.
    without_bfloat16 = patch.object(torch.cpu, "_is_avx512_bf16_supported", return_value=False)
    with output.open("w", encoding="utf-8") as stream, redirect_stdout(stream), without_bfloat16:
        code = main(words)
    if code:
        raise RuntimeError(f"wsb {case.command} exited with {code}")


_HARDWARE = "--device {device} --dtype float32"
_TINY = f"--model ../inputs/model {_HARDWARE}"
_PLANTED = f"--model ../planted/model {_HARDWARE} --families ../planted/planted.toml"
_CORPUS = "--corpus ../inputs/corpus.txt"
_ITEMS = "--families multihop --no-gate --limit 20 --layers 2"
_CHAT_MODEL = "../inputs/summarizer"
_LOCAL_JUDGE = "--judge local " + " ".join(
    f"--local-model {role}=../inputs/{role}" for role in ("embedding", "entailment", "summarizer")
)

_GENERATIVE = (
    "passages=20 first_position=3 held_out=6 rank=2 part=4 max_tokens=4 head_rows=16"
    " reconstructor_steps=2 reconstructor_batch=6 sft_steps=2 sft_batch=6"
    " rl_steps=2 rl_prompts=2 rl_samples=4 rl_tokens=3"
)
FIT_OPTIONS = {
    "tuned": "passages=24",
    "jlens": "prompts=3",
    "rlens": "prompts=3",
    "jpp": "prompts=16 clusters=2",
    "template": "passages=24",
    "sae": "passages=24 epochs=2 k=4 features=32",
    "patchscopes": "passages=24 max_tokens=5",
    "selfie": "data=0.005 steps=3 rank=8 phrases=2",
    "nla": f"{_GENERATIVE} explain_rows=6 explain_reuse=8 explain_tokens=2",
    "oracle": f"{_GENERATIVE} inverter_steps=2 inverter_batch=6 distil_rows=4 distil_samples=2",
}
"""Each fit takes a second or two. A reader's `-sft` stage comes with it."""
_SOLVED_FITS = {"jlens": "*.pt", "rlens": "*.pt", "template": "*.safetensors"}
_SOLVED_FITS |= {"patchscopes": "*.safetensors"}
"""Their weights follow from the data. Training amplifies rounding, so the others' may differ."""


def _options(readers: Iterable[str]) -> str:
    pairs = (
        f"{name}.{pair}" for name in readers for pair in ("tokens=24", *FIT_OPTIONS[name].split())
    )
    return " ".join(f"--opt {pair}" for pair in pairs)


def _fit(name: str) -> Case:
    line = f"fit {name} {_TINY} {_CORPUS} --layers 2 {_options([name])} --out fits/{name}"
    if name == "patchscopes":  # it has a map to fit only where another model decodes
        line += f" --opt decoder={_CHAT_MODEL}"
    compared = (f"fits/{name}/{_SOLVED_FITS[name]}",) if name in _SOLVED_FITS else ()
    return Case(f"fit-{name}", line, compared)


def _as_fitted_on_the_device(name: str) -> str:
    """Both sides read with the same weights, so their readouts must agree."""
    if not READERS[name].fits:
        return name
    return f"{name}={name}@../device/fits/{name.replace('-sft', '/sft')}"


def _compare_stdout(name: str, line: str) -> Case:
    return Case(name, line, (printed(name),))


def _outputs(run: str) -> tuple[str, ...]:
    rows = ("gate/*.jsonl", "readouts/*/*.jsonl", "floors/*/*.jsonl")
    return tuple(f"{run}/{pattern}" for pattern in (*rows, "scores/*/*/results.json"))


def _read_the_export() -> None:
    """As an outside reader would. The planted colour is the largest of the first coordinates."""
    export = Path("exported")
    activations = load_file(export / "activations.safetensors")
    with (export / "readouts.jsonl").open("w") as readouts:
        for cell in map(json.loads, (export / "cells.jsonl").read_text().splitlines()):
            vector = activations[f"layer_{cell['layer']}"][cell["row"]]
            colour = COLOURS[int(vector[: len(COLOURS)].argmax())]
            readouts.write(json.dumps(cell | {"tokens": [colour]}) + "\n")


_EVERY_READER = ",".join(
    _as_fitted_on_the_device(name) for name, entry in READERS.items() if entry.fit != "elsewhere"
)

ON_RANDOM_WEIGHTS = (
    _compare_stdout("list", "list --json"),
    Case("lint", "lint --families poetry"),
    Case("draw", "draw chain_intermediates --count 5 --out drawn.jsonl", ("drawn.jsonl",)),
    Case("dry-run", f"run {_TINY} {_ITEMS} --reader logit --judge match --dry-run"),
    _compare_stdout("read", f"read 'The capital of Peru is' {_TINY} --chat --json"),
    *map(_fit, FIT_OPTIONS),
    Case(
        "produce",
        f"produce {_TINY} {_ITEMS} --reader logit,patchscopes --out produced",
        ("produced/readouts/*/*.jsonl",),
    ),
    Case(
        "judge",
        f"judge --readouts produced/readouts/patchscopes/multihop.jsonl --family multihop"
        f" --bank produced {_LOCAL_JUDGE} --out judged",
        ("judged/**/results.json",),
    ),
    Case(
        "run",
        f"run {_TINY} {_ITEMS} --reader {_EVERY_READER} {_LOCAL_JUDGE} --out run",
        _outputs("run"),
    ),
    _compare_stdout("report", "report run --out report.html"),
    _compare_stdout("compare", "compare run jlens logit"),
    _compare_stdout("calibrate", f"calibrate --rules concept,hallucination {_LOCAL_JUDGE}"),
    Case(
        "audit",
        f"audit run --auditor hf/{_CHAT_MODEL} --reader logit --limit 1 --calls 1 --cells 4"
        f" --no-notes {_HARDWARE}",
        ("run/audits/*/logit/*.json",),
    ),
)

PLANT = Case("calibrate-planted", "calibrate --planted --out .")
"""It takes no device, and makes the model that the next cases read."""

ON_THE_PLANTED_MODEL = (
    Case("gate", f"gate {_PLANTED} --limit 24 --out gated", ("gated/gate/*.jsonl",)),
    Case("plan", f"plan {_PLANTED} --limit 24 --out planned", ("planned/*.jsonl",)),
    Case("adapt", f"adapt {_PLANTED} --target 24 --out adapted", ("adapted/planted.jsonl",)),
    Case(
        "run-steer",
        f"run {_PLANTED} --limit 24 --steer --reader logit --opt logit.top=3 --judge match"
        " --out steered",
        (*_outputs("steered"), "steered/steering/*.jsonl", "steered/steering/*/*/*.jsonl"),
    ),
    _compare_stdout("steer-cheats", "steer-cheats steered --device {device}"),
    Case("export", "export steered --out cells --device {device}"),
    Case(
        "run-stored",
        f"run --activations cells {_HARDWARE} --reader logit --judge match --out stored",
        _outputs("stored"),
    ),
    Case("steer-export", "steer-export steered --out exported --device {device}"),
    Case(
        "steer-score",
        "steer-score steered --readouts exported/readouts.jsonl --judge match --out scored",
        ("scored/*/results.json",),
        prepare=_read_the_export,
    ),
)

IN_BFLOAT16 = Case(
    "run-bfloat16",
    f"run --model ../inputs/model --device {{device}} --dtype bfloat16 {_ITEMS} {_CORPUS}"
    f" --reader logit,{','.join(FIT_OPTIONS)} {_options(FIT_OPTIONS)} --minutes 10"
    f" {_LOCAL_JUDGE} --out half",
    on_cpu_too=False,
)
"""A GPU's default. Its rounding turns near ties, so it only has to fit, read and finish."""

CASES = (*ON_RANDOM_WEIGHTS, IN_BFLOAT16, PLANT, *ON_THE_PLANTED_MODEL)
