"""From words back to an activation: the lower blocks of the subject, an adapter and a head."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, layer_norm, normalize

from workspacebench.readers.budget import batched
from workspacebench.readers.generative.adapters import Adapter, AdapterConfig
from workspacebench.readers.generative.cards import filled
from workspacebench.readers.generative.descent import ParameterGroup
from workspacebench.readers.generative.passes import states
from workspacebench.readers.generative.recipes import Recipe
from workspacebench.readers.regression import Moments, Ridge, spectrum
from workspacebench.subject.model import Subject

_WHITENING_RIDGE = 0.1
_MICRO_BATCHES_WITHOUT_GRADIENTS = 4
"""How many fit in memory at once, when no graph is kept."""


class Whitener:
    """W = (Σ + 0.1·mean(diag Σ)·I)^(-1/2), applied to x − μ."""

    def __init__(self, moments: Moments, row: int) -> None:
        self._mean, covariance = moments.mean("x")[row], moments.covariance("x", row)
        values, basis = spectrum(covariance)
        padded = (values + _WHITENING_RIDGE * values.mean()).clamp(min=1e-20)
        self._matrix = ((basis / padded.sqrt()) @ basis.T).float().to(covariance.device)
        self._inverse = ((basis * padded.sqrt()) @ basis.T).float().to(covariance.device)
        self._length = float((values / padded).sum().sqrt())

    def __call__(self, vectors: Tensor) -> Tensor:
        white: Tensor = (vectors - self._mean) @ self._matrix
        return white

    def undo(self, directions: Tensor) -> Tensor:
        """The activations that whiten to these directions, at the usual length."""
        raw: Tensor = self._mean + self._length * normalize(directions, dim=-1) @ self._inverse
        return raw


def at_root_d(vectors: Tensor) -> Tensor:
    """Each vector, scaled to length √d."""
    scaled: Tensor = normalize(vectors, dim=-1) * vectors.shape[-1] ** 0.5
    return scaled


class Reconstructor:
    """Predicts an activation's direction from a text. Its head starts as the identity.

    With `centred` it is the Oracle Lens's: a LayerNorm, and then a head with a bias. Otherwise it
    is the NLA's: the state is scaled to length √d, and the head has no bias.
    """

    def __init__(
        self,
        subject: Subject,
        recipe: Recipe,
        lora: AdapterConfig,
        blocks: int,
        centred: bool,
        seed: int,
    ) -> None:
        self._subject, self._recipe, self._centred = subject, recipe, centred
        self._blocks = max(1, round(blocks * recipe.reconstructor_depth))
        self._adapter = Adapter.fresh(subject, lora, self._blocks, seed)
        self._matrix = nn.Parameter(torch.eye(subject.width, device=subject.device))
        self._bias = torch.zeros(subject.width, device=subject.device, requires_grad=centred)

    def groups(self, rate: float) -> list[ParameterGroup]:
        """The head's rate keeps the recipe's ratio to the adapter's."""
        ratio = self._recipe.reconstructor_head_rate / self._recipe.reconstructor_rate
        head = [self._matrix, self._bias] if self._centred else [self._matrix]
        return [
            ParameterGroup(list(self._adapter.weights.values()), rate),
            ParameterGroup(head, rate * ratio),
        ]

    def _ids(self, text: str) -> list[int]:
        renderer = self._subject.renderer
        return [*renderer.bos, *renderer.encode(text)][-self._subject.context :]

    def features(self, texts: Sequence[str], layer: int) -> Tensor:
        """What the head is given: fp32 [texts, d_model]."""
        prompt = self._recipe.reconstructor_prompt
        rows = [self._ids(filled(prompt, layer=layer, text=text.strip()) or " ") for text in texts]
        with self._adapter.applied():
            hidden = states(self._subject, rows, self._blocks - 1).to(self._matrix)
        # Average over the positions from `starts` to `ends`: the last token, or the whole text.
        ends = torch.tensor(list(map(len, rows)), device=hidden.device)[:, None]
        starts = ends - 1
        if self._recipe.reconstructor_pools:
            lead = self._ids(filled(prompt.partition("{text}")[0], layer=layer).rstrip())
            starts = starts.clamp(max=len(lead))
        columns = torch.arange(hidden.shape[1], device=hidden.device)
        taken = ((starts <= columns) & (columns < ends))[..., None]
        pooled = hidden.where(taken, 0).sum(1) / (ends - starts)
        return layer_norm(pooled, pooled.shape[-1:]) if self._centred else at_root_d(pooled)

    def _predict(self, texts: Sequence[str], layer: int) -> Tensor:
        return self.features(texts, layer) @ self._matrix.T + self._bias

    @torch.no_grad()
    def directions(self, texts: Sequence[str], layer: int) -> Tensor:
        """Unit vectors [texts, d_model]."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        size = self._recipe.part * _MICRO_BATCHES_WITHOUT_GRADIENTS
        found = torch.cat([self._predict(batch, layer) for batch in batched(distinct, size)])
        rows = {text: row for row, text in enumerate(distinct)}
        return normalize(found[[rows[text] for text in texts]], dim=-1)

    def losses(self, texts: Sequence[str], targets: Tensor, layer: int) -> Iterator[Tensor]:
        """Terms that add up to the mean of 2(1 − cos)."""
        for start in range(0, len(texts), self._recipe.part):
            rows = slice(start, start + self._recipe.part)
            cosines = cosine_similarity(self._predict(texts[rows], layer), targets[rows])
            yield 2 * (1 - cosines).sum() / len(texts)

    @torch.no_grad()
    def solve_head(self, moments: Moments) -> None:
        """Ridge regression from features to targets of length √d, shrunk towards no change for the
        NLA and towards zero for the Oracle Lens. Generalised cross-validation picks the ridge."""
        mean_x, mean_y = moments.mean("x")[0], moments.mean("y")[0]
        xx, xy = moments.covariance("x", 0), moments.covariance("y", 0)
        yy, prior = len(mean_y) - mean_y.square().sum(), torch.zeros_like(xx)
        if not self._centred:
            xx, xy = xx + mean_x.outer(mean_x), xy + mean_x.outer(mean_y)
            yy, prior = yy + mean_y.square().sum(), self._matrix.detach()
        solver = Ridge(xx)

        def solved(ridge: float) -> Tensor:
            return prior + solver.solve(xy.T - prior @ xx, ridge)

        def gcv_error(ridge: float) -> float:
            matrix, freedom = solved(ridge), float(solver.solve(xx, ridge).trace()) + 1
            error = float(yy + ((matrix @ xx - 2 * xy.T) * matrix).sum())
            return error / max(1e-6, 1 - freedom / moments.count) ** 2

        self._matrix.copy_(solved(min(Ridge.CHOICES, key=gcv_error)))
        if self._centred:
            self._bias.copy_(mean_y - self._matrix @ mean_x)
