import numpy as np
import pytest
from image_files import encode_image
from mask_samples import (
    BINARY,
    BINARY_MASKS,
    BLACK,
    COLUMNS,
    EMPTY,
    GREEN,
    IMAGE,
    LIMITS,
    LOSSLESS_MASKS,
    NOISE,
    RED,
    ROWS,
    THREE_CLASS,
    TWO_CLASS,
    WHITE,
    encode_gray_ring_mask,
    encode_mask,
    encode_palette_mask,
    infer_from_files,
    make_blank_image,
    read_indices,
)
from PIL import Image, ImageDraw, ImageFilter

from pixelrail.data.masks.class_indices import (
    count_class_pixels,
    find_erased_classes,
    inspect_mask,
)
from pixelrail.data.masks.encoding import infer_encoding
from pixelrail.schema.errors import DataRejectedError, InvalidMaskError


@pytest.mark.parametrize("variant", LOSSLESS_MASKS)
def test_infer_encoding_recovers_classes_of_lossless_masks(variant):
    content, kind, values = LOSSLESS_MASKS[variant]
    encoding = infer_from_files([content])
    assert (encoding.kind, encoding.values, encoding.ignore) == (kind, values, None)
    assert np.array_equal(read_indices(content, encoding), THREE_CLASS)


@pytest.mark.parametrize("variant", BINARY_MASKS)
def test_infer_encoding_maps_black_and_white_to_binary(variant):
    content = BINARY_MASKS[variant]
    assert infer_from_files([content, encode_image(EMPTY)]) == BINARY
    assert (read_indices(content, BINARY) != TWO_CLASS).mean() < 0.006


def test_infer_encoding_accepts_mixed_binary_formats():
    assert infer_from_files(BINARY_MASKS.values()) == BINARY


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_infer_encoding_treats_antialiased_thin_lines_as_binary(image_format):
    large = Image.new("L", (240, 180))
    ImageDraw.Draw(large).line([(9, 20), (120, 70), (230, 170)], 255, 4)
    content = encode_image(large.resize((80, 60), Image.Resampling.BILINEAR), image_format)
    assert infer_from_files([content]) == BINARY
    assert 60 < read_indices(content, BINARY).sum() < 180


@pytest.mark.parametrize(
    "empty",
    [
        encode_image(EMPTY),
        encode_image(EMPTY, "JPEG"),
        encode_mask(EMPTY, [(*WHITE, 0)]),
        encode_mask(EMPTY, [(*BLACK, 255)]),
    ],
    ids=["gray", "JPEG", "transparent", "opaque"],
)
def test_infer_encoding_treats_empty_masks_as_background(empty):
    assert infer_from_files([empty] * 9 + [encode_mask(TWO_CLASS, (0, 255))]) == BINARY
    assert not read_indices(empty, BINARY).any()


def test_infer_encoding_handles_renumbered_binary_palettes():
    files = [
        encode_palette_mask(TWO_CLASS, (BLACK, WHITE)),
        encode_palette_mask(1 - TWO_CLASS, (WHITE, BLACK)),
        encode_image(TWO_CLASS * 255),
    ]
    assert infer_from_files(files) == BINARY
    assert all(np.array_equal(read_indices(content, BINARY), TWO_CLASS) for content in files)


def test_infer_encoding_uses_indices_of_consistent_palette():
    content = encode_palette_mask(TWO_CLASS, (WHITE, BLACK))
    assert np.array_equal(read_indices(content, infer_from_files([content] * 2)), TWO_CLASS)


def test_infer_encoding_keeps_original_two_values():
    encoding_0_1 = infer_from_files([encode_image(TWO_CLASS), encode_image(TWO_CLASS > 0)])
    assert (encoding_0_1.classes, encoding_0_1.values, encoding_0_1.ignore) == (
        BINARY.classes,
        (0, 1),
        None,
    )
    assert np.array_equal(read_indices(encode_image(TWO_CLASS > 0), encoding_0_1), TWO_CLASS)
    content = encode_mask(TWO_CLASS, (0, 65535), dtype=np.uint16)
    encoding_16_bit = infer_from_files([content])
    assert (encoding_16_bit.kind, encoding_16_bit.values) == ("binary", (0, 65535))
    assert np.array_equal(read_indices(content, encoding_16_bit), TWO_CLASS)


def test_infer_encoding_ignores_255_after_small_indices():
    files = [
        *[encode_mask(THREE_CLASS, (0, 1, 255))] * 5,
        encode_mask(THREE_CLASS, (0, 1, 2)),
        encode_mask(TWO_CLASS, (0, 255)),
    ]
    encoding = infer_from_files(files)
    assert (encoding.classes, encoding.ignore) == (("0", "1", "2"), 255)
    assert np.array_equal(read_indices(files[0], encoding), np.choose(THREE_CLASS, [0, 1, -1]))
    assert np.array_equal(read_indices(files[-1], encoding), np.choose(TWO_CLASS, [0, -1]))


def test_infer_encoding_distinguishes_thin_classes_from_gray_edges():
    pixels = TWO_CLASS * 255
    pixels[50] = 128
    for content in (encode_image(pixels), encode_gray_ring_mask()):
        assert infer_from_files([content]).values == (0, 128, 255)


def test_infer_encoding_indexes_classes_across_files():
    files = [
        encode_mask(TWO_CLASS, (BLACK, RED)),
        encode_mask(TWO_CLASS, (BLACK, WHITE)),
        encode_palette_mask(TWO_CLASS, (BLACK, GREEN)),
    ]
    encoding = infer_from_files(files)
    assert encoding.classes == ("#000000", "#00a000", "#c80000", "#ffffff")
    assert [read_indices(content, encoding).max() for content in files] == [2, 3, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([encode_image(NOISE[..., 0])], "too many gray levels"),
        ([encode_image((COLUMNS * 3).astype(np.uint8))], "too many gray levels"),
        ([encode_image(NOISE)], "too many colors"),
        (
            [encode_mask(TWO_CLASS, (0, level), dtype=np.uint16) for level in range(1, 300)],
            "300 values. If each is a class",
        ),
        ([encode_mask(THREE_CLASS, (0, 128, 255), "JPEG")], "Lossy compression"),
        ([encode_mask(THREE_CLASS, (BLACK, GREEN, RED), "JPEG")], "Lossy compression"),
        ([encode_mask(THREE_CLASS, (0, 1, 2), "JPEG")], "single class.*JPEG"),
        ([encode_image(EMPTY)] * 3, "single class"),
        ([], "No mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_infer_encoding_rejects_masks_without_classes(files, message):
    with pytest.raises(DataRejectedError, match=message):
        infer_from_files(files)


def test_infer_encoding_rejects_interpolated_indices():
    blurred = Image.fromarray(np.uint8([0, 1, 255])[THREE_CLASS]).resize((160, 120), Image.BICUBIC)
    with pytest.raises(DataRejectedError, match="resize with nearest"):
        infer_from_files(
            [encode_image(blurred.filter(ImageFilter.GaussianBlur(3)))],
            image=make_blank_image(120, 160),
        )


@pytest.mark.parametrize("values", [(0, 255), (0, 1)])
@pytest.mark.parametrize(
    "outlier",
    [
        encode_image(NOISE),
        encode_image(NOISE[..., 0]),
        encode_mask(TWO_CLASS, (BLACK, RED)),
        encode_image(NOISE, "JPEG"),
    ],
    ids=["RGB noise", "gray noise", "red", "JPEG"],
)
def test_infer_encoding_is_unaffected_by_one_outlier_mask(values, outlier):
    files = [encode_mask(TWO_CLASS, values)] * 4
    encoding = infer_from_files([outlier, *files])
    assert encoding == infer_from_files(files)
    with pytest.raises(InvalidMaskError):
        count_class_pixels(inspect_mask(outlier, IMAGE, LIMITS, 256), encoding)
    with pytest.raises(InvalidMaskError):
        read_indices(outlier, encoding)


def test_infer_encoding_takes_names_and_order_from_mask_values():
    content = encode_mask(THREE_CLASS, (2, 1, 3))
    encoding = infer_from_files([content], {"pet": 1, "background": 2, "ignore": 3})
    assert (encoding.classes, encoding.values, encoding.ignore) == (
        ("pet", "background"),
        (1, 2),
        3,
    )
    assert np.array_equal(read_indices(content, encoding), np.choose(THREE_CLASS, [1, 0, -1]))


def test_infer_encoding_ignores_255_unless_configured():
    content = encode_mask(THREE_CLASS, (0, 1, 255))
    assert infer_from_files([content], (0, 1)).ignore == 255
    assert np.array_equal(
        read_indices(content, infer_from_files([content], (0, 1, 255))), THREE_CLASS
    )


@pytest.mark.parametrize(
    ("file_values", "mask_values", "values"),
    [
        ((1, 2, 3), None, (1, 2, 3)),
        ((0, 2, 255), None, (0, 1, 2)),
        ((1, 2, 3), (3, 1, 2), (3, 1, 2)),
    ],
)
def test_infer_encoding_takes_names_from_data_classes(file_values, mask_values, values):
    encoding = infer_from_files(
        [encode_mask(THREE_CLASS, file_values)], mask_values, ("a", "b", "c")
    )
    assert (encoding.classes, encoding.values) == (("a", "b", "c"), values)


def test_infer_encoding_accepts_300_named_classes():
    indices = (ROWS // 4 * 20 + COLUMNS // 4).astype(np.uint16)
    encoding = infer_from_files(
        [encode_image(indices)], None, [f"class {index}" for index in range(300)]
    )
    assert np.array_equal(read_indices(encode_image(indices), encoding), indices)


@pytest.mark.parametrize(
    ("mask_values", "classes", "message"),
    [
        ({"a": 0, "b": 0}, None, "0 twice"),
        ({"a": 0, "b": 1, "ignore": 1}, None, "1 twice"),
        ({"a": 0, "ignore": 1}, None, "two or more classes"),
        ({"a": 0, "b": RED}, None, "mixes numbers and colors"),
        ((0, -1), None, "outside 0 to 65535"),
        ((BLACK, (0, 0, 256)), None, "outside 0 to 255"),
        (None, ("a", "b"), r"2 classes, but the masks have 3 values \(0, 1, 2\)"),
        (None, ("a", "b", "a"), "a unique name"),
    ],
)
def test_infer_encoding_rejects_invalid_config(mask_values, classes, message):
    with pytest.raises(DataRejectedError, match=message):
        infer_from_files([encode_image(THREE_CLASS)], mask_values, classes)


@pytest.mark.parametrize(
    ("masks", "size", "resize", "values"),
    [
        ("pets/annotations/trimaps", (160, 160), 96, (1, 2, 3)),
        ("cracks/masks", (320, 480), 256, (0, 255)),
    ],
)
def test_infer_encoding_needs_no_config_for_public_masks(shared_data, masks, size, resize, values):
    image, paths = make_blank_image(*size), sorted((shared_data / masks).glob("*.png"))[:200]
    statistics = [inspect_mask(path.read_bytes(), image, LIMITS, resize) for path in paths]
    encoding = infer_encoding(statistics, None, None)
    assert (encoding.values, find_erased_classes(statistics, encoding)) == (values, ())


def test_infer_encoding_stays_binary_with_one_outlier_pixel():
    outlier = TWO_CLASS * np.uint8(255)
    outlier[0, 0] = 1
    assert (
        infer_from_files([encode_mask(TWO_CLASS, (0, 255))] * 39 + [encode_image(outlier)])
        == BINARY
    )
