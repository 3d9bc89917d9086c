import itertools

import numpy as np
import pytest
from annotation_files import read_boxes, read_mask, read_rows, write_dataset

RECTANGLE = {"x": 50, "y": 25, "width": 25, "height": 25, "rectanglelabels": ["cat"]}


def make_result(kind, value):
    size = {"original_width": 64, "original_height": 48}
    return {"id": "r", "from_name": "label", "type": kind, "value": value} | size


def make_task(*results, image="/data/upload/3/0a1b2c3d-a.jpg", **fields):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": results} | fields]}


def encode_brush(alpha):
    """Pack RGBA samples as repeated runs of 8-bit values, with 16-bit lengths."""
    samples = np.dstack([np.full_like(alpha, 200)] * 3 + [alpha]) * (alpha > 0)[..., None]
    bits = f"{samples.size:032b}{7:05b}" + f"{15:04b}" * 4
    for value, run in itertools.groupby(samples.ravel().tolist()):
        bits += f"100{len(list(run)) - 1:016b}{value:08b}"
    return np.packbits(list(map(int, bits))).tolist()


@pytest.mark.parametrize(("rotation", "expected"), [(0, (32, 12, 48, 24)), (90, (20, 12, 32, 28))])
def test_label_studio_rotates_rectangle_about_its_corner(tmp_path, rotation, expected):
    task = make_task(make_result("rectanglelabels", RECTANGLE | {"rotation": rotation}))
    assert read_boxes(write_dataset(tmp_path, {"x.json": [task]})) == [("cat", *expected)]


def test_label_studio_joins_separate_labels(tmp_path):
    results = make_result("rectangle", RECTANGLE), make_result("labels", {"labels": ["dog"]})
    task = make_task(*results, image="/data/local-files/?d=my%20set/a.jpg")
    assert read_boxes(write_dataset(tmp_path, {"x.json": [task]})) == [("dog", 32, 12, 48, 24)]


def test_label_studio_uses_only_submitted_annotations(tmp_path):
    result = make_result("rectanglelabels", RECTANGLE)
    revised = make_task(updated_at="2026-02-01")
    revised["annotations"].append({"result": [result], "updated_at": "2026-01-01"})
    cancelled = make_task(result, image="b.jpg", was_cancelled=True)
    predicted = {"data": {"image": "c.jpg"}, "predictions": [{"result": [result]}]}
    write_dataset(
        tmp_path, {"x.json": [revised, cancelled, predicted]}, ["a.jpg", "b.jpg", "c.jpg"]
    )
    assert read_boxes(tmp_path) == []
    assert [read_rows(tmp_path)[n].error.kind for n in ("b.jpg", "c.jpg")] == ["unlabeled"] * 2


def test_label_studio_decodes_brush_and_polygon(tmp_path):
    alpha = np.zeros((48, 64), np.uint8)
    alpha[30:40, 5:25] = 255
    brush = make_result("brushlabels", {"rle": encode_brush(alpha), "brushlabels": ["a"]})
    points = [[0, 0], [50, 0], [50, 25], [0, 25]]
    polygon = make_result("polygonlabels", {"points": points, "polygonlabels": ["b"]})
    mask, _ = read_mask(write_dataset(tmp_path, {"x.json": [make_task(brush, polygon)]}))
    assert np.array_equal(mask == 1, alpha > 0)
    assert (mask[:12, :32] == 2).all() and (mask == 2).sum() == 12 * 32
    assert read_boxes(tmp_path, task="detect") == [("a", 5, 30, 25, 40), ("b", 0, 0, 32, 12)]


def test_label_studio_choices_give_labels(tmp_path):
    write_dataset(tmp_path, {"x.json": [make_task(make_result("choices", {"choices": ["cat"]}))]})
    assert read_rows(tmp_path)["a.jpg"].annotation == "cat"


def test_label_studio_reads_minimal_export(tmp_path):
    task = {"image": "a.jpg", "label": [RECTANGLE], "annotator": 1, "annotation_id": 4}
    assert read_boxes(write_dataset(tmp_path, {"x.json": [task]})) == [("cat", 32, 12, 48, 24)]
