"""Reading a TIFF by regions gives the pixels of decoding it as a whole."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import Image
from raster_files import create_scene, write_tiff

from pixelrail.data.images.decoding import decode_pixels
from pixelrail.data.images.validation import read_image_file, validate_image
from pixelrail.data.rasters import segments, sources
from pixelrail.data.rasters.pixels import PixelReader
from pixelrail.data.rasters.sources import open_raster
from pixelrail.data.rasters.windows import Window, iterate_cells
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec

SPEC, SMALL_LIMITS = PreprocessingSpec(tile=32, color_managed=True), Limits(megapixels=0.001)
RGB, MASK = create_scene(101, 139)
DEEP, TILED = RGB.astype(np.uint16) * 16, {"tile": (32, 48), "compression": "zlib"}
PALETTE = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
FILES = {
    "tiled": (RGB, TILED),
    "bigtiff": (RGB, TILED | {"bigtiff": True, "predictor": True}),
    "strips": (RGB, {"rowsperstrip": 7, "compression": "lzw"}),
    "one_raw_strip": (RGB, {}),
    "big_endian_raw": (DEEP, {"byteorder": ">", "rowsperstrip": 40}),
    "planar": (np.moveaxis(RGB, -1, 0), TILED | {"planarconfig": "separate"}),
    "planar_raw": (np.moveaxis(RGB, -1, 0), {"planarconfig": "separate"}),
    "channel_pages": (
        np.moveaxis(DEEP, -1, 0),
        TILED | {"photometric": "minisblack", "ome": True, "metadata": {"axes": "CYX"}},
    ),
    "jpeg": (RGB, TILED | {"compression": "jpeg"}),
    "gray": (RGB[..., 0], TILED),
    "miniswhite": (DEEP[..., 0], TILED | {"photometric": "miniswhite"}),
    "palette": (RGB[..., 0], TILED | {"photometric": "palette", "colormap": PALETTE}),
    "cmyk": (np.dstack([RGB, RGB[..., 0]]), TILED | {"photometric": "separated"}),
    "alpha": (np.dstack([RGB, MASK * 255]), TILED | {"extrasamples": ["unassalpha"]}),
    "near_infrared": (np.dstack([RGB, RGB[..., 1]]), TILED | {"extrasamples": ["unassalpha"]}),
    # Most windows alone would look like 8-bit data.
    "12_bit": (np.where(np.arange(139)[:, None] > 120, DEEP, RGB), TILED),
    "float": (RGB / np.float32(255), TILED),
}


def read_by_windows(path, spec):
    with open_raster(path, SMALL_LIMITS, spec) as source:
        reader, pixels = PixelReader(source, spec), np.zeros((*source.size, 3), np.uint8)
        cells = (
            cell.intersect(source.extent) for *_, cell in iterate_cells(source.extent, (37, 53))
        )
        for window in source.sort_windows(cells):
            pixels[window.get_slices(source.extent)] = reader.read_pixels(window)[0]
    return pixels


def decode_whole(path, spec):
    return decode_pixels(
        validate_image(read_image_file(path, Limits()), Limits()).content, spec
    ).rgb


def read_validity(path):
    with open_raster(path, SMALL_LIMITS, SPEC) as source:
        return source.read_visible(source.extent)[1]


@pytest.mark.parametrize("name", FILES)
def test_pixel_reader_equals_whole_decode(tmp_path, name):
    samples, options = FILES[name]
    path = write_tiff(tmp_path / "image.tif", samples, **options)
    value_range = (0, 0.8) if name == "float" else (100, 65_000)
    specs = [SPEC, SPEC.model_copy(update={"value_range": value_range})]
    specs += [PreprocessingSpec(tile=32)] * (name != "float")
    for spec in specs[name == "miniswhite" :]:
        np.testing.assert_array_equal(read_by_windows(path, spec), decode_whole(path, spec))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixel_reader_applies_orientation(tmp_path, orientation):
    tags = [(274, "H", 1, orientation, True)]
    path = write_tiff(tmp_path / "image.tif", RGB, tags, rowsperstrip=9, compression="zlib")
    np.testing.assert_array_equal(read_by_windows(path, SPEC), np.asarray(Image.open(path)))


def test_pixel_reader_applies_color_profile(tmp_path):
    path = write_tiff(tmp_path / "image.tif", RGB, iccprofile=create_swapped_profile(), **TILED)
    pixels = read_by_windows(path, SPEC)
    assert np.abs(pixels.astype(int) - RGB[..., ::-1]).max() <= 2
    np.testing.assert_array_equal(pixels, decode_whole(path, SPEC))


def create_swapped_profile():
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def test_pixel_reader_rejects_values_outside_range(tmp_path):
    path = write_tiff(tmp_path / "image.tif", DEEP, **TILED)
    with pytest.raises(InvalidImageError, match="all become black or white"):
        read_by_windows(path, SPEC.model_copy(update={"value_range": (0, 1)}))


def test_pixel_reader_equals_whole_decode_on_aerial_images(shared_data):
    paths = sorted(map(str, (shared_data / "aerial").glob("*.tif")))
    assert paths
    for path in paths:
        with open_raster(path, SMALL_LIMITS, SPEC) as source:
            pixels, _ = PixelReader(source, SPEC).read_pixels(Window(30, 70, 390, 400))
        np.testing.assert_array_equal(pixels, decode_whole(path, SPEC)[30:390, 70:400])


def test_source_reads_full_level_of_pyramid(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "slide.tif") as writer:
        writer.write(RGB, subifds=1, **TILED)
        writer.write(RGB[::2, ::2], subfiletype=1, **TILED)
    np.testing.assert_array_equal(read_by_windows(str(path), SPEC), RGB)


def test_source_overview_is_regular_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "OVERVIEW_SIZE", 50)
    monkeypatch.setattr(sources, "SCAN_SIZE", 40)
    with open_raster(
        write_tiff(tmp_path / "image.tif", RGB, **TILED), SMALL_LIMITS, SPEC
    ) as source:
        np.testing.assert_array_equal(source.overview.samples, RGB[::3, ::3])


@pytest.mark.parametrize("kind", ["tag", "alpha", "nan", "mask_page"])
def test_source_finds_nodata(tmp_path, kind):
    path, is_valid = tmp_path / "image.tif", MASK > 0
    if kind == "tag":
        samples = RGB * MASK[..., None]
        samples[..., 0] = 0  # one band at the nodata value does not make a pixel nodata
        write_tiff(path, samples, [(42113, "s", 0, "0", True)], **TILED)
    elif kind == "alpha":
        write_tiff(path, FILES["alpha"][0], **FILES["alpha"][1])
    elif kind == "nan":
        write_tiff(path, np.where(is_valid, np.float32(0.5), np.nan), **TILED)
    else:
        write_tiff(path, RGB, **TILED)
        write_tiff(path, is_valid, photometric="mask", subfiletype=4, append=True, **TILED)
    np.testing.assert_array_equal(read_validity(str(path)), is_valid)


def test_source_finds_sparse_tiles(tmp_path):
    tiles, path = iter([RGB[:32, :32], None]), tmp_path / "image.tif"
    tifffile.imwrite(
        path, tiles, shape=(32, 64, 3), dtype="uint8", tile=(32, 32), compression="zlib"
    )
    assert read_validity(str(path)).mean(0).tolist() == [1] * 32 + [0] * 32


def test_source_decodes_each_strip_once(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "image.tif", RGB, rowsperstrip=10, compression="zlib")
    offsets, seek = [], tifffile.FileHandle.seek
    with open_raster(path, SMALL_LIMITS, SPEC) as source:
        monkeypatch.setattr(tifffile.FileHandle, "seek", lambda *a: offsets.append(a) or seek(*a))
        for *_, cell in iterate_cells(source.extent, (37, 20)):
            source.read_raster(cell.intersect(source.extent))
    assert len(offsets) == 11


@pytest.mark.parametrize("options", [TILED, {"compression": "zlib"}, {}])
@pytest.mark.parametrize("side", [3000, 60_000, 2**31])
def test_source_rejects_header_with_false_size(tmp_path, options, side):
    path = write_tiff(tmp_path / "image.tif", RGB, **options)
    with tifffile.TiffFile(path) as file:
        offsets = [file.pages.first.tags[code].valueoffset for code in (256, 257)]
    with open(path, "r+b") as stream:
        for offset in offsets:
            stream.seek(offset)
            stream.write(struct.pack("<I", side))
    with pytest.raises(InvalidImageError), open_raster(path, SMALL_LIMITS, SPEC):
        pass


def test_source_rejects_oversized_strip_and_truncated_file(tmp_path, monkeypatch):
    path = write_tiff(file := tmp_path / "image.tif", RGB, **TILED)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InvalidImageError, match="truncated"):
        read_validity(path)
    monkeypatch.setattr(segments, "MAX_SEGMENT_BYTES", 10_000)
    with pytest.raises(InvalidImageError, match="Save it as a tiled TIFF"):
        read_validity(write_tiff(file, RGB, compression="zlib"))
