import io
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import INVERSE_ORIENTATIONS, encode_image
from mask_samples import (
    BINARY_MASKS,
    BLACK,
    COLUMNS,
    EMPTY,
    GREEN,
    IMAGE,
    LIMITS,
    NOISE,
    RED,
    ROWS,
    THREE_CLASS,
    TWO_CLASS,
    WHITE,
    encode_gray_ring_mask,
    encode_mask,
    encode_palette_mask,
    make_blank_image,
    read_indices,
)
from PIL import Image, ImageFilter

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import RejectedRow
from pixelrail.data.masks.audit import resolve_encoding
from pixelrail.data.masks.class_files import merge_class_masks
from pixelrail.data.masks.class_indices import inspect_mask
from pixelrail.data.masks.stripping import strip_mask
from pixelrail.schema.config.sections import DataConfig, Limits
from pixelrail.schema.errors import DataRejectedError, InvalidMaskError

BINARY_FILE = encode_mask(TWO_CLASS, (0, 255))
LAYERS = np.stack([THREE_CLASS == 1, THREE_CLASS == 2]).astype(np.uint8) * 255


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def decode_dataset(files, images=None, **settings):
    """Return the encoding and each file's class indices, as the audit and ingestion give them."""
    findings, rows = FindingCollector(), []
    for index, (content, image) in enumerate(
        zip(files, images or [IMAGE] * len(files), strict=True)
    ):
        try:
            stripped = strip_mask(content, image, LIMITS)
            summary = inspect_mask(stripped, image, LIMITS, 256)
        except InvalidMaskError as error:
            row = RejectedRow(f"{index}.png", None, error.kind, str(error))
            findings.add_grouped_finding(row.kind, row.cause, row)
            continue
        rows.append(
            SimpleNamespace(
                name=f"{index}.png", line=None, summary=summary, content=stripped, image=image
            )
        )
    encoding = resolve_encoding(
        dict(enumerate(rows)), DataConfig(path="data", **settings), findings
    )
    return encoding, [read_indices(row.content, encoding, row.image) for row in rows]


def paint_soft_mask(value, region, image_format="PNG"):
    pixels = np.array(Image.fromarray(TWO_CLASS * 255).filter(ImageFilter.GaussianBlur(1)))
    pixels[region] = value
    return encode_image(pixels, image_format)


THREE_CLASS_FILES = {
    "opacity per color": encode_mask(THREE_CLASS, [(*BLACK, 0), (*GREEN, 255), (*RED, 20)]),
    "indices in alpha": encode_mask(THREE_CLASS, [(*BLACK, alpha) for alpha in (0, 1, 2)]),
    "levels in alpha": encode_mask(THREE_CLASS, [(255, 0), (255, 100), (255, 255)]),
    "gray with opacity": encode_mask(THREE_CLASS, [(0, 0), (1, 255), (2, 100)]),
    "16-bit RGB": imagecodecs.png_encode(np.dstack([THREE_CLASS] * 3).astype(np.uint16)),
    "16-bit gray and alpha": imagecodecs.png_encode(
        np.uint16([(0, 65535), (300, 65535), (301, 65535)])[THREE_CLASS]
    ),
    "pages": encode_tiff(LAYERS, photometric="minisblack"),
    "boolean pages": encode_tiff(LAYERS > 0),
    "bands": encode_tiff(np.dstack(LAYERS), photometric="minisblack", planarconfig="contig"),
    "int64": encode_tiff(THREE_CLASS.astype(np.int64)),
    "big-endian float64": encode_tiff(THREE_CLASS.astype(float), byteorder=">"),
    "WhiteIsZero": encode_tiff(THREE_CLASS, photometric="miniswhite"),
    "palette TIFF": encode_palette_mask(THREE_CLASS, (WHITE, RED, BLACK), "TIFF"),
    "rotated TIFF": encode_tiff(INVERSE_ORIENTATIONS[6](THREE_CLASS), extratags=[(274, "H", 1, 6)]),
    "class files": merge_class_masks([encode_image(layer) for layer in LAYERS], LIMITS),
}


@pytest.mark.parametrize("variant", THREE_CLASS_FILES)
def test_resolve_encoding_keeps_every_class(variant):
    _, (indices,) = decode_dataset([THREE_CLASS_FILES[variant]])
    assert np.array_equal(indices, THREE_CLASS)


@pytest.mark.parametrize("variant", BINARY_MASKS)
def test_resolve_encoding_accepts_edge_blending_and_compression_noise(variant):
    assert decode_dataset([BINARY_MASKS[variant]])[0].values == (0, 255)


@pytest.mark.parametrize(("value", "width"), [(128, 1), (70, 3), (2, 1)])
def test_resolve_encoding_rejects_class_of_few_pixels_in_soft_mask(value, width):
    pixels = np.pad(Image.fromarray(TWO_CLASS * 255).filter(ImageFilter.GaussianBlur(1)), (0, 40))
    pixels[-5, -5 : width - 5] = value
    files, images = [encode_image(pixels)] * 3, [make_blank_image(*pixels.shape)] * 3
    with pytest.raises(DataRejectedError, match=f"regions of {value}, .*mask_threshold"):
        decode_dataset(files, images)
    assert decode_dataset(files, images, mask_threshold=128)[0].values == (0, 255)


def test_resolve_encoding_accepts_antialiased_objects_of_under_a_pixel():
    files = [paint_soft_mask(value, (0, 0)) for value in (40, 77, 77, 150, 201)]
    assert decode_dataset(files)[0].values == (0, 255)


def test_resolve_encoding_accepts_soft_object_of_few_pixels():
    pixels = EMPTY.copy()
    pixels[9:12, 9:12] = [(2, 20, 3), (41, 255, 252), (0, 43, 0)]
    _, indices = decode_dataset([BINARY_FILE, encode_image(pixels)])
    assert indices[1].sum() == 2


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "BMP", "TIFF"])
@pytest.mark.parametrize("seed", range(3))
def test_resolve_encoding_identifies_per_file_palettes_by_color(image_format, seed):
    generator, colors = np.random.default_rng(seed), np.array([BLACK, GREEN, RED, WHITE])
    subsets = [generator.permutation(4)[:3] for _ in range(8)]
    files = [encode_palette_mask(THREE_CLASS, colors[each], image_format) for each in subsets]
    _, indices = decode_dataset(files)
    assert np.array_equal(indices, [each[THREE_CLASS] for each in subsets])


def test_resolve_encoding_reads_boolean_true_as_foreground():
    assert np.array_equal(decode_dataset([encode_tiff(TWO_CLASS > 0)])[1], [TWO_CLASS])


@pytest.mark.parametrize("counts", [(1, 20), (10, 10), (20, 1)])
def test_resolve_encoding_merges_1_and_255_of_separate_masks(counts):
    files = [BINARY_FILE] * counts[0] + [encode_image(TWO_CLASS)] * counts[1]
    encoding, indices = decode_dataset(files, class_map={"foreground": "crack"})
    assert encoding.classes == ("background", "crack")
    assert np.array_equal(indices, [TWO_CLASS] * len(files))


@pytest.mark.parametrize("class_count", [41, 150])
def test_resolve_encoding_infers_many_classes_and_ignores_255(class_count):
    expected = (ROWS // 4 * 20 + COLUMNS // 4) % class_count
    expected[-2:] = -1
    encoding, indices = decode_dataset([encode_image(expected.astype(np.uint8))])
    assert (len(encoding.classes), encoding.ignore) == (class_count, 255)
    assert np.array_equal(indices, [expected])


def test_resolve_encoding_keeps_class_of_one_pixel():
    rare = TWO_CLASS.copy()
    rare[0, 0] = 2
    _, indices = decode_dataset([encode_image(rare), *[encode_image(TWO_CLASS)] * 40])
    assert np.array_equal(indices[0], rare)


AMBIGUOUS_MASKS = {
    "rare value": (encode_mask(THREE_CLASS, (0, 255, 7)), "contains 7.*data.mask_values"),
    "rare color": (encode_mask(TWO_CLASS, (BLACK, RED)), "contains #000000, #c80000"),
    "small class": (paint_soft_mask(128, np.s_[55:57, 70:72]), "regions of 128"),
    "class in an object": (paint_soft_mask(90, np.s_[24:27, 26:29]), "regions of 90"),
    "dark class": (paint_soft_mask(1, np.s_[54:58, 72:76]), "regions of 1,"),
    "dark JPEG class": (encode_mask(THREE_CLASS, (0, 255, 40), "JPEG"), "regions of 40"),
    "JPEG of 0 and 1": (encode_mask(TWO_CLASS, (0, 1), "JPEG", quality=95), "regions of 1"),
    "gray JPEG class": (encode_mask(THREE_CLASS, (0, 128, 255), "JPEG"), "Lossy compression"),
    "overlap": (encode_tiff(LAYERS[[0, 0]], photometric="minisblack"), "pages 1 and 2 overlap"),
    "stack": (encode_tiff(np.stack([THREE_CLASS] * 2)), "page 1 is not binary"),
    "fraction": (encode_tiff(TWO_CLASS * 0.5), "contains 0.5"),
    "negative": (encode_tiff(THREE_CLASS.astype(np.int8) - 1), "contains -1"),
    "two opacities": (
        encode_mask(THREE_CLASS, [(*BLACK, 0), (*RED, 255), (*RED, 100)]),
        "#c8000064 and #c80000ff",
    ),
    "opaque black": (
        encode_mask(THREE_CLASS, [(*BLACK, 0), (*RED, 255), (*BLACK, 255)]),
        "#00000000 and #000000ff",
    ),
    "frames": (
        encode_image(LAYERS[0], save_all=True, append_images=[Image.fromarray(LAYERS[1])]),
        "several frames",
    ),
}


@pytest.mark.parametrize("variant", AMBIGUOUS_MASKS)
def test_resolve_encoding_rejects_dataset_with_one_ambiguous_mask(variant):
    content, message = AMBIGUOUS_MASKS[variant]
    with pytest.raises(DataRejectedError, match=f"^0.png: .*{message}"):
        decode_dataset([content, *[BINARY_FILE] * 30])


@pytest.mark.parametrize(
    ("files", "mask_values", "message"),
    [
        ([encode_image(THREE_CLASS)], (0, 1), "contains 2"),
        ([encode_image(TWO_CLASS), BINARY_FILE], (0, 255), "contains 1"),
        ([encode_gray_ring_mask()], (0, 255), "128 on their edges"),
        ([encode_image(THREE_CLASS), BINARY_FILE], None, "255 may be a class"),
        ([encode_image(TWO_CLASS * 255 + (ROWS == 55))], None, "larger than the objects"),
        ([encode_palette_mask(TWO_CLASS, (BLACK, c)) for c in (RED, GREEN)], None, "index 1 is"),
        (
            [encode_palette_mask(TWO_CLASS, c) for c in ((BLACK, RED), (RED, BLACK))],
            (0, 1),
            "indices vary",
        ),
    ],
)
def test_resolve_encoding_rejects_values_with_two_readings(files, mask_values, message):
    with pytest.raises(DataRejectedError, match=message):
        decode_dataset(files, mask_values=mask_values)


def test_resolve_encoding_leaves_file_without_classes_to_be_skipped():
    with pytest.raises(InvalidMaskError, match="distinct values"):
        decode_dataset([encode_image(NOISE), BINARY_FILE, BINARY_FILE])


def test_resolve_encoding_applies_mask_threshold():
    files = [
        encode_mask(THREE_CLASS, (0, 200, 7)),
        encode_palette_mask(1 - TWO_CLASS, (WHITE, BLACK)),
    ]
    assert np.array_equal(decode_dataset(files, mask_threshold=8)[1], [THREE_CLASS == 1, TWO_CLASS])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_resolve_encoding_requires_orientation_if_size_fits_both(orientation):
    square, images = TWO_CLASS[:, :60], [make_blank_image(60, 60, orientation)]
    stored = INVERSE_ORIENTATIONS[orientation](square)
    with pytest.raises(DataRejectedError, match=r"data\.mask_orientation"):
        decode_dataset([encode_image(stored)], images)
    for setting, mask in (("stored", stored), ("displayed", square)):
        _, indices = decode_dataset([encode_image(mask)], images, mask_orientation=setting)
        assert np.array_equal(indices, [square])


@pytest.mark.parametrize("is_stored", [False, True])
def test_resolve_encoding_infers_orientation_from_other_masks(is_stored):
    masks = [INVERSE_ORIENTATIONS[each if is_stored else 1](TWO_CLASS) for each in (3, 6)]
    images = [make_blank_image(60, 80, each) for each in (3, 6)]
    _, indices = decode_dataset([encode_image(mask, "BMP") for mask in masks], images)
    assert np.array_equal(indices, [TWO_CLASS] * 2)


def test_inspect_mask_applies_pixel_limit_to_tiff():
    with pytest.raises(InvalidMaskError, match=r"limits\.megapixels"):
        inspect_mask(encode_tiff(TWO_CLASS), IMAGE, Limits(megapixels=0.004), 256)
