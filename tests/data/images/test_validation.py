import hashlib
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from image_files import (
    INVERSE_ORIENTATIONS,
    SECRET,
    build_format_samples,
    decode_sample,
    draw_scene,
    encode_image,
    encode_raw_png,
    encode_raw_tiff,
    encode_with_metadata,
    make_exif,
    make_jpeg_segment,
    make_png_chunk,
)
from PIL import Image, ImageFile
from pillow_reference import compute_mean_difference
from upath import UPath

from pixelrail.data.images.validation import (
    count_conversion_pixels,
    read_image_file,
    validate_image,
)
from pixelrail.data.images.visualization import decode_oriented
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import (
    ImageTooLargeError,
    InvalidImageError,
    MissingFileError,
    UnsupportedFormatError,
)
from pixelrail.schema.records.preprocessing import PreprocessingSpec

LIMITS = Limits()
SAMPLES = build_format_samples()
NATIVE_FORMATS = ("JPEG", "PNG", "WEBP")
FORMATS = (*NATIVE_FORMATS, "GIF", "BMP", "TIFF", "AVIF", "HEIF")


@pytest.fixture
def forbid_decoding(monkeypatch):
    def load(decoded):
        pytest.fail("pixels were decoded")

    monkeypatch.setattr(ImageFile.ImageFile, "load", load)


@pytest.mark.parametrize("name", SAMPLES)
def test_validate_image_matches_viewer_and_is_idempotent(name):
    content, expected = SAMPLES[name]
    image = validate_image(content, LIMITS)
    assert (image.format, image.height, image.width) == (name.split()[0], *expected.shape[:2])
    assert compute_mean_difference(decode_oriented(image.content), expected) < 2
    assert SECRET not in image.content
    assert validate_image(image.content, LIMITS).content == image.content
    assert image.id == hashlib.sha256(image.content).hexdigest()


@pytest.mark.parametrize("image_format", NATIVE_FORMATS)
def test_validate_image_keeps_only_orientation_and_pixels(image_format):
    content = encode_with_metadata(draw_scene(), image_format, orientation=6) + SECRET
    before, after = (
        Image.open(io.BytesIO(c)) for c in (content, validate_image(content, LIMITS).content)
    )
    assert np.array_equal(before, after)
    assert (after.format, dict(after.getexif())) == (image_format, {0x0112: 6})
    assert not {"icc_profile", "xmp", "comment", "Author"} & after.info.keys()


def test_validate_image_preserves_jpeg_scan_bytes():
    content = encode_with_metadata(draw_scene(), "JPEG")
    assert validate_image(content, LIMITS).content.endswith(content[content.rindex(b"\xff\xda") :])


@pytest.mark.parametrize("image_format", NATIVE_FORMATS)
def test_validate_image_id_ignores_metadata(image_format):
    files = [
        encode_image(draw_scene(), image_format),
        encode_image(draw_scene(), image_format, dpi=(300, 300)) + b"trailer",
        encode_with_metadata(draw_scene(), image_format),
        encode_with_metadata(draw_scene(), image_format, secret=b"another camera"),
    ]
    assert len(set(files)) == 4
    assert len({validate_image(content, LIMITS).id for content in files}) == 1
    assert (
        validate_image(encode_with_metadata(draw_scene(), image_format, 3), LIMITS).id
        != validate_image(files[0], LIMITS).id
    )


def test_validate_image_strips_jpeg_metadata_at_any_position():
    clean = encode_image(draw_scene(), "JPEG", progressive=True)
    thumbnail = encode_image(draw_scene(8, 8), "JPEG", comment=SECRET)
    jfif = make_jpeg_segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\5\1" + SECRET)
    iptc = make_jpeg_segment(0xED, b"Photoshop 3.0\0" + SECRET)
    metadata = jfif + iptc + make_jpeg_segment(0xE1, make_exif() + thumbnail)
    between_scans = make_jpeg_segment(0xFE, SECRET) + make_jpeg_segment(0xE1, make_exif(6))
    last_scan = clean.rindex(b"\xff\xda")
    content = clean[:2] + metadata + clean[20:last_scan] + between_scans + clean[last_scan:]
    assert validate_image(content + thumbnail, LIMITS).content == clean


def test_validate_image_id_ignores_missing_jfif_segment():
    clean = encode_image(draw_scene(), "JPEG")
    content = clean[:2] + make_jpeg_segment(0xE1, make_exif()) + clean[20:]
    assert validate_image(content, LIMITS).id == validate_image(clean, LIMITS).id


def test_validate_image_reads_orientation_late_in_file():
    jpeg, png = (
        encode_image(INVERSE_ORIENTATIONS[6](draw_scene()), image_format)
        for image_format in ("JPEG", "PNG")
    )
    xmp = make_jpeg_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + b" " * 65000)
    late_jpeg = jpeg[:2] + xmp * 3 + make_jpeg_segment(0xE1, make_exif(6)) + jpeg[2:]
    late_png = png[:-12] + make_png_chunk(b"eXIf", make_exif(6)[6:]) + png[-12:]
    for content in (late_jpeg, late_png):
        decoded = decode_oriented(validate_image(content, LIMITS).content)
        assert compute_mean_difference(decoded, draw_scene()) < 3


@pytest.mark.parametrize(
    "block", [make_exif(0), make_exif(9), make_exif(6)[:20], b"Exif\0\0nonsense"]
)
def test_validate_image_ignores_invalid_orientation(block):
    clean = encode_image(draw_scene(), "JPEG")
    content = clean[:2] + make_jpeg_segment(0xE1, block) + clean[2:]
    assert validate_image(content, LIMITS).content == clean


@pytest.mark.parametrize("image_format", NATIVE_FORMATS)
def test_validate_image_does_not_decode_native_formats(image_format, forbid_decoding):
    content = encode_image(draw_scene(), image_format)
    assert count_conversion_pixels(content, LIMITS) == 0
    assert validate_image(content, LIMITS).content == content


@pytest.mark.parametrize("name", ["BMP", "GIF animated", "WEBP animated", "HEIF orientation 6"])
def test_validate_image_converts_other_formats_to_oriented_png(name):
    content, _ = SAMPLES[name]
    decoded = Image.open(io.BytesIO(validate_image(content, LIMITS).content))
    assert (decoded.format, decoded.size, decoded.n_frames) == ("PNG", (64, 48), 1)
    assert decoded.info == {}
    assert count_conversion_pixels(content, LIMITS) == 64 * 48


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_validate_image_rejects_truncated_file(image_format, fraction):
    content = encode_image(
        np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), image_format
    )
    with pytest.raises(InvalidImageError, match=r"truncated|corrupt") as error:
        validate_image(content[: int(len(content) * fraction)], LIMITS)
    assert (error.value.kind, error.value.http_status) == ("unreadable", 400)


def test_validate_image_ignores_end_marker_of_thumbnail():
    clean = encode_image(draw_scene(), "JPEG")
    content = clean[:2] + make_jpeg_segment(0xE1, make_exif() + clean) + clean[2:-40]
    with pytest.raises(InvalidImageError, match="truncated"):
        validate_image(content, LIMITS)


def test_validate_image_rejects_12_bit_jpeg():
    with pytest.raises(InvalidImageError, match="12-bit JPEG"):
        validate_image(
            encode_image(draw_scene(), "JPEG").replace(
                b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"
            ),
            LIMITS,
        )


def test_decode_oriented_reads_arithmetic_jpeg_over_block_size(shared_data, monkeypatch):
    path = shared_data / "formats/jpeg-mozjpeg/testimgari.jpg"
    expected = decode_sample(path)
    monkeypatch.setattr(ImageFile, "MAXBLOCK", 1024)
    with pytest.raises(OSError, match="broken data stream"):
        decode_sample(path)
    assert np.array_equal(
        decode_oriented(validate_image(path.read_bytes(), LIMITS).content), expected
    )


def test_validate_image_rejects_empty_file():
    with pytest.raises(InvalidImageError, match="empty") as error:
        validate_image(b"", LIMITS)
    assert error.value.http_status == 400


@pytest.mark.parametrize(
    "content",
    [
        b"<html>404 Not Found</html>",
        b"BMW parts, imaged in the spring",
        b"RIFF\x24\0\0\0WAVEfmt ",
        b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
        encode_image(draw_scene(), "EPS"),  # Pillow would pass it to Ghostscript
    ],
    ids=["html", "text", "audio", "video", "postscript"],
)
def test_validate_image_rejects_non_image_files(content):
    with pytest.raises(UnsupportedFormatError) as error:
        validate_image(content, LIMITS)
    assert error.value.http_status == 415


@pytest.mark.parametrize(
    "name", ["WEBP animated", *(f"{image_format} orientation 1" for image_format in NATIVE_FORMATS)]
)
def test_validate_image_applies_megapixel_limit(name):
    content, _ = SAMPLES[name]
    validate_image(content, Limits(megapixels=0.0031))
    with pytest.raises(ImageTooLargeError, match=r"64x48 .* limits\.megapixels"):
        validate_image(content, Limits(megapixels=0.003))


@pytest.mark.parametrize(
    "content",
    [
        encode_raw_png([], 30_000, 8, 2, height=30_000)[:33],
        encode_raw_png([], 1, 8, 0, height=30_000_000),
        encode_image(draw_scene(), "JPEG").replace(
            b"\x08\0\x30\0\x40", b"\x08" + (30_000).to_bytes(2) * 2
        ),
        encode_raw_tiff(draw_scene(), width=30_000, height=30_000),
        encode_raw_tiff(draw_scene(), tile_width=30_000, tile_height=30_000),
        b"GIF89a" + (30_000).to_bytes(2, "little") * 2 + encode_image(draw_scene(), "GIF")[10:],
    ],
    ids=["PNG", "PNG 1 pixel wide", "JPEG", "TIFF", "TIFF tile", "GIF"],
)
def test_validate_image_rejects_oversized_header_without_decoding(content, forbid_decoding):
    with pytest.raises(ImageTooLargeError) as error:
        validate_image(content, LIMITS)
    assert (error.value.kind, error.value.http_status) == ("too_large", 413)


def test_validate_image_overrides_pillow_pixel_limit():
    content = encode_image(draw_scene(), "JPEG").replace(
        b"\x08\0\x30\0\x40", b"\x08" + b"\x3a\x98" * 2
    )
    image = validate_image(content, Limits(megapixels=300))
    assert decode_oriented(image.content, 1000).size == (1875, 1875)


def test_validate_image_names_config_key_of_byte_limit():
    content = encode_image(draw_scene()) + bytes(2_000_000)
    validate_image(content, LIMITS)
    with pytest.raises(ImageTooLargeError, match=r"limits\.file_mb"):
        validate_image(content, Limits(file_mb=2))
    with pytest.raises(ImageTooLargeError, match=r"limits\.upload_mb"):
        validate_image(content, LIMITS, max_mb=2)


def test_validate_image_rejects_excess_scans_segments_and_chunks():
    jpeg, png = encode_image(draw_scene(), "JPEG", progressive=True), encode_image(draw_scene())
    last_scan = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    for content, message in [
        (jpeg[:-2] + last_scan * 200 + jpeg[-2:], "scans"),
        (jpeg[:2] + make_jpeg_segment(0xFE, b"") * 200_000 + jpeg[2:], "segments"),
        (png[:33] + make_png_chunk(b"junk", b"") * 200_000 + png[33:], "chunks"),
    ]:
        with pytest.raises(InvalidImageError, match=message):
            validate_image(content, LIMITS)


def test_validate_image_checks_crc_of_image_chunks_only():
    png = encode_image(draw_scene())
    corrupt_chunk = make_png_chunk(b"tEXt", b"a\0b")[:-1] + b"?"
    assert validate_image(png[:33] + corrupt_chunk + png[33:], LIMITS).content == png
    with pytest.raises(InvalidImageError, match="checksum of its IDAT"):
        validate_image(png[:60] + bytes([png[60] ^ 1]) + png[61:], LIMITS)


def test_validate_image_leaves_pillow_globals_unchanged():
    script = """
import sys
from PIL import Image, ImageFile
def get_state():
    return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN
before = get_state()
from pixelrail.data.images.validation import Limits, validate_image
assert validate_image(sys.stdin.buffer.read(), Limits()).format == "HEIF"
assert get_state() == before
"""
    subprocess.run(
        [sys.executable, "-c", script], input=encode_image(draw_scene(), "HEIF"), check=True
    )


def test_read_image_file_reads_local_and_remote_paths(tmp_path):
    for directory in (UPath(tmp_path), UPath(f"memory://{tmp_path.name}")):
        file = directory / "set [1] 猫.JPG"
        file.write_bytes(b"content")
        assert read_image_file(str(file), LIMITS) == b"content"
        with pytest.raises(ImageTooLargeError):
            read_image_file(str(file), Limits(file_mb=6e-6))
        with pytest.raises(MissingFileError):
            read_image_file(str(directory / "absent.jpg"), LIMITS)


@pytest.mark.parametrize("name", ["", "pipe", "loop", "pipe/a.jpg", "a\0.jpg", "a" * 300])
def test_read_image_file_rejects_path_without_regular_file(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(MissingFileError):
        read_image_file(f"{tmp_path}/{name}", LIMITS)


def test_validate_image_matches_viewer_on_public_samples(shared_data):
    reasons = {}
    for path in sorted((shared_data / "formats").rglob("*.*")):
        content = path.read_bytes()
        try:
            image = validate_image(content, LIMITS)
        except InvalidImageError as error:
            reasons[path.name] = str(error)
            continue
        stored = decode_oriented(image.content, spec=PreprocessingSpec())
        assert compute_mean_difference(stored, decode_sample(path)) < 3, path
        assert decode_oriented(image.content).size == stored.size
    assert reasons.keys() == {"testorig12.jpg"}
    assert "12-bit" in reasons["testorig12.jpg"]
