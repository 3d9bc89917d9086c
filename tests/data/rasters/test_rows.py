"""Large images as training data: blocks, margins, cropped annotations and the audit."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from raster_files import ORIGIN, PIXEL_SIZE, create_geo_tags, create_scene, write_tiff

from pixelrail.data.annotations.boxes import BoxAnnotation
from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.masks.reader import decode_mask_file
from pixelrail.data.rasters.blocks import plan_blocks, plan_evaluation_blocks
from pixelrail.data.rasters.rows import split_large_rows
from pixelrail.data.rasters.windows import Window
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.preprocessing.spec import build_preprocessing_spec
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.records.preprocessing import PreprocessingSpec

FORMATS = list_target_formats()
RGB, MASK = create_scene(330, 420)
SETTINGS = ("data.block_size=64", "limits.megapixels=0.1")
EXTENT = Window(0, 0, *MASK.shape)


def write_pair(root, name="ortho", rgb=RGB, mask=MASK, tags=(), **mask_options):
    write_tiff(root / f"images/{name}.tif", rgb, tags, tile=(64, 64), compression="zlib")
    write_tiff(root / f"masks/{name}.tif", mask, **mask_options)
    return root


def parse_window(name):
    left, top, width, height = map(int, name.rpartition("#xywh=")[2].split(","))
    return Window(top, left, top + height, left + width)


def list_blocks(root, *overrides):
    """Return each block's window, row and validated row."""
    config = load_config(str(root), overrides)
    source = open_source(config, FORMATS)
    rows = split_large_rows(source.read_rows(), plan_blocks(source, config), source.targets, config)
    validated = [(row, validate_row(row, source.targets, config.limits)) for row in rows]
    return [(parse_window(row.name), row, each) for row, each in validated]


def run_audit(root, *overrides):
    return audit_data(load_config(str(root), overrides), FORMATS)


def decode_target(validated):
    return decode_mask_file(validated.target.content, load_config("x").limits).codes


@pytest.mark.parametrize("limit", ["limits.megapixels=0.1", "limits.megapixels=1"])
@pytest.mark.parametrize("kind", ["index", "bits", "palette", "rgb"])
def test_split_large_rows_crops_image_and_mask(tmp_path, limit, kind):
    mask = {"bits": MASK > 0, "rgb": MASK[..., None] * np.uint8([255, 0, 9])}.get(kind, MASK)
    palette = {"photometric": "palette", "colormap": np.tile(np.arange(256, dtype="u2"), (3, 1))}
    write_pair(tmp_path, mask=mask, **(palette if kind == "palette" else {}))
    blocks = list_blocks(tmp_path, "data.block_size=150", limit)
    assert len(blocks) == 4
    for window, row, validated in blocks:
        index = window.get_slices(EXTENT)
        np.testing.assert_array_equal(Image.open(io.BytesIO(row.image)), RGB[index])
        np.testing.assert_array_equal(decode_target(validated) > 0, MASK[index])


def test_split_large_rows_orients_stored_mask(tmp_path):
    write_pair(tmp_path, tags=[(274, "H", 1, 6, True)])
    for limit in ("limits.megapixels=0.1", "limits.megapixels=1"):
        for window, _, validated in list_blocks(tmp_path, "data.block_size=150", limit):
            expected = np.rot90(MASK, -1)[window.get_slices(EXTENT)]
            np.testing.assert_array_equal(decode_target(validated), expected)


def test_audit_separates_blocks_of_one_image_by_margin(tmp_path):
    result = run_audit(write_pair(tmp_path), *SETTINGS)
    assert result.audit.ok
    assert result.audit.classes == ("background", "foreground")
    windows = [parse_window(each.image.name) for each in result.accepted.values()]
    for first, second in itertools.combinations(windows, 2):
        assert min(first.intersect(second).size) <= -16
    spec = build_preprocessing_spec(load_config(str(tmp_path), SETTINGS), result.audit)
    assert (spec.tile, spec.overlap) == (64, 16)


def test_audit_keeps_blocks_of_each_of_many_images_together(tmp_path):
    for seed in range(12):
        write_pair(tmp_path, f"slide{seed}", *create_scene(230, 230, seed))
    result = run_audit(tmp_path, "preprocess.tile=112", "limits.megapixels=0.04")
    pairs = {(each.image.name.partition("#")[0], each.split) for each in result.accepted.values()}
    assert (result.audit.ok, len(result.accepted), len(pairs)) == (True, 48, 12)


def test_audit_skips_nodata(tmp_path):
    rgb = RGB * (np.arange(420) >= 190)[:, None]
    write_pair(tmp_path, rgb=rgb, tags=[(42113, "s", 0, "0", True)])
    lefts = {window.left for window, _, _ in list_blocks(tmp_path, *SETTINGS)}
    assert lefts == {190, 240, 320}


def test_audit_rejects_large_image_with_mask_of_other_size(tmp_path):
    audit = run_audit(write_pair(tmp_path, mask=MASK[:-1]), *SETTINGS).audit
    assert "The mask is 420x329 but its image is 420x330" in audit.rejections[0]


def test_plan_blocks_leaves_ordinary_images_whole(tmp_path):
    rgb, mask = create_scene(700, 700)
    for tags, is_split in (((), False), (create_geo_tags(), True)):
        config = load_config(str(write_pair(tmp_path, rgb=rgb, mask=mask, tags=tags)))
        assert bool(plan_blocks(open_source(config, FORMATS), config)) == is_split


def test_plan_evaluation_blocks_covers_each_pixel_once(tmp_path):
    config = load_config(str(write_pair(tmp_path)), SETTINGS)
    source, counts = open_source(config, FORMATS), np.zeros(MASK.shape, int)
    layout = plan_evaluation_blocks(source, PreprocessingSpec(tile=64, overlap=16), config.limits)
    for row in split_large_rows(source.read_rows(), layout, source.targets, config):
        validate_row(row, source.targets, config.limits)
        counts[parse_window(row.name).get_slices(EXTENT)] += 1
    assert (counts == 1).all()


def write_coco(root, annotations):
    write_tiff(root / "ortho.tif", RGB, tile=(64, 64))
    images = [{"id": 1, "file_name": "ortho.tif", "width": 420, "height": 330}]
    objects = [{"id": i, "image_id": 1, "category_id": 1} | a for i, a in enumerate(annotations, 1)]
    categories = [{"id": 1, "name": "tree"}]
    coco = {"images": images, "annotations": objects, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(coco))
    return root


def test_split_large_rows_crops_boxes(tmp_path):
    write_coco(tmp_path, [{"bbox": [90, 10, 20, 30]}, {"bbox": [54, 100, 80, 10]}])
    boxes = {
        window[:2]: [box[1:] for box in BoxAnnotation.from_json(row.annotation).boxes]
        for window, row, _ in list_blocks(tmp_path, *SETTINGS)
    }
    assert {corner: found for corner, found in boxes.items() if found} == {
        (0, 80): [(10, 10, 30, 40, False)],
        (80, 0): [(54, 20, 64, 30, True)],
        (80, 80): [(0, 20, 54, 30, False)],
    }


@pytest.mark.parametrize("is_rle", [False, True])
def test_split_large_rows_crops_shapes(tmp_path, is_rle):
    expected = np.zeros(MASK.shape, np.uint8)
    expected[40:200, 50:300] = 1
    edges = np.flatnonzero(np.diff(expected.ravel("F"), prepend=0, append=1))
    rle = {"size": [330, 420], "counts": np.diff(edges, prepend=0).tolist()}
    shape = rle if is_rle else [[50, 40, 300, 40, 300, 200, 50, 200]]
    write_coco(tmp_path, [{"bbox": [50, 40, 250, 160], "segmentation": shape}])
    for window, _, validated in list_blocks(tmp_path, "task=segment", *SETTINGS[: 2 - is_rle]):
        np.testing.assert_array_equal(decode_target(validated), expected[window.get_slices(EXTENT)])


def test_audit_accepts_aerial_dataset_with_defaults(shared_data):
    audit = run_audit(shared_data / "aerial").audit
    assert (audit.ok, audit.classes, audit.tile) == (True, ("Tree",), 224)


def write_flight(root, name, shift, zoom=1):
    """Write a scene `shift` pixels southeast of ORIGIN, with pixels `zoom` times as large."""
    tags, offset = create_geo_tags(), shift * PIXEL_SIZE
    tags[0] = 33550, "d", 3, (PIXEL_SIZE * zoom, PIXEL_SIZE * zoom, 0), True
    tags[1] = 33922, "d", 6, (0, 0, 0, ORIGIN[0] + offset, ORIGIN[1] - offset, 0), True
    write_pair(root, name, *create_scene(330, 420, seed=shift), tags=tags)


@pytest.mark.parametrize("zoom", [1, 1.5])
def test_audit_gives_overlapping_areas_one_split(tmp_path, zoom):
    write_flight(tmp_path, "june", 0)
    write_flight(tmp_path, "july", 37, zoom)
    result, areas = run_audit(tmp_path, *SETTINGS), []
    for each in result.accepted.values():
        shift, scale = (37, zoom) if "july" in each.image.name else (0, 1)
        areas.append(
            (each.split, Window(*(shift + scale * np.array(parse_window(each.image.name)))))
        )
    pairs = list(itertools.combinations(areas, 2))
    overlapping = [(a[0], b[0]) for a, b in pairs if min(a[1].intersect(b[1]).size) > -14]
    assert result.audit.ok and len(overlapping) >= 12
    assert all(first == second for first, second in overlapping)


def test_plan_blocks_keeps_own_grid_of_adjacent_images(tmp_path):
    write_flight(tmp_path, "north", 0)
    write_flight(tmp_path, "south", 325)
    config = load_config(str(tmp_path), SETTINGS)
    assert not plan_blocks(open_source(config, FORMATS), config).grids
