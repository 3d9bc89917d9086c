import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixelrail.runtime.compact_maps import (
    SequenceMap,
    create_category_map,
    create_file_backed_map,
    create_integer_map,
)

EDITS = st.lists(st.tuples(st.integers(0, 20), st.none() | st.integers(0, 5)))


@pytest.mark.parametrize(
    "create", [create_integer_map, create_category_map, create_file_backed_map]
)
@given(EDITS)
def test_index_map_behaves_like_a_sorted_dict(create, edits):
    actual, expected = create(), {}
    for index, value in edits:
        for mapping in (actual, expected):
            mapping.pop(index, None) if value is None else mapping.update({index: value})
    assert list(actual.items()) == sorted(expected.items())
    assert (len(actual), bool(actual)) == (len(expected), bool(expected))
    assert [actual.get(i) for i in range(-1, 22)] == [expected.get(i) for i in range(-1, 22)]


def test_index_map_copy_is_independent():
    original = create_file_backed_map([(0, "a"), (2, "b")])
    copy = original.copy()
    copy[0] = "c"
    del copy[2]
    assert (dict(original), dict(copy)) == ({0: "a", 2: "b"}, {0: "c"})


def test_sequence_map_separates_keys_with_equal_hashes():
    assert hash(-1) == hash(-2)
    mapping = SequenceMap([-1, "name"], ["first", "second"])
    assert [mapping.get(key) for key in (-1, -2, "name")] == ["first", None, "second"]
