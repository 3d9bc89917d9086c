"""Rendering hints: the metadata besides the EXIF orientation that a viewer applies to pixels."""

import re
from dataclasses import dataclass

from pixelrail.data.codecs import exif
from pixelrail.data.codecs.color_spaces import ColorSpace

XMP_ORIENTATION_PATTERN = r"""tiff:Orientation\s*(?:=\s*["']|>)\s*([2-8])"""
DISPLAY_GAMMA = 2.2
GAMMA_TOLERANCE = 0.05  # relative; 0.45, 0.45455 and the like all mean an ordinary display


@dataclass(frozen=True)
class RenderingHints:
    profile: bytes = b""  # ICC
    gamma: float | None = None  # of a PNG's gAMA chunk, unless it is the display's
    xmp_orientation: int = 1  # 1 if the file has an EXIF orientation, which takes precedence
    color_space: ColorSpace | None = None  # None with a profile


NO_HINTS = RenderingHints()


def read_xmp_orientation(packet: bytes, exif_block: bytes = b"") -> int:
    """Return 2 to 8, or 1 if the packet has no orientation or `exif_block` overrides it."""
    match = re.search(XMP_ORIENTATION_PATTERN.encode(), packet) if packet else None
    return int(match[1]) if match and not exif.read_orientation(exif_block, default=0) else 1


def encode_xmp_orientation(orientation: int) -> bytes:
    """Return an XMP packet with only the orientation."""
    return (
        b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        b'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%d"/></rdf:RDF>'
    ) % orientation
