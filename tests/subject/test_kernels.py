"""Kernels from the Hub have no part in a run. Installed ones do, where they are right."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest
import tiny
import torch
import transformers
from kernels import use_kernel_mapping
from transformers.integrations.hub_kernels import use_kernel_func_from_hub_with_fallback
from transformers.models.qwen3_5 import modeling_qwen3_5

from workspacebench.subject import kernels
from workspacebench.subject.loading import borrowed, load_subject


class InferenceSilu(torch.nn.Module):
    has_backward = False

    def forward(self, hidden):
        return torch.nn.functional.silu(hidden).detach()


class Repository:
    def load(self):
        return InferenceSilu


@pytest.fixture
def folder(tmp_path):
    with use_kernel_mapping({"SiLU": {"cpu": Repository()}}):
        yield tiny.save(tmp_path)


def jacobian(model):
    return torch.autograd.functional.jacobian(model.model.layers[0].mlp, torch.ones(32))


def test_a_model_is_loaded_without_them(folder):
    loaded = load_subject(folder, "cpu", "float32")
    torch.testing.assert_close(jacobian(loaded.model), jacobian(tiny.model()))


def test_the_callers_model_loses_them_only_for_the_run(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, use_kernels=True)
    broken, right = jacobian(model), jacobian(tiny.model())
    assert (broken - right).norm() > 0.1 * right.norm()
    with borrowed(model):
        torch.testing.assert_close(jacobian(model), right)
    torch.testing.assert_close(jacobian(model), broken)


def _raises(output):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("fault", "in_reading", "in_a_fit"),
    [
        (torch.clone, True, True),
        (torch.Tensor.detach, True, False),
        (torch.neg, False, False),
        (_raises, False, False),
    ],
    ids=["right", "no backward pass", "wrong", "broken"],
)
def test_an_installed_kernel_is_used_only_where_it_is_right(
    monkeypatch, caplog, fault, in_reading, in_a_fit
):
    subject = tiny.subject("qwen3_5")
    plain, calls = modeling_qwen3_5.torch_chunk_gated_delta_rule, []

    def reference(*args, **kwargs):
        return plain(*args, **kwargs)

    def kernel(q, k, v, g, beta, initial_state, output_final_state, use_qk_l2norm_in_kernel):
        calls.append(torch.is_grad_enabled())
        settings = initial_state, output_final_state, use_qk_l2norm_in_kernel
        output, state = plain(q, k, v, g, beta, 64, *settings)
        return fault(output), state

    package = module_from_spec(ModuleSpec("fast", None))
    package.rule = kernel
    monkeypatch.setitem(sys.modules, "fast", package)
    monkeypatch.setattr(kernels, "PACKAGES", {"fast": "fast"})
    chosen = use_kernel_func_from_hub_with_fallback("rule", "fast")(reference)
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", chosen)
    with kernels.restored():
        kernels.choose(subject)
        calls.clear()
        for has_gradients in (False, True):
            with torch.set_grad_enabled(has_gradients):
                subject.decoder(input_ids=torch.tensor([[5, 6, 7]]))
    assert (False in calls, True in calls) == (in_reading, in_a_fit)
    assert ("do not give plain torch's" in caplog.text) == (not in_a_fit)


def test_missing_kernels_are_named(caplog):
    with kernels.restored():
        kernels.choose(tiny.subject("llama"))
        assert not caplog.text
        kernels.choose(tiny.subject("qwen3_5"))
    assert "pip install flash-linear-attention causal-conv1d" in caplog.text


def test_cudnns_attention_is_off_only_for_the_run():
    with borrowed(tiny.model(), tiny.tokenizer()) as subject:
        kernels.choose(subject)
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
