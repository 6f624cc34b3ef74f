"""Hub kernels, which transformers puts into a model on a GPU, have no part in a run."""

import pytest
import tiny
import torch
import transformers
from kernels import use_kernel_mapping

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
