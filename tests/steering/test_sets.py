import pytest

from workspacebench.cli.main import main
from workspacebench.core.errors import InputError
from workspacebench.families.catalog import load_family
from workspacebench.steering.sets import read_sets, sets_for, steerable

SOUND = """
[[sets]]
name = "pets"
examples = ["Jersey says moo\\n", "Merino eats grass\\n"]
questions = [" says", " eats"]
concepts = [
    { forms = ["dog"], answers = [["woof"], ["bones"]], clues = ["Beagle", "Poodle"] },
    { forms = ["cat"], answers = [["meow"], ["fish"]], clues = ["Siamese", "Tabby"] },
    { forms = ["horse"], answers = [["neigh"], ["hay"]], clues = ["Mustang", "Shire"] },
]
"""


@pytest.mark.parametrize("family", steerable())
def test_built_in_sets_belong_to_a_family_and_share_no_id_with_its_items(family):
    bank = load_family(family)
    ids = [clue.id for each in sets_for(bank) for clue in each.clues()]
    assert len(set(ids)) == len(ids) > 40
    assert set(ids).isdisjoint(item.id for item in bank.items)


def test_the_arithmetic_is_right():
    steps = {" + 1 =": lambda n: n + 1, " * 2 =": lambda n: n * 2, " - 1 =": lambda n: n - 1}
    steps |= {" add one:": steps[" + 1 ="], " double it:": steps[" * 2 ="]}
    steps |= {" square it:": lambda n: n * n}
    for each in sets_for(load_family("chain_intermediates")):
        for concept in each.concepts:
            value = int(concept.name)
            assert concept.answers == tuple((str(steps[q](value)),) for q in each.questions)
            sums = (clue.split(" + ") for clue in concept.clues if " + " in clue)
            assert all(int(a) + int(b) == value for a, b in sums)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Beagle", "Hot dog", "would hold 'dog'"),
        ("eats grass", "chases cats", "would hold 'cats'"),
        ("Tabby", "Poodle", "the clue 'Poodle' is given twice"),
        ('[["neigh"], ["hay"]]', '[["neigh"]]', "horse needs an answer to each"),
        ('"Mustang", "Shire"', '"Mustang"', "sets.0.concepts.2.clues"),
        ('" says", " eats"', '" says", " says"', "the question ' says' is given twice"),
        ("[[sets]]", "format = 9\n[[sets]]", "format 9 is newer"),
        ("[[sets]]", "[[sets", "not valid TOML"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    path = tmp_path / "my.steering.toml"
    path.write_text(SOUND)
    assert len(read_sets(path)[0].clues()) == 6
    path.write_text(SOUND.replace(old, new))
    with pytest.raises(InputError, match=r"my\.steering\.toml") as raised:
        read_sets(path)
    assert cause in str(raised.value)


def test_steering_a_family_with_no_clues_is_refused_before_the_model_loads(tmp_path, capsys):
    assert main(["run", "--model", str(tmp_path), "--families", "poetry", "--steer"]) == 2
    assert "--steer needs a family with clue sets: association, chain" in capsys.readouterr().err
