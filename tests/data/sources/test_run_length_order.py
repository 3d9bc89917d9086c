import io

import numpy as np
import pytest
from annotation_files import read_rows
from image_datasets import draw_scene, encode_image, write_files
from image_files import INVERSE_ORIENTATIONS
from PIL import Image

from pixelrail.data.sources.run_length import decode_runs
from pixelrail.schema.errors import DataRejectedError

ORDERS = {"columns": "F", "rows": "C"}


def write_runs(root, orders, size, *, shows_objects=True, orientation=1):
    """Write an image and its run-length mask per order, and return the masks by name."""
    generator, masks, lines = np.random.default_rng(0), {}, ["id,EncodedPixels"]
    rows, columns = np.indices(size[::-1])
    exif = Image.Exif()
    exif[0x0112] = orientation
    for index, order in enumerate(orders):
        y, x = generator.integers(8, 18), generator.integers(24, 38)
        mask = masks[f"{index}.jpg"] = np.hypot(rows - y, (columns - x) / 1.4) < 6
        pixels = np.array(draw_scene(index, size))
        pixels[mask & shows_objects] = 255
        stored = Image.fromarray(INVERSE_ORIENTATIONS[orientation](pixels))
        write_files(root, {f"{index}.jpg": encode_image(stored, exif=exif)})
        runs = np.flatnonzero(np.diff(np.pad(mask.ravel(ORDERS[order]), 1))) + 1
        runs[1::2] -= runs[::2]
        lines.append(f"{index}.jpg,{' '.join(map(str, runs))}")
    write_files(root, {"train.csv": "\n".join(lines)})
    return masks


def assert_masks_equal(root, expected, **settings):
    rows = read_rows(root, **settings)
    for name, mask in expected.items():
        png = decode_runs(rows[name].annotation, *mask.shape)
        assert np.array_equal(Image.open(io.BytesIO(png)), mask)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("size", "orientation"), [((64, 48), 1), ((48, 96), 1), ((64, 48), 6)])
def test_open_source_infers_order_for_non_square_images(tmp_path, order, size, orientation):
    masks = write_runs(tmp_path, [order] * 4, size, shows_objects=False, orientation=orientation)
    assert_masks_equal(tmp_path, masks)


@pytest.mark.parametrize("shows_objects", [True, False])
def test_open_source_keeps_column_order_for_square_images(tmp_path, shows_objects):
    masks = write_runs(tmp_path, ["columns"] * 20, (48, 48), shows_objects=shows_objects)
    assert_masks_equal(tmp_path, masks)


def test_open_source_names_setting_if_edges_favor_row_order(tmp_path):
    masks = write_runs(tmp_path, ["rows"] * 10, (48, 48))
    with pytest.raises(DataRejectedError, match=r"6 fit .* along rows.*run_length_order: rows"):
        read_rows(tmp_path)
    assert_masks_equal(tmp_path, masks, data={"run_length_order": "rows"})


def test_open_source_rejects_mixed_orders(tmp_path):
    write_runs(tmp_path, ["rows", "columns"] * 3, (64, 48))
    with pytest.raises(DataRejectedError, match=r"3 fit .* and 3 if down columns"):
        read_rows(tmp_path)
