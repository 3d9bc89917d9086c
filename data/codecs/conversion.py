"""Convert files that cannot be stripped to an oriented PNG, or to TIFF if PNG would lose data."""

import io
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from pixelrail.data.codecs import color, color_spaces, exif, hints, icc, registry
from pixelrail.data.codecs.headers import make_corrupt_error
from pixelrail.data.codecs.raster import Raster
from pixelrail.schema.config.sections import Limits


@dataclass(frozen=True)
class ConvertedFile:
    source: bytes | Raster  # a PNG without metadata, or samples that it cannot hold
    hints: hints.RenderingHints
    discarded: str | None = None  # a sentence on the data that the model does not receive


def convert_file(content: bytes, limits: Limits) -> ConvertedFile:
    if registry.identify_format(content) != "TIFF":
        return _convert_with_pillow(content, limits)
    from pixelrail.data.codecs import tiff

    raster, has_more_pages = tiff.read_raster(content, limits)
    converted = convert_raster(raster) if raster else _convert_with_pillow(content, limits)
    if has_more_pages:
        message = "The TIFF has several pages, and all but page 1 are discarded. Save one per file."
        return replace(converted, discarded=message)
    return converted


def encode_png(image: Image.Image, compress_level: int = 1) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=compress_level, icc_profile=None)
    return buffer.getvalue()


def _convert_with_pillow(content: bytes, limits: Limits) -> ConvertedFile:
    image = registry.load_image(content, limits)
    if image.mode == "F":  # only tifffile's samples get the value range
        raise make_corrupt_error("it has float samples without a valid color interpretation")
    profile = b"" if image.mode == "LAB" else image.info.get("icc_profile") or b""
    has_nclx = image.format in ("AVIF", "HEIF") and not profile
    color_space = color_spaces.read_nclx(content) if has_nclx else None
    found = hints.RenderingHints(profile, None, registry.get_xmp_orientation(image), color_space)
    oriented = exif.apply_orientation(image, registry.get_orientation(image))
    if image.mode == "CMYK" and profile:
        return ConvertedFile(Raster(np.asarray(oriented), "separated", 8), found)
    return ConvertedFile(_encode_flattened(oriented), found)


def convert_raster(raster: Raster) -> ConvertedFile:
    found, band_count = hints.RenderingHints(raster.profile), raster.samples.shape[2]
    if raster.select_visible_bands().samples.shape[2] < band_count:
        message = (
            f"Band {band_count} of the TIFF is discarded: it is not a color band, and its values "
            "are not those of an alpha channel. Export the 1 or 3 bands to train on."
        )
        return ConvertedFile(raster, found, message)
    has_plain_bands = not (raster.is_gray and band_count > 2)
    if not raster.is_deep and has_plain_bands and not icc.is_cmyk_profile(raster.profile):
        return ConvertedFile(_encode_flattened(raster.to_image()), found)
    is_16_bit_gray = (raster.samples.dtype, raster.bit_depth, band_count) == (np.uint16, 16, 1)
    if is_16_bit_gray and raster.nodata is None:
        gray = raster.samples[..., 0]
        gray = ~gray if raster.photometric == "miniswhite" else gray
        return ConvertedFile(encode_png(Image.fromarray(np.ascontiguousarray(gray))), found)
    return ConvertedFile(raster, found)


def _encode_flattened(image: Image.Image) -> bytes:
    is_gray = image.mode in ("1", "L", "LA")
    return encode_png(color.flatten_to_8_bit(image, "L" if is_gray else "RGB"))
