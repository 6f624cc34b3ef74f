"""The frozen gate decisions that the package ships are current, and true."""

import pytest

from workspacebench.core.runs import Decision
from workspacebench.families.catalog import load_family
from workspacebench.families.splits import only_split
from workspacebench.pipeline import frozen_gates, tiers
from workspacebench.pipeline.gate import Gatekeeper
from workspacebench.pipeline.settings import Selection
from workspacebench.store.frozen_gates import model_folders, read_frozen_gate
from workspacebench.subject.loading import load_subject
from workspacebench.subject.runner import Runner

FOLDERS = model_folders(frozen_gates.SHIPPED)
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SAMPLE = {"multihop": (2, 2), "typo_mt": (1, 1), "hallucination": (1, 0)}
"""How many kept and dropped items of each family are gated again."""
REMAKE = "remake it, as CONTRIBUTING.md says"


def selected_again(bank, chosen, frozen):
    """The tier's search, with the frozen outcomes in place of the gate."""
    reasons = {each.id: each.reason for each in frozen.decisions}

    def outcome(item):
        reason = None if reasons[item.id] == "unused" else reasons[item.id]
        return Decision(id=item.id, kept=reason is None, reason=reason, item=item)

    tier = tiers.Tier.of(chosen)
    return tiers.select_with_choice(bank, tier, lambda groups: [[*map(outcome, g)] for g in groups])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.path.name)
def test_they_are_of_todays_banks_gate_and_tiers(folder):
    assert len(folder.read_info().revision) == 40 and folder.gates()
    for path in folder.gates():
        split, tier = path.parent.name.split("-")
        chosen = Selection(tier=tier, split=None if split == "both" else split)
        bank, frozen = only_split(load_family(path.stem), chosen.split), read_frozen_gate(path)
        today = frozen_gates.key_of(bank, chosen), bank.version
        assert (frozen.key, frozen.bank_version) == today, f"{path}: {REMAKE}"
        decisions, choice = selected_again(bank, chosen, frozen)
        tried = [(each.id, each.reason) for each in decisions if each.reason != "not_tried"]
        shipped = [(each.id, each.reason) for each in frozen.decisions]
        assert (tried, choice) == (shipped, frozen.choice), f"{path}: {REMAKE}"


def test_the_real_model_decides_a_sample_the_same_again():
    (revision,) = (f.read_info().revision for f in FOLDERS if f.read_info().name == MODEL)
    runner = Runner(load_subject(MODEL, "cpu", "float32", revision))
    chosen = Selection(tier="quick", split="test")
    banks = [only_split(load_family(name), "test") for name in SAMPLE]
    folder = frozen_gates.folder_for(runner.subject, chosen)
    assert folder, f"the model's hashes have changed; {REMAKE}"
    found = frozen_gates.applicable(folder, banks, chosen)
    for bank in banks:
        keeper, items = Gatekeeper(runner, bank.family, 0), {item.id: item for item in bank.items}
        gated = frozen_gates.restore(keeper, bank, found[bank.family.name], chosen)
        dropped = [each for each in gated.tried if each.reason == "wrong_answer"]
        # First come those that the gate changed: it filtered their forms, or sampled a reply.
        kept = sorted(gated.kept, key=lambda each: each.item == items[each.id])
        n_kept, n_dropped = SAMPLE[bank.family.name]
        sample = [*kept[:n_kept], *dropped[:n_dropped]]
        again = [each for (each,) in keeper.decide([(items[each.id],) for each in sample])]
        assert len(sample) == n_kept + n_dropped and again == sample
