"""Mask files in every supported encoding, shared by the tests of data/masks."""

import io

import numpy as np
from image_files import INVERSE_ORIENTATIONS, encode_image, make_exif
from PIL import Image, ImageFilter

from pixelrail.data.images.validation import validate_image
from pixelrail.data.masks.class_indices import (
    inspect_mask,
    read_mask,
)
from pixelrail.data.masks.encoding import infer_encoding
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.records.dataset import MaskEncoding

LIMITS = Limits()
BLACK, RED, GREEN, WHITE = (0, 0, 0), (200, 0, 0), (0, 160, 0), (255, 255, 255)
BINARY = MaskEncoding(kind="binary", classes=("background", "foreground"), values=(0, 255))


def make_blank_image(height, width, orientation=1):
    stored = INVERSE_ORIENTATIONS[orientation](np.zeros((height, width), np.uint8))
    return validate_image(encode_image(stored, exif=make_exif(orientation)), LIMITS)


IMAGE = make_blank_image(60, 80)
ROWS, COLUMNS = np.mgrid[:60, :80]
TWO_CLASS = (np.hypot(ROWS - 25, COLUMNS - 27) < 17).astype(np.uint8)  # a disk
THREE_CLASS = np.where((ROWS > 35) & (COLUMNS > 50), np.uint8(2), TWO_CLASS)  # plus a corner
EMPTY = np.zeros_like(TWO_CLASS)
NOISE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


def encode_mask(classes, values, image_format="PNG", dtype=np.uint8, **options):
    return encode_image(np.array(values, dtype)[classes], image_format, **options)


def encode_palette_mask(indices, colors, image_format="PNG"):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colors).tolist())
    return encode_image(image, image_format)


def infer_from_files(files, mask_values=None, classes=None, image=IMAGE):
    statistics = [inspect_mask(content, image, LIMITS, 256) for content in files]
    return infer_encoding(statistics, mask_values, classes)


def read_indices(content, encoding, image=IMAGE):
    return read_mask(content, image, encoding, LIMITS)


LOSSLESS_MASKS = {
    "gray": (encode_mask(THREE_CLASS, (0, 1, 2)), "index", (0, 1, 2)),
    "trimap": (encode_mask(THREE_CLASS, (1, 2, 3)), "index", (1, 2, 3)),
    "white as a class": (encode_mask(THREE_CLASS, (0, 128, 255)), "index", (0, 128, 255)),
    "16-bit": (encode_mask(THREE_CLASS, (0, 300, 4000), dtype=np.uint16), "index", (0, 300, 4000)),
    "16-bit, small": (encode_mask(THREE_CLASS, (0, 1, 2), dtype=np.uint16), "index", (0, 1, 2)),
    "32-bit TIFF": (encode_mask(THREE_CLASS, (0, 1, 2), "TIFF", np.int32), "index", (0, 1, 2)),
    "float TIFF": (encode_mask(THREE_CLASS, (0, 1, 2), "TIFF", np.float32), "index", (0, 1, 2)),
    "palette": (encode_palette_mask(THREE_CLASS, (WHITE, RED, BLACK)), "index", (0, 1, 2)),
    "palette, all black": (encode_palette_mask(THREE_CLASS, [BLACK] * 3), "index", (0, 1, 2)),
    "palette BMP": (
        encode_palette_mask(THREE_CLASS, (WHITE, RED, BLACK), "BMP"),
        "index",
        (0, 1, 2),
    ),
    "gray as RGB": (encode_mask(THREE_CLASS, [[0] * 3, [1] * 3, [2] * 3]), "index", (0, 1, 2)),
    "gray with constant alpha": (
        encode_mask(THREE_CLASS, [[0, 255], [1, 255], [2, 255]]),
        "index",
        (0, 1, 2),
    ),
    "colors": (encode_mask(THREE_CLASS, (BLACK, GREEN, RED)), "colour", (BLACK, GREEN, RED)),
    "colors, lossless WebP": (
        encode_mask(THREE_CLASS, (BLACK, GREEN, RED), "WEBP", lossless=True),
        "colour",
        (BLACK, GREEN, RED),
    ),
    "colors on a transparent layer": (
        encode_mask(THREE_CLASS, [(*WHITE, 0), (*GREEN, 255), (*RED, 255)]),
        "colour",
        (BLACK, GREEN, RED),
    ),
}


def encode_blurred_mask(radius):
    return encode_image(Image.fromarray(TWO_CLASS * 255).filter(ImageFilter.GaussianBlur(radius)))


def encode_gray_ring_mask():
    inner = np.asarray(Image.fromarray(TWO_CLASS).filter(ImageFilter.MinFilter(3)))
    return encode_mask(TWO_CLASS + inner, (0, 128, 255))


def encode_jpeg_as_png():
    return encode_image(
        Image.open(io.BytesIO(encode_mask(TWO_CLASS, (0, 255), "JPEG", quality=95)))
    )


BINARY_MASKS = {
    "gray": encode_mask(TWO_CLASS, (0, 255)),
    "1-bit": encode_image(TWO_CLASS > 0),
    "1-bit TIFF": encode_image(TWO_CLASS > 0, "TIFF", compression="group4"),
    "GIF": encode_mask(TWO_CLASS, (0, 255), "GIF"),
    "as RGB": encode_mask(TWO_CLASS, (BLACK, WHITE)),
    "antialiased": encode_blurred_mask(0.6),
    "feathered": encode_blurred_mask(3),
    "JPEG": encode_mask(TWO_CLASS, (0, 255), "JPEG"),
    "JPEG, low quality RGB": encode_mask(TWO_CLASS, (BLACK, WHITE), "JPEG", quality=20),
    "JPEG, saved again as PNG": encode_jpeg_as_png(),
    "lossy WebP": encode_mask(TWO_CLASS, (BLACK, WHITE), "WEBP"),
    "white on a transparent layer": encode_mask(TWO_CLASS, [(*WHITE, 0), (*WHITE, 255)]),
    "in the alpha alone": encode_mask(TWO_CLASS, [(*BLACK, 0), (*BLACK, 255)]),
    "with all-zero alpha": encode_mask(TWO_CLASS, [(*BLACK, 0), (*WHITE, 0)]),
}
