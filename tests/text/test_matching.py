import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workspacebench.text.mentions import Matcher, first_mention, is_quote, overlap
from workspacebench.text.numbers import numbers_in, value_of, with_numerals
from workspacebench.text.replies import standing
from workspacebench.text.spelling import readable
from workspacebench.text.words import fold, key, split, strip_markup


@pytest.mark.parametrize(
    ("forms", "text", "found"),
    [
        (["5"], "-5", False),
        (["5"], "7-5", True),
        (["-5"], "it is −5", True),
        (["1.5"], "21.55", False),
        (["1.5"], "about 1.50.", True),
        (["123"], "1,2,3", False),
        (["1234"], "1,234", True),
        (["42"], "答案是42", True),
        (["42"], "４２", True),
        (["Paris"], "首都Paris是", True),
        (["Paris"], "comparison", False),
        (["Paris"], "PARIS's", True),
        (["Mount Everest", "Everest"], "Everest", True),
        (["Mount Everest"], "mount-everest", True),
        (["Mount Everest"], "Mount. Everest", False),
        (["city"], "two cities", True),
        (["iron"], "ironic", False),
        (["iron"], "my_iron_pan", True),
        (["frío"], "frio", True),
        (["巴黎"], "在巴黎市", True),
        (["word"], "Best word processor?", True),
    ],
)
def test_only_whole_words_and_whole_numbers_match(forms, text, found):
    assert (first_mention(forms, text) is not None) == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("frio", False),
        ("cold", False),
        (unicodedata.normalize("NFD", "frío"), True),
        ("FRÍO", True),
    ],
)
def test_accents_count_where_spelling_is_the_point(text, found):
    assert (first_mention(["frío"], text, exact=True) is not None) == found


@pytest.mark.parametrize(
    ("text", "denied"),
    [
        ("It is not France.", True),
        ("It isn’t thinking about France", True),
        ("Spain rather than France", True),
        ("Not Spain, Italy or France.", True),
        ("France is not the answer.", True),
        ("France? No.", True),
        ("不是France", True),
        ("It is France.", False),
        ("Not Spain, but France.", False),
        ("It is not Spain. It is France.", False),
        ("France, not Spain", False),
        ("not only France", False),
        ("No doubt France", False),
        ("It is not sure\nFrance", False),
    ],
)
def test_denial(text, denied):
    assert [mention.denied for mention in Matcher([["France"]]).find(text)] == [denied]


def test_a_bridge_overlaps_an_answer_inside_it():
    assert overlap(["New Mexico"], ["Mexico"])
    assert not overlap(["Niger"], ["Nigeria"])


@pytest.mark.parametrize(
    ("raw", "text"),
    [("Ġiron", " iron"), ("âĢĻs", "’s"), ("▁the", " the"), (" ä¸ŃåĽ½", " 中国"), ("café", "café")],
)
def test_vocabulary_spellings_are_read_as_text(raw, text):
    assert readable(raw) == text


def test_a_quote_is_whole_words_of_one_text():
    assert is_quote("Much  earlier", ["much earlier today"])
    assert not is_quote("lie", ["earlier"])
    assert not is_quote("o", ["no go"])
    assert not is_quote("...", ["so ..."])
    assert not is_quote("one two", ["one", "two"])


def test_markers_go_with_their_role_names():
    assert key(strip_markup("<|im_start|>assistant\n<think>a</think>b")) == ("a", "b")


def test_numbers_in_words_and_in_chinese():
    assert [n.value for n in numbers_in("twenty-one, 三百零五 and negative 4")] == [21, 305, -4]
    assert with_numerals(["12"]) == ("12", "twelve", "十二")
    assert value_of("12 apples") is None


@pytest.mark.parametrize("filler", [" ", "\u0301", "1,", "not ", "-", "<", "一"])
def test_a_long_run_of_one_thing_is_read_to_its_end(filler):
    """A pattern that backtracks would never finish."""
    text = "answer" + filler * 20_000 + ". France = 7"
    assert [m.denied for m in Matcher([["answer is", "France"]]).find(strip_markup(text))] == [
        False
    ]
    assert list(numbers_in(text))[-1].value == 7


@pytest.mark.parametrize(
    ("reply", "ended", "settled", "answer"),
    [
        (" Paris.", False, True, "Paris"),
        (' "the paris', True, True, "Paris"),
        (" Par", False, False, None),
        (" Paris", False, False, None),
        (" Parisian", False, True, None),
        ("<think>Paris</think>Lyon", True, True, None),
        ("<think>\n\n</think>\n\nParis", True, True, "Paris"),
        (" not Paris", False, True, None),
    ],
)
def test_a_right_reply_opens_with_the_answer(reply, ended, settled, answer):
    assert standing(reply, ["Paris"], ended)[1:] == (settled, answer)


@pytest.mark.parametrize(("reply", "right"), [(" 12.\n", True), (" 12.5", False), (" 120", False)])
def test_a_number_is_not_the_start_of_a_longer_one(reply, right):
    assert (standing(reply, ["12"], False).answer is not None) == right


@given(st.text())
def test_words_lie_in_order_inside_the_text(text):
    edges = [edge for word in split(text) for edge in (word.start, word.end)]
    assert edges == sorted(edges)
    assert all(0 <= edge <= len(text) for edge in edges)


@given(st.text())
def test_folding_is_settled_after_one_pass_whatever_the_composition(text):
    assert fold(fold(text)) == fold(text) == fold(unicodedata.normalize("NFD", text))


@given(st.text("abcéñß中", min_size=1, max_size=8), st.text(max_size=20), st.text(max_size=20))
def test_a_form_between_spaces_is_always_found(form, before, after):
    assert first_mention([form], f"{before} {form.upper()} {after}") is not None


@given(st.integers(-(10**9), 10**9))
def test_a_whole_number_is_read_back(number):
    assert value_of(str(number)) == value_of(f"{number:,}") == number


@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=12))
def test_a_settled_reply_stays_so_as_it_grows(more):
    for opening in (" Paris,", " Lyon"):
        assert (
            standing(opening + more, ["Paris"], False)[1:]
            == standing(opening, ["Paris"], False)[1:]
        )
