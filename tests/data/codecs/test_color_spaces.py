import io

import numpy as np
import pytest
from color_files import P3_PROFILE, convert_with_littlecms, draw_blocks
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import encode_image, encode_raw_png, make_png_chunk
from PIL import Image

from pixelrail.data.codecs import registry
from pixelrail.data.images.decoding import decode_pixels
from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec
from pixelrail.serving.in_memory_images import convert_image

SPEC = PreprocessingSpec(**FULL_COLOR_MANAGEMENT)
RGB = draw_blocks()
P3_CHROMATICITIES = 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000


def encode_png(pixels, *chunks):
    return encode_raw_png(pixels, pixels.shape[1], 8, 2, *(make_png_chunk(*c) for c in chunks))


def make_chrm(values):
    return b"cHRM", np.array(values, ">u4").tobytes()


def encode_p3_file(kind):
    if kind in ("cICP", "cHRM"):
        codes = b"cICP", bytes([12, 13, 0, 1])
        return encode_png(RGB, codes if kind == "cICP" else make_chrm(P3_CHROMATICITIES))
    content = encode_image(RGB, kind)
    offset = content.index(b"colrnclx") + 8
    return content[:offset] + bytes([0, 12, 0, 13]) + content[offset + 4 :]


def decode_file(content, spec=SPEC):
    image = validate_image(content, Limits())
    assert validate_image(image.content, Limits()).content == image.content
    return decode_pixels(image.content, spec).rgb.astype(int)


@pytest.mark.parametrize("kind", ["cICP", "cHRM", "AVIF", "HEIF"])
def test_decode_pixels_converts_display_p3_like_its_profile(kind):
    content = encode_p3_file(kind)
    stored = np.asarray(registry.load_image(content, Limits()))
    expected = convert_with_littlecms(stored, P3_PROFILE)
    assert np.abs(expected - stored).mean() > 5
    assert np.abs(decode_file(content) - expected).max() <= 2
    assert np.array_equal(decode_file(content, PreprocessingSpec(color_managed=True)), stored)


@pytest.mark.parametrize(
    ("kind", "is_loaded"), [("cICP", False), ("cHRM", True), ("AVIF", False), ("HEIF", True)]
)
def test_convert_image_keeps_color_space(kind, is_loaded):
    content = encode_p3_file(kind)
    image = registry.load_image(content, Limits()) if is_loaded else Image.open(io.BytesIO(content))
    assert np.array_equal(decode_file(convert_image(image, SPEC)), decode_file(content))


def test_decode_pixels_tone_maps_pq():
    # In PQ, level 94 is 23 nits, which is 94 in sRGB too at a white of 203. Level 192 is 1,000.
    levels = np.broadcast_to(np.uint8([0, 94, 192])[None, :, None], (1, 3, 3)).copy()
    gamma = b"gAMA", (15_000).to_bytes(4)
    pixels = decode_file(encode_png(levels, (b"cICP", bytes([9, 16, 0, 1])), gamma))
    assert list(pixels[0, :, 1]) == pytest.approx([0, 94, 255], abs=2)


def test_validate_image_keeps_id_of_untagged_file():
    tagged, plain = (
        validate_image(each, Limits()) for each in (encode_p3_file("cICP"), encode_png(RGB))
    )
    assert tagged.id == plain.id == plain.digest != tagged.digest


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.integers(0, 80_000) | st.integers(0, 2**32 - 1), min_size=8, max_size=8))
def test_decode_pixels_keeps_gray_for_any_chromaticities(values):
    gray = np.full((2, 2, 3), 128, np.uint8)
    assert np.abs(decode_file(encode_png(gray, make_chrm(values))) - gray).max() <= 1
