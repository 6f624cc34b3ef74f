"""The pieces of the generative readers, each against a result that is known."""

from functools import partial

import pytest
import tiny
import torch
from torch.nn.functional import normalize

from workspacebench.core.errors import InputError
from workspacebench.readers.generative.adapters import Adapter, AdapterConfig
from workspacebench.readers.generative.cards import Card, filled, marked_prompt
from workspacebench.readers.generative.descent import GradientDescent, ParameterGroup
from workspacebench.readers.generative.measuring import paired
from workspacebench.readers.generative.micro_batches import Batching
from workspacebench.readers.generative.nla_fit import NlaCritic
from workspacebench.readers.generative.objectives import Grpo, cross_entropy
from workspacebench.readers.generative.oracle_fit import OracleCritic
from workspacebench.readers.generative.passes import can_pack
from workspacebench.readers.generative.pursuit import best_mix, pursue
from workspacebench.readers.generative.recipes import NlaRecipe, OracleRecipe
from workspacebench.readers.generative.reconstructor import Reconstructor, Whitener, at_root_d
from workspacebench.readers.generative.verbalizer import Verbalizer, Written
from workspacebench.readers.regression import Moments
from workspacebench.readers.residuals import usual_norms
from workspacebench.subject.model import Subject

LORA = AdapterConfig(r=4, lora_alpha=8)
MEAN = torch.linspace(-1, 1, 32)


def card(**changes):
    fields = {"kind": "nla", "layers": (2,), "prompt": "The river runs [{marker}] past"}
    fields |= {"injection": "unit", "injection_scale": 30, "max_tokens": 4}
    return Card(**fields | changes)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def learner(subject=None, **changes):
    subject = subject or tiny.subject()
    adapter = Adapter.fresh(subject, LORA, subject.depth, 0)
    return Verbalizer(subject, card(**changes), [adapter]), list(adapter.weights.values())


def descend(weights, losses, steps, rate=0.02, batch=1, part=1):
    groups, batching = [ParameterGroup(weights, rate)], Batching(batch, part, 0)
    descent = GradientDescent("test", groups, losses, batching, decays=False)
    metrics = []
    for step in range(steps):
        metrics.append(descent.compute(step))
        descent.apply(step, 0)
    return metrics


def test_pursuit_recovers_a_planted_mixture_and_takes_no_negative_part():
    atoms = normalize(normal(200, 96), dim=-1)
    target = 3 * atoms[7] + 2 * atoms[150] + atoms[42]
    assert pursue(atoms, target, 4, 0.005) == [7, 150, 42]
    assert pursue(atoms, target, 2, 0.005) == [7, 150]
    weights, share = best_mix(atoms[[7, 150, 42]], target)
    assert weights.tolist() == pytest.approx([3, 2, 1], abs=1e-4)
    assert share == pytest.approx(1)
    assert 9 not in pursue(atoms, target - 5 * atoms[9], 4, 0.005)
    assert pursue(atoms[:1], -atoms[0], 4, 0.005) == []


def test_the_best_mix_meets_the_conditions_for_an_optimum():
    atoms, targets = normalize(normal(50, 4, 5), dim=-1), normal(50, 5, seed=1)
    atoms[0, 1], atoms[1, 2] = atoms[0, 0], 0
    weights, shares = best_mix(atoms, targets)
    residuals = targets - (weights[:, None] @ atoms)[:, 0]
    slopes = (atoms @ residuals[..., None])[..., 0]
    assert weights.min() == 0
    assert slopes.max() < 1e-4
    assert slopes[weights > 0].abs().max() < 1e-4
    left = residuals.square().sum(-1) / targets.square().sum(-1)
    assert torch.allclose(shares, 1 - left, atol=1e-5)


def test_whitened_covariance_is_near_the_identity():
    mixing = torch.linalg.qr(normal(8, 8))[0] * torch.linspace(2, 5, 8)[:, None]
    train, fresh = (1000 + normal(20000, 8, seed=seed) @ mixing for seed in (1, 2))
    moments = Moments(torch.device("cpu"))
    moments.add(train[None])
    whitener = Whitener(moments, 0)
    white = whitener(fresh)
    assert white.mean(0).abs().max() < 0.05
    values = torch.linalg.eigvalsh(white.T.cov())
    variances = torch.linspace(2, 5, 8).square()
    assert torch.allclose(values, variances / (variances + 0.1 * variances.mean()), atol=0.05)
    assert values.min() > 0.7
    assert torch.cosine_similarity(whitener(whitener.undo(white[:9])), white[:9]).min() > 0.999


@pytest.mark.parametrize("centred", [True, False])
def test_the_head_is_solved_to_a_planted_map(centred):
    reconstructor = Reconstructor(tiny.subject(), NlaRecipe(), LORA, 2, centred, 0)
    texts = [f"{word} {n}" for word in set(tiny.CORPUS[0].split()) for n in range(20)]
    with torch.no_grad():
        features = reconstructor.features(texts, 2)
    targets = at_root_d(features @ torch.linalg.qr(normal(32, 32))[0])
    moments = Moments(torch.device("cpu"))
    moments.add(features[None], targets[None])
    reconstructor.solve_head(moments)
    assert torch.cosine_similarity(reconstructor.directions(texts, 2), targets).mean() > 0.99


class Known:
    """A reconstructor for which `a`, `b` and `c` are the three axes."""

    def directions(self, texts, layer):
        return torch.eye(3)[["abc".index(text) for text in texts]]


def test_the_oracles_reward_is_the_share_that_its_bullets_explain():
    critic = OracleCritic(Known(), {2: lambda vectors: vectors}, OracleRecipe(bullets=2))
    texts = ["- a", "- a\nso\n- b", "- c", "- a\n- a\n- b", "a", "- a\n- b"]
    written = [Written([], text, closed=n < 5) for n, text in enumerate(texts)]
    rewards = critic.rewards(written, torch.tensor([[2.0, 1, -2]] * 6), 2)
    assert rewards.tolist() == pytest.approx([4 / 9, 5 / 9, 0, 4 / 9, 0, -4])


def test_the_nlas_reward_is_its_error_and_its_variance_is_that_of_the_scaled_targets():
    critic = NlaCritic(Known(), 7 * torch.eye(3), torch.eye(3), NlaRecipe(rl_free_tokens=2))
    vectors = torch.tensor([[5.0, 0, 0]] * 4)
    written = [Written([1], "a", True), Written([1], "b", True), Written([1], "a", False)]
    rewards = critic.rewards([*written, Written([1] * 5, "a", True)], vectors, 2)
    assert rewards.tolist() == pytest.approx([0, -2, -2, -0.03])
    assert critic.explained(["a", "b"], 2, [vectors[:2]])[0].tolist() == pytest.approx([1, -2])


def test_the_contrastive_reward_prefers_a_telling_guess_to_a_safe_one_with_less_error():
    axes = torch.eye(9)
    activations = 3 * axes[0] + axes[1:]

    class Guesses:
        def directions(self, texts, layer):
            guesses = {"safe": axes[0], "telling": axes[0] + axes[1]}
            return normalize(torch.stack([guesses[text] for text in texts]), dim=-1)

    def preferred(contrast):
        critic = NlaCritic(Guesses(), activations, activations, NlaRecipe(rl_contrast=contrast))
        written = [Written([1], text, True) for text in ("safe", "telling")]
        return written[critic.rewards(written, activations[[0, 0]], 2).argmax()].text

    assert [preferred(0), preferred(0.5)] == ["safe", "telling"]


def test_a_paired_interval_sees_a_small_steady_gain_and_no_gain_in_noise():
    before, passages = normal(200), [n % 20 for n in range(200)]
    steady, noisy = before + 0.02 + 0.01 * normal(200, seed=1), before.roll(1)
    assert paired(steady.tolist(), before.tolist(), passages)["interval"][0] > 0
    low, high = paired(noisy.tolist(), before.tolist(), passages)["interval"]
    assert low < 0 < high


def test_grpo_raises_a_known_reward_that_depends_on_the_vector():
    subject = Subject(tiny.model(), tiny.tokenizer(), "decisive")
    subject.head.weight[:, 0] = (
        torch.arange(tiny.VOCABULARY) % 2 * 2.0 - 1
    )  # it can favour a parity
    policy, weights = learner(subject, chat=False, prompt="[{marker}]", injection_scale=1)
    grpo, vectors = Grpo(policy, 0.01, 24), normal(2, 32).repeat_interleave(24, 0)

    def losses(part):
        written = policy.write(vectors, 2, [part.rng.getrandbits(32) for _ in vectors], 1)
        odd = torch.tensor([each.ids[0] % 2 for each in written]).view(2, 24)
        rewards = (odd == torch.tensor([[1], [0]])).float()
        return grpo.losses(vectors, 2, [each.ids for each in written], rewards, part.metrics)

    metrics = descend(weights, losses, 20)
    assert metrics[0]["kl"] == pytest.approx(0, abs=1e-6)
    assert metrics[0]["reward"] < 0.65
    assert metrics[-1]["reward"] > 0.85
    assert metrics[-1]["kl"] > 0.1


def test_supervised_training_in_bfloat16_ties_each_vector_to_its_answer():
    half = Subject(tiny.model().bfloat16(), tiny.tokenizer(), "half")
    verbalizer, weights = learner(half, chat=False, tag="e", temperature=0, max_tokens=20)
    vectors, texts = normal(2, 32), ["old mill", "Paris"]
    answers = list(map(verbalizer.answer, texts))
    descend(weights, lambda _: iter([cross_entropy(verbalizer, vectors, 2, answers)]), 50)
    written = verbalizer.write(vectors, 2, [0, 0])
    assert [(each.text, each.closed) for each in written] == [(text, True) for text in texts]
    assert [each.ids for each in written] == [ids[:-1] for ids in answers]


def test_small_updates_add_up_and_parts_give_the_whole_batchs_gradient():
    weight = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    descend([weight], lambda _: iter([weight.float().sum()]), 100, rate=1e-3)
    assert weight.item() == pytest.approx(0.9, abs=0.01)

    def pulls(part):
        yield (1 if part.size == 3 else -2.5) * other.sum()

    other = torch.zeros(1, requires_grad=True)
    descend([other], pulls, 1, batch=4, part=3)
    assert other < 0


def by_hand(subject, card, vector, answer):
    """Log-probabilities from the model's own forward pass, for one row."""
    request = marked_prompt(subject, card, 2).request
    ids, (at,) = torch.tensor([[*request.ids, *answer[:-1]]]), request.positions
    embedded, unit = subject.model.get_input_embeddings()(ids), vector / vector.norm()
    if card.injection in ("unit", "scaled"):
        embedded[0, at] = card.injection_scale * (unit if card.injection == "unit" else vector)

    def add(hidden):
        hidden[0, at] += hidden[0, at].norm() * unit

    def add_centred(norm, hidden):
        hidden[0, at] += card.injection_scale * norm * normalize(vector - MEAN, dim=0)

    norms = enumerate(usual_norms(subject, request.ids))
    hooks = {"add": {1: add}, "blocks": {at: partial(add_centred, norm) for at, norm in norms}}
    with subject.hooked(hooks.get(card.injection, {})):
        logits = subject.model(inputs_embeds=embedded, use_cache=False).logits
    return logits[0, len(request.ids) - 1 :].log_softmax(-1)


@pytest.mark.parametrize(
    ("architecture", "injection"),
    [
        *(("llama", injection) for injection in ("unit", "scaled", "add", "blocks")),
        ("qwen3_5", "blocks"),
        ("gpt2", "unit"),
        ("gemma3", "scaled"),
        ("qwen3_5", "add"),
        ("qwen3_5_multimodal", "unit"),
    ],
)
def test_vectors_in_one_batch_never_mix(architecture, injection):
    subject, vectors = tiny.subject(architecture), normal(4, 32)
    how = card(
        injection=injection, temperature=0, chat=False, prompt="Iron is a metal. 1 2 3[{char}]"
    )
    verbalizer = Verbalizer(subject, how, [])
    verbalizer.means = {2: MEAN}
    answers = [each.ids for each in verbalizer.write(vectors, 2, [0] * 4)]
    assert len(set(map(tuple, answers))) > 1
    expected = torch.cat(
        [by_hand(subject, how, *pair) for pair in zip(vectors, answers, strict=True)]
    )
    assert expected.argmax(-1).tolist() == [token for ids in answers for token in ids]
    assert torch.allclose(verbalizer.log_probs(vectors, 2, answers), expected, atol=1e-3)


@pytest.mark.parametrize(("architecture", "packs"), [("llama", True), ("qwen3_5", False)])
def test_only_a_model_that_obeys_the_mask_can_pack(architecture, packs):
    assert can_pack(tiny.subject(architecture)) == packs


def test_packed_rows_give_the_same_gradients_as_padded_ones():
    verbalizer, weights = learner(chat=False, prompt="Iron is a metal. 1 2 3[{char}]")
    assert verbalizer._packs
    found = []
    for verbalizer._packs in (True, False):
        loss = cross_entropy(verbalizer, normal(3, 32), 2, [[5], [6, 7, 8], [9, 10]])
        found.append(torch.cat([each.flatten() for each in torch.autograd.grad(loss, weights)]))
    assert found[0].norm() > 0
    assert (found[0] - found[1]).norm() < 1e-4 * found[0].norm()


def test_a_changed_adapter_leaves_no_stale_prefix():
    verbalizer, weights = learner(temperature=0)
    vectors = normal(3, 32)
    before = verbalizer.write(vectors, 2, [0] * 3)
    for seed, weight in enumerate(weights):
        weight.data.copy_(normal(*weight.shape, seed=seed) * 0.3)
    anew = Verbalizer(verbalizer.model, verbalizer.card, verbalizer.adapters)
    assert before != verbalizer.write(vectors, 2, [0] * 3) == anew.write(vectors, 2, [0] * 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": "No place for it"}, "needs {marker}"),
        ({"prompt": "No place for it", "marker": "^"}, "stands 0 times"),
        ({"prompt": "{marker} and {marker}", "marker": "^"}, "stands 2 times"),
        ({"marker": "㈜"}, "splits the marker"),
        ({"prompt": "The ri{marker}er", "marker": "v"}, "joins it to other text"),
        ({"marker": "^", "marker_id": 5}, "is not its own"),
        ({"marker": "^", "neighbours": (5, 6)}, "is not its own"),
        ({"max_tokens": 5000}, "overflow the context"),
    ],
)
def test_a_marker_that_cannot_be_trusted_is_an_error(changes, message):
    with pytest.raises(InputError, match=message):
        marked_prompt(tiny.subject(), card(**changes), 2)


def test_a_template_reaches_only_its_fields():
    assert filled("{{a}} {a} {a.__class__} {b}", a="{a}") == "{a} {a} {a.__class__} {b}"
