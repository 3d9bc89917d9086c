"""Export constructed predictions, edit them as each tool would, and read them back as data."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from box_predictions import make_outputs
from image_datasets import encode_image, make_config, make_image, make_mask_files, write_files
from PIL import Image
from review_inputs import make_card
from upath import UPath

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.pipeline.review.batch_export import SelectedImage, export_batch
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.records.dataset import MaskEncoding

NAMES = ('<b a="1">&', "=猫")
FORMATS = list_target_formats()
MASK = np.kron(
    np.random.default_rng(0).integers(0, 3, (12, 16), np.uint8), np.ones((4, 4), np.uint8)
)
BOX_LABEL = json.dumps([[NAMES[1], 0.125, 0.25, 0.5, 0.75, False]], separators=(",", ":"))
# By task: the classes, the model's outputs, and the audited label.
CASES = {
    "classify": (NAMES, {"labels": NAMES, "scores": (0.6, 0.4)}, NAMES[0]),
    "multilabel": (
        NAMES,
        {"labels": NAMES, "scores": (0.9, 0.8), "count": 2},
        json.dumps(NAMES, ensure_ascii=False),
    ),
    "anomaly": (
        ("good", "anomalous"),
        {"anomalous": False, "score": 0.4, "threshold": 0.5},
        "good",
    ),
    "detect": (NAMES, make_outputs([((8, 12, 32, 36), 0.9, 1)]), BOX_LABEL),
    "segment": (("background", *NAMES), {}, None),
}


def export_images(root, task, mask=MASK, encoding=None):
    classes, outputs, _ = CASES[task]
    encoding = encoding or MaskEncoding(kind="index", classes=classes, values=range(len(classes)))
    classes, content = encoding.classes, encode_image(Image.fromarray(mask), "PNG")
    outputs = outputs | {"mask": content, "probabilities": np.zeros(len(classes))}
    model = SimpleNamespace(
        card=make_card(task, classes, mask_encoding=encoding, limits=Limits()),
        predict=lambda _: SimpleNamespace(to_outputs=lambda: outputs),
    )
    pool = write_files(root / "pool", {f"{i}/<a b>.jpg": make_image(100 + i) for i in range(3)})
    images = [SelectedImage(str(path), str(path), 0.5) for path in sorted(pool.glob("*/*"))]
    rows, _ = export_batch(images, model, UPath(root / "batch"))
    return root / "batch", rows


def submit_in_label_studio(directory):
    """Accept the first task's prediction. The export keeps the other tasks' predictions."""
    tasks = json.loads((directory / "label-studio.json").read_text())
    tasks = [task | {"id": index, "annotations": []} for index, task in enumerate(tasks)]
    tasks[0]["annotations"] = [{"was_cancelled": False, **tasks[0]["predictions"][0]}]
    (directory / "project-1.json").write_text(json.dumps(tasks))


def submit_in_cvat(directory):
    tree = ElementTree.parse(directory / "cvat.xml")
    image = tree.find("image")
    image.remove(image.find("*[@label='__unreviewed__']"))
    tree.write(directory / "annotations.xml")


def read_mask(config, encoding):
    source = open_source(config, FORMATS)
    (row,) = (row for row in source.read_rows() if "_a_b_" in row.name and not row.error)
    validated = validate_row(row, source.targets, Limits())
    return source.targets.decode_target(validated.target, validated.image, encoding, Limits())[
        "mask"
    ]


@pytest.mark.parametrize("task", CASES)
def test_export_batch_gives_no_labels_before_a_review(tmp_path, task):
    directory, _ = export_images(tmp_path, task)
    for path in (directory, directory / "cvat.xml"):
        rows = list(open_source(make_config(path, task=task), FORMATS).read_rows())
        assert [row.error.kind for row in rows] == ["unlabeled"] * 3


@pytest.mark.parametrize("submit_annotation", [submit_in_label_studio, submit_in_cvat])
@pytest.mark.parametrize("task", CASES)
def test_export_batch_returns_only_the_reviewed_image(tmp_path, task, submit_annotation):
    directory, rows = export_images(tmp_path, task)
    submit_annotation(directory)
    result = audit_data(config := make_config(directory, task=task), FORMATS)
    (accepted,) = result.accepted.values()
    assert accepted.image.id in {row["id"] for row in rows}
    assert "__unreviewed__" not in str([f.message for f in result.audit.findings if not f.files])
    if expected := CASES[task][2]:
        assert accepted.image.label == expected
    else:
        assert np.array_equal(read_mask(config, result.audit.mask_encoding), MASK)


@pytest.mark.parametrize("submit_annotation", [submit_in_label_studio, submit_in_cvat])
def test_export_batch_joins_a_dataset_of_mask_files(tmp_path, submit_annotation):
    data = write_files(tmp_path / "data", make_mask_files(20))
    encoding = audit_data(make_config(data), FORMATS).audit.mask_encoding
    directory, _ = export_images(tmp_path, "segment", np.uint8(255) * (MASK > 0), encoding)
    submit_annotation(directory)
    config = make_config(data, data={"path": [str(data), str(directory)]})
    result = audit_data(config, FORMATS)
    assert len(result.accepted) == 21 and result.audit.classes == encoding.classes
    assert np.array_equal(read_mask(config, result.audit.mask_encoding), MASK > 0)
