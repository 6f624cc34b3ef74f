"""A GPU's kernels round each shape of batch differently, and a deep model amplifies that."""

import pytest
import tiny
import torch
import transformers as tf

from workspacebench.readers.generative.passes import can_pack
from workspacebench.subject import caches
from workspacebench.subject.checks import last_residuals, probe_batch
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Runner


def round_by_shape(block, _inputs, hidden):
    generator = torch.Generator().manual_seed(100 * hidden.numel() + block.layer)
    return (hidden * (1 + torch.randn(hidden.shape, generator=generator) / 400)).bfloat16()


@pytest.fixture
def deep():
    torch.manual_seed(0)
    config = tf.LlamaConfig(**tiny.GROUPED | {"num_hidden_layers": 64, "initializer_range": 0.3})
    model = tf.LlamaForCausalLM(config).eval().requires_grad_(False).bfloat16()
    for layer, block in enumerate(model.model.layers):
        block.layer = layer
        block.register_forward_hook(round_by_shape)
    return Subject(model, tiny.tokenizer())


def test_a_deep_model_is_read_and_keeps_its_shortcuts(deep):
    batch = probe_batch(deep)
    alone, in_a_batch = last_residuals(deep, batch[:1]), last_residuals(deep, batch)[:1]
    moved = float((alone - in_a_batch).norm() / alone.norm())
    assert moved > 0.07  # more than `Subject.agree` allows
    assert Runner(deep).pads_anywhere and can_pack(deep)


def test_a_wrong_shortcut_still_shows_through_the_rounding(deep, monkeypatch):
    right = caches.row_cache

    def without_the_first_token(cache, row, tokens):
        copied = right(cache, row, tokens)
        for layer in copied.layers:
            layer.values[:, :, 0] = 0
        return copied

    monkeypatch.setattr(caches, "row_cache", without_the_first_token)
    runner = Runner(deep)
    assert runner.shares_prefixes and not runner.pads_anywhere
