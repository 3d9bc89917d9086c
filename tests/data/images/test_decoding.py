import hashlib
import io

import numpy as np
import pytest
import tifffile
from color_files import (
    CMYK_PROFILE,
    GRAY_PROFILE,
    OWNER,
    P3_PROFILE,
    SRGB_PROFILE,
    convert_with_littlecms,
    draw_blocks,
    encode_tiff,
    encode_xmp,
)
from image_files import (
    INVERSE_ORIENTATIONS,
    encode_image,
    encode_raw_png,
    make_exif,
    make_png_chunk,
)
from PIL import Image

from pixelrail.data.images.decoding import decode_pixels, prepare_for_graph
from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec

MANAGED, UNMANAGED = PreprocessingSpec(color_managed=True), PreprocessingSpec()
RGB = draw_blocks()
GRAY = RGB[..., :1]
DEEP = RGB.astype(np.uint16) * 257


def decode_file(content, spec=MANAGED, **fields):
    image = validate_image(content, Limits())
    assert OWNER not in image.content
    assert validate_image(image.content, Limits()).content == image.content
    return decode_pixels(image.content, spec.model_copy(update=fields)).rgb.astype(int)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_decode_pixels_applies_profile_only_if_color_managed(image_format):
    tagged = encode_image(RGB, image_format, icc_profile=P3_PROFILE)
    stored = decode_file(encode_image(RGB, image_format))
    expected = convert_with_littlecms(stored.astype(np.uint8), P3_PROFILE)
    assert np.abs(expected - stored).mean() > 5
    assert np.abs(decode_file(tagged) - expected).max() <= 1
    assert np.array_equal(decode_file(tagged, UNMANAGED), stored)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_decode_pixels_applies_cmyk_profile(image_format):
    content = encode_image(
        Image.fromarray(RGB).convert("CMYK"), image_format, icc_profile=CMYK_PROFILE
    )
    stored = Image.open(io.BytesIO(content))
    assert np.abs(decode_file(content) - convert_with_littlecms(stored, CMYK_PROFILE)).max() <= 1
    assert np.array_equal(decode_file(content, UNMANAGED), stored.convert("RGB"))


def test_decode_pixels_applies_gray_profile():
    linear = GRAY / 255
    expected = 255 * np.where(linear < 0.0031, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    content = encode_image(GRAY[..., 0], icc_profile=GRAY_PROFILE)
    assert np.abs(decode_file(content) - expected).max() <= 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_validate_image_profile_changes_digest_but_not_id(image_format):
    plain, srgb, p3, corrupt, cmyk = (
        validate_image(encode_image(RGB, image_format, icc_profile=profile), Limits())
        for profile in (None, SRGB_PROFILE, P3_PROFILE, P3_PROFILE[:200], CMYK_PROFILE)
    )
    assert {plain.id, p3.id} == {hashlib.sha256(encode_image(RGB, image_format)).hexdigest()}
    assert plain.digest == srgb.digest == corrupt.digest == cmyk.digest != p3.digest
    assert [dict(each.notes).keys() for each in (srgb, corrupt, cmyk)] == [
        set(),
        *[{"bad_profile"}] * 2,
    ]
    assert prepare_for_graph(srgb.content, MANAGED) is srgb.content


@pytest.mark.parametrize("is_element", [False, True])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_decode_pixels_applies_xmp_orientation_unless_exif_has_one(image_format, is_element):
    def encode(**options):
        xmp = encode_xmp(6, is_element)
        content = encode_image(np.rot90(RGB), image_format, xmp=xmp, **options)
        chunk = make_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp)
        return content[:-12] + chunk + content[-12:] if image_format == "PNG" else content

    stored = decode_file(encode_image(np.rot90(RGB), image_format))
    assert np.array_equal(decode_file(encode()), np.rot90(stored, -1))
    assert np.array_equal(decode_file(encode(), UNMANAGED), stored)
    assert np.array_equal(decode_file(encode(exif=make_exif(1))), stored)


@pytest.mark.parametrize(("gamma", "exponent"), [(100_000, 1 / 2.2), (45_455, 1), (0, 1)])
@pytest.mark.parametrize("samples", [RGB, DEEP.astype(">u2")], ids=["8", "16"])
def test_decode_pixels_applies_png_gamma(samples, gamma, exponent):
    chunk = make_png_chunk(b"gAMA", gamma.to_bytes(4))
    content = encode_raw_png(samples, 64, 8 * samples.itemsize, 2, chunk)
    assert np.abs(decode_file(content) - 255 * (RGB / 255) ** exponent).max() <= 1
    assert np.array_equal(decode_file(content, UNMANAGED), RGB)


PLANES = np.moveaxis(RGB, 2, 0)
TIFF_LAYOUTS = {
    "planar": encode_tiff(np.moveaxis(DEEP, 2, 0), photometric="rgb", planarconfig="separate"),
    "tiled LZW": encode_tiff(DEEP, tile=(16, 16), compression="lzw", predictor=True),
    "big-endian float": encode_tiff(
        np.float32(RGB / 255), photometric="rgb", byteorder=">", compression="zlib"
    ),
    "float16": encode_tiff(np.float16(RGB), photometric="rgb"),
    "int32": encode_tiff(RGB.astype(np.int32), photometric="rgb"),
    "three bands": encode_tiff(PLANES, photometric="minisblack", planarconfig="separate"),
    "channel pages": encode_tiff(PLANES, imagej=True, metadata={"axes": "CYX"}),
    "OME channels": encode_tiff(
        PLANES, ome=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "opaque alpha": encode_tiff(np.dstack([DEEP, np.full_like(GRAY, 65535, np.uint16)])),
    **{
        f"orientation {value}": encode_tiff(invert(DEEP), extratags=[(274, "H", 1, value)])
        for value, invert in INVERSE_ORIENTATIONS.items()
    },
}


@pytest.mark.parametrize("name", TIFF_LAYOUTS)
def test_decode_pixels_reads_tiff_layout(name):
    assert np.array_equal(decode_file(TIFF_LAYOUTS[name]), RGB)
    assert not validate_image(TIFF_LAYOUTS[name], Limits()).notes


def test_validate_image_reports_discarded_bands_and_pages_but_not_overviews():
    pyramid = io.BytesIO()
    with tifffile.TiffWriter(pyramid) as writer:
        writer.write(RGB)
        writer.write(RGB[::2, ::2], subfiletype=1)
    near_infrared, pages = (
        encode_tiff(np.dstack([RGB, GRAY // 2 + 40])),
        encode_tiff(np.stack([RGB, ~RGB])),
    )
    for content, kinds in [
        (pyramid.getvalue(), []),
        (near_infrared, ["discarded_data"]),
        (pages, ["discarded_data"]),
    ]:
        assert np.array_equal(decode_file(content), RGB)
        assert [kind for kind, _ in validate_image(content, Limits()).notes] == kinds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            encode_tiff(np.dstack([DEEP] * 4), photometric="minisblack", planarconfig="contig"),
            "12 bands",
        ),
        (encode_tiff(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera raw"),
        (encode_tiff(GRAY[..., 0].astype(np.complex64)), "complex64"),
        (encode_tiff(np.full((8, 8), np.nan, np.float32)), "NaN"),
        (encode_tiff(GRAY[..., 0].astype(np.int16) - 1000), "8-bit images only"),
        (encode_image(GRAY[..., 0].astype(np.uint16) + 30_000), "8-bit images only"),
    ],
    ids=["bands", "raw", "complex", "NaN", "negative", "thermal"],
)
def test_decode_pixels_rejects_file_by_cause(content, message):
    with pytest.raises(InvalidImageError, match=message):
        decode_file(content)


def test_decode_pixels_applies_value_range_and_blackens_nodata():
    samples = GRAY[..., 0].astype(np.float32) / 2 - 40
    samples[0, :2], expected = (np.nan, 999), GRAY.copy()
    expected[0, :2] = 0
    content = encode_tiff(samples, extratags=[(42113, "s", 0, "999")])
    assert (decode_file(content, value_range=(-40, 87.5)) == expected).all()
    with pytest.raises(InvalidImageError, match="range of 100 to 200"):
        decode_file(content, value_range=(100, 200))


def test_decode_pixels_infers_bit_depth_despite_hot_pixel():
    samples, expected = GRAY[..., 0].astype(np.uint16) << 4, GRAY.copy()
    samples[0, 0], expected[0, 0] = 65535, 255
    assert (decode_file(encode_image(samples)) == expected).all()


def test_decode_pixels_keeps_scaling_of_unmanaged_spec():
    twelve_bits, floats = GRAY[..., 0].astype(np.uint16) << 4, np.float32(GRAY[..., 0]) - 300
    assert (decode_file(encode_tiff(twelve_bits), UNMANAGED) == GRAY >> 4).all()
    stretched = 255 * (floats - floats.min()) / np.ptp(floats)
    assert np.abs(decode_file(encode_tiff(floats), UNMANAGED)[..., 0] - stretched).max() <= 1
    assert (decode_file(TIFF_LAYOUTS["channel pages"], UNMANAGED) == GRAY).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_validate_image_completes_jpeg_only_if_scans_are_complete(options):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    content = encode_image(noise, "JPEG", **options)
    assert validate_image(content[:-2], Limits()).content == content
    for end in range(content.index(b"\xff\xda"), len(content) - 4):
        with pytest.raises(InvalidImageError):
            validate_image(content[:end], Limits())
    with pytest.raises(InvalidImageError, match="truncated"):
        validate_image(content[:-100] + bytes(500), Limits())


def test_validate_image_accepts_200_megapixels_only_at_reduced_scale():
    def encode(**options):
        size = (12_240).to_bytes(2) + (16_320).to_bytes(2)
        return encode_image(RGB, "JPEG", **options).replace(b"\x08\0\x30\0\x40", b"\x08" + size)

    spec = MANAGED.model_copy(update={"megapixels": 210, "decoded_megapixels": 65})
    content = validate_image(encode(icc_profile=P3_PROFILE), Limits()).content
    decoded = decode_pixels(content, spec)
    assert (decoded.rgb.shape, decoded.size) == ((1530, 2040, 3), (12_240, 16_320))
    with pytest.raises(ImageTooLargeError, match="tiled"):
        prepare_for_graph(content, spec.model_copy(update={"tile": 256}))
    for content in (encode(progressive=True), encode_raw_png([], 16_320, 8, 2, height=12_240)):
        with pytest.raises(ImageTooLargeError, match="decoded_megapixels"):
            validate_image(content, Limits())
        assert validate_image(content, Limits(megapixels=200)).width == 16_320
