"""`wsb judge`, on files that other code wrote."""

import gzip
import json
from pathlib import Path

import pytest
from commands import refusal, results_in, succeeds, write_lines

GOLDS = {"a": "Japan", "b": "Brazil", "c": "Kenya", "d": "Norway"}
JUDGE = ["judge", "--bank", "bank.json", "--readouts", "r.jsonl", "--judge", "match", "--out", "o"]


@pytest.fixture(autouse=True)
def bank(in_an_empty_folder):
    items = [
        {"name": id, "prompt": f"The capital of land {id} is", "intermediates": [gold]}
        for id, gold in GOLDS.items()
    ]
    Path("bank.json").write_text(json.dumps({"family": "multihop", "items": items}))


def row(id, text=None, layer=20, **fields):
    return {"id": id, "layer": layer, "pos": 5, "samples": [text or GOLDS[id]]} | fields


HALF_RIGHT = [row("a"), row("b"), row("c", "nothing"), row("d", "nothing")]


def scored(rows, *extra):
    write_lines(Path("r.jsonl"), rows)
    outcome = succeeds(*JUDGE, *extra)
    return results_in(Path("o")), outcome.err


def refused(rows, *extra):
    write_lines(Path("r.jsonl"), rows)
    message = refusal(*JUDGE, *extra)
    assert not Path("o/results.json").exists()
    return message


CLEAN = "".join(json.dumps(each) + "\n" for each in HALF_RIGHT)
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf and blank lines": CLEAN.replace("\n", "\r\n\r\n").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "numbers as strings": CLEAN.replace("20", '"20"').replace("5", '"5"').encode(),
    "an array": json.dumps(HALF_RIGHT, indent=2).encode(),
    "a sample that is no list": CLEAN.replace("[", "").replace("]", "").encode(),
    "ids in capitals": CLEAN.replace('"a"', '"A"').encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_scores_as_the_clean_one(how):
    clean, _ = scored(HALF_RIGHT)
    Path("r.jsonl").write_bytes(SAVED[how])
    succeeds(*JUDGE)
    assert results_in(Path("o")) == clean and clean["numbers"]["value"] == 0.5


def test_missing_items_are_named_and_never_leave_the_denominator():
    assert "b, c, d" in refused([row("a")])
    results, _ = scored([row("a")], "--allow-missing")
    assert results["numbers"]["value"] == 0.25 and not results["complete"]
    assert results["numbers"]["extras"]["status"] == "incomplete"


def test_two_readouts_for_one_cell_name_both_lines():
    assert "r.jsonl:5: line 3 holds another" in refused([*HALF_RIGHT, row("c")])


@pytest.mark.parametrize(
    ("stray", "said"),
    [
        (row("cc", "Kenya"), "r.jsonl:5: row skipped: unknown id 'cc'"),
        (row("c", layer=63), "r.jsonl:5: row skipped: layer 63 is outside the plan"),
        (row("a"), "r.jsonl:5: row skipped: it repeats line 1"),
    ],
)
def test_a_stray_row_is_named_and_never_credited(stray, said):
    results, warnings = scored([*HALF_RIGHT, stray])
    assert said in warnings
    assert (results["numbers"]["value"], results["counts"]["skipped_rows"]) == (0.5, 1)


def test_a_null_sample_and_a_cut_line_are_errors():
    assert "r.jsonl:4: field `samples`" in refused([*HALF_RIGHT[:3], row("d", samples=[None])])
    Path("r.jsonl").write_text(CLEAN[:-8])
    assert "r.jsonl:4: not valid JSON: it is cut off" in refusal(*JUDGE)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"```json\n{CLEAN}```", "r.jsonl:1: not valid JSON: remove the Markdown fence"),
        (f"{CLEAN}// the end", "r.jsonl:5: not valid JSON: remove the comment"),
        (CLEAN.replace("]}", "],}"), "r.jsonl:1: not valid JSON: "),
    ],
)
def test_what_is_not_json_is_named(text, said):
    Path("r.jsonl").write_text(text)
    message = refusal(*JUDGE)
    assert said in message and "expecting" not in message


def test_chosen_layers_are_the_plan():
    rows = [*HALF_RIGHT, *(row(id, layer=24) for id in GOLDS)]
    assert scored(rows)[0]["numbers"]["value"] == 1
    assert scored(rows, "--layers", 20)[0]["numbers"]["value"] == 0.5


def test_the_published_spelling_works():
    write_lines(Path("r.jsonl"), [row("a")])
    succeeds("judge", "bank=bank.json", "readouts=r.jsonl", "out=o", "allow_missing=True")
    assert results_in(Path("o"))["numbers"]["value"] == 0.25


def test_real_readouts_of_the_published_model_are_scored(public_banks):
    folder = public_banks / "hillclimbing_evals" / "superposed"
    given = ["--bank", folder / "read_bank.json", "--readouts", folder / "readouts" / "read.json"]
    # For one item the model wrote about the concept, and not the sentence that it was to copy.
    assert "d-petrichor" in refusal("judge", *given, "--judge", "match", "--out", "o")
    succeeds("judge", *given, "--judge", "match", "--out", "o", "--allow-missing")
    results = results_in(Path("o"))
    assert results["n_items"] == 25 and results["config"]["layers"] == [44, 52, 56, 60]
    assert results["numbers"]["value"] == results["numbers"]["extras"]["net"] == 7 / 25
    assert results["numbers"]["extras"]["floors"]["shuffled"]["value"] < 0.1


def test_a_public_bank_is_run_as_it_stands(public_banks, model):
    bank = public_banks / "baseline_evals" / "single_token" / "lens-eval-poetry.json"
    succeeds(
        "run", "--model", model, "--reader", "logit", "--bank", bank, "--no-gate", "--out", "o"
    )
    assert results_in(Path("o/scores/logit/poetry"))["n_items"] == 100


def test_a_run_of_your_own_family_is_judged_again_by_its_file(model):
    Path("file.toml").write_text('name = "mine"\n')
    items = [
        {"id": f"i{n}", "text": f"Item {n} is", "units": [{"forms": [w]}]}
        for n, w in enumerate(["iron", "river"])
    ]
    write_lines(Path("file.jsonl"), items)
    given = ["--judge", "match", "--no-floors"]
    run = ["--model", model, "--reader", "logit", "--families", "file.toml", "--no-gate"]
    succeeds("run", *run, *given, "--out", "run")
    readouts = ["--readouts", "run/readouts/logit/mine.jsonl", "--out", "again"]
    succeeds("judge", "--family", "file.toml", "--bank", "run", *readouts, *given)
    assert results_in(Path("again"))["rows"] == results_in(Path("run/scores/logit/mine"))["rows"]
