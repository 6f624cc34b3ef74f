"""Running `wsb`, in this process or in one of its own."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from workspacebench.cli.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def wsb(*words):
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main([str(word) for word in words])
    return Outcome(code, out.getvalue(), err.getvalue())


def succeeds(*words):
    outcome = wsb(*words)
    assert outcome.code == 0, outcome.err
    return outcome


def refusal(*words):
    """The one line that says why."""
    code, out, err = wsb(*words)
    assert (code, out) == (2, "") and "Traceback" not in err
    assert err.splitlines()[-1].startswith("wsb: ")
    return err.splitlines()[-1]


def apart(*words, launcher=(), **environment):
    command = [sys.executable, *launcher, "-m", "workspacebench", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return Outcome(done.returncode, done.stdout, done.stderr)


def torchrun(count, *words, **environment):
    launcher = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    launcher += f" --local-addr 127.0.0.1 --nproc-per-node {count}"
    on_loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return apart(*words, launcher=launcher.split(), **on_loopback, **environment)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def outputs_of(run):
    """Every file that a result rests on."""
    files = (
        f for name in ("gate", "readouts", "floors", "scores") for f in run.glob(f"{name}/**/*")
    )
    return {str(file.relative_to(run)): file.read_bytes() for file in files if file.is_file()}
