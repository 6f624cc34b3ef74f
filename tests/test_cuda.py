"""A GPU gives what the CPU gives. These are skipped where there is none."""

import pytest
import tiny
import torch
from accelerate import dispatch_model
from commands import lines_of, succeeds, torchrun

from workspacebench.readers.base import Settings
from workspacebench.readers.catalog import READERS
from workspacebench.readers.checkpoints import read_fit
from workspacebench.readers.jacobian.files import LENS_FILE, read_lens
from workspacebench.readers.opening import fit_reader, open_reader, read_cells
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Passes, Push, Request
from workspacebench.subject.sampling import Sampling, generate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

LAYER = 2
PUSH = Push(1, 12, torch.ones(32))
REQUESTS = [Request((*range(5, 15), *range(30, 35 + row)), (-1, -2), 10, (PUSH,)) for row in (0, 3)]
FITTING = [name for name, entry in READERS.items() if entry.fits]


def on_gpu(architecture="llama", dtype=torch.float32):
    name = tiny.subject(architecture).name
    return Subject(tiny.model(architecture).to("cuda", dtype), tiny.tokenizer(), name)


def split():
    """The first two blocks run on the GPU and the rest on the CPU, as they would on two GPUs."""
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": "cpu", "lm_head": "cpu"}
    places |= {f"model.layers.{layer}": 0 if layer < 2 else "cpu" for layer in range(4)}
    model = dispatch_model(tiny.model(), places, main_device="cpu")
    return Subject(model, tiny.tokenizer(), tiny.subject().name)


PLACED = {"float32": on_gpu, "bfloat16": lambda: on_gpu(dtype=torch.bfloat16), "split": split}


def cells(subject):
    return torch.cat(Passes(subject).residuals(REQUESTS, [LAYER]), 1)[0]


@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, "split"])
def test_residuals_and_samples_are_the_cpus(architecture):
    ours = split() if architecture == "split" else on_gpu(architecture)
    theirs = tiny.subject() if architecture == "split" else tiny.subject(architecture)
    torch.testing.assert_close(cells(ours), cells(theirs), atol=1e-3, rtol=1e-3)
    how = Sampling(6, temperature=1.0)
    assert generate(Passes(ours), REQUESTS, how) == generate(Passes(theirs), REQUESTS, how)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("name", ["jlens", "rlens"])
def test_a_jacobian_is_the_cpus(name, architecture, tmp_path):
    settings, fitted = tiny.fit_settings(name, tmp_path), []
    for subject in (on_gpu(architecture), tiny.subject(architecture)):
        fit_reader(name, subject, out := tmp_path / subject.device.type, settings)
        fitted.append(torch.stack(list(read_lens(out / LENS_FILE)[0].values())).float())
    assert (fitted[0] - fitted[1]).norm() < 0.01 * fitted[1].norm()


@pytest.mark.parametrize("placed", PLACED)
@pytest.mark.parametrize("name", FITTING)
def test_a_reader_that_is_fitted_there_reads_as_on_the_cpu(name, placed, tmp_path):
    subject, vectors = PLACED[placed](), cells(tiny.subject())
    fit_reader(name, subject, tmp_path / "fit", tiny.fit_settings(name, tmp_path))
    ours, theirs = (
        read_cells(
            open_reader(f"{name}@{tmp_path / 'fit'}", each, Settings()), vectors, LAYER, "abcd"
        )
        for each in (subject, tiny.subject())
    )
    for first, second in zip(ours, theirs, strict=True):
        assert (first.scores or ()) == pytest.approx(second.scores or (), abs=0.1)
        assert first.texts == second.texts or placed == "bfloat16"
        assert len(first.texts) == len(second.texts) > 0


def test_running_out_of_its_memory_halves_the_batch(caplog):
    subject = on_gpu()
    passes, memory = Passes(subject), torch.cuda.mem_get_info()[1]

    def allocate(_module, _inputs, hidden):
        torch.empty(2 * memory * (len(hidden) > 1), dtype=torch.uint8, device="cuda")

    with subject.blocks[1].register_forward_hook(allocate):
        tight = torch.cat(passes.residuals(REQUESTS, [LAYER]), 1)[0]
    assert "going on with 1 rows" in caplog.text
    torch.testing.assert_close(tight, cells(subject), atol=1e-3, rtol=1e-3)


def test_two_workers_train_on_it(tmp_path):
    """Over NCCL if there are two GPUs, and otherwise over Gloo on the one."""
    settings, model = tiny.fit_settings("nla", tmp_path), tiny.save(tmp_path / "tiny")
    fit = ["fit", "nla", "--model", model, "--layers", LAYER, "--corpus", settings.corpus]
    fit += ["--dtype", "float32", *(f"--opt={k}={v}" for k, v in settings.options.items())]
    succeeds(*fit, "--out", tmp_path / "alone")
    done = torchrun(2, *fit, "--out", tmp_path / "shared")
    assert done.code == 0, done.err
    ours, theirs = (read_fit(tmp_path / out) for out in ("shared", "alone"))
    assert (ours["processes"], ours["device"]) == (2, "cuda:0")
    last = (record["stages"]["sft"]["curve"][-1] for record in (ours, theirs))
    assert next(last) == pytest.approx(next(last), abs=1e-3)


def test_a_run_writes_the_cpus_readouts(tmp_path):
    run = ["run", "--model", tiny.save(tmp_path / "tiny"), "--reader", "logit,jlens", "--no-gate"]
    run += ["--families", "typo", "--limit", 20, "--judge", "match", "--dtype", "float32"]
    for device in ("cuda", "cpu"):
        succeeds(*run, "--device", device, "--out", tmp_path / device)
    for reader in ("logit", "jlens"):
        ours, theirs = (
            lines_of(tmp_path / device / "readouts" / reader / "typo.jsonl")
            for device in ("cuda", "cpu")
        )
        assert ours
        for first, second in zip(ours, theirs, strict=True):
            assert first["scores"] == pytest.approx(second["scores"], abs=0.01)
