"""Detect an image's format from its magic bytes, and open it with only that format's decoder."""

import contextlib
import io
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image, ImageFile

from pixelrail.data.codecs import exif, hints, jpeg, png, webp
from pixelrail.data.codecs.headers import (
    StrippedFile,
    check_pixel_count,
    translate_decoder_errors,
)
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError, UnsupportedFormatError


@dataclass(frozen=True)
class _Format:
    magic: bytes
    reader: str


# `Image.open` would try formats that run external programs, and would need HEIF registered
# process-wide. AVIF precedes HEIF because AVIF files also list HEIF brands.
_FORMATS = {
    "JPEG": _Format(rb"\xff\xd8\xff", "PIL.JpegImagePlugin:JpegImageFile"),
    "PNG": _Format(re.escape(png.SIGNATURE), "PIL.PngImagePlugin:PngImageFile"),
    "WEBP": _Format(rb"RIFF....WEBP", "PIL.WebPImagePlugin:WebPImageFile"),
    "GIF": _Format(rb"GIF8[79]a", "PIL.GifImagePlugin:GifImageFile"),
    "BMP": _Format(rb"BM.{13}\0\0\0", "PIL.BmpImagePlugin:BmpImageFile"),
    "TIFF": _Format(rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin:TiffImageFile"),
    "AVIF": _Format(rb"....ftyp(....){0,8}avi[fs]", "PIL.AvifImagePlugin:AvifImageFile"),
    "HEIF": _Format(rb"....ftyp(he[iv][cxms]|m[is]f1)", "pillow_heif:HeifImageFile"),
}
MAGIC_LENGTH = 44
_TILE_WIDTH, _TILE_LENGTH = 322, 323
_STRIPPERS = {"JPEG": jpeg.strip_metadata, "PNG": png.strip_metadata, "WEBP": webp.strip_metadata}
_EMBEDDERS = {"JPEG": jpeg.embed_hints, "PNG": png.embed_hints, "WEBP": webp.embed_hints}


def identify_format(content: bytes) -> str:
    if not content:
        raise InvalidImageError("The file is empty. Copy or download it again.")
    if name := sniff_format(content):
        return name
    raise UnsupportedFormatError(
        f"The file is not an image in a supported format ({', '.join(_FORMATS)})."
    )


def sniff_format(prefix: bytes) -> str | None:
    """Return the format name from a file's first `MAGIC_LENGTH` bytes, or None if unknown."""
    matches = (name for name, spec in _FORMATS.items() if re.match(spec.magic, prefix, re.S))
    return next(matches, None)


def strip_metadata(content: bytes, limits: Limits) -> StrippedFile | None:
    """Strip metadata without decoding. Return None if the graph cannot decode the file."""
    stripper = _STRIPPERS.get(identify_format(content))
    return stripper(content, limits) if stripper else None


def embed_hints(stripped: StrippedFile) -> bytes:
    """Return the stripped file with its rendering hints, in its format's standard form."""
    if stripped.hints == hints.NO_HINTS:
        return stripped.content
    return _EMBEDDERS[identify_format(stripped.content)](stripped)


@contextlib.contextmanager
def open_image(content: bytes) -> Iterator[ImageFile.ImageFile]:
    """Parse the header. Only decode in the block: its errors become `InvalidImageError`."""
    name = identify_format(content)
    reader = pkgutil.resolve_name(_FORMATS[name].reader)
    with translate_decoder_errors(name):
        image = reader(io.BytesIO(content))
        # libjpeg cannot resume an arithmetic-coded scan in a second block.
        image.decodermaxblock = len(content)
        yield image


def get_orientation(image: Image.Image) -> int:
    """Return the orientation still to apply. Pillow's TIFF and HEIF readers apply it on load."""
    return exif.read_orientation(image.info.get("exif") or b"")


def get_xmp_orientation(image: Image.Image) -> int:
    """Return the orientation that only XMP declares, or 1."""
    if image.format in ("TIFF", "HEIF"):
        return 1
    return hints.read_xmp_orientation(image.info.get("xmp") or b"", image.info.get("exif") or b"")


def load_image(content: bytes, limits: Limits) -> Image.Image:
    """Decode the first frame in its native mode, after checking its size against `limits`."""
    with open_image(content) as image:
        check_pixel_count(image.height, image.width, limits)
        if tags := getattr(image, "tag_v2", None):
            # libtiff allocates a whole tile, even if the image is smaller.
            check_pixel_count(tags.get(_TILE_LENGTH, 1), tags.get(_TILE_WIDTH, 1), limits)
        image.load()
    return image
