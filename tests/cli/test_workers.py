"""Under torchrun, with real processes."""

from pathlib import Path

from commands import apart, outputs_of, refusal, succeeds

READER = """
import os, signal, torch
from pathlib import Path

class Noisy:
    def read(self, vectors, layer):
        rank = os.environ.get("RANK", "")
        Path(f"read-by-{rank}").touch()
        if rank == os.environ.get("KILL_RANK") and layer == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return [f"{vector.sum():.3f} {torch.rand(())}" for vector in vectors]
"""


def torchrun(count):
    meeting = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    return ["-m", "torch.distributed.run", *meeting, "--nproc-per-node", str(count)]


def test_workers_give_the_result_of_one_process_also_after_one_is_killed(model):
    Path("my.py").write_text(READER)
    run = ["run", "--model", model, "--reader", "logit,my.py:Noisy", "--dtype", "float32"]
    run += [
        "--families",
        "typo,poetry,hallucination",
        "--limit",
        70,
        "--no-gate",
        "--judge",
        "match",
    ]
    succeeds(*run, "--out", "alone")
    on_loopback = {"GLOO_SOCKET_IFNAME": "lo", "WSB_CACHE": "cache"}

    killed = apart(*run, "--out", "shared", launcher=torchrun(2), KILL_RANK="1", **on_loopback)
    assert killed.code != 0 and not Path("shared/scores").exists()
    resumed = apart(*run, "--out", "shared", launcher=torchrun(3), **on_loopback)
    assert resumed.code == 0, resumed.err
    assert resumed.out.count("logit on ") == 1
    assert Path("read-by-2").exists()
    assert outputs_of(Path("shared")) == outputs_of(Path("alone"))


def test_a_command_that_is_not_shared_out_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert "start list alone" in refusal("list")
