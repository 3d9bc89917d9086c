from types import SimpleNamespace

import pytest

from pixelrail.data.annotations.boxes import Box
from pixelrail.data.audit.data_changes import DataComparison
from pixelrail.modules.tasks.detection import TASK
from pixelrail.modules.tasks.detection.box_labels import encode_label
from pixelrail.schema.records.dataset import ImageRecord

BOLT, SCREW = Box("bolt", 0.1, 0.1, 0.3, 0.3), Box("screw", 0.5, 0.5, 0.9, 0.9)
SWAPPED = [BOLT._replace(label="screw"), SCREW._replace(label="bolt")]


def find_changes(boxes, image_count, class_map=None):
    """Give `boxes` to `image_count` of 40 known images, or delete them if `boxes` is None."""
    label = encode_label([BOLT, SCREW])
    known = [ImageRecord(id=str(i), name=f"{i}.jpg", label=label, split="train") for i in range(40)]
    contents = {each.id: boxes if int(each.id) < image_count else [BOLT, SCREW] for each in known}
    contents = {key: content for key, content in contents.items() if content is not None}
    current = {k: SimpleNamespace(name=k, label=encode_label(v)) for k, v in contents.items()}
    classes = {box.label for content in contents.values() for box in content}
    names = {"bolt": "bolt", "screw": "screw"} | (class_map or {})
    return list(
        TASK.targets.find_data_changes(DataComparison(known, current, [], [], names, classes))
    )


@pytest.mark.parametrize(
    ("boxes", "image_count", "class_map"),
    [
        ([BOLT._replace(x2=0.28), SCREW], 40, None),
        ([BOLT, SCREW, Box("nut", 0, 0.5, 0.2, 0.7)], 40, None),
        (SWAPPED, 5, None),
        (None, 8, None),
        ([BOLT], 40, None),  # the gate judges an absent class
        ([BOLT, SCREW._replace(label="bolt")], 40, {"screw": "bolt"}),
    ],
)
def test_find_data_changes_accepts_corrections_and_additions(boxes, image_count, class_map):
    assert find_changes(boxes, image_count, class_map) == []


@pytest.mark.parametrize(
    ("boxes", "image_count", "expected"),
    [
        (SWAPPED, 20, "20 went from `bolt` to `screw`"),
        ([], 10, "20 of 80 known boxes were removed, moved or relabeled"),
        ([BOLT._replace(x1=0.3, x2=0.5), SCREW], 40, "40 of 80 known boxes"),
        (None, 15, "15 of 40 known images are missing"),
        ([BOLT, SCREW._replace(label="pin")], 40, 'data.class_map: {"screw": "pin"}'),
        ([BOLT, SCREW._replace(label="screws")], 2, "looks like a misspelling"),
    ],
)
def test_find_data_changes_reports_change_that_gate_cannot_detect(boxes, image_count, expected):
    (message,) = find_changes(boxes, image_count)
    assert expected in message
