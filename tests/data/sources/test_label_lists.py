import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pixelrail.data.sources.label_lists import (
    SPACE_SEPARATOR,
    Evidence,
    encode_labels,
    parse_list_literal,
    weigh_separator,
)

NAMES = st.text(min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(NAMES, unique=True, max_size=4))
def test_parse_list_literal_inverts_json_and_python(names):
    for text in (json.dumps(names), encode_labels(names), repr(names), repr(tuple(names))):
        assert parse_list_literal(text) == sorted(names)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("[]{}()'\",:\\ a1-\0"), st.sampled_from(["[]", "{}", "()"]))
def test_parse_list_literal_returns_text_or_none_for_any_cell(text, brackets):
    labels = parse_list_literal(brackets[0] + text + brackets[1])
    assert labels is None or all(isinstance(label, str) and label for label in labels)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['sea lion' 'rock']", ["rock", "sea lion"]),
        ("[cat, sea lion]", ["cat", "sea lion"]),
        ("[3 7]", ["3", "7"]),
        ("[3, 7]", ["3", "7"]),
        ('{"choices": ["cat", "dog"]}', ["cat", "dog"]),
        ("(unknown)", None),
        ("[old] bolt [M6]", None),
        ("cat", None),
    ],
)
def test_parse_list_literal_reads_exported_lists(cell, expected):
    assert parse_list_literal(cell) == expected


def test_weigh_separator_does_not_take_optional_words_for_lists():
    colors = ("red", "blue", "green", "dark red", "dark blue", "dark green")
    names = list(map(" ".join, itertools.product(colors, ("shirt", "dress", "coat", "hat"))))
    assert weigh_separator(names, SPACE_SEPARATOR, ()) == Evidence.SHARED_PARTS
