from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from pixelrail.runtime import index_ordering


@given(st.lists(st.integers(0, 5)))
def test_sort_indices_is_stable_across_runs(keys):
    with mock.patch.object(index_ordering, "KEYS_IN_MEMORY", 3):
        actual = index_ordering.sort_indices(range(len(keys)), keys.__getitem__)
    assert list(actual) == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.sampled_from([None, -1, -2, 0, "a", "b"])), st.integers(1, 2))
def test_group_indices_groups_equal_keys_only(keys, min_size):
    groups = [[i for i, each in enumerate(keys) if each == key] for key in set(keys) - {None}]
    actual = index_ordering.group_indices(range(len(keys)), keys.__getitem__, min_size)
    assert sorted(actual) == sorted(group for group in groups if len(group) >= min_size)
