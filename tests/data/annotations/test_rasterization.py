import json

import numpy as np
import pytest
from annotation_files import (
    audit_dataset,
    make_coco,
    make_labelme,
    make_square,
    open_dataset,
    read_mask,
    write_dataset,
)
from image_datasets import draw_scene, encode_image, make_config, make_image
from PIL import Image
from pycocotools import mask as coco_mask

from pixelrail.data.annotations.run_lengths import encode_coco_rle
from pixelrail.data.annotations.shapes import Shape
from pixelrail.data.audit.inspection import validate_row
from pixelrail.modules.tasks.segmentation.champion_masks import check_champion_masks
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import DataRejectedError, InvalidMaskError
from pixelrail.schema.records.model_card import ModelCard


def write_squares(root, *labels, **fields):
    shapes = [(label, "polygon", make_square(10 * index, 0)) for index, label in enumerate(labels)]
    return write_dataset(root, {"a.json": make_labelme(*shapes, **fields)})


@pytest.mark.parametrize("seed", range(8))
def test_rasterization_matches_pycocotools_on_whole_image(tmp_path, seed):
    polygon = np.random.default_rng(seed).uniform(10 - 3 * seed, 40 + 5 * seed, 12).tolist()
    mask, _ = read_mask(
        write_dataset(tmp_path, {"x.json": make_coco([{"segmentation": [polygon]}])})
    )
    assert np.array_equal(mask, coco_mask.decode(coco_mask.frPyObjects([polygon], 48, 64))[..., 0])


def test_run_lengths_round_trip_through_pycocotools():
    generator = np.random.default_rng(0)
    for density in np.logspace(-4, 0, 30):
        rle = coco_mask.encode(np.asfortranarray(generator.random((150, 90)) < density))
        assert (
            encode_coco_rle(Shape("a", "coco_rle", [90, 150, rle["counts"].decode()], None)) == rle
        )


def test_rasterization_scales_to_resized_image(tmp_path):
    mask, _ = read_mask(write_squares(tmp_path, "a", imageWidth=128, imageHeight=96))
    assert mask[:5, :5].all() and mask.sum() == 25


@pytest.mark.parametrize(("size", "columns"), [((48, 64), slice(0, 10)), ((64, 48), slice(38, 48))])
def test_rasterization_follows_stated_orientation(tmp_path, size, columns):
    write_squares(tmp_path, "a", imageWidth=size[0], imageHeight=size[1])
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a.jpg").write_bytes(encode_image(draw_scene(0), exif=exif))
    mask, _ = read_mask(tmp_path)
    assert mask.shape == (64, 48) and mask[:10, columns].all() and mask.sum() == 100


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"segmentation": [[0, 0, 9e8, 0, 9e8, 9e8]]}, "outline exceed 2,000,000 pixels"),
        ({"segmentation": {"size": [40000, 40000], "counts": [0]}}, "is 40000x40000, in 64x48"),
        ({"segmentation": {"size": [48, 64], "counts": [5, 5]}}, "sum to 10"),
    ],
)
def test_rasterization_rejects_impossible_sizes(tmp_path, entry, cause):
    with pytest.raises(InvalidMaskError, match=f"COCO file x.json: .*{cause}"):
        read_mask(write_dataset(tmp_path, {"x.json": make_coco([entry])}))


@pytest.mark.parametrize(
    ("data", "classes", "indices"),
    [
        ({}, ("background", "cat", "dog"), [2, 1, 1]),
        ({"classes": ["dog"]}, ("background", "dog"), [1, 0, 0]),
        ({"class_map": {"cat": "pet", "dog": "pet"}}, ("background", "pet"), [1, 1, 1]),
        ({"mask_values": {"dog": 255, "cat": 7}}, ("background", "dog", "cat"), [1, 2, 2]),
    ],
)
def test_region_encoding_follows_config(tmp_path, data, classes, indices):
    write_squares(tmp_path, "dog", "cat")
    other = make_labelme(
        ("Cat", "polygon", make_square(0, 0)), ("cat", "polygon", make_square(20, 0))
    )
    write_dataset(tmp_path, {"b.json": other, "b.jpg": make_image(1)})
    (first, actual), (second, _) = (read_mask(tmp_path, n, data=data) for n in ("a.jpg", "b.jpg"))
    assert actual == classes
    assert [first[0, 0], first[0, 10], second[0, 0]] == indices


def test_region_target_is_independent_of_other_images(tmp_path):
    def load_target():
        source = open_dataset(tmp_path)
        return validate_row(source.listed_rows[0], source.targets, Limits()).target

    write_squares(tmp_path, "dog")
    before = load_target()
    other = make_labelme(("cat", "polygon", make_square(0, 0)))
    write_dataset(tmp_path, {"b.json": other, "b.jpg": make_image(1)})
    assert load_target() == before


def test_region_mask_maps_names_to_another_encoding(tmp_path):
    encoding = audit_dataset(write_squares(tmp_path / "train", "cat", "dog")).mask_encoding
    assert read_mask(write_squares(tmp_path / "dogs", "Dog"), encoding=encoding)[0][0, 0] == 2
    with pytest.raises(InvalidMaskError, match="has `owl`, but the model's classes"):
        read_mask(write_squares(tmp_path / "owls", "owl"), encoding=encoding)


def test_champion_check_prints_values_that_keep_served_classes(tmp_path):
    def check_champion(**data):
        audit = audit_dataset(tmp_path, data=data)
        check_champion_masks(champion, 1, audit, make_config(tmp_path, data=data).data)

    encoding = audit_dataset(write_squares(tmp_path, "dog")).mask_encoding
    champion = ModelCard.model_construct(mask_encoding=encoding, metrics={})
    write_squares(tmp_path, "dog", "owl")
    check_champion()
    write_squares(tmp_path, "dog", "cat")
    values = {"background": 0, "cat": 2, "dog": 1}
    with pytest.raises(DataRejectedError, match=json.dumps(values)):
        check_champion()
    check_champion(mask_values=values)
