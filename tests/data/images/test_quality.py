import subprocess
import sys

import numpy as np
import pytest
from image_files import (
    INVERSE_ORIENTATIONS,
    draw_scene,
    encode_image,
    encode_raw_png,
    encode_raw_tiff,
    make_exif,
    make_png_chunk,
)
from PIL import Image, ImageFilter
from pillow_reference import compute_mean_difference, decode_with_pillow

from pixelrail.data.images.quality import (
    QUALITY_MESSAGES,
    THUMBNAIL_SIZE,
    find_quality_issues,
    measure_quality,
    rescale_metrics,
)
from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError

LIMITS = Limits()


def draw_tiles(height=384, width=512):
    colors = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    return np.asarray(Image.fromarray(colors).resize((width, height), Image.Resampling.NEAREST))


def find_issues(content):
    image = validate_image(content, LIMITS)
    metrics = rescale_metrics(measure_quality(image), value_range=(0, 65535))
    return find_quality_issues(image.height, image.width, metrics)


def compute_thumbnail(content):
    return np.asarray(
        decode_with_pillow(measure_quality(validate_image(content, LIMITS)).thumbnail)
    )


TWELVE_BITS = draw_tiles().astype(np.uint16) * 16
BLURRED = Image.fromarray(draw_tiles()).filter(ImageFilter.GaussianBlur(6))
CASES = {
    "ordinary": (encode_image(draw_tiles(), "JPEG"), ()),
    "sharp object on white": (
        encode_image(np.pad(draw_tiles(99, 99)[..., 0], 99, constant_values=255)),
        (),
    ),
    "16 bits, all used": (encode_image(TWELVE_BITS[..., 0] * 16), ()),
    "out of focus": (encode_image(BLURRED, "JPEG"), ("blurry",)),
    "out of focus and large": (encode_image(BLURRED.resize((2048, 1536)), "JPEG"), ("blurry",)),
    "underexposed": (encode_image(draw_tiles() // 8, "JPEG"), ("dark",)),
    "overexposed": (encode_image(255 - draw_tiles() // 8, "JPEG"), ("bright",)),
    "lens cap": (encode_image(draw_tiles() // 100, "JPEG"), ("blank",)),
    "fully transparent": (
        encode_image(np.dstack([draw_tiles(), np.zeros((384, 512), np.uint8)])),
        ("blank",),
    ),
    "icon": (encode_image(draw_tiles(20, 24)), ("tiny",)),
    "1x1": (encode_image(draw_tiles(1, 1)), ("blank", "tiny")),
    "panorama": (encode_image(draw_tiles(200, 1000), "JPEG"), ("odd_shape",)),
    "10,000x20": (encode_image(draw_tiles(20, 10_000), "JPEG"), ("tiny", "odd_shape")),
    "12 bits in a gray PNG": (encode_image(TWELVE_BITS[..., 0]), ("narrow_range",)),
    "12 bits in an RGB PNG": (
        encode_raw_png(TWELVE_BITS.astype(">u2"), 512, 16, 2),
        ("narrow_range",),
    ),
    "12 bits in a gray TIFF": (encode_raw_tiff(TWELVE_BITS[..., 0]), ("narrow_range",)),
    "8 bits in an RGB TIFF": (encode_raw_tiff(TWELVE_BITS // 16), ("narrow_range",)),
    "a thermal band": (encode_image(TWELVE_BITS[..., 0] // 8 + 30_000), ("narrow_range",)),
    "faint floats": (
        encode_image(np.float32(draw_tiles()[..., 0] / 9000), "TIFF"),
        ("narrow_range",),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_find_quality_issues_gives_same_result_after_revalidation(name):
    content, expected = CASES[name]
    assert find_issues(content) == find_issues(validate_image(content, LIMITS).content) == expected
    assert QUALITY_MESSAGES.keys() >= set(expected)


def test_measure_quality_brightness_is_mean_gray_level():
    halves = np.repeat(np.uint8([[51, 153]]), 200, axis=1).repeat(300, axis=0)
    metrics = measure_quality(validate_image(encode_image(halves), LIMITS))
    assert (metrics.brightness, metrics.contrast) == pytest.approx((0.4, 0.4), abs=0.005)


def test_measure_quality_thumbnail_ignores_size_format_and_orientation():
    original = compute_thumbnail(encode_image(draw_tiles()))
    assert original.shape == (THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)
    stored = INVERSE_ORIENTATIONS[6](draw_tiles(1536, 2048))
    rotated = compute_thumbnail(encode_image(stored, "JPEG", exif=make_exif(6)))
    assert compute_mean_difference(rotated, original) < 4
    flipped = compute_thumbnail(encode_image(np.fliplr(draw_tiles())))
    assert compute_mean_difference(flipped, original) > 20


def test_measure_quality_rejects_corrupt_pixel_data():
    content = encode_image(draw_scene())
    start = content.index(b"IDAT") + 4
    image = validate_image(
        content[:33] + make_png_chunk(b"IDAT", content[start : start + 40]) + content[-12:], LIMITS
    )
    with pytest.raises(InvalidImageError, match="PNG file is corrupt"):
        measure_quality(image)


def test_measure_quality_avoids_full_resolution_jpeg_decode():
    script = """
import pathlib, re, sys
from pixelrail.data.images.validation import Limits, validate_image
from pixelrail.data.images.quality import measure_quality
def get_peak_kb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
image = validate_image(sys.stdin.buffer.read(), Limits())
before = get_peak_kb()
measure_quality(image)
print(get_peak_kb() - before)
"""
    content = encode_image(Image.new("L", (8000, 5000)), "JPEG")
    peak_kb = subprocess.check_output([sys.executable, "-c", script], input=content)
    assert int(peak_kb) < 20_000


@pytest.mark.parametrize("pattern", ["trash/*/*.jpg", "pets/images/*.jpg"])
def test_find_quality_issues_flags_under_1_percent_of_real_images(shared_data, pattern):
    paths = sorted(shared_data.glob(pattern))[::5]
    assert sum(bool(find_issues(path.read_bytes())) for path in paths) < 0.01 * len(paths)
