"""TIFF masks: their pixels, georeferencing, nodata and ownership."""

import io

import numpy as np
import pytest
import tifffile
from raster_files import create_geo_tags, create_scene, write_tiff

from pixelrail.data.codecs.exif import orient_array
from pixelrail.data.rasters.georeferencing import read_georeferencing
from pixelrail.data.rasters.mask_writer import MaskWriter, is_unmodified_mask
from pixelrail.data.rasters.windows import Window, iterate_cells
from pixelrail.data.sources.output_overlap import has_output_marker

RGB, MASK = create_scene(600, 700)


def write_mask(directory, stored, is_valid, orientation=1):
    tags = [*create_geo_tags(), (274, "H", 1, orientation, True)]
    source = write_tiff(directory / "image.tif", RGB, tags)
    values, is_valid = orient_array(stored, orientation), orient_array(is_valid, orientation)
    extent = Window(0, 0, *is_valid.shape)
    writer = MaskWriter(extent.size, read_georeferencing(source), io.BytesIO())
    for *_, cell in reversed(list(iterate_cells(extent, (270, 333)))):
        index = (window := cell.intersect(extent)).get_slices(extent)
        writer.add_window(window, values[index], is_valid[index])
    with (path := directory / "mask.tif").open("wb") as file:
        writer.write_file(file, source)
    return path, source


@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_writer_keeps_layout_and_georeferencing(tmp_path, orientation):
    stored = [MASK, MASK * np.uint16(300), MASK[..., None] * np.uint8([9, 8, 7])][orientation % 3]
    is_valid = RGB[..., 2] > 50 * (orientation > 4)
    path, source = write_mask(tmp_path, stored, is_valid, orientation)
    with tifffile.TiffFile(path) as file, tifffile.TiffFile(source) as original:
        page, *masks = file.pages
        np.testing.assert_array_equal(page.asarray(), stored, strict=True)
        assert page.is_tiled and page.compression == tifffile.COMPRESSION.ADOBE_DEFLATE
        assert page.tags.valueof(274, 1) == orientation
        assert b" Sample|\0" in path.read_bytes()
        assert file.geotiff_metadata == original.geotiff_metadata
        assert [(mask.asarray() == is_valid).all() for mask in masks] == [True] * (orientation > 4)


def test_is_unmodified_mask_detects_edit_and_other_image(tmp_path):
    path, source = write_mask(tmp_path, MASK, MASK < 2)
    content = path.read_bytes()
    assert has_output_marker(str(path)) and not has_output_marker(source)
    assert is_unmodified_mask(io.BytesIO(content), source)
    assert not is_unmodified_mask(io.BytesIO(content), f"{source}f")
    assert not is_unmodified_mask(io.BytesIO(content[:-9] + bytes(9)), source)
    assert not is_unmodified_mask(io.BytesIO(b"text"), source)
