"""The phrases on either side of a point in running text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workspacebench.readers.phrases import LONGEST_PHRASE, around


@pytest.mark.parametrize(
    ("marked", "last", "following"),
    [
        ("The old mill| of the Roman Empire fell apart", "old mill", "of the Roman Empire fell"),
        ("The old| mill is shut", "old", "mill"),
        ("The hippo|potamus is big", "hippopotamus", "is big"),
        ("The mill is| in the\nvalley", "mill", "valley"),
        ("The mill| and so, the river", "mill", "the river"),
        ("big old stone water mill|", "stone water mill", ""),
        ("It is| what it is.", "", ""),
    ],
)
def test_the_last_and_the_next_phrase(marked, last, following):
    assert around(marked.replace("|", ""), marked.index("|")) == (last, following)


@given(st.lists(st.sampled_from(["the", "of", "mill", "Río", "it's", ",", "\n", "7"])), st.data())
def test_a_phrase_is_words_from_its_own_side(words, data):
    cut = data.draw(st.integers(0, len(words)))
    before, after = " ".join(words[:cut]), " ".join(words[cut:])
    last, following = around(f"{before} {after}", len(before))
    assert last in before
    assert following in after
    assert len(last.split()) <= LONGEST_PHRASE
    assert bool(following) >= ("mill" in after)
