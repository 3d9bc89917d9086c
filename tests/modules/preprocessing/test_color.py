"""Given an original file, the graph computes the pixels of training or fails with the cause."""

import functools
import zlib

import numpy as np
import pytest
import tensorflow as tf
from color_files import (
    CMYK_PROFILE,
    GRAY_PROFILE,
    P3_PROFILE,
    RGB_PROFILES,
    SRGB_PROFILE,
    draw_blocks,
    encode_tiff,
    encode_xmp,
)
from image_files import encode_image, encode_raw_png, make_exif, make_jpeg_segment, make_png_chunk
from PIL import Image

from pixelrail.data.images.decoding import prepare_for_graph
from pixelrail.data.images.validation import validate_image
from pixelrail.modules.preprocessing.graph import preprocess_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.records.preprocessing import PreprocessingSpec

RGB = draw_blocks()
DEEP = RGB.astype(np.uint16) * 257
SPEC = PreprocessingSpec(resize=32, color_managed=True, applies_primaries=True)
RANGE_SPEC = SPEC.model_copy(update={"value_range": (29_000, 29_300)})


@functools.cache
def trace_graph(spec):
    return tf.function(
        lambda content: preprocess_image(content, spec),
        input_signature=[tf.TensorSpec([], tf.string)],
        autograph=False,
    )


def compare_with_training(content, spec=SPEC):
    image = validate_image(content, Limits())
    bare, trained = map(trace_graph(spec), (content, prepare_for_graph(image.content, spec)))
    assert list(bare["size"]) == list(trained["size"]) == [image.height, image.width]
    return np.abs(bare["pixels"].numpy().astype(int) - trained["pixels"].numpy()).max()


def append_chunk(name, body):
    content = encode_image(RGB)
    return content[:-12] + make_png_chunk(name, body) + content[-12:]


LARGE = np.asarray(Image.fromarray(RGB).resize((803, 601), Image.Resampling.BILINEAR))
XMP_KEYWORD = b"XML:com.adobe.xmp\0"
LINEAR = make_png_chunk(b"gAMA", (100_000).to_bytes(4))
P3_CODES = make_png_chunk(b"cICP", bytes([12, 13, 0, 1]))
SRGB_CHRM, P3_CHRM = (
    make_png_chunk(b"cHRM", np.array([31270, 32900, *primaries, 15000, 6000], ">u4").tobytes())
    for primaries in ((64000, 33000, 30000, 60000), (68000, 32000, 26500, 69000))
)
CONVERTED_FILES = {
    f"{image_format} {name}": encode_image(RGB, image_format, icc_profile=profile)
    for image_format in ("JPEG", "PNG", "WEBP")
    for name, profile in RGB_PROFILES.items()
} | {
    "gray": encode_image(RGB[..., 0], icc_profile=GRAY_PROFILE),
    "reduced JPEG": encode_image(LARGE, "JPEG", icc_profile=P3_PROFILE, exif=make_exif(6)),
    "reduced PNG": encode_image(LARGE, icc_profile=P3_PROFILE, exif=make_exif(7)),
}
EXACT_FILES = {
    "sRGB JPEG": encode_image(RGB, "JPEG", icc_profile=SRGB_PROFILE),
    "sRGB PNG": encode_image(RGB, icc_profile=SRGB_PROFILE),
    "gamma": encode_raw_png(RGB, 64, 8, 2, LINEAR),
    "overridden gamma": encode_raw_png(RGB, 64, 8, 2, make_png_chunk(b"sRGB", b"\0"), LINEAR),
    "sRGB cHRM": encode_raw_png(RGB, 64, 8, 2, SRGB_CHRM),
    "cHRM overridden by sRGB": encode_raw_png(
        RGB, 64, 8, 2, make_png_chunk(b"sRGB", b"\0"), P3_CHRM
    ),
    "cHRM overridden by cICP": encode_raw_png(
        RGB, 64, 8, 2, make_png_chunk(b"cICP", bytes([1, 13, 0, 1])), P3_CHRM
    ),
    "16-bit": encode_raw_png(DEEP.astype(">u2"), 64, 16, 2),
    "JPEG XMP": encode_image(RGB, "JPEG", xmp=encode_xmp(6)),
    "JPEG XMP and EXIF": encode_image(RGB, "JPEG", xmp=encode_xmp(6), exif=make_exif(1)),
    "WebP XMP": encode_image(RGB, "WEBP", xmp=encode_xmp(8, is_element=True)),
    "EXIF after the tables": encode_image(RGB, "JPEG").replace(
        b"\xff\xda", make_jpeg_segment(0xE1, make_exif(6)) + b"\xff\xda"
    ),
    "late EXIF": append_chunk(b"eXIf", make_exif(6)[6:]),
    "late XMP": append_chunk(b"iTXt", XMP_KEYWORD + bytes(4) + encode_xmp(5)),
    "compressed XMP": append_chunk(
        b"iTXt", XMP_KEYWORD + b"\1\0\0\0" + zlib.compress(encode_xmp(6))
    ),
}


@pytest.mark.parametrize("name", CONVERTED_FILES)
def test_preprocess_image_applies_profile_within_two_levels(name):
    assert compare_with_training(CONVERTED_FILES[name]) <= 2


@pytest.mark.parametrize("name", EXACT_FILES)
def test_preprocess_image_matches_training_exactly(name):
    assert compare_with_training(EXACT_FILES[name]) == 0


def test_preprocess_image_applies_value_range():
    assert compare_with_training(encode_image(RGB[..., 0] + np.uint16(29_000)), RANGE_SPEC) == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="range of 29000 to 29300"):
        trace_graph(RANGE_SPEC)(encode_image(DEEP[..., 0] >> 4))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            encode_image(Image.fromarray(RGB).convert("CMYK"), "JPEG", icc_profile=CMYK_PROFILE),
            "ICC",
        ),
        (encode_image(RGB, icc_profile=P3_PROFILE[:300]), "ICC"),
        (encode_image(DEEP[..., 0] >> 4), "part of its range"),
        (encode_raw_png(DEEP.astype(">u2"), 64, 16, 2, LINEAR), "gamma"),
        (encode_tiff(DEEP), "Not a JPEG"),
        (encode_raw_png(RGB, 64, 8, 2, P3_CODES), "cICP"),
        (encode_raw_png(RGB, 64, 8, 2, P3_CHRM), "cHRM"),
    ],
    ids=["CMYK", "corrupt profile", "12 bits", "16-bit gamma", "TIFF", "cICP", "cHRM"],
)
def test_preprocess_image_fails_with_cause_and_remedy(content, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{cause}.*pixelrail serve"):
        trace_graph(SPEC)(content)


def test_preprocess_image_limits_progressive_jpeg_to_decoded_megapixels():
    graph = trace_graph(SPEC.model_copy(update={"decoded_megapixels": 0.1}))
    assert list(graph(encode_image(LARGE, "JPEG"))["size"]) == [601, 803]
    with pytest.raises(tf.errors.InvalidArgumentError, match="decoded_megapixels"):
        graph(encode_image(LARGE, "JPEG", progressive=True))
