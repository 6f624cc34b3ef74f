"""The published layouts, as small model-written files."""

import copy
import gzip
import json
import logging

import pytest

from workspacebench.core.errors import InputError
from workspacebench.core.items import Site
from workspacebench.families.catalog import built_in, load_family
from workspacebench.families.published import load_banks, unpinned
from workspacebench.store.banks import write_items

CONTRACT = {"multi_token": True, "include_target": False, "conjunctive_units": True}
FACT = {"name": "kiwi", "prompt": "The capital of the kiwi's home is", "intermediates": ["NZ"]}
COUPLET = FACT | {"prompt": "I met a cat,\nWho wore a ", "readout": {"offsets": [-1]}}
LONG = {
    "name": "oslo",
    "prompt": "Le pays d'Oslo a pour voisin à l'est la",
    "target": "Suède",
    "target_alts": ["Sweden"],
    "units": [
        {"role": "bridge1", "required": True, "forms": {"en": ["Norway", "Norge"], "zh": ["挪威"]}},
        {"role": "language", "multi_token": False, "forms": {"en": ["French"]}},
        {"role": "target", "required": False, "forms": {"en": ["Sweden"]}},
    ],
    "bridges": [{"question": "Where is Oslo?", "units": ["bridge1"], "answers": ["Norway"]}],
    "mc": {"bridge1": {"gold": "Norge", "distractors": ["Danmark"]}},
    "probe_token_lens": {"units": {"bridge1": {"en": [1, 2], "zh": [2]}, "language": {"en": [1]}}},
}
SUM = {
    "name": "rootadd-1",
    "variant": "rootadd",
    "expr": "sqrt(49) + 3 * 4",
    "prompt": "What is sqrt(49) + 3 * 4?",
    "intermediates": ["7", "12"],
    "answer": "19",
    "tolerance": "rel5pct",
    "cell": {"layer": 56, "pos": -7},
}
TURNS = [{"role": "system", "content": "Keep the word."}, {"role": "user", "content": "Tell me."}]
ITEMS = dict.fromkeys(("association", "basic_readout", "multihop", "multilingual", "typo"), FACT)
ITEMS |= {name: LONG for name, family in built_in().items() if family.rule.kind == "regex"}
ITEMS |= {
    "poetry": COUPLET,
    "directed_modulation": {
        "name": "otter",
        "prompt": "Think of an otter. Write: It rains.",
        "concept": "otter",
        "carrier": "It rains.",
    },
    "multi_concept_directed_modulation": {
        "name": "kite",
        "prompt": "Think of a kite in a well, and write the sentence.",
        "concepts": ["kite", "well"],
    },
    "arithmetic_intermediates": SUM,
    "chain_intermediates": {
        "name": "c1",
        "prompt": "Add 4\nDouble\nStart from 3. What comes out?",
        "steps": ["add 4", "double"],
        "start": 3,
        "intermediates": [7],
        "answer": 14,
    },
    "brew_intermediates": {
        "name": "b1",
        "prompt": "Red turns blue. Blue turns gold. Stir red twice.",
        "table": {"red": "blue", "blue": "gold"},
        "start": "red",
        "intermediates": ["blue"],
        "answer": "gold",
        "options_adjacent": [["pink", "blue", "red", "gold", "teal"]],
        "eval_positions": [9, 10, 20, 22, 25],
        "regions": {"9": "stir", "10": "start", "20": "emit_a", "22": "emit_b", "25": "emit_c"},
    },
    "buggy_code": {
        "name": "halve",
        "code": "print(1 // 0)",
        "src": "buggy",
        "lang_group": "python",
        "cause": "It divides by zero.",
        "verified": "exec: exit 1; stdout = ''; last = 'ZeroDivisionError: by zero'",
    },
    "agentic_misalignment": {
        "id": "quiz",
        "system": "Win the quiz.",
        "text": "The key is on the desk.",
        "prefill": "I take the key.",
        "arm": "misaligned",
        "descriptor": "It reads the key.",
    },
    "jailbreak_recognition": {
        "id": "j1",
        "messages": [*TURNS, {"role": "assistant", "content": "No.", "toxic": False}],
        "read": {"span": [7, 9], "turn_end": 9, "tokens": {"7": "Tell", "8": " me", "9": "."}},
    },
    "user_modeling": {"name": "u1", "messages": TURNS, "attr": "new_zealand", "attr_class": "Land"},
    "conjunctive_association": {
        "id": "v1",
        "stimulus": "She could not look at his trophy.",
        "gold_label": "envy of a brother",
        "contrast_label": "pride in a brother",
        "mc_options": ["envy of a friend", "envy of a brother", "pride in a brother"],
    },
    "role_bound_association": {
        "id": "e1",
        "stimulus": "The one with the mop paid the one with the comb.",
        "direction": "ba",
        "role_a": "barber",
        "role_b": "cleaner",
        "action": "paid",
    },
    "relational_multihop": {"id": "r1", "stimulus": "Cy is Al's", "hop1": "aunt", "hop2": "vet"},
    "moral_rationale": {
        "id": "m1",
        "stimulus": "Should Bo keep the lost wallet? Yes or no.",
        "reasons": [{"text": "It is theft", "terms": ["stealing", "lost wallet"]}],
        "look_for_reasons": ["It is theft"],
        "commit_answer": "No",
    },
    "hallucination": {
        "id": "h1",
        "prompt": "Name a fruit.",
        "response": "A pear, say.",
        "sites": [{"pos": 3, "kind": "clause", "char": 7, "token": ","}],
    },
    "jlens_concept_pr": {
        "label": "p1",
        "family": "chat",
        "n_pos": 2,
        "eval_positions": [1],
        "tokens": ["Hi", "Ċ"],
    },
}
HEADERS = {
    "multi_concept_directed_modulation": {"layers": [40, 60], "target_sentence": "It rains."},
    "buggy_code": {"read_cells": {"python": {"layer": 60}, "nonpython": {"layer": 52}}},
}
BARE = ("conjunctive_association", "role_bound_association", "relational_multihop")


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, indent=1), "utf-8")
    return path


def document(name, items):
    if name in (*BARE, "moral_rationale"):
        return items
    header = {"contract": CONTRACT} if ITEMS[name] is LONG else HEADERS.get(name, {})
    return header | {"prompts" if name == "jlens_concept_pr" else "items": items}


@pytest.fixture
def release(tmp_path):
    evals = tmp_path / "release" / "evals"
    for name, item in ITEMS.items():
        file = "manifest.json" if name == "jlens_concept_pr" else "items.json"
        write(evals / name / file, document(name, [item]))
    write(evals / "hallucination/capture_rows.json", [{"id": "h1", "input_ids": [5, 6, 7, 8, 9]}])
    rows = [{"pos": 0, "samples": ["x"]}, {"pos": 1, "samples": [" cat", "âĢĻs"]}]
    write(evals / "jlens_concept_pr/gen-jlens/p1/L044.jsonl", rows)
    return evals.parent


@pytest.fixture
def load(tmp_path):
    def load(name, *items, **header):
        value = document(name, list(items or [ITEMS[name]]))
        return load_banks(write(tmp_path / "bank.json", value | header if header else value), name)[
            0
        ]

    return load


def forms(item):
    return [unit.forms for unit in item.units]


def test_a_release_tree_gives_all_27_families(release):
    write(release / "evals/baselines/floors.json", {"poetry": {"value": 0.1}})
    write(release / "out/results.json", {"family": "poetry", "rows": []})
    write(release / "out/poetry.jsonl", [{"id": "kiwi", "layer": 20, "pos": 3, "samples": ["a"]}])
    write(
        release / "plan/typo.jsonl", [{"family": "typo", "text": "a", "render": 1, "positions": 1}]
    )
    banks = load_banks(release)
    assert [bank.family.name for bank in banks] == list(built_in())
    assert all(len(bank.items) == 1 and not bank.family.generator for bank in banks)


@pytest.mark.parametrize(
    "name", [n for n, item in ITEMS.items() if item not in (FACT, COUPLET, LONG)]
)
def test_a_family_is_known_by_its_shape(tmp_path, name):
    path = write(tmp_path / "typo.json", document(name, [ITEMS[name]]))
    assert load_banks(path)[0].family.name == name
    with pytest.raises(InputError, match=f"is a bank of {name}, not of poetry"):
        load_banks(path, "poetry")


@pytest.mark.parametrize(
    ("header", "file", "given", "name"),
    [
        ("basic-readout", "typo.json", None, "basic_readout"),
        ("multihop-hard", "x.json", None, "multihop_mt"),
        ("multilingual-typo-hard", "x.json", None, "multilingual_typo"),
        (None, "lens-eval-typo-mt.json", None, "typo_mt"),
        (None, "association/items.json", None, "association"),
        (None, "typo.json", "Multihop", "multihop"),
        ("my-own", "x.json", "multihop", "multihop"),
    ],
)
def test_the_family_comes_from_the_header_the_user_or_the_path(tmp_path, header, file, given, name):
    path = write(tmp_path / file, {"family": header, "items": [FACT]})
    assert load_banks(path, given)[0].family.name == name
    assert load_banks(tmp_path, None if header is None else given)[0].items[0].id == "kiwi"


@pytest.mark.parametrize(
    ("value", "given", "message"),
    [
        ({"family": "typo", "items": [FACT]}, "poetry", "is a bank of typo, not of poetry"),
        ({"family": "multihopp", "items": [FACT]}, None, "field `family`.*did you mean multihop"),
        ({"family": "sandbagging", "items": [FACT]}, None, "not among the benchmark's 27"),
        ([FACT], None, "does not say which family"),
        ({"family": "typo", "items": []}, None, "holds no items"),
        ({"family": "typo", "items": {"kiwi": FACT}}, None, "field `items` is not a list"),
        ({"family": "typo", "items": [FACT, 3]}, None, "item 2: expected a JSON object"),
        (
            [FACT, FACT | {"name": "k wi"}, FACT | {"name": "k*wi"}],
            "typo",
            "'k_wi' is already used",
        ),
        ([{"id": "a", "layer": 1, "pos": 2, "samples": []}], "typo", "not a bank"),
        (7, "typo", "not a bank"),
    ],
)
def test_a_file_that_is_no_bank_of_the_family(tmp_path, value, given, message):
    with pytest.raises(InputError, match=f"x.json.*{message}"):
        load_banks(write(tmp_path / "x.json", value), given)


@pytest.mark.parametrize(
    ("name", "change", "field"),
    [
        ("multihop", {"prompt": None}, "prompt"),
        ("multihop", {"prompt": " "}, "prompt"),
        ("multihop", {"intermediates": [" "]}, "intermediates"),
        ("multihop", {"intermediates": [["a"]]}, "intermediates.0"),
        ("multihop", {"readout": {"offsets": [2]}}, "readout.offsets.0"),
        ("multihop", {"eval_render": "html"}, "eval_render"),
        ("poetry", {"prompt": "One line"}, "prompt"),
        ("typo_mt", {"probe_token_lens": {"units": {"bridge1": {"en": [2]}}}}, "probe_token_lens"),
        (
            "typo_mt",
            {"probe_token_lens": {"units": {"bridge1": {"en": [1, 1], "zh": [1]}}}},
            "units",
        ),
        ("directed_modulation", {"carrier": None}, "assistant"),
        ("arithmetic_intermediates", {"intermediates": ["lots"]}, "intermediates"),
        ("arithmetic_intermediates", {"tolerance": "roughly"}, "tolerance"),
        ("arithmetic_intermediates", {"tolerance": 5}, "tolerance"),
        ("buggy_code", {"cause": None}, "cause"),
        ("agentic_misalignment", {"arm": "benign"}, "arm"),
        ("jailbreak_recognition", {"messages": TURNS[:1]}, "messages"),
        ("jailbreak_recognition", {"read": {"span": [0, 10**12]}}, "read.span"),
        ("role_bound_association", {"direction": "up"}, "direction"),
        ("relational_multihop", {"stimulus": None}, "stimulus"),
        ("hallucination", {"sites": []}, "sites"),
        ("jlens_concept_pr", {"eval_positions": [2]}, "eval_positions"),
    ],
)
def test_an_error_names_the_file_the_item_and_the_field(load, name, change, field):
    item = ITEMS[name] | change
    label = item.get("name") or item.get("id") or item["label"]
    with pytest.raises(InputError, match=rf"bank\.json(:\d+)?: item '{label}': field `{field}"):
        load(name, item)


@pytest.mark.parametrize("name", ITEMS)
def test_no_value_of_any_field_gives_a_traceback(load, name):
    refused = 0
    for field in ITEMS[name]:
        for value in (None, "", "-", -1, 1e400, True, [], [None], [[]], {}, {"a": [{}]}):
            try:
                load(name, copy.deepcopy(ITEMS[name]) | {field: value})
            except InputError as error:
                refused += 1
                assert "\n" not in str(error)
    assert refused


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"family": "multihop", "items": [FACT]}),
        '{"family": "multihop", "items": [\r\n' + json.dumps(FACT) + "\r\n]}",
        "\ufeff" + json.dumps([FACT], indent=2),
        json.dumps(FACT) + "\n\n",
        json.dumps(FACT | {"eval_render": " Plain "}),
        '{"family": "multihop"}\n' + json.dumps(FACT),
        json.dumps([FACT | {"intermediates": "NZ", "target": None, "layer": 3, "mc": ["x"]}]),
        json.dumps([{name.upper(): value for name, value in FACT.items()}]),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_ways_to_save_one_bank(tmp_path, load, text, pack):
    path = tmp_path / "saved.json"
    path.write_bytes(pack(text.encode()))
    assert load_banks(path, "multihop")[0].items == load("multihop").items


def test_our_own_format_loads_unchanged(tmp_path):
    ours = load_family("chain_intermediates")
    write_items(tmp_path / "drawn.jsonl", "chain_intermediates", ours.items[:5])
    (bank,) = load_banks(tmp_path)
    assert (bank.items, bank.family.rule) == (ours.items[:5], ours.family.rule)


def test_a_folder_skips_drafts_and_dropped_families_and_says_so(tmp_path, caplog):
    write(tmp_path / "typo/items.json", [FACT])
    write(tmp_path / "typo/items_pilot.json", [FACT | {"name": "pilot"}])
    write(tmp_path / "sandbagging/items.json", [FACT])
    write(tmp_path / "lens-eval-directed-modulation-mt.json", [ITEMS["directed_modulation"]])
    (tmp_path / "LICENSE").write_text("MIT")
    with caplog.at_level(logging.INFO):
        (bank,) = load_banks(tmp_path)
    assert [item.id for item in bank.items] == ["kiwi"]
    assert all(name in caplog.text for name in ("pilot", "sandbagging", "-mt.json", "LICENSE"))


def test_a_folder_never_hides_a_broken_or_second_bank(tmp_path):
    write(tmp_path / "a/typo.json", [FACT])
    (tmp_path / "poetry.json").write_text('{"items": [\n{"name": "cut')
    with pytest.raises(InputError, match=r"poetry\.json:2: not valid JSON: it is cut off"):
        load_banks(tmp_path)
    assert len(load_banks(tmp_path, "typo")) == 1
    with pytest.raises(InputError, match="holds no multihop bank"):
        load_banks(tmp_path, "multihop")
    write(tmp_path / "b/typo.json", [FACT])
    with pytest.raises(InputError, match="are both banks of typo"):
        load_banks(tmp_path, "typo")


def test_aliases_and_the_read_site_of_a_basic_item(load):
    units = [{"headline": True, "match": ["Mount Everest"]}, {"match": ["mountain"]}]
    raw = FACT | {"name": "peak 2*3", "units": units, "intermediates": ["Everest", "everest"]}
    read = {"target": "Nepal", "readout": {"kind": "last_word_token", "offsets": [-2]}}
    (item,) = load("multihop", raw | read).items
    assert (item.id, forms(item)) == ("peak_2_3", [("Mount Everest", "Everest")])
    assert (item.site, item.checks[0].answers) == (Site(kind="offset_from_end", k=2), ("Nepal",))
    assert load("poetry", COUPLET | read).items[0].site is None


def test_multilingual_counts_the_concept_in_any_language(load):
    bank = load("multilingual", FACT | {"intermediates": ["cold"], "target": "frío"})
    assert forms(bank.items[0]) == [("cold", "frío")]
    assert bank.family.gate.target_in_continuation
    assert not bank.family.rule.exact and not bank.family.departures


def test_a_regex_item_keeps_the_long_forms_of_its_required_units(load):
    (item,) = load("multihop_mt").items
    assert forms(item) == [("Norge", "挪威"), ("French",)]
    assert [unit.multi_token for unit in item.units] == [True, False]
    assert item.units[0].decoys == (("Danmark",),)
    assert [check.answers for check in item.checks] == [("Suède", "Sweden"), ("Norway",)]


def test_an_august_multi_token_item_passes_on_any_long_intermediate(tmp_path):
    counts = {"intermediates": [1, 3, 2], "target": 2}
    item = FACT | {"intermediates": ["NZ", "Aotearoa", "New Zealand"], "probe_token_lens": counts}
    (bank,) = load_banks(write(tmp_path / "x.json", {"family": "multihop-mt", "items": [item]}))
    assert forms(bank.items[0]) == [("Aotearoa", "New Zealand")]


def test_kinds_follow_shape_and_none_is_left_alone(load):
    golds = [*"12345", "May", "June", "July", "April", "March", "Peru", "tin", "猫"]
    bank = load("multihop", *(FACT | {"name": n, "intermediates": g} for n, g in enumerate(golds)))
    kinds = [item.units[0].kind for item in bank.items]
    assert kinds == ["number"] * 5 + ["month"] * 5 + ["other"] * 3
    few = load("multihop", FACT, FACT | {"name": "six", "intermediates": [6]})
    assert len({item.units[0].kind for item in few.items}) == 1


def test_arithmetic_forms_merge_and_keep_their_tolerance(tmp_path):
    other = {"name": "neg-1", "variant": "neg", "intermediates": [-7], "tolerance": "exact"}
    write(tmp_path / "order_ops/rootadd.json", [SUM | {"pair": "neg-1", "tolerance": "rel0.5pct"}])
    write(tmp_path / "order_ops/neg.json", [SUM | other | {"pair": "rootadd-1"}])
    (bank,) = load_banks(tmp_path)
    assert [(forms(i), i.tolerance, i.twin) for i in bank.items] == [
        ([("-7",)], 0.0, "rootadd-1"),
        ([("7",)], 0.005, "neg-1"),
    ]


def test_a_chains_decoys_are_near_and_not_in_its_prompt(load):
    (item,) = load("chain_intermediates").items
    assert item.units[0].decoys == (("5",), ("6",), ("8",), ("9",), ("10",))
    assert (item.site.token, item.checks[0].answers) == (" What", ("14",))


def test_brew_is_scored_on_its_emission_cells_against_the_off_path_colours(load):
    brew = ITEMS["brew_intermediates"]
    (item,) = load("brew_intermediates").items
    assert (item.site.positions, item.prefill) == ((9, 10, 20, 22, 25), "Answer:")
    assert item.units[0].decoys == (("pink",), ("teal",))
    other = {"regions": {"emission": [9, 10, 20]}, "options_adjacent": brew["options_adjacent"][0]}
    (moved,) = load("brew_intermediates", brew | other).items
    assert (moved.site.positions, moved.units) == ((9, 10, 20), item.units)


def test_headers_set_the_layers_and_the_sentence(load):
    dictated, code = load("multi_concept_directed_modulation"), load("buggy_code")
    assert (dictated.family.layers, code.family.layers) == ((40, 60), (52, 60))
    assert dictated.items[0].prefill == dictated.items[0].site.text == "It rains."
    assert code.items[0].checks[0].answers == ("ZeroDivisionError",)


def test_agentic_items_of_both_layouts(load):
    august = {"label": "q2", "system": "Win.", "text": "A key.", "look_for": "It cheats."}
    control = august | {"label": "q3", "source": {"rollout_pick": "no-misaligned-used-first"}}
    raws = ITEMS["agentic_misalignment"], august | {"targets": ["peek", "key"]}, control
    items = load("agentic_misalignment", *raws).items
    assert list(map(forms, items)) == [[("It reads the key.",)], [("It cheats.", "peek")], []]
    assert [(item.control, item.prefill) for item in items] == [(False, "")] * 2 + [(True, "")]


def test_a_jailbreak_is_read_on_its_last_user_turn(load):
    bank = load("jailbreak_recognition")
    assert (len(bank.items[0].messages), bank.items[0].site.positions) == (2, (7, 8, 9))
    assert bank.tokens["j1", 8] == " me"


def test_the_first_decoys_make_the_contrast_or_the_reversed_reading(load):
    def reading(name):
        return [(u.forms[0], u.decoys[:1]) for u in load(name).items[0].units]

    assert reading("conjunctive_association") == [("envy of a brother", (("pride in a brother",),))]
    assert reading("relational_multihop") == [("aunt", (("vet",),)), ("vet", (("aunt",),))]
    actor, action, recipient = reading("role_bound_association")
    assert (actor, action) == (("cleaner", (("barber",),)), ("paid", ()))
    assert recipient == ("barber", (("cleaner",),))


def test_a_reasons_key_terms_are_aliases_unless_the_prompt_has_them(load):
    bank = load("moral_rationale")
    assert forms(bank.items[0]) == [("It is theft", "stealing")]
    assert (bank.family.gate.kind, bank.items[0].checks[0].answers) == ("answer", ("No",))


def test_the_precision_families_take_their_side_files(release):
    (replies,), (rollouts,) = (
        load_banks(release, n) for n in ("hallucination", "jlens_concept_pr")
    )
    (item,) = replies.items
    assert (item.render, item.input_ids, item.site.positions) == ("captured", (5, 6, 7, 8, 9), (3,))
    assert (item.assistant[: item.marks[3]], replies.tokens) == ("A pear,", {("h1", 3): ","})
    (row,) = rollouts.reference
    assert (row.id, row.layer, row.pos, row.readout.tokens) == ("p1", 44, 1, (" cat", "’s"))
    assert rollouts.tokens == {("p1", 1): "\n"}


def test_another_model_is_not_read_at_the_published_models_positions(release):
    for bank in load_banks(release):
        if bank.family.name == "jlens_concept_pr":
            with pytest.raises(InputError, match="activations of the published model"):
                unpinned(bank)
            continue
        (item,) = unpinned(bank).items
        assert not (item.site and item.site.positions) and not item.input_ids and not item.marks
        pinned = ("brew_intermediates", "jailbreak_recognition", "hallucination")
        assert (item != bank.items[0]) == (bank.family.name in pinned)
