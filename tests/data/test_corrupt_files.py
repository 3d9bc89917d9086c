"""Fuzz tests: truncated or corrupted files are rejected or decoded, with no other exception."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import build_format_samples, corrupt_bytes, draw_scene, encode_image, make_exif
from PIL import Image

from pixelrail.data.codecs.exif import read_orientation
from pixelrail.data.images.quality import measure_quality
from pixelrail.data.images.validation import validate_image
from pixelrail.data.images.visualization import decode_oriented
from pixelrail.data.masks.class_indices import inspect_mask, read_mask
from pixelrail.data.masks.encoding import infer_encoding
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import DataRejectedError, InvalidImageError, InvalidMaskError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on corrupt tags

LIMITS = Limits(megapixels=1)
IMAGE = validate_image(encode_image(draw_scene()), LIMITS)
IMAGE_FILES = {
    name: content for name, (content, _) in build_format_samples().items() if len(content) < 50_000
}
IMAGE_FILES |= {
    image_format: encode_image(draw_scene(), image_format, exif=make_exif(6))
    for image_format in ("JPEG", "PNG", "WEBP")
}

fuzz_settings = settings(max_examples=600, derandomize=True, database=None, deadline=None)


def build_mask_files():
    classes = (draw_scene()[..., 0] // 90).astype(np.uint8)
    indexed = Image.fromarray(classes)
    indexed.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    images = [classes, indexed, indexed.convert("RGBA"), classes > 0, classes.astype(np.uint16)]
    return [
        *(
            encode_image(image, image_format)
            for image in images
            for image_format in ("PNG", "TIFF")
        ),
        *(
            encode_image(image, image_format)
            for image in images[:3]
            for image_format in ("BMP", "GIF")
        ),
        *(
            encode_image((classes > 0) * np.uint8(255), image_format)
            for image_format in ("JPEG", "WEBP")
        ),
        encode_image(classes.astype(np.float32), "TIFF"),
    ]


MASK_FILES = build_mask_files()


def corrupt_files(files):
    return st.builds(corrupt_bytes, st.sampled_from(files), st.randoms(use_true_random=True))


@fuzz_settings
@given(corrupt_files(list(IMAGE_FILES.values())))
def test_validate_image_rejects_or_decodes_corrupt_file(content):
    try:
        image = validate_image(content, LIMITS)
    except InvalidImageError:
        return
    assert validate_image(image.content, LIMITS).content == image.content
    with contextlib.suppress(InvalidImageError):
        assert 0 <= measure_quality(image).brightness <= 1
        assert decode_oriented(image.content).size == (image.width, image.height)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_validate_image_rejects_truncation_at_every_byte(image_format):
    content = IMAGE_FILES[image_format]
    for end in range(len(content) - 2 * (image_format == "JPEG")):  # its EOI marker is optional
        with pytest.raises(InvalidImageError):
            validate_image(content[:end], LIMITS)


@fuzz_settings
@given(
    corrupt_files([make_exif(6)])
    | st.binary(max_size=60).map(lambda tail: b"II*\0\x08\0\0\0" + tail)
)
def test_read_orientation_returns_valid_value_for_corrupt_block(block):
    assert 1 <= read_orientation(block) <= 8


@fuzz_settings
@given(corrupt_files(MASK_FILES))
def test_read_mask_rejects_or_decodes_corrupt_file(content):
    try:
        statistics = inspect_mask(content, IMAGE, LIMITS, 32)
    except InvalidMaskError:
        return
    with contextlib.suppress(DataRejectedError):
        encoding = infer_encoding([statistics], None, None)
        classes = read_mask(content, IMAGE, encoding, LIMITS)
        assert classes.shape == (48, 64)
        assert -1 <= classes.min() <= classes.max() < len(encoding.classes)
