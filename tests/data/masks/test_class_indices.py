import io

import numpy as np
import pytest
from image_files import INVERSE_ORIENTATIONS, encode_image, make_exif
from mask_samples import (
    BINARY,
    BINARY_MASKS,
    BLACK,
    IMAGE,
    LIMITS,
    LOSSLESS_MASKS,
    RED,
    THREE_CLASS,
    TWO_CLASS,
    WHITE,
    encode_mask,
    encode_palette_mask,
    infer_from_files,
    make_blank_image,
    read_indices,
)
from PIL import Image, ImageDraw

from pixelrail.data.masks.class_indices import (
    count_class_pixels,
    find_erased_classes,
    inspect_mask,
    pack_mask,
    read_predicted_mask,
    unpack_mask,
)
from pixelrail.data.masks.encoding import infer_encoding
from pixelrail.schema.errors import InvalidMaskError
from pixelrail.schema.records.dataset import MaskEncoding


def test_read_mask_thresholds_configured_black_and_white():
    content = BINARY_MASKS["JPEG"]
    encoding = infer_from_files([content], {"crack": 255, "road": 0})
    assert np.array_equal(read_indices(content, encoding), 1 - TWO_CLASS)


def test_read_mask_matches_configured_colors_to_palette():
    content = encode_palette_mask(THREE_CLASS, (RED, BLACK, WHITE))
    encoding = infer_from_files([content], {"steel": BLACK, "rust": RED, "ignore": WHITE})
    assert np.array_equal(read_indices(content, encoding), np.choose(THREE_CLASS, [1, 0, -1]))


def test_read_mask_rejects_unconfigured_value():
    content = encode_mask(TWO_CLASS, (0, 255))
    with pytest.raises(InvalidMaskError, match="contains 255, but the class values are 0, 1"):
        read_indices(content, infer_from_files([content], (0, 1)))


@pytest.mark.parametrize("orientation", INVERSE_ORIENTATIONS)
def test_read_mask_aligns_with_oriented_image(orientation):
    image, stored = (
        make_blank_image(60, 80, orientation),
        INVERSE_ORIENTATIONS[orientation](TWO_CLASS * 255),
    )
    files = [encode_image(TWO_CLASS * 255), encode_image(stored, exif=make_exif(orientation))]
    if stored.shape != TWO_CLASS.shape:
        files.append(encode_image(stored))
    assert all(np.array_equal(read_indices(content, BINARY, image), TWO_CLASS) for content in files)


def test_read_mask_does_not_rotate_mask_of_square_image():
    square = TWO_CLASS[:, :60]
    assert np.array_equal(
        read_indices(encode_image(square * 255), BINARY, make_blank_image(60, 60, 6)), square
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_image(TWO_CLASS.T), "is 60x80 but its image is 80x60"),
        (encode_image(TWO_CLASS[::2, ::2]), "is 40x30 but its image is 80x60"),
        (encode_image(TWO_CLASS)[:-30], "truncated"),
        (b'{"polygons": []}', "not an image"),
        (encode_mask(TWO_CLASS, (0, 0.7), "TIFF", np.float32), "integers from 0 to 65535"),
        (encode_mask(TWO_CLASS, (0, -1), "TIFF", np.int32), "integers from 0 to 65535"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inspect_mask_rejects_invalid_file(content, message):
    with pytest.raises(InvalidMaskError, match=message):
        inspect_mask(content, IMAGE, LIMITS, 256)


@pytest.mark.parametrize(
    ("line_width", "resize", "expected"), [(3, 256, ("crack",)), (3, 1024, ()), (30, 256, ())]
)
def test_find_erased_classes_detects_lines_thinner_than_resized_pixel(line_width, resize, expected):
    mask = Image.new("L", (2000, 1500))
    draw = ImageDraw.Draw(mask)
    draw.ellipse((1200, 100, 1900, 700), 2)
    draw.line([(30, 80), (700, 600), (900, 1400), (1950, 1100)], 1, line_width)
    statistics = inspect_mask(encode_image(mask), make_blank_image(1500, 2000), LIMITS, resize)
    encoding = infer_encoding([statistics], None, ("road", "crack", "pothole"))
    assert find_erased_classes([statistics], encoding) == expected


def test_find_erased_classes_ignores_compression_noise():
    statistics = inspect_mask(BINARY_MASKS["JPEG"], IMAGE, LIMITS, 32)
    assert find_erased_classes([statistics], BINARY) == ()
    assert count_class_pixels(statistics, BINARY) == {
        "foreground": TWO_CLASS.sum(),
        "background": (1 - TWO_CLASS).sum(),
    }


def test_pack_mask_stores_index_plus_one_as_16_bit():
    classes = np.array([[-1, 0, 1, 299]])
    image = Image.open(io.BytesIO(pack_mask(classes)))
    assert (image.format, image.mode) == ("PNG", "I;16")
    assert np.asarray(image).tolist() == [[0, 1, 2, 300]]
    assert np.array_equal(unpack_mask(pack_mask(classes)), classes)


@pytest.mark.parametrize("variant", ["trimap", "16-bit", "colors"])
def test_read_predicted_mask_maps_dataset_values_to_indices(variant):
    content, kind, values = LOSSLESS_MASKS[variant]
    encoding = MaskEncoding(kind=kind, classes=("a", "b", "c"), values=values)
    assert np.array_equal(read_predicted_mask(content, encoding), THREE_CLASS)
    with pytest.raises(InvalidMaskError, match="not in the model card"):
        read_predicted_mask(encode_mask(TWO_CLASS, (0, 77)), encoding)
