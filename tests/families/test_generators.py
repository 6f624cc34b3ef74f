"""Every generated answer and intermediate is worked out again from the item's text alone."""

import ast
import math
import operator
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from fractions import Fraction
from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workspacebench.core.errors import InputError
from workspacebench.core.seeds import digest
from workspacebench.families.catalog import family_named
from workspacebench.families.generators import arithmetic, brew, chain
from workspacebench.store.banks import dump_item

GENERATORS = {"arithmetic": arithmetic, "chain": chain, "brew": brew}
PINNED = {"arithmetic": "3ec74c62557434b8", "chain": "80d6aacf5c4ea05c", "brew": "e967f715d6a9e5b5"}
PUBLISHED_FORMS = {
    "absval": 25, "signpair": 23, "sign": 25, "addmul": 43, "muladd": 35, "mulmid": 33,
    "floordiv": 21, "frac": 116, "fracadd": 63, "fracsmall": 16, "fracint": 32, "fraccomp": 44,
    "subsub": 60, "subsubx": 60,
}  # fmt: skip
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}

each_generator = pytest.mark.parametrize("name", GENERATORS)
any_seed = st.integers(-(2**70), 2**70)
repeatable = settings(derandomize=True, deadline=None, max_examples=8, database=None)


def rungs_of(module):
    return [*module.SIZES, 4]


def built_in(module):
    return [item for rung, size in module.SIZES.items() for item in module.draw(rung, size, 0)]


def numerals(text):
    return {int(numeral) for numeral in re.findall(r"\d+", text)}


def golds(item):
    return [unit.forms[0] for unit in item.units]


def value_of(node):
    if isinstance(node, ast.Constant):
        return Fraction(node.value)
    if isinstance(node, ast.Call):
        return Fraction({"abs": abs, "floor": math.floor}[node.func.id](value_of(node.args[0])))
    return OPERATORS[type(node.op)](value_of(node.left), value_of(node.right))


def inner_values(form, tree):
    """What the form says is computed on the way to the answer."""
    left, right = tree.left, tree.right
    if form in ("fracadd", "fracsmall"):
        assert value_of(left.right) == value_of(right.right)
        assert value_of(left).denominator > 1
        return [value_of(left.left) + value_of(right.left)]
    if form in ("mulmid", "fracint"):
        return [value_of(left), value_of(right)]
    if form in ("addmulsub", "mulsubmul"):
        return [value_of(left.left), value_of(left)]
    if form == "fraccomp":
        return [value_of(left.left)]
    return [value_of(right if form == "subsubx" else left)]


def check_arithmetic(item):
    tree = ast.parse(item.text.split(": ")[-1].removesuffix(" ="), mode="eval").body
    answer = value_of(tree)
    assert {Fraction(a.replace(",", "").replace("−", "-")) for a in item.checks[0].answers} == {
        answer
    }
    exact = item.rung < 3 or item.subfamily in ("sign", "floordiv")
    assert item.tolerance == (0 if exact else 0.05)
    for unit, value in zip(item.units, inner_values(item.subfamily, tree), strict=True):
        gold = Fraction(unit.forms[0])
        assert abs(gold - value) <= (value / 200 if item.subfamily == "frac" else 0)
        assert unit.kind == item.subfamily
        for given_away in numerals(item.prompt) | {abs(answer)}:
            assert abs(abs(gold) - given_away) > item.tolerance * max(abs(gold), given_away)
    assert answer not in numerals(item.preamble)


def follow_steps(text, start):
    if formula := re.search(r"y = (\d+) \* x ([+-]) (\d+)", text):
        product = int(formula[1]) * start
        return [start, product, product + int(formula[2] + formula[3])]
    values = [start]
    for step in re.findall(r"add \d+|subtract \d+|double|triple|rounding \w+", text.lower()):
        verb, _, rest = step.partition(" ")
        if verb == "rounding":
            values.append({"up": math.ceil, "down": math.floor}[rest](Fraction(values[-1], 2)))
        elif rest:
            values.append(values[-1] + int(rest) * (1 if verb == "add" else -1))
        else:
            values.append(values[-1] * (2 if verb == "double" else 3))
    return values


def check_chain(item):
    start = int(re.findall(r"\d+", item.text)[-1])
    values = follow_steps(item.text, start)
    assert item.checks[0].answers == (str(values[-1]),)
    assert golds(item) == [str(value) for value in values[1:-1]]
    assert len(set(values)) == len(values)
    assert not set(values[1:]) & numerals(item.prompt)
    assert not re.search(r"(add|subtract) \d+\W+(then )?(add|subtract)", item.text.lower())
    for unit in item.units:
        decoys = {int(decoy) for (decoy,) in unit.decoys}
        assert len(decoys) >= 2
        assert all(abs(decoy - int(unit.forms[0])) <= 3 for decoy in decoys)
        assert not decoys & (set(values) | numerals(item.prompt))


def read_brew(text):
    """The table, and the colours from the start to the answer."""
    rules = (r"turns (\w+) into (\w+)\.", r"(\w+) turns (\w+)\.", r'"(\w+)": "(\w+)"')
    lines = next(filter(None, (re.findall(rule, text) for rule in rules)))
    table = dict(lines)
    assert len(table) == len(lines)
    path = ["".join(re.findall(r'starts out (\w+)|(\w+) ends up|\["(\w+)"', text)[0])]
    for _ in range(3 if "three times" in text else 2):
        path.append(table[path[-1]])
    return table, path


def check_brew(item):
    table, path = read_brew(item.text)
    start, answer = path[0], path[-1]
    assert len(table) in {1: [6], 2: [5, 7], 3: [10], 4: [12]}[item.rung]
    assert all(result != colour for colour, result in table.items())
    assert len(set(table.values()) - set(table)) == (3 if item.rung == 1 else 0)
    assert len(set(path)) == len(path)
    assert golds(item) == path[1:-1]
    assert item.checks[0].answers[0] == answer
    assert item.notes == {"start": start, "answer": answer}
    assert table.get(answer) != start
    results = Counter(table.values())
    assert any(results[colour] >= results[answer] for colour in table if colour != answer)
    words = Counter(re.findall(r"\w+", item.prompt))
    for unit in item.units:
        decoys = {forms[0] for forms in unit.decoys}
        assert len(decoys) == 2 and not decoys & set(path)
        assert {words[decoy] for decoy in decoys} == {words[unit.forms[0]]}
    assert not set(re.findall(r"\w+", item.preamble)) & set(brew.COLOURS)
    assert Counter(re.findall(r"\w+", item.without_clue().prompt))[start] == words[start] - 1


CHECKS = {"arithmetic": check_arithmetic, "chain": check_chain, "brew": check_brew}


@each_generator
def test_built_in_items_are_right(name):
    for item in built_in(GENERATORS[name]):
        CHECKS[name](item)


@each_generator
@repeatable
@given(seed=any_seed, count=st.integers(0, 60))
def test_fresh_items_are_right_and_distinct(name, seed, count):
    for rung in rungs_of(GENERATORS[name]):
        items = GENERATORS[name].draw(rung, count, seed)
        assert len(items) == len({item.text for item in items}) == count
        by_id = {item.id: item for item in items}
        for item in items:
            CHECKS[name](item)
            assert item.rung == rung
            assert not item.twin or by_id[item.twin].twin == item.id


def test_worked_examples_are_right():
    for line in "".join(arithmetic.PREAMBLES).splitlines():
        expression, answer = line.split(" = ")
        assert value_of(ast.parse(expression, mode="eval").body) == int(answer)
    for line in chain.PREAMBLE.splitlines():
        *_, start, answer = map(int, re.findall(r"\d+", line))
        assert follow_steps(line, start)[-1] == answer
    for example in "".join({item.preamble for item in built_in(brew)}).strip().split("\n\n"):
        assert read_brew(example)[1][-1] == example.split()[-1]


@pytest.mark.parametrize("module", [arithmetic, chain])
def test_no_preamble_holds_any_gold(module):
    items = [item for item in built_in(module) if item.preamble]
    shown = numerals("".join({item.preamble for item in items}))
    assert items and not shown & {int(gold) for item in items for gold in golds(item)}


@each_generator
def test_built_in_bank_is_pinned(name):
    assert digest([dump_item(item) for item in built_in(GENERATORS[name])]) == PINNED[name]


def test_another_process_draws_the_same_items():
    script = (
        "from workspacebench.families.generators import arithmetic, chain, brew\n"
        "print(*(i.model_dump_json() for m in (arithmetic, chain, brew) for i in m.draw(3, 30, 5)))"
    )
    env = {**os.environ, "PYTHONHASHSEED": "99", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=env, capture_output=True, encoding="utf-8", check=True
    )
    here = [item.model_dump_json() for m in GENERATORS.values() for item in m.draw(3, 30, 5)]
    assert done.stdout.strip() == " ".join(here)


@each_generator
def test_seeds_and_rungs_share_no_id(name):
    module = GENERATORS[name]
    draws = [module.draw(rung, 20, seed) for rung in rungs_of(module) for seed in (-1, 0, 1)]
    assert len({item.id for items in draws for item in items}) == 20 * len(draws)
    assert len({tuple(item.text for item in items) for items in draws}) == len(draws)


@each_generator
def test_a_longer_draw_begins_with_the_shorter(name):
    short, long = (GENERATORS[name].draw(3, count, 7) for count in (25, 50))
    assert [item.text for item in short] == [item.text for item in long[:25]]


@each_generator
def test_golds_are_varied(name):
    pools = defaultdict(Counter)
    for item in built_in(GENERATORS[name]):
        for unit in item.units:
            pools[item.rung, unit.kind, unit.role][unit.forms[0]] += 1
    for pool, counts in pools.items():
        assert len(counts) >= 8, pool
        assert max(counts.values()) <= counts.total() / 5, pool


def test_published_counts():
    assert Counter(item.subfamily for item in arithmetic.draw(3, 596, 3)) == PUBLISHED_FORMS
    assert Counter(len(item.units) + 1 for item in chain.draw(3, 120, 3)) == {2: 84, 3: 36}


def test_arithmetic_twins_share_operands_and_differ_in_target():
    items = {item.id: item for item in arithmetic.draw(3, 596, 0)}
    paired = [item for item in items.values() if item.twin]
    counts = Counter(item.subfamily for item in paired)
    assert counts == {"absval": 23, "signpair": 23, "subsub": 60, "subsubx": 60}
    for item in paired:
        twin = items[item.twin]
        assert re.sub(r"abs|[()]", "", item.text) == re.sub(r"abs|[()]", "", twin.text)
        assert not math.isclose(float(golds(item)[0]), float(golds(twin)[0]), rel_tol=0.05)


@each_generator
def test_declaration_matches_the_generator(name):
    family = family_named(f"{name}_intermediates")
    module = import_module(f"workspacebench.families.generators.{family.generator}")
    assert module is GENERATORS[name]
    assert module.SIZES[3] == family.published_size
    assert sorted(family.rungs) == rungs_of(module)


@each_generator
def test_bad_requests_are_named(name):
    with pytest.raises(InputError, match=r"rung of .* '9'"):
        GENERATORS[name].draw(9, 1, 0)
    with pytest.raises(InputError, match="cannot draw -1"):
        GENERATORS[name].draw(3, -1, 0)


@pytest.mark.parametrize("module", [arithmetic, chain])
def test_running_out_is_an_error(module):
    with pytest.raises(InputError, match="ran out of different puzzles"):
        module.draw(1, 5000, 0)
