import itertools
import json

import numpy as np
import pytest
from annotation_files import (
    make_coco,
    open_dataset,
    read_boxes,
    read_error,
    read_mask,
    read_rows,
    read_splits,
    write_dataset,
)
from pycocotools import mask as coco_mask

from pixelrail.data.annotations.boxes import BoxAnnotation
from pixelrail.schema.errors import DataRejectedError

BOX = {"bbox": [2, 3, 10, 20]}


def test_coco_keeps_crowds_negatives_and_unused_categories(tmp_path):
    document = make_coco([BOX | {"iscrowd": 1}], ("a.jpg", "b.jpg"), ("cat", "dog", "pets"))
    document["categories"][0]["supercategory"] = "pets"
    text = "\ufeff" + json.dumps(document)
    rows = read_rows(write_dataset(tmp_path, {"x.json": text}, ("a.jpg", "b.jpg", "c.jpg")))
    annotated, negative = (BoxAnnotation.from_json(rows[n].annotation) for n in ("a.jpg", "b.jpg"))
    assert annotated == BoxAnnotation((("cat", 2, 3, 12, 23, True),), (64, 48), False, ("dog",))
    assert negative.boxes == ()
    assert rows["c.jpg"].error.kind == "unlabeled"


def test_coco_reads_roboflow_splits(tmp_path):
    splits = {"train/a.jpg": "train", "valid/a.jpg": "eval", "test/a.jpg": "test"}
    files = {name.replace("a.jpg", "_annotations.coco.json"): make_coco([BOX]) for name in splits}
    assert read_splits(write_dataset(tmp_path, files, splits)) == splits


def test_coco_reads_official_layout(tmp_path):
    files = {
        "annotations/instances_train2017.json": make_coco([BOX]),
        "annotations/instances_val2017.json": make_coco([BOX]),
        "annotations/person_keypoints_val2017.json": make_coco([{"bbox": [1, 1, 1, 1]}]),
        "annotations/captions_val2017.json": make_coco([{"caption": "A cat."}]),
        "annotations/detections_val.json": make_coco([{"bbox": [1, 1, 1, 1], "score": 0.5}]),
    }
    splits = {"train2017/a.jpg": "train", "val2017/a.jpg": "eval"}
    assert read_splits(write_dataset(tmp_path, files, splits)) == splits
    assert read_splits(tmp_path / "annotations/instances_val2017.json") == {"val2017/a.jpg": None}


def test_coco_merges_equal_files_and_rejects_different_ones(tmp_path):
    both = ("a.jpg", "b.jpg")
    files = {"trainval.json": make_coco([BOX], both), "val.json": make_coco([BOX])}
    assert read_splits(write_dataset(tmp_path, files, both)) == {"a.jpg": "eval", "b.jpg": "train"}
    write_dataset(tmp_path, {"val.json": make_coco([BOX, BOX])})
    with pytest.raises(DataRejectedError, match=r"trainval.json and val.json annotate a.jpg"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("is_compressed", [True, False])
def test_coco_decodes_rle(tmp_path, is_compressed):
    expected = np.zeros((48, 64), np.uint8, order="F")
    expected[5:30, 7:50] = np.random.default_rng(0).random((25, 43)) < 0.9
    counts = [len(list(run)) for _, run in itertools.groupby(expected.ravel("F"))]
    counts = coco_mask.encode(expected)["counts"].decode() if is_compressed else counts
    entry = {"segmentation": {"size": [48, 64], "counts": counts}}
    write_dataset(tmp_path, {"x.json": make_coco([entry])})
    assert np.array_equal(read_mask(tmp_path)[0], expected)
    assert read_boxes(tmp_path, task="detect") == [("cat", 7, 5, 50, 30)]


def test_coco_paints_small_objects_over_large_ones(tmp_path):
    small = {"segmentation": [[4, 4, 8, 4, 8, 8, 4, 8]], "category_id": 2}
    large = {"segmentation": [[0, 0, 20, 0, 20, 20, 0, 20]]}
    mask, classes = read_mask(write_dataset(tmp_path, {"x.json": make_coco([small, large])}))
    assert classes == ("background", "cat", "dog")
    assert np.bincount(mask.ravel()).tolist() == [64 * 48 - 400, 384, 16]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (BOX | {"category_id": 9}, "category_id 9 is not in `categories`"),
        ({"bbox": [1, 2, 3]}, "`bbox` has 3 values"),
        ({"bbox": [1, 2, 3, float("nan")]}, "`nan` is not a number"),
        ({"segmentation": [[1, 2, 3]]}, "not a list of x, y pairs"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [1]}}, "size 1000000x1000000"),
        ({"segmentation": {"size": [48, 64], "counts": "1"}}, "sum to 1"),
        ({"segmentation": {"size": [48, 64], "counts": "ooo"}}, "is corrupt"),
    ],
)
def test_coco_names_malformed_annotation(tmp_path, entry, cause):
    error = read_error(write_dataset(tmp_path, {"x.json": make_coco([entry])}), task="detect")
    assert error.startswith("COCO file x.json") and cause in error


def test_coco_rejects_truncated_file(tmp_path):
    write_dataset(tmp_path, {"x.json": json.dumps(make_coco([BOX]))[:-9]}, ("a/a.jpg", "b/b.jpg"))
    with pytest.raises(DataRejectedError, match=r"COCO file x.json: the syntax is invalid"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(("angle", "corners"), [(90, (-3, 8, 17, 18)), ("left", (2, 3, 12, 23))])
def test_coco_applies_rotation_attribute(tmp_path, angle, corners):
    write_dataset(tmp_path, {"x.json": make_coco([BOX | {"attributes": {"rotation": angle}}])})
    assert read_boxes(tmp_path) == [("cat", *corners)]


def test_coco_rejects_repeated_category_id(tmp_path):
    document = make_coco([BOX])
    document["categories"][1]["id"] = 1
    with pytest.raises(DataRejectedError, match="two categories have the id 1"):
        open_dataset(write_dataset(tmp_path, {"x.json": document}))


def test_coco_finds_images_in_directory_named_after_file(tmp_path):
    files = {
        f"annotations/{name}.json": make_coco([{"bbox": [x, 0, 5, 5]}])
        for x, name in enumerate("pq")
    }
    write_dataset(tmp_path, files, ["images/p/a.jpg", "images/q/a.jpg"])
    assert read_boxes(tmp_path, "images/q/a.jpg") == [("cat", 1, 0, 6, 5)]
