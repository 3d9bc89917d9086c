"""Decode validated images with Pillow, and render thumbnails and overlays."""

import base64
import colorsys
import io
from collections.abc import Mapping

import numpy as np
from PIL import Image

from pixelrail.data.codecs import color, exif
from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images.decoding import decode_stored, read_raster
from pixelrail.data.images.value_range import fit_value_range, measure_sample_range
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec

_OVERLAY_ALPHA = 130  # of 255
_IGNORED_COLOR = (128, 128, 128)
_HUE_STEP = 0.381966  # the golden angle, which keeps any number of hues well separated


def decode_oriented(
    content: bytes,
    min_size: int | None = None,
    spec: PreprocessingSpec | None = None,
    raster: Raster | None = None,
) -> Image.Image:
    """Decode validated bytes to oriented RGB, or raise `InvalidImageError`.

    With `min_size`, downscale by the largest integer factor that keeps the short side that long.
    The colors are those that a model with `spec` receives. By default they are color-managed,
    and a deep image has a value range of its own. `raster` is as in `decode_stored`.
    """
    if spec is None:
        raster = raster or read_raster(content)
        sample_range = measure_sample_range(raster) if raster and raster.is_deep else None
        value_range = fit_value_range([sample_range or (0, 1)]) if raster else None
        spec = PreprocessingSpec(value_range=value_range, **FULL_COLOR_MANAGEMENT)
    rgb, _, _, orientation = decode_stored(content, min_size, spec, raster)
    factor = min(rgb.size) // min_size if min_size else 1
    oriented = exif.apply_orientation(rgb.reduce(factor) if factor > 1 else rgb, orientation)
    for key in ("exif", "xmp", "XML:com.adobe.xmp", "icc_profile"):
        oriented.info.pop(key, None)  # otherwise a viewer would apply it again
    return oriented


def decode_preview(content: bytes, max_size: int, spec: PreprocessingSpec) -> Image.Image:
    """Decode validated bytes to oriented RGB of at most `max_size` pixels per side."""
    image = decode_oriented(content, max_size // 2, spec)
    image.thumbnail((max_size, max_size))
    return image


def encode_thumbnail(
    image: bytes | Image.Image | np.ndarray,
    max_size: int = 160,
    spec: PreprocessingSpec | None = None,
) -> str:
    """Return a base64 JPEG of at most `max_size` pixels per side, without metadata."""
    if isinstance(image, bytes):
        image = decode_oriented(image, max_size, spec)
    elif isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    thumbnail = color.flatten_to_8_bit(image, "RGB").copy()
    thumbnail.thumbnail((max_size, max_size))
    thumbnail.info = {}
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def render_overlay(image: Image.Image, class_indices: np.ndarray) -> Image.Image:
    """Tint every class except index 0, usually the background. Ignored pixels (-1) are gray."""
    colors = get_class_colors(int(class_indices.max()) + 1)
    palette = [(*rgb, _OVERLAY_ALPHA if index else 0) for index, rgb in enumerate(colors)]
    pixels = np.array([*palette, (*_IGNORED_COLOR, _OVERLAY_ALPHA)], np.uint8)[class_indices]
    return _paste_layer(image, pixels, Image.Resampling.NEAREST)


def render_gradient(
    image: Image.Image,
    values: np.ndarray,
    color_stops: Mapping[float, tuple[int, int, int, int]],
    resampling: Image.Resampling,
) -> Image.Image:
    """Tint `image` by a grid of `values`. `color_stops` maps ascending values to RGBA colors."""
    channels = zip(*color_stops.values(), strict=True)
    colors = np.dstack([np.interp(values, list(color_stops), channel) for channel in channels])
    return _paste_layer(image, colors.astype(np.uint8), resampling)


def _paste_layer(image: Image.Image, rgba: np.ndarray, resampling: Image.Resampling) -> Image.Image:
    layer = Image.fromarray(rgba).resize(image.size, resampling)
    overlay = image.convert("RGB")
    overlay.paste(layer, mask=layer)
    return overlay


def get_class_colors(class_count: int) -> list[tuple[int, int, int]]:
    """Return the overlay color of each class, which does not depend on `class_count`."""
    colors = [(0, 0, 0)]
    for index in range(class_count - 1):
        rgb = colorsys.hsv_to_rgb((0.96 + index * _HUE_STEP) % 1, 0.9, 1 - index // 8 % 3 / 4)
        red, green, blue = (round(255 * channel) for channel in rgb)
        colors.append((red, green, blue))
    return colors[:class_count]
