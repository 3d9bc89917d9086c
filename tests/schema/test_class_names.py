from pixelrail.schema.class_names import build_vocabulary


def test_build_vocabulary_uses_most_common_spelling():
    assert build_vocabulary(["GLASS", "glass", "glass "]) == {"glass": "glass"}


def test_build_vocabulary_breaks_ties_independent_of_order():
    assert build_vocabulary(["cat", "Cat"]) == build_vocabulary(["Cat", "cat"]) == {"cat": "Cat"}


def test_build_vocabulary_prefers_earlier_iterable_over_count():
    assert build_vocabulary(["Cat"], ["cat"] * 9) == {"cat": "Cat"}
