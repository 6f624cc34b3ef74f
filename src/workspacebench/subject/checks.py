"""Check that a model is one that we read rightly, and refuse it by name if it is not."""

import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from workspacebench.core.errors import InputError
from workspacebench.subject import adapters
from workspacebench.subject.files import first_line
from workspacebench.subject.memory import is_out_of_memory

if TYPE_CHECKING:
    from workspacebench.subject.model import Subject

logger = logging.getLogger(__name__)
_PROBE_TEXT = "The river runs past 3 old mills, and under 2 bridges."
_LEAST_VOCABULARY_SHARE = 0.9
"""Embedding tables are padded by a few per cent at most."""


def check_language_model(name: str, model: Any) -> None:
    """The model is a decoder with a language-model head, and any adapter is in its blocks."""
    kind = type(model).__name__
    if getattr(model.config, "is_encoder_decoder", False):
        raise InputError(f"{name}: a {kind} is an encoder-decoder, not a causal language model")
    if model.get_output_embeddings() is None:
        raise InputError(
            f"{name}: a {kind} has no language-model head; load it with AutoModelForCausalLM"
        )
    if not model.get_output_embeddings().weight.is_floating_point():
        raise InputError(f"{name}: its head is quantised, and readers need the head's own rows")
    for config in adapters.configs_in_effect(model):
        adapters.check_adapter(name, config.to_dict())


def check_without_weights(subject: "Subject") -> None:
    _check_attention_is_causal(subject)
    _check_tokenizer_fits(subject)


def _check_attention_is_causal(subject: "Subject") -> None:
    flags = [part.is_causal for part in subject.blocks.modules() if hasattr(part, "is_causal")]
    no_causal_attention = bool(flags) and not any(flags)  # cross-attention is never causal
    if no_causal_attention or getattr(subject.config, "is_causal", None) is False:
        raise InputError(
            f"{subject.name}: its attention is bidirectional, so it is not a causal language model"
        )


def _check_tokenizer_fits(subject: "Subject") -> None:
    """Every token that a prompt can hold has an embedding.

    A special token that the template does not use may lack one, as Gemma 3's image token does.
    """
    rows = _embedding_rows(subject)
    tokenizer, renderer = subject.tokenizer, subject.renderer
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    ordinary = set(tokenizer.get_vocab().values()) - special
    template_text = "".join(renderer.template.frame(("user", "assistant", "user")) or [])
    in_template = tokenizer(template_text, add_special_tokens=False)["input_ids"]
    highest = max([*ordinary, *in_template, *renderer.bos])
    if highest >= rows:
        raise InputError(
            f"{subject.name}: the tokenizer does not fit the model: it gives ids up to {highest},"
            f" and the model embeds only {rows} tokens"
        )


def _embedding_rows(subject: "Subject") -> int:
    return len(subject.model.get_input_embeddings().weight)


@torch.no_grad()
def check_by_running(subject: "Subject") -> None:
    """The checks that need the weights. They cost three forward passes over a short text."""
    rows = _embedding_rows(subject)
    if len(subject.tokenizer) < _LEAST_VOCABULARY_SHARE * rows:
        logger.warning(
            "%s embeds %d tokens, and its tokenizer has only %d; is it the model's own?",
            subject.name,
            rows,
            len(subject.tokenizer),
        )
    batch = probe_batch(subject)
    try:
        residuals = last_residuals(subject, batch)
        if residuals.shape != (*batch.shape, subject.width):
            raise InputError(
                f"{subject.name}: its blocks do not pass on one residual stream of width"
                f" {subject.width}, so a {type(subject.model).__name__} cannot be read"
            )
        _check_logits(subject, batch, residuals)
        _check_independence(subject, batch, residuals)
    except Exception as error:  # an architecture that we cannot run may raise anything
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"{subject.name}: a {type(subject.model).__name__} cannot be read: running it on a"
            f" short text gave {type(error).__name__}: {first_line(error)}"
        ) from error


def probe_batch(subject: "Subject") -> Tensor:
    """The ids [2, tokens] of a short text, twice."""
    ids = subject.renderer.encode(_PROBE_TEXT)[: subject.context]
    return torch.tensor([ids, ids], device=subject.device)


def last_residuals(subject: "Subject", batch: Tensor) -> Tensor:
    """The last block's output, from the decoder alone, as every stage runs it."""
    outputs: list[Tensor] = []
    with subject.hooked({subject.depth - 1: outputs.append}):
        subject.decoder(input_ids=batch, use_cache=False)
    return outputs[0]


def _check_logits(subject: "Subject", ids: Tensor, residuals: Tensor) -> None:
    """This fails if a wrapper, a scale or a projection that we do not know changes the logits.

    `ids` is the whole batch that gave `residuals`. One of another shape would round differently.
    """
    own = subject.model(input_ids=ids, use_cache=False).logits.float()
    ours = subject.unembed(residuals).to(own.device)
    if not own.isfinite().all():
        raise InputError(
            f"{subject.name}: its logits are not finite in {subject.dtype}; try --dtype"
        )
    if ours.shape != own.shape or not subject.agree(ours, own):
        raise InputError(
            f"{subject.name}: the last residual, unembedded, does not give the model's own logits,"
            f" so a {type(subject.model).__name__} cannot be read"
        )


def _check_independence(subject: "Subject", batch: Tensor, residuals: Tensor) -> None:
    """A token's residual depends neither on later tokens nor on the other rows of its batch.

    Batching, padding and shared prefixes all rely on that. We keep the start of the last row and
    change every other token. The shape stays the same, so that the same kernels run.
    """
    kept = batch.shape[1] // 2
    changed = batch.flip(1)
    changed[-1, :kept] = batch[-1, :kept]
    before = residuals[-1, :kept].float()
    after = last_residuals(subject, changed)[-1, :kept].float()
    moved = (after - before).norm(dim=-1) / before.norm(dim=-1)
    # In half precision, rounding alone can send one token to another expert.
    depends = (moved.median() > 5e-2) if subject.rounds_coarsely else (moved.max() > 1e-3)
    if depends:
        raise InputError(
            f"{subject.name}: a token's activations depend on later tokens or on the rest of the"
            " batch, as under bidirectional attention, so it is not a causal language model"
        )
