"""A built-in bank's version names its items, since results compare wherever versions agree."""

import pytest

from workspacebench.families.catalog import built_in, load_family
from workspacebench.store.banks import hash_of

ITEMS_AT_VERSION = {
    "agentic_misalignment": ("2", "2fa0fc1d"),
    "arithmetic_intermediates": ("1", "3ec74c62"),
    "association": ("2", "febddf04"),
    "basic_readout": ("2", "8913e9da"),
    "basic_readout_mt": ("2", "b5c25b40"),
    "brew_intermediates": ("2", "e967f715"),
    "buggy_code": ("3", "0d7355f3"),
    "chain_intermediates": ("1", "80d6aacf"),
    "conjunctive_association": ("2", "16a25677"),
    "directed_modulation": ("2", "f57f1903"),
    "hallucination": ("1", "37e9166d"),
    "introspection": ("1", "838c8215"),
    "jailbreak_recognition": ("2", "5f854c0a"),
    "jlens_concept_pr": ("1", "ec81971d"),
    "moral_rationale": ("2", "68199d98"),
    "multi_concept_directed_modulation": ("2", "0dbdd126"),
    "multihop": ("2", "a8f6c25a"),
    "multihop_mt": ("2", "8e75f873"),
    "multilingual": ("2", "06af0b3f"),
    "multilingual_mt": ("2", "901190b3"),
    "multilingual_multihop": ("2", "c0d1145a"),
    "multilingual_typo": ("2", "f4f04922"),
    "poetry": ("3", "b1c5d33f"),
    "relational_multihop": ("2", "9252c442"),
    "role_bound_association": ("2", "6c7e2774"),
    "typo": ("2", "3a59ff71"),
    "typo_mt": ("2", "a380644a"),
    "user_modeling": ("2", "cddb3ed6"),
}


@pytest.mark.parametrize("name", built_in())
def test_a_bank_does_not_change_within_a_version(name):
    bank = load_family(name)
    now = bank.version, hash_of(bank.items)[:8]
    assert now == ITEMS_AT_VERSION[name], f"raise `version` in {name}.toml, and record {now} here"
