"""A verbalizer's losses: cross-entropy on given answers, and GRPO on its own samples."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from workspacebench.readers.generative.stages import Metrics
from workspacebench.readers.generative.verbalizer import Verbalizer

Answers = Sequence[Sequence[int]]


def _answer_log_probs(log_probs: Tensor, answers: Answers) -> Tensor:
    tokens = torch.tensor([token for ids in answers for token in ids], device=log_probs.device)
    return log_probs.gather(1, tokens[:, None])[:, 0]


def cross_entropy(verbalizer: Verbalizer, vectors: Tensor, layer: int, answers: Answers) -> Tensor:
    """In nats per token."""
    return -_answer_log_probs(verbalizer.log_probs(vectors, layer, answers), answers).mean()


def _advantages(rewards: Tensor) -> Tensor:
    """[groups, samples]: each reward, standardised within its group."""
    return (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)


class Grpo:
    """One update for each batch of samples, so there is no ratio to clip. The KL is exact."""

    def __init__(self, policy: Verbalizer, kl_weight: float, micro_batch_size: int) -> None:
        self._policy, self._kl_weight, self._micro_batch_size = policy, kl_weight, micro_batch_size
        frozen = [adapter.frozen_copy() for adapter in policy.adapters]
        self._reference = Verbalizer(policy.model, policy.card, frozen)
        self._reference.means = policy.means

    def losses(
        self, vectors: Tensor, layer: int, answers: Answers, rewards: Tensor, metrics: Metrics
    ) -> Iterator[Tensor]:
        """`rewards` is [groups, samples]; `vectors` and `answers` have a row for each of them."""
        advantages, tokens = _advantages(rewards).flatten(), sum(map(len, answers))
        metrics |= {"reward": float(rewards.mean()), "tokens": tokens / len(answers), "kl": 0.0}
        for start in range(0, len(answers), self._micro_batch_size):
            rows = slice(start, start + self._micro_batch_size)
            with torch.no_grad():
                before = self._reference.log_probs(vectors[rows], layer, answers[rows])
            now = self._policy.log_probs(vectors[rows], layer, answers[rows])
            divergence = (now.exp() * (now - before)).sum() / tokens
            lengths = torch.tensor(list(map(len, answers[rows])))
            weights = advantages[rows].cpu().repeat_interleave(lengths).to(now)
            metrics["kl"] += divergence.item()
            gain = (weights * _answer_log_probs(now, answers[rows])).sum() / tokens
            yield self._kl_weight * divergence - gain
