"""Build ICC profiles, XMP packets and TIFF files, and reference conversions to sRGB."""

import io
import itertools
import struct

import numpy as np
import tifffile
from PIL import Image, ImageCms

D50 = (0.9642, 1.0, 0.8249)
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
ADOBE_RGB = ((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
OWNER = b"Calibrated for Jane Doe"


def encode_fixed(*values):
    return struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))


def encode_profile(space, tags, connection_space=b"XYZ "):
    tags = {b"cprt": b"text\0\0\0\0" + OWNER, b"wtpt": b"XYZ \0\0\0\0" + encode_fixed(*D50), **tags}
    start, table, data = 132 + 12 * len(tags), len(tags).to_bytes(4), b""
    for name, body in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    kind = b"\2\x10\0\0" + (b"prtr" if space == b"CMYK" else b"mntr") + space + connection_space
    header = struct.pack(
        ">I4x16s12x4s28x12s48x", start + len(data), kind, b"acsp", encode_fixed(*D50)
    )
    return header + table + data


def encode_matrix_profile(colorants, curve):
    names = b"rXYZ", b"gXYZ", b"bXYZ"
    tags = {
        name: b"XYZ \0\0\0\0" + encode_fixed(*xyz)
        for name, xyz in zip(names, colorants, strict=True)
    }
    return encode_profile(b"RGB ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve))


def encode_curve(*values):
    return b"curv\0\0\0\0" + struct.pack(f">I{len(values)}H", len(values), *values)


def encode_cmyk_profile():
    """Return a table in which each ink darkens, and cyan and yellow also tint."""
    inks = itertools.product((0, 1), repeat=4)
    lab = [(250 - 35 * (c + m + y) - 130 * k, 128 - 30 * c, 128 + 40 * y) for c, m, y, k in inks]
    ramp, identity = bytes(range(256)), encode_fixed(*np.eye(3).flat)
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + np.uint8(lab).tobytes() + ramp * 3
    return encode_profile(b"CMYK", {b"A2B0": table}, b"Lab ")


_SRGB_CURVE = b"para\0\0\0\0\0\3\0\0" + encode_fixed(
    2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
)
RGB_PROFILES = {
    "parametric curve": encode_matrix_profile(DISPLAY_P3, _SRGB_CURVE),
    "gamma curve": encode_matrix_profile(ADOBE_RGB, encode_curve(563)),
    "table curve": encode_matrix_profile(
        ADOBE_RGB, encode_curve(*(round(65535 * (i / 99) ** 1.8) for i in range(100)))
    ),
}
P3_PROFILE = RGB_PROFILES["parametric curve"]
GRAY_PROFILE = encode_profile(b"GRAY", {b"kTRC": encode_curve()})  # linear
CMYK_PROFILE = encode_cmyk_profile()


def convert_with_littlecms(image, profile):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    srgb = ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"))


def draw_blocks(seed=0, height=48, width=64):
    """Draw 8x8 blocks of random color, many of them saturated."""
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return blocks.repeat(8, 0).repeat(8, 1)


def encode_xmp(orientation, is_element=False):
    if is_element:
        return (
            b"<rdf:Description><tiff:Orientation>%d</tiff:Orientation></rdf:Description>"
            % orientation
        )
    return b"<rdf:Description dc:creator='%s' tiff:Orientation='%d'/>" % (OWNER, orientation)


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()
