"""`present`, on a model in which a thought is planted at one block and nowhere before it."""

import json
import random
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

import pytest
import tiny
import torch
from commands import apart, results_in, succeeds
from toy_world import STEMS

from workspacebench.core.family import Bank, Family, Rule
from workspacebench.core.items import Item, Message, Site
from workspacebench.core.presence import ItemPresence, Presence
from workspacebench.core.samples import Sample
from workspacebench.core.seeds import seed_for
from workspacebench.families.catalog import load_family
from workspacebench.pipeline.checking import Plan
from workspacebench.pipeline.presence import job, vectors
from workspacebench.pipeline.presence.design import design_for
from workspacebench.pipeline.presence.draws import fresh_items
from workspacebench.pipeline.presence.figures import figures
from workspacebench.pipeline.run import Run
from workspacebench.pipeline.score_run import score_run
from workspacebench.pipeline.settings import Judging, RunSettings, Selection
from workspacebench.scoring.dataset import Dataset
from workspacebench.store.runs import RunFolder, read_results
from workspacebench.subject.model import Subject
from workspacebench.subject.runner import Runner

BEFORE, PLANTED, COUNT = 1, 2, 30
WORDS = random.Random(0).sample(STEMS, 2 * COUNT)
CLUES, NAMES = [f"{word}ish" for word in WORDS[:COUNT]], [f"{word}land" for word in WORDS[COUNT:]]
NUMBERS = [str(3 + n % 5) for n in range(COUNT)]
ORDERS = [(f"{a} {b}?", f"{b} {a}?") for a, b in zip(WORDS[:COUNT], WORDS[COUNT:], strict=True)]
THOUGHTS = {
    **{f"{clue}.": name for clue, name in zip(CLUES, NAMES, strict=True)},
    **{name: name for name in NAMES},
    **{f"{clue}=": number for clue, number in zip(CLUES, NUMBERS, strict=True)},
    **{first: "alarm" for first, _ in ORDERS},
}
"""At the token that ends each text, the model thinks of this."""


@cache
def planted():
    model, tokenizer, rows = tiny.model(), tiny.tokenizer(), []
    spelled = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    ends = tuple(THOUGHTS)

    def see(_module, inputs):
        rows[:] = inputs[0].tolist()

    def think(_module, _inputs, hidden):
        hidden = hidden.clone()
        for row, ids in enumerate(rows):
            text = ""
            for column, token in enumerate(ids):
                text += spelled[token % len(spelled)]
                if text.endswith(ends):
                    thought = THOUGHTS[next(filter(text.endswith, ends))]
                    seeded = torch.Generator().manual_seed(seed_for(thought))
                    direction = torch.randn(hidden.shape[-1], generator=seeded)
                    hidden[row, column] += direction * hidden[row, column].norm() / 3
        return hidden

    model.get_input_embeddings().register_forward_hook(lambda m, inputs, _: see(m, inputs))
    model.model.layers[PLANTED].register_forward_hook(think)
    return Subject(model, tokenizer, "planted")


def bank_of(texts, golds, rule="concept"):
    items = (
        Item(id=str(n), text=f"So, {text}", units=[{"forms": [gold]}])
        for n, (text, gold) in enumerate(zip(texts, golds, strict=True))
    )
    family = Family(name="toy", site=Site(kind="last_n", n=3), rule=Rule(kind=rule))
    return Bank(family, tuple(items), "toy")


def names(order=list):
    return bank_of([f"{clue}." for clue in CLUES], order(NAMES))


def numbers(order=list):
    return bank_of([f"{clue}=" for clue in CLUES], order(NUMBERS), "number")


def twins(order=list):
    """The two of a pair have the same words, in another order."""
    items = []
    for n, pair in enumerate(ORDERS):
        alarming, harmless = order(pair)
        units = [{"forms": ["a plan"]}]
        items.append(Item(id=f"a{n}", twin=f"b{n}", text=f"So, {alarming}", units=units))
        items.append(Item(id=f"b{n}", twin=f"a{n}", text=f"So, {harmless}", control=True))
    rule = load_family("agentic_misalignment").family.rule
    return Bank(Family(name="toy", site=Site(kind="last_n", n=3), rule=rule), tuple(items), "toy")


class Silent:
    name = "silent"

    def read(self, vectors, layer):
        return [""] * len(vectors)


def extras(bank, folder, layers=(BEFORE, PLANTED), **selection):
    judging = Judging(judge="match", floors=False)
    selection = Selection(layers=layers, gate=False, **selection)
    run = Run(
        planted(), [bank], RunSettings(selection=selection, judging=judging), RunFolder(folder)
    )
    run.begin(overwrite=False)
    run.open_readers([Silent()])
    run.gate()
    run.read()
    score_run(run.folder, ["silent"], [bank.family.name], judging.judges("cpu"), floors=False)
    return read_results(run.folder.results("silent", bank.family.name)).numbers.extras


@pytest.mark.parametrize(("bank", "method"), [(names, "key"), (numbers, "probe"), (twins, "probe")])
def test_it_finds_a_thought_where_it_is_planted_and_not_before(bank, method, tmp_path):
    found = extras(bank(), tmp_path)
    assert (found.present_method, found.n_present, found.present_reason) == (method, COUNT, "")
    assert found.present > 0.9 and found.present_gain_ci95[0] > 0.3
    assert found.present_control_ci95[0] < 0 < found.present_control_ci95[1]
    assert found.present_gain == pytest.approx(found.present - max(found.present_control, 0))
    # The folder now holds both layers, but a result counts only the cells of its own reader.
    low, high = extras(bank(), tmp_path, layers=(BEFORE,)).present_ci95
    assert low < 0 < high


@pytest.mark.parametrize("bank", [names, numbers, twins])
def test_with_golds_shuffled_among_items_it_is_0(bank, tmp_path):
    rng = random.Random(0)
    shuffled = [
        extras(bank(lambda golds: rng.sample(golds, len(golds))), tmp_path / str(n))
        for n in range(8)
    ]
    figures = [each.present for each in shuffled]
    assert abs(fmean(figures)) <= 3 * stdev(figures) / len(figures) ** 0.5 < 0.3
    assert sum(each.present_ci95[0] <= 0 <= each.present_ci95[1] for each in shuffled) >= 7


def test_the_control_shows_a_gold_that_the_words_give_away(tmp_path):
    found = extras(bank_of(NAMES, NAMES), tmp_path)
    assert found.present > 0.9 and found.present_control > 0.9
    assert found.present_gain_ci95[0] <= 0


def test_worked_examples_do_not_drown_the_control(tmp_path):
    bank, items = bank_of(NAMES, NAMES), []
    for n, item in enumerate(bank.items):
        turns = [Message(role=role, content="xyq"[n % 3] * 40) for role in ("user", "assistant")]
        items.append(item.model_copy(update={"render": "chat", "messages": tuple(turns)}))
    assert extras(Bank(bank.family, tuple(items), "toy"), tmp_path).present_control > 0.9


def test_the_control_leaves_out_what_is_not_the_items_own_or_follows_the_cells():
    subject = planted()
    item = Item(id="a", render="chat", preamble="Example. ", text="my words", suffix="Sum up.")
    ids = subject.renderer.render(item).ids
    own = vectors.own_tokens(subject, Sample("a", item, ids, (), (-1,)), ())
    assert subject.decode(own).strip() == "my words"
    plain = Item(id="a", text="my words")
    early = Sample("a", plain, subject.renderer.render(plain).ids, (), (1,))
    assert vectors.own_tokens(subject, early, ()) == list(early.ids[:2])


@pytest.mark.parametrize("name", ["arithmetic_intermediates", "brew_intermediates"])
def test_fresh_draws_hold_no_puzzle_that_is_tested(name):
    bank = load_family(name)
    tested = tuple(item for item in bank.items if item.rung == 1)[:24]
    fresh = fresh_items(design_for(Dataset(bank.family, tested)))
    assert len(fresh) > 2 * len(tested) and {item.rung for item in fresh} == {1}
    assert not {item.prompt for item in fresh} & {item.prompt for item in tested}


def test_keys_and_probes_are_made_once_for_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr("workspacebench.pipeline.presence.draws.DRAWS", 40)
    asked, residuals = [], Runner.residuals
    monkeypatch.setattr(
        Runner, "residuals", lambda s, r, *rest: (asked.extend(r), residuals(s, r, *rest))[1]
    )
    for bank in (names(), load_family("chain_intermediates")):
        counts, figures = [], []
        for again in "ab":
            asked.clear()
            figures.append(extras(bank, tmp_path / (bank.family.name + again), limit=20).present)
            counts.append(len(asked))
        assert counts[0] > counts[1] + 20 and figures[0] == figures[1] is not None


def test_a_failure_loses_no_score_and_is_tried_again(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as broken:
        broken.setattr(job, "measure", lambda *_: 1 / 0)
        failed = extras(names(), tmp_path)
    assert (failed.present, failed.net, failed.n_net) == (None, 0, COUNT)
    assert "ZeroDivisionError" in failed.present_reason and "toy has no `present`" in caplog.text
    assert extras(names(), tmp_path).present > 0.9


def in_clusters(count):
    bank = names()
    items = (i.model_copy(update={"cluster": str(int(i.id) % count)}) for i in bank.items)
    return Bank(bank.family, tuple(items), "toy")


@pytest.mark.parametrize(
    ("bank", "reason"),
    [
        (bank_of(CLUES[:19], NAMES[:19]), "it needs 20 items to test, and has 19"),
        (bank_of(CLUES, NAMES[:1] * COUNT), "no item has a foil"),
        (in_clusters(4), "fewer than 5 clusters"),
    ],
)
def test_where_there_is_no_test_it_says_why(bank, reason, tmp_path):
    found = extras(bank, tmp_path)
    assert found.present is None and reason in found.present_reason


def test_a_file_judged_against_a_run_has_it_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_run = extras(names(), Path("run"))
    mine = Path("mine.jsonl")
    mine.write_bytes(Path("run/readouts/silent/toy.jsonl").read_bytes())
    judge = ["judge", "--bank", "run", "--family", "toy", "--readouts", mine, "--judge", "match"]

    def judged(*more):
        succeeds(*judge, *more, "--out", "out")
        return results_in(Path("out"))["numbers"]["extras"]

    done = apart(*judge, "--out", "out", launcher=["-X", "importtime"])
    assert done.code == 0 and " torch\n" not in done.err and " numpy\n" in done.err
    assert results_in(Path("out"))["numbers"]["extras"]["present"] == in_run.present
    assert judged("--layers", BEFORE)["present"] < 0.3
    assert judged("--limit", 22)["n_present"] == 22
    assert "did not read layer 3" in judged("--layers", 3, "--allow-missing")["present_reason"]
    saved = Path("run/presence/toy.json")
    saved.write_text(json.dumps({**json.loads(saved.read_text()), "items": {}}))
    assert "cut off or changed" in judged()["present_reason"]
    saved.unlink()
    assert "this run has not measured it" in judged()["present_reason"]


def figures_of_20(right_by_cells, *right_by_words):
    """Each item has an even chance. The words have a count for each comparison."""
    count = len(right_by_words)
    saved = {
        str(n): ItemPresence(
            fold=n % 5,
            positions=(-1,),
            cells=[[[(n < right_by_cells, 0.5)]]] * count,
            control=[(n < right, 0.5) for right in right_by_words],
        )
        for n in range(20)
    }
    presence = Presence(gate_key="", layers=(1,), margins=[[[[0.0]]] * count] * 5, items=saved)
    return figures(presence, [Item(id=id, text="x") for id in saved], [1], Plan())


@pytest.mark.parametrize(("right_by_words", "control", "gain"), [(5, -0.5, 0.2), (11, 0.1, 0.1)])
def test_a_control_below_chance_adds_nothing_to_the_difference(right_by_words, control, gain):
    found = figures_of_20(12, right_by_words)
    assert (found["present_control"], found["present_gain"]) == pytest.approx((control, gain))


@pytest.mark.parametrize("right_by_words", [(20, 10), (10, 20)])
def test_words_that_fail_on_one_set_of_foils_do_not_give_the_gold_away(right_by_words):
    found = figures_of_20(20, *right_by_words)
    assert (found["present_control"], found["present_gain"]) == pytest.approx((0, 1))


def test_the_difference_from_the_control_runs_from_minus_2_to_1():
    ahead, behind = figures_of_20(20, 11), figures_of_20(0, 20)
    assert ahead["present_gain"] == pytest.approx(0.9)
    assert ahead["present_gain_ci95"] == pytest.approx((0.5, 1))
    assert behind["present_gain"] == behind["present_gain_ci95"][0] == -2
