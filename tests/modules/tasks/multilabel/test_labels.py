import json
from collections import Counter

import numpy as np
import pytest

from pixelrail.data.audit.data_changes import DataComparison
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.audit.splits import SplitMember, assign_splits
from pixelrail.modules.tasks.multilabel.labels import find_label_set_changes, resolve_label_sets
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import ImageRecord

KNOWN = [["sea"], ["sea", "trees"], ["trees"], []] * 10


def make_images(label_lists):
    return {
        row: ImageMetadata(
            f"{row}.png",
            row + 2,
            str(row),
            json.dumps(labels),
            None,
            None,
            {},
            "png",
            8,
            8,
            None,
            None,
        )
        for row, labels in enumerate(label_lists)
    }


def resolve_labels(label_lists, **settings):
    findings = FindingCollector()
    labeled = resolve_label_sets(
        make_images(label_lists), DataConfig(path="data", **settings), findings
    )
    return labeled, [finding.kind for finding in findings.list_findings()]


def find_changes(label_lists, class_names):
    images = make_images(label_lists)
    known = [
        ImageRecord(id=image.id, name=image.name, label=image.label, split="train")
        for image in make_images(KNOWN).values()
    ]
    current = {image.id: image for image in images.values()}
    classes = {name for labels in label_lists for name in labels}
    names = {"sea": "sea", "trees": "trees"} | class_names
    return list(find_label_set_changes(DataComparison(known, current, [], [], names, classes)))


def test_resolve_label_sets_merges_spellings_and_drops_unlisted_labels():
    label_lists = [["Sea", "ocean"], ["sea", "boat"], ["boat"], ["trees"], []]
    labeled, kinds = resolve_labels(
        label_lists, classes=["sea", "trees"], class_map={"ocean": "sea"}
    )
    assert [image.label for image in labeled.images.values()] == [
        '["sea"]',
        '["sea"]',
        "[]",
        '["trees"]',
        "[]",
    ]
    assert sorted(kinds) == ["merged_labels", "unlisted_label"]


def test_resolve_label_sets_rejects_data_without_labels():
    with pytest.raises(DataRejectedError, match=r"No image has a label that data\.classes lists"):
        resolve_labels([["sea"], []], classes=["trees"])


def test_resolve_label_sets_stratifies_rare_labels():
    frequencies = {"a": 0.5, "b": 0.2, "c": 0.03, "d": 0.012}
    draws = np.random.default_rng(0).random((1000, 4)) < list(frequencies.values())
    label_lists = [np.array(list(frequencies))[row].tolist() for row in draws]
    strata = resolve_labels(label_lists)[0].strata
    splits = assign_splits([SplitMember(str(row), stratum) for row, stratum in strata.items()])
    counts = Counter(
        (n, split) for each, split in zip(label_lists, splits, strict=True) for n in each
    )
    for name, total in zip(frequencies, draws.sum(0), strict=True):
        for split in ("eval", "test"):
            assert counts[name, split] == pytest.approx(0.15 * total, rel=0.25, abs=1.5)


def test_find_label_set_changes_reports_swapped_labels():
    swap = {"sea": "trees", "trees": "sea"}
    (message,) = find_changes([[swap[name] for name in each] for each in KNOWN], {})
    assert "labels were added or removed, such as in 0.png" in message


def test_find_label_set_changes_accepts_new_and_mapped_labels():
    renamed = [[name.replace("sea", "ocean") for name in each] + ["sky"] for each in KNOWN]
    assert find_changes(renamed, {"sea": "ocean"}) == []
