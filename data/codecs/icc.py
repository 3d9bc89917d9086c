"""Strip ICC profiles, and convert pixels from them to sRGB."""

import functools
import io
import itertools
import struct
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL import ImageCms

SRGB_TOLERANCE = 2  # levels; the many variants of the sRGB profile differ by this much
MAX_PROFILE_BYTES = 1_000_000  # after stripping; Pillow does not open a PNG with a larger one
_HEADER_SIZE = 128
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# The tags that a perceptual conversion to sRGB reads. The others hold text or the inverse.
_COLOR_TAGS = b"rXYZ gXYZ bXYZ rTRC gTRC bTRC kTRC wtpt chad A2B0 D2B0".split()
_TAG_ENTRY = struct.Struct(">4sII")


@functools.lru_cache(maxsize=8)
def strip_profile(profile: bytes) -> bytes | None:
    """Return the tags that affect pixels: b"" if they describe sRGB, None if they are unusable."""
    from PIL import ImageCms

    try:
        stripped = _keep_color_tags(profile)
        mode = _MODES[stripped[16:20]]
        if len(stripped) > MAX_PROFILE_BYTES:
            return None
        grid = np.array([*itertools.product(range(0, 256, 17), repeat=3)], np.uint8)
        colors = Image.fromarray(grid[None])
        converted = convert_to_srgb(colors.convert("CMYK") if mode == "CMYK" else colors, stripped)
    except (struct.error, KeyError, ValueError, OSError, ImageCms.PyCMSError):
        return None
    difference = np.abs(np.asarray(converted, int) - grid).max()
    return b"" if mode != "CMYK" and difference <= SRGB_TOLERANCE else stripped


def is_cmyk_profile(profile: bytes) -> bool:
    return profile[16:20] == b"CMYK"


def convert_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert a CMYK image with a CMYK profile, or an RGB image with an RGB or gray profile."""
    transform = _build_transform(profile)
    if transform.input_mode != "L":
        return transform.apply(image)
    ramp = transform.apply(Image.frombytes("L", (256, 1), bytes(range(256))))
    return image.point([*ramp.getchannel("G").tobytes()] * 3)


@functools.lru_cache(maxsize=8)
def _build_transform(profile: bytes) -> "ImageCms.ImageCmsTransform":
    from PIL import ImageCms

    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    mode = _MODES[profile[16:20]]
    # NOCACHE makes the transform thread-safe. LittleCMS's optimized gray curves lose the shadows.
    flags = ImageCms.Flags.NOCACHE | (ImageCms.Flags.NOOPTIMIZE * (mode == "L"))
    return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags(flags))


def _keep_color_tags(profile: bytes) -> bytes:
    (tag_count,) = struct.unpack_from(">I", profile, _HEADER_SIZE)
    entries = _TAG_ENTRY.iter_unpack(profile[_HEADER_SIZE + 4 :][: tag_count * _TAG_ENTRY.size])
    spans = {name: (offset, size) for name, offset, size in entries if name in _COLOR_TAGS}
    data_offset = _HEADER_SIZE + 4 + _TAG_ENTRY.size * len(spans)
    table, data = len(spans).to_bytes(4), b""
    for name, (offset, size) in sorted(spans.items()):
        body = profile[offset : offset + size]
        table += _TAG_ENTRY.pack(name, data_offset + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    # Only the version, class, color spaces, signature and illuminant: no device, creator or date.
    fields = data_offset + len(data), profile[8:24], profile[36:40], profile[68:80]
    return struct.pack(">I4x16s12x4s28x12s48x", *fields) + table + data
