import itertools

import pytest

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.modules.tasks.classification.labels import resolve_classes
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError


def resolve_labels(labels, image_count=1000, **settings):
    """Return the class of each included row, and the findings' messages."""
    images = {
        row: ImageMetadata(name, row + 2, name, label, None, None, {}, "png", 8, 8, None, None)
        for row, label in enumerate(labels)
        for name in [f"{row % image_count}.png"]
    }
    findings = FindingCollector()
    labeled = resolve_classes(images, DataConfig(path="data", **settings), findings)
    messages = [finding.message for finding in findings.list_findings()]
    return [image.label for image in labeled.images.values()], messages


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["0", "0.0", "1"], ["0", "0", "1"]), (["Mg", "mg", "x"], ["Mg", "Mg", "x"])],
)
def test_resolve_classes_reports_merged_labels_unless_listed(labels, expected):
    classes, (message,) = resolve_labels(labels)
    assert classes == expected
    assert f"`{labels[0]}` (1) and `{labels[1]}` (1)" in message
    assert resolve_labels(labels, classes=labels) == (labels, [])


def test_resolve_classes_distinguishes_letters_common_in_both_cases():
    assert resolve_labels("aAbB") == (list("aAbB"), [])
    assert resolve_labels("aAbB", class_map={"a": "x"})[0] == list("xAbB")
    assert set(resolve_labels("AB" * 10 + "ab")[0]) == {"A", "B"}


def test_match_class_names_prefers_exact_spelling():
    assert match_class_names("aAb", "AaB", {}) == {"a": "a", "A": "A", "b": "B"}


@pytest.mark.parametrize(
    "labels",
    [
        ["tench, Tinca tinca", "goldfish", "tench"],
        ["baseball", "bat", "baseball bat", "hot dog", "ice cream"],
        list(map(", ".join, itertools.product(["apple", "pear", "fig"], ["ripe", "raw", "bad"]))),
    ],
)
def test_resolve_classes_keeps_labels_with_separators(labels):
    assert resolve_labels(labels) == (labels, [])


def test_resolve_classes_rejects_one_row_per_label():
    with pytest.raises(DataRejectedError, match=r"3 of 10 images .*`task: multilabel`"):
        resolve_labels(["cat"] * 10 + ["dog"] * 3, image_count=10)
    assert len(resolve_labels(["cat"] * 10 + ["dog"], image_count=10)[0]) == 11
