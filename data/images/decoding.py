"""Decode validated images as a model's preprocessing spec requires, without TensorFlow."""

import math
import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from pixelrail.data.codecs import color, exif, hints, icc, png, registry
from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images import value_range as ranges
from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import ValueRange
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec

_RATIOS = (8, 4, 2, 1)
_MIN_OVERSAMPLING = 8  # a box reduction to this multiple of the input size barely alters it
# Validation writes these segments or chunks directly after the file's header.
_COLOR_HINT_PATTERN = re.compile(rb"ICC_PROFILE\0|iCCP|gAMA|cICP|cHRM|ICCP")
_COLOR_HINT_END = 64


class DecodedPixels(NamedTuple):
    rgb: np.ndarray  # [height, width, 3] uint8, oriented; may be at 1/2, 1/4 or 1/8 scale
    size: tuple[int, int]  # the oriented height and width at full scale
    # Whether the orientation reversed the rows and the columns: a partial one then comes first.
    mirrored: tuple[bool, bool] = (False, False)


class StoredPixels(NamedTuple):
    image: Image.Image  # RGB, before the orientation is applied
    size: tuple[int, int]  # the stored height and width at full scale
    ratio: int  # the downscale factor of `image`
    orientation: int


def decode_pixels(content: bytes, spec: PreprocessingSpec) -> DecodedPixels:
    """Decode `ValidatedImage.content` at the graph's scale, or raise `InvalidImageError`."""
    image, size, _, orientation = _decode_for_model(content, spec)
    rgb = np.asarray(exif.apply_orientation(image, orientation))
    return DecodedPixels(
        rgb, exif.get_oriented_size(*size, orientation), exif.get_mirrored_axes(orientation)
    )


def prepare_for_graph(content: bytes, spec: PreprocessingSpec) -> bytes:
    """Return the file that the graph must receive for `ValidatedImage.content`.

    That is `content` itself, or an 8-bit sRGB PNG that records the size of the original.
    """
    if spec.tile and content.startswith(b"\xff\xd8"):
        with registry.open_image(content) as header:
            _check_full_decode(header, spec)
    has_color_hint = _COLOR_HINT_PATTERN.search(content, 0, _COLOR_HINT_END)
    is_managed = spec.color_managed and (has_color_hint or png.is_16_bit(content))
    if not (is_managed or content.startswith((b"II", b"MM"))):
        return content
    image, size, ratio, orientation = _decode_for_model(content, spec)
    return png.embed_geometry(encode_png(image, compress_level=0), size, ratio, orientation)


def can_predict(content: bytes, card: ModelCard) -> bool:
    """Return whether a validated image is within a model's limits and value range.

    A model that ignores XMP would also misorient an image that has its orientation there.
    """
    try:
        image = validate_image(content, card.limits, math.inf)
        if image.is_deep:
            decode_pixels(content, card.preprocessing)
        if card.preprocessing.color_managed:
            return True
        plain_image = validate_image(image.plain_content, card.limits, math.inf)
        return plain_image.orientation == image.orientation
    except InvalidImageError:
        return False


def read_raster(content: bytes) -> Raster | None:
    """Return the visible bands of a validated TIFF or 16-bit PNG, or None for any other file."""
    raster = _read_all_bands(content)
    return raster.select_visible_bands() if raster and not png.is_16_bit(content) else raster


def decode_stored(
    content: bytes, min_size: int | None, spec: PreprocessingSpec, raster: Raster | None = None
) -> StoredPixels:
    """Decode at the smallest scale with a short side of `min_size`, with `spec`'s color handling.

    `raster` is the result of `read_raster`, if the caller has it already.
    """
    if content.startswith((b"II", b"MM")):
        return _decode_tiff(content, spec, raster)
    is_deep = spec.color_managed and png.is_16_bit(content)
    with registry.open_image(content) as file:
        size = file.height, file.width
        if min_size:
            file.draft(None, (min_size, min_size))
        elif spec.tile:
            _check_full_decode(file, spec)
        ratio = next(each for each in _RATIOS[::-1] if -(-max(size) // each) == max(file.size))
        if not is_deep:
            file.load()
    image: Image.Image = file
    orientation = registry.get_orientation(file)
    if file.format == "PNG":
        png.scale_color_key(file, content)
    if not spec.color_managed:
        return StoredPixels(color.flatten_to_8_bit(image, "RGB"), size, ratio, orientation)

    has_color_space = spec.applies_primaries and file.format == "PNG"
    color_space = png.read_color_space(content) if has_color_space else None
    gamma = None if color_space and color_space.has_transfer else file.info.get("gamma")
    exponent = 1 / (gamma * hints.DISPLAY_GAMMA) if gamma else 1
    if is_deep:
        image = _scale_raster(raster or png.read_raster(content), spec.value_range, exponent)
    elif gamma:
        table = [round(255 * (level / 255) ** exponent) for level in range(256)]
        image = color.flatten_to_8_bit(image, "RGB").point(table * 3)
    profile = file.info.get("icc_profile") or b""
    if (profile or color_space) and min_size and file.format != "JPEG":
        ratio = next((r for r in _RATIOS if min(size) >= r * min_size * _MIN_OVERSAMPLING), 1)
        image = color.flatten_to_8_bit(image, "RGB").reduce(ratio)
    if color_space:
        image = color_space.convert_to_srgb(color.flatten_to_8_bit(image, "RGB"))
    orientation = max(orientation, registry.get_xmp_orientation(file))
    return StoredPixels(_convert_to_srgb(image, profile), size, ratio, orientation)


def render_raster(raster: Raster, spec: PreprocessingSpec) -> Image.Image:
    """Convert a TIFF's samples to RGB, with `spec`'s color handling and value range."""
    if spec.color_managed:
        return _convert_to_srgb(_scale_raster(raster, spec.value_range), raster.profile)
    return color.flatten_to_8_bit(raster.to_unmanaged_image(), "RGB")


def _decode_for_model(content: bytes, spec: PreprocessingSpec) -> StoredPixels:
    """Also reject a deep image that the value range makes uniform."""
    raster = read_raster(content) if spec.color_managed else None
    pixels = decode_stored(content, None if spec.tile else spec.resize, spec, raster)
    if raster and raster.is_deep:
        levels = np.asarray(pixels.image)
        low, high = int(levels.min()), int(levels.max())
        if (high == 0 or low == 255) if spec.value_range else high - low < ranges.MIN_LEVEL_SPAN:
            samples = raster.samples[..., : raster.color_band_count][raster.find_valid_samples()]
            if not samples.size:
                raise InvalidImageError("Every sample of the image is NaN or nodata. Remove it.")
            if samples.min() < samples.max():
                raise ranges.make_range_error(samples, spec.value_range)
    return pixels


def _read_all_bands(content: bytes) -> Raster | None:
    if content.startswith((b"II", b"MM")):
        from pixelrail.data.codecs import tiff

        return tiff.read_raster(content)[0]
    return png.read_raster(content) if png.is_16_bit(content) else None


def _decode_tiff(content: bytes, spec: PreprocessingSpec, raster: Raster | None) -> StoredPixels:
    raster = (raster or read_raster(content)) if spec.color_managed else _read_all_bands(content)
    assert raster  # validation converts every other TIFF to PNG
    image = render_raster(raster, spec)
    return StoredPixels(image, (image.height, image.width), 1, 1)


def _scale_raster(
    raster: Raster, value_range: ValueRange | None, exponent: float = 1
) -> Image.Image:
    if not raster.is_deep:
        return raster.to_image()
    return raster.to_image(value_range or ranges.infer_bit_depth_range(raster), exponent)


def _convert_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    if icc.is_cmyk_profile(profile) and image.mode == "CMYK":
        return icc.convert_to_srgb(image, profile)
    rgb = color.flatten_to_8_bit(image, "RGB")
    return (
        icc.convert_to_srgb(rgb, profile) if profile and not icc.is_cmyk_profile(profile) else rgb
    )


def _check_full_decode(image: Image.Image, spec: PreprocessingSpec) -> None:
    if image.height * image.width > spec.full_decode_megapixels * 1e6:
        raise ImageTooLargeError(
            f"{image.width}x{image.height} is over the limit of {spec.full_decode_megapixels:g} "
            "megapixels for a tiled model. Split it, or raise limits.decoded_megapixels."
        )
