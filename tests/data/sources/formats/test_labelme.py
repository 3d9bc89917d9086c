import base64

import numpy as np
import pytest
from annotation_files import (
    IMAGE,
    make_labelme,
    make_square,
    open_dataset,
    read_boxes,
    read_mask,
    read_rows,
    write_dataset,
)
from image_datasets import SECRET, draw_scene, encode_image, encode_with_exif
from PIL import Image

from pixelrail.data.audit.inspection import strip_row, validate_row
from pixelrail.schema.config.sections import Limits

SQUARE = ("cat", "polygon", make_square(0, 0))


def test_labelme_orders_rectangle_corners(tmp_path):
    write_dataset(tmp_path, {"a.json": make_labelme(("cat", "rectangle", [[30, 2], [10, 20]]))})
    assert read_boxes(tmp_path) == [("cat", 10, 2, 30, 20)]


def test_labelme_joins_grouped_parts(tmp_path):
    parts = [("cat", "polygon", make_square(x, 5), {"group_id": 0}) for x in (0, 30)]
    write_dataset(tmp_path, {"a.json": make_labelme(*parts, SQUARE)})
    assert read_boxes(tmp_path, task="detect") == [("cat", 0, 5, 40, 15), ("cat", 0, 0, 10, 10)]


def test_labelme_rasterizes_each_shape_type(tmp_path):
    png = base64.b64encode(encode_image(Image.new("L", (3, 2), 1), "PNG")).decode()
    document = make_labelme(
        ("a", "circle", [[12, 12], [12, 22]]),
        ("b", "linestrip", [[30, 10], [50, 10]]),
        ("c", "mask", [[5, 40], [7, 41]], {"mask": png}),
        ("__ignore__", "polygon", make_square(40, 30)),
    )
    mask, classes = read_mask(write_dataset(tmp_path, {"a.json": document}))
    assert classes == ("background", "a", "b", "c")
    assert (mask == 1).sum() == pytest.approx(np.pi * 100, rel=0.03)
    assert [(mask == index).sum() for index in (2, 3, -1)] == [200, 6, 100]
    assert (mask[40:42, 5:8] == 3).all()


def test_labelme_uses_embedded_image(tmp_path):
    def open_embedded(content):
        document = make_labelme(SQUARE, imageData=base64.b64encode(content).decode())
        return open_dataset(write_dataset(tmp_path, {"a.json": document}, ()))

    before, source = open_embedded(IMAGE), open_embedded(encode_with_exif(draw_scene(1)))
    assert before.compute_fingerprint() != source.compute_fingerprint()
    (row,) = source.listed_rows
    stored = strip_row(row, source.targets, Limits())
    assert SECRET not in stored.image
    first, second = (validate_row(each, source.targets, Limits()) for each in (row, stored))
    assert first.target == second.target


def test_labelme_flags_give_labels(tmp_path):
    write_dataset(tmp_path, {"a.json": make_labelme(flags={"cat": False, "dog": True})})
    assert read_rows(tmp_path)["a.jpg"].annotation == "dog"


def test_labelme_keypoints_are_not_a_negative(tmp_path):
    write_dataset(tmp_path, {"a.json": make_labelme(("nose", "point", [[1, 1]]))})
    assert read_rows(tmp_path)["a.jpg"].error.kind == "unlabeled"
