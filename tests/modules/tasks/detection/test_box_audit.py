"""The audit of boxes, from rows as any reader returns them."""

import functools
from collections import Counter

import numpy as np
import pytest
from image_datasets import draw_scene, encode_image, make_config
from PIL import Image, ImageOps

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.data.audit.auditor import audit_rows
from pixelrail.data.audit.inspection import inspect_row, validate_row
from pixelrail.data.targets import Target
from pixelrail.modules.tasks.detection import TASK
from pixelrail.modules.tasks.detection.box_conventions import reject_other_convention
from pixelrail.modules.tasks.detection.box_labels import decode_label
from pixelrail.modules.tasks.detection.box_records import read_boxes
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import DataRejectedError, InvalidBoxesError
from pixelrail.schema.records.dataset import Row

TARGETS = TASK.targets
CAT = Box("cat", 16, 12, 32, 24)  # of 64x48 pixels
CAT_FRACTIONS = Box("cat", 0.25, 0.25, 0.5, 0.5)


def make_row(seed, *boxes, orientation=1, image_size=(64, 48), **fields):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(draw_scene(seed, image_size), exif=exif)
    return Row(f"{seed}.jpg", content, BoxAnnotation(boxes, **fields).to_json())


@functools.cache
def inspect_valid_rows():
    config = make_config("data")
    return [inspect_row(make_row(seed, CAT), TARGETS, config) for seed in range(100, 124)]


def run_audit(*rows, **settings):
    """Audit `rows` with 24 valid ones. Return the audit, and the boxes of `rows` by name."""
    config = make_config("data", **settings)
    inspected = [inspect_row(row, TARGETS, config) for row in rows]
    result = audit_rows(inspected + inspect_valid_rows(), TARGETS, config)
    images = (each.image for index, each in result.accepted.items() if index < len(rows))
    return result.audit, {image.name: decode_label(image.label) for image in images}


def list_files(audit, kind):
    return [file for finding in audit.findings if finding.kind == kind for file in finding.files]


@pytest.mark.parametrize(
    ("box", "kind", "expected"),
    [
        (Box("cat", 5, 5, 5, 20), "empty_box", []),
        (Box("cat", 30, 5, 10, 20), "empty_box", []),
        (Box("cat", 5, 5, 6, 6), "empty_box", []),
        (Box("cat", 70, 5, 90, 20), "outside_box", []),
        (Box("cat", 48, -3, 68, 24), "clipped_box", [Box("cat", 0.75, 0, 1, 0.5)]),
        (CAT._replace(x1=16.2), "duplicate_box", []),
        (CAT._replace(label="dog"), "conflicting_boxes", [CAT_FRACTIONS._replace(label="dog")]),
    ],
)
def test_audit_reports_faulty_box_and_keeps_image(box, kind, expected):
    audit, boxes = run_audit(make_row(1, CAT, box))
    assert audit.ok and list_files(audit, kind) == ["1.jpg"]
    assert boxes == {"1.jpg": [CAT_FRACTIONS, *expected]}


@pytest.mark.parametrize(
    ("box", "fields", "cause"),
    [
        (CAT, {"is_normalized": True}, "look like pixels"),
        (CAT_FRACTIONS, {}, "look like fractions"),
        (Box("cat", 70, 5, 90, 20), {}, "Each box has no area or is outside"),
        (CAT, {"size": (100, 100)}, "states 100x100 pixels, and the image has 64x48"),
        (CAT_FRACTIONS, {"size": (48, 64), "is_normalized": True}, "rotated since"),
    ],
)
def test_audit_skips_image_whose_boxes_are_unusable(box, fields, cause):
    audit, boxes = run_audit(make_row(1, box, **fields))
    (finding,) = (each for each in audit.findings if each.kind == "bad_boxes")
    assert not boxes and finding.files == ("1.jpg",) and cause in finding.message


@pytest.mark.parametrize(
    ("box", "size"), [(Box("cat", 160, 120, 320, 240), (640, 480)), (CAT, (20, 20))]
)
def test_audit_resolves_unambiguous_size_mismatch(box, size):
    audit, boxes = run_audit(make_row(1, box, size=size))
    assert boxes == {"1.jpg": [CAT_FRACTIONS]} and list_files(audit, "size_mismatch") == ["1.jpg"]


def test_audit_rejects_corners_read_as_width_and_height():
    audit, _ = run_audit(*(make_row(seed, CAT, Box("cat", 50, 30, 110, 70)) for seed in range(12)))
    assert "12 of 48 boxes are inverted or mostly outside" in audit.rejections[0]


def test_audit_keeps_negative_and_excludes_unannotated_image():
    unannotated = [Row(f"{seed}.jpg", make_row(seed).image) for seed in (2, 3)]
    audit, boxes = run_audit(make_row(1, unused_categories=("yak",)), *unannotated)
    assert audit.ok and boxes == {"1.jpg": []} and audit.classes == ("cat",)
    assert list_files(audit, "unlabeled") == ["2.jpg", "3.jpg"]
    assert any(f.kind == "unused_category" and "`yak`" in f.message for f in audit.findings)


def test_audit_applies_classes_and_class_map():
    boxes = [CAT._replace(label="Kitten"), CAT, Box("dog", 1, 1, 9, 9), Box("CAT ", 0, 0, 32, 24)]
    data = {"classes": ["cat"], "class_map": {"kitten": "cat"}}
    audit, resolved = run_audit(make_row(1, *boxes), data=data)
    assert resolved == {"1.jpg": [Box("cat", 0, 0, 0.5, 0.5), CAT_FRACTIONS]}
    assert audit.object_counts == {"cat": 26}
    assert TARGETS.describe_encoding(audit) == ["26 boxes: 26 `cat`"]


def test_audit_puts_rare_class_in_every_split():
    config, rare = make_config("data"), Box("yak", 1, 1, 9, 9)
    rows = [inspect_row(make_row(seed, CAT, rare), TARGETS, config) for seed in range(5)]
    accepted = audit_rows(rows + inspect_valid_rows(), TARGETS, config).accepted
    assert Counter(accepted[index].split for index in range(5)).keys() == {"train", "eval", "test"}


@pytest.mark.parametrize(("preprocess", "expected"), [({"resize": 32}, 1), ({"tile": 32}, 0)])
def test_audit_recommends_tiles_for_tiny_objects(preprocess, expected):
    audit, _ = run_audit(preprocess=preprocess)
    assert sum("preprocess.tile" in finding.message for finding in audit.findings) == expected


@pytest.mark.parametrize("orientation", range(2, 9))
def test_audit_orients_stored_boxes_as_pillow_orients_pixels(orientation):
    stored = Image.new("L", (64, 48))
    stored.paste(255, (4, 6, 20, 12))
    stored.getexif()[0x0112] = orientation
    displayed = ImageOps.exif_transpose(stored)
    row = make_row(1, Box("cat", 4, 6, 20, 12), orientation=orientation)
    _, boxes = run_audit(row, data={"box_orientation": "stored"})
    assert np.multiply(boxes["1.jpg"][0][1:5], displayed.size * 2) == pytest.approx(
        displayed.getbbox(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("box", "size", "is_stored"),
    [
        (CAT, (48, 64), False),
        (CAT, (64, 48), True),
        (Box("cat", 40, 5, 60, 20), None, True),
        (Box("cat", 5, 40, 20, 60), (64, 48), False),  # the size is that of the file's header
    ],
)
def test_audit_infers_orientation_from_other_images(box, size, is_stored):
    rows = [make_row(1, box, orientation=6, size=size), make_row(2, CAT, orientation=3)]
    expected = Box("cat", 0.5, 0.5, 0.75, 0.75) if is_stored else CAT_FRACTIONS
    assert run_audit(*rows)[1]["2.jpg"] == [expected]

    data = TARGETS.infer_settings(rows, make_config("data"))
    validated = validate_row(rows[1], TARGETS, Limits())
    target = TARGETS.resolve_target(validated.target, validated.image, data)
    assert decode_label(target.label) == [expected]


def test_audit_rejects_ambiguous_orientation():
    row = make_row(1, CAT_FRACTIONS, orientation=6, is_normalized=True)
    assert "data.box_orientation" in run_audit(row)[0].rejections[-1]
    assert run_audit(row, data={"box_orientation": "displayed"})[1] == {"1.jpg": [CAT_FRACTIONS]}
    validated = validate_row(row, TARGETS, Limits())
    with pytest.raises(InvalidBoxesError, match="box_orientation"):
        TARGETS.resolve_target(validated.target, validated.image, make_config("data").data)


def test_encode_target_indexes_classes_of_dataset():
    target = Target('[["dog",0.25,0.5,0.75,1,true]]', classes=("cat", "dog"))
    rows, names = read_boxes(TARGETS.encode_target(target, None, None, Limits()), target.classes)
    assert rows.tolist() == [[0.25, 0.5, 0.75, 1, 1, 1]] and names == ("cat", "dog")
    rows, names = read_boxes(TARGETS.decode_target(target, None, None, Limits()), ("yak",))
    assert names[int(rows[0, 4])] == "dog"


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        (Box("cat", 20, 10, 20 + 50, 10 + 40), "the width and height are the bottom right corner"),
        (Box("cat", 50, 30, 50 + 20, 30 + 20), "the top left corner is the center"),
        (Box("cat", -5, -5, 15, 15), "the center is the top left corner"),
    ],
)
def test_audit_rejects_boxes_in_another_convention(box, cause):
    config = make_config("data")
    rows = [inspect_row(make_row(seed, box), TARGETS, config) for seed in range(10)]
    audit = audit_rows(rows, TARGETS, config).audit
    assert not audit.ok and f"none does if {cause}" in audit.model_dump_json()


def test_reject_other_convention_accepts_objects_that_cross_any_border():
    left, right = Box("cat", -0.1, 0.3, 0.2, 0.6), Box("cat", 0.8, 0.3, 1.1, 0.6)
    reject_other_convention([(f"{index}.jpg", [left, right]) for index in range(20)])
    with pytest.raises(DataRejectedError, match="20 of 20 boxes extend past their image"):
        reject_other_convention([(f"{index}.jpg", [right]) for index in range(20)])
