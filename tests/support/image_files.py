"""Build image files in every supported format, with the pixels that each should decode to."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms, PngImagePlugin
from pillow_reference import decode_with_pillow

SECRET = b"SECRET-48.8584N"

# Maps a displayed array to the array that is stored under each EXIF orientation.
INVERSE_ORIENTATIONS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def draw_scene(height=48, width=64):
    """Draw gradients that survive compression and differ under every flip and rotation."""
    rows, columns = np.mgrid[:height, :width]
    red, green = 20 + 220 * columns / width, 30 + 200 * rows / height
    return np.dstack([red, green, 200 - red * green / 400]).astype(np.uint8)


def encode_image(image, image_format="PNG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(np.ascontiguousarray(image))
    buffer = io.BytesIO()
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_exif(orientation=1, secret=SECRET):
    tags = Image.Exif()
    tags[0x010F] = secret.decode()
    tags[0x0112] = orientation
    tags.get_ifd(0x8825)[0x001B] = secret  # among the GPS tags
    return tags.tobytes()


def encode_with_metadata(image, image_format, orientation=1, secret=SECRET, **options):
    """Encode with every metadata type that the format supports, some over 64 KB."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + secret * 9000
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", secret.decode())
    text.add_itxt("XML:com.adobe.xmp", secret.decode())
    metadata = {"icc_profile": profile, "xmp": secret * 3000, "comment": secret, "pnginfo": text}
    return encode_image(
        image, image_format, exif=make_exif(orientation, secret), **metadata, **options
    )


def make_jpeg_segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def make_png_chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def encode_raw_png(rows, width, depth, color_type, *chunks, height=None):
    """Encode PNG variants that Pillow cannot write. Each row holds packed samples."""
    header = struct.pack(">IIBBBBB", width, height or len(rows), depth, color_type, 0, 0, 0)
    data = make_png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)))
    parts = [make_png_chunk(b"IHDR", header), *chunks, data, make_png_chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def encode_raw_tiff(samples, **tags):
    """Encode an uncompressed TIFF of unsigned samples. `tags` uses the keys of `TIFF_TAGS`."""
    height, width, channels = np.atleast_3d(samples).shape
    data = samples.astype(samples.dtype.newbyteorder("<")).tobytes()
    values = {
        "width": width,
        "height": height,
        "bits": samples.itemsize * 8,
        "offset": 8,
        "photometric": 2 if channels == 3 else 1,
        "channels": channels,
        "bytes": len(data),
        **tags,
    }
    entries = sorted((TIFF_TAGS[name], 4, 1, value) for name, value in values.items())
    directory = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    return header + data + struct.pack("<H", len(entries)) + directory + bytes(4)


TIFF_TAGS = {
    "width": 256,
    "height": 257,
    "bits": 258,
    "photometric": 262,
    "offset": 273,
    "channels": 277,
    "bytes": 279,
    "tile_width": 322,
    "tile_height": 323,
}


def build_format_samples():
    """Map sample names to (file content, the RGB pixels that a viewer displays)."""
    return (
        _build_oriented_samples()
        | _build_jpeg_samples()
        | _build_low_bit_depth_samples()
        | _build_transparent_samples()
        | _build_high_bit_depth_samples()
        | _build_converted_samples()
    )


def _repeat_gray(gray):
    return np.dstack([gray] * 3)


def _build_oriented_samples():
    oriented = draw_scene()
    files = {}
    for orientation, invert_orientation in INVERSE_ORIENTATIONS.items():
        for image_format in ("JPEG", "PNG", "WEBP"):
            content = encode_with_metadata(
                invert_orientation(oriented), image_format, orientation, quality=95
            )
            files[f"{image_format} orientation {orientation}"] = (content, oriented)
        for image_format in ("TIFF", "AVIF", "HEIF"):
            options = {} if image_format == "TIFF" else {"quality": 95}
            content = encode_image(
                invert_orientation(oriented), image_format, exif=make_exif(orientation), **options
            )
            files[f"{image_format} orientation {orientation}"] = (content, oriented)
    return files


def _build_jpeg_samples():
    pixels = draw_scene()
    image = Image.fromarray(pixels)
    plain = encode_image(image, "JPEG", quality=95)
    cmyk = encode_image(image.convert("CMYK"), "JPEG", quality=95)
    other = Image.new("RGB", image.size, "blue")
    files = {
        "progressive": encode_image(image, "JPEG", quality=95, progressive=True),
        "restart markers": encode_image(image, "JPEG", quality=95, restart_marker_blocks=1),
        "stored as RGB": encode_image(image, "JPEG", quality=95, keep_rgb=True),
        "CMYK": cmyk,
        "CMYK without Adobe's segment": cmyk.replace(b"Adobe", b"Other"),
        "MPO": encode_image(image, "MPO", quality=95, save_all=True, append_images=[other]),
        "trailing bytes": plain + SECRET,
        "junk and fill between segments": plain.replace(b"\xff\xdb", b"junk\xff\xff\xff\xdb", 1),
    }
    gray = pixels[..., 0]
    return {f"JPEG {name}": (content, pixels) for name, content in files.items()} | {
        "JPEG gray": (encode_image(gray, "JPEG", quality=95), _repeat_gray(gray)),
        "JPEG YCCK": _build_ycck_jpeg(pixels),
        "JPEG lossless": _build_lossless_jpeg(),
    }


def _build_lossless_jpeg():
    """Build a 16x8 image. The bits 01 make each sample its neighbor plus 1."""
    frame = make_jpeg_segment(0xC3, struct.pack(">BHHB3B", 8, 8, 16, 1, 1, 0x11, 0))
    table = make_jpeg_segment(0xC4, bytes([0, 1, *[0] * 15, 1]))
    scan = make_jpeg_segment(0xDA, bytes([1, 1, 0, 1, 0, 0])) + bytes([0b01010101]) * 32
    expected = 129 + np.add.outer(np.arange(8), np.arange(16))
    return b"\xff\xd8" + frame + table + scan + b"\xff\xd9", _repeat_gray(expected)


def _build_ycck_jpeg(pixels):
    """Pillow inverts CMYK on write, and Adobe's CMYK is inverted before conversion to YCC."""
    ycc = np.asarray(Image.fromarray(255 - pixels).convert("YCbCr"))
    planes = np.dstack([255 - ycc, np.zeros_like(ycc[..., 0])])
    content = bytearray(encode_image(Image.frombytes("CMYK", (64, 48), planes), "JPEG", quality=98))
    content[content.index(b"Adobe") + 11] = 2
    return bytes(content), pixels


def _build_low_bit_depth_samples():
    files = {}
    for depth in (1, 2, 4):
        levels = (np.arange(16 * 24).reshape(16, 24) // 5 % 2**depth).astype(np.uint8)
        bits = np.unpackbits(levels[..., None], axis=-1)[..., -depth:]
        rows = np.packbits(bits.reshape(16, -1), axis=1)
        gray = _repeat_gray(levels * (255 // (2**depth - 1)))
        colors = np.random.default_rng(depth).integers(0, 200, (2**depth, 3), np.uint8)
        palette = make_png_chunk(b"PLTE", colors.tobytes())
        transparent_level = depth // 2
        files |= {
            f"PNG {depth}-bit gray": (encode_raw_png(rows, 24, depth, 0), gray),
            f"PNG {depth}-bit gray with a transparent level": (
                encode_raw_png(
                    rows, 24, depth, 0, make_png_chunk(b"tRNS", transparent_level.to_bytes(2))
                ),
                np.where(_repeat_gray(levels) == transparent_level, 255, gray),
            ),
            f"PNG {depth}-bit palette": (
                encode_raw_png(rows, 24, depth, 3, palette),
                colors[levels],
            ),
            f"PNG {depth}-bit palette with a transparent entry": (
                encode_raw_png(rows, 24, depth, 3, palette, make_png_chunk(b"tRNS", b"\0")),
                np.where(_repeat_gray(levels) == 0, 255, colors[levels]),
            ),
            f"PNG {depth}-bit gray with a malformed tRNS": (
                encode_raw_png(rows, 24, depth, 0, make_png_chunk(b"tRNS", b"\0")),
                gray,
            ),
        }
    return files


def _build_transparent_samples():
    pixels = draw_scene()
    alpha = np.repeat(np.uint8([0, 100, 255, 255]), 16)[None].repeat(48, 0)
    rgba, opacity = np.dstack([pixels, alpha]), alpha[..., None] / 255
    expected = pixels * opacity + 255 * (1 - opacity)
    keyed = np.where(opacity == 0, np.uint8([1, 2, 3]), pixels)
    return {
        "PNG alpha": (encode_image(rgba), expected),
        "PNG gray alpha": (encode_image(rgba[..., 2:]), _repeat_gray(expected[..., 2])),
        "PNG transparent color": (
            encode_image(keyed, transparency=(1, 2, 3)),
            np.where(opacity == 0, 255, pixels),
        ),
        "WEBP lossy alpha": (encode_image(rgba, "WEBP", quality=95, exact=True), expected),
        "WEBP lossless alpha": (encode_image(rgba, "WEBP", lossless=True, exact=True), expected),
        "WEBP lossless alpha, rotated": (
            encode_image(
                INVERSE_ORIENTATIONS[6](rgba), "WEBP", lossless=True, exact=True, exif=make_exif(6)
            ),
            expected,
        ),
        "TIFF alpha": (encode_image(rgba, "TIFF"), expected),
        "TIFF gray alpha": (encode_image(rgba[..., 2:], "TIFF"), _repeat_gray(expected[..., 2])),
        "AVIF alpha": (encode_image(rgba, "AVIF", quality=95), expected),
        "HEIF alpha": (encode_image(rgba, "HEIF", quality=95), expected),
    }


def _build_high_bit_depth_samples():
    pixels = draw_scene()
    gray = pixels[..., 0]
    rgb_16_bit, gray_16_bit = pixels.astype(np.uint16) * 257, gray.astype(np.uint16) * 257
    transparent_level = int(gray_16_bit[0, 0])
    return {
        "PNG 16-bit gray": (encode_image(gray_16_bit), _repeat_gray(gray)),
        "PNG 16-bit gray with a transparent level": (
            encode_image(gray_16_bit, transparency=transparent_level),
            _repeat_gray(np.where(gray_16_bit == transparent_level, 255, gray)),
        ),
        "PNG 16-bit RGB": (encode_raw_png(rgb_16_bit.astype(">u2"), 64, 16, 2), pixels),
        "TIFF 16-bit gray": (encode_raw_tiff(gray_16_bit), _repeat_gray(gray)),
        "TIFF 16-bit gray, big-endian": (
            encode_image(gray_16_bit.astype(">u2"), "TIFF"),
            _repeat_gray(gray),
        ),
        "TIFF 16-bit, white as zero": (
            encode_raw_tiff(gray_16_bit, photometric=0),
            _repeat_gray(255 - gray),
        ),
        "TIFF 16-bit RGB": (encode_raw_tiff(rgb_16_bit), pixels),
        "TIFF float": (encode_image(np.float32(gray / 255), "TIFF"), _repeat_gray(gray)),
    }


def _build_converted_samples():
    pixels = draw_scene()
    image = Image.fromarray(pixels)
    indexed = image.quantize(64)
    expected = np.asarray(indexed.convert("RGB"))
    animation_options = {"save_all": True, "append_images": [Image.new("RGB", image.size, "blue")]}
    return {
        "BMP": (encode_image(image, "BMP"), pixels),
        "BMP palette": (encode_image(indexed, "BMP"), expected),
        "GIF animated": (
            encode_image(indexed, "GIF", comment=SECRET, **animation_options),
            expected,
        ),
        "GIF with a transparent entry": (
            encode_image(indexed, "GIF", transparency=5),
            np.where(_repeat_gray(indexed) == 5, 255, expected),
        ),
        "TIFF pages": (
            encode_image(image, "TIFF", compression="tiff_lzw", **animation_options),
            pixels,
        ),
        "TIFF CMYK": (encode_image(image.convert("CMYK"), "TIFF"), pixels),
        "TIFF Lab": (encode_image(image.convert("LAB"), "TIFF"), pixels),
        "PNG animated": (encode_image(image, "PNG", **animation_options), pixels),
        "WEBP animated": (encode_image(image, "WEBP", lossless=True, **animation_options), pixels),
        "WEBP animated, rotated": (
            encode_image(
                INVERSE_ORIENTATIONS[3](pixels),
                "WEBP",
                lossless=True,
                exif=make_exif(3),
                **animation_options,
            ),
            pixels,
        ),
    }


def corrupt_bytes(content, rng):
    """Change 1 to 4 bytes, biased toward the header, and truncate 20% of the time."""
    data = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        data[rng.randrange(rng.choice([min(64, len(data)), len(data)]))] = rng.choice(
            [0, 1, 0xFF, rng.randrange(256)]
        )
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.2 else data)


def decode_sample(path):
    """Return the RGB pixels that a viewer displays for a public sample file."""
    if path.name == "rgb32f_color.tiff":  # Pillow reads neither of these
        return 255 * tifffile.imread(path).clip(0, 1)
    if path.name == "hpredict_cmyk.tiff":
        inks, alpha = np.split(tifffile.imread(path) / 255, [4], 2)
        return 255 * (alpha * (1 - inks[..., :3]) * (1 - inks[..., 3:]) + 1 - alpha)
    expected = (
        pillow_heif.open_heif(path)
        if path.suffix == ".heif"
        else decode_with_pillow(path.read_bytes())
    )
    return np.asarray(expected)
