"""Compute image quality metrics from one downscaled decode, and flag outliers."""

import io
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from pixelrail.data.images.decoding import read_raster
from pixelrail.data.images.letterbox import find_content_box
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.images.value_range import fit_value_range, measure_sample_range
from pixelrail.data.images.visualization import decode_oriented
from pixelrail.schema.config.sections import ValueRange
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec

THUMBNAIL_SIZE = 128  # a smaller size loses small defects that distinguish two images
GRAY_THUMBNAIL_SIZE = 32

_SHORT_SIDE = 96  # images are measured at this size, so that metrics are comparable
_MAX_LONG_SIDE = 16 * _SHORT_SIDE

_BLANK_CONTRAST = 0.03
_NARROW_CONTRAST = 0.1  # 12 bits of 16 fill 0.06
_DARK_MAX_LEVEL, _DARK_MEAN = 0.25, 0.04
_BRIGHT_MIN_LEVEL, _BRIGHT_MEAN = 0.7, 0.98
_BLURRY_SHARPNESS = 0.28  # a sharp edge blurred by a hundredth of the short side has about 0.25
_TINY_SIDE = 32
_MAX_ASPECT_RATIO = 4

QUALITY_MESSAGES = {
    "blank": "The image is almost a uniform color. Remove it unless that is expected.",
    "narrow_range": "The 16-bit or float image uses a small part of the dataset's value range, so "
    "the model input is almost uniform. Check its unit, or set data.value_range.",
    "dark": "Almost all of the image is dark. Check the exposure.",
    "bright": "Almost all of the image is bright. Check the exposure.",
    "blurry": "The image has no sharp edges. Check the focus.",
    "tiny": f"A side is under {_TINY_SIDE} pixels. Use the original if this is a thumbnail.",
    "odd_shape": f"The aspect ratio is over {_MAX_ASPECT_RATIO}:1, so preprocessing crops or "
    "distorts the image heavily. Split it.",
}


@dataclass(frozen=True, slots=True)
class QualityMetrics:
    """Image statistics and thumbnails. Gray levels are in [0, 1]."""

    brightness: float  # the mean
    min_level: float
    max_level: float
    sharpness: float  # the largest second difference, divided by the contrast; 0 to 2
    thumbnail: bytes = field(repr=False)  # square color JPEG, without letterbox bars
    gray_thumbnail: bytes = field(repr=False)  # raw levels, GRAY_THUMBNAIL_SIZE per side
    # Of a deep image, from `measure_sample_range`. Its levels are in a range fitted to it alone.
    sample_range: ValueRange | None = None

    @property
    def contrast(self) -> float:
        return self.max_level - self.min_level


def measure_quality(image: ValidatedImage) -> QualityMetrics:
    """Compute the metrics, or raise `InvalidImageError` if the file does not decode fully."""
    raster = read_raster(image.content) if image.is_deep else None
    sample_range = measure_sample_range(raster) if raster else None
    if raster and not sample_range:
        raise InvalidImageError("Every sample of the image is NaN or nodata. Remove it.")
    value_range = fit_value_range([sample_range]) if sample_range else None
    spec = PreprocessingSpec(value_range=value_range, **FULL_COLOR_MANAGEMENT)
    decoded = decode_oriented(image.content, THUMBNAIL_SIZE, spec, raster)
    gray = full_gray = decoded.convert("L")
    scale = min(1, _SHORT_SIDE / min(gray.size))
    width, height = (min(round(side * scale), _MAX_LONG_SIDE) for side in gray.size)
    gray = gray.resize((width, height), Image.Resampling.HAMMING)
    levels = np.asarray(gray).astype(np.int16)
    minimum, maximum = int(levels.min()), int(levels.max())
    curvature = max(int(np.abs(np.diff(levels, 2, axis)).max(initial=0)) for axis in (0, 1))
    content_box = find_content_box(np.asarray(full_gray))
    square = decoded.crop(content_box).resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR)
    buffer = io.BytesIO()
    square.save(buffer, "JPEG", quality=88)
    return QualityMetrics(
        brightness=int(levels.sum()) / levels.size / 255,
        min_level=minimum / 255,
        max_level=maximum / 255,
        sharpness=curvature / max(maximum - minimum, 1),
        thumbnail=buffer.getvalue(),
        gray_thumbnail=square.convert("L").reduce(THUMBNAIL_SIZE // GRAY_THUMBNAIL_SIZE).tobytes(),
        sample_range=sample_range,
    )


def rescale_metrics(metrics: QualityMetrics, value_range: ValueRange | None) -> QualityMetrics:
    """Return a deep image's levels and color thumbnail in the dataset's `value_range`."""
    if not (metrics.sample_range and value_range):
        return metrics
    (own_low, own_high), (low, high) = fit_value_range([metrics.sample_range]), value_range
    if (own_low, own_high) == (low, high):
        return metrics

    def rescale(level: float) -> float:
        return min(max((own_low + level * (own_high - own_low) - low) / (high - low), 0), 1)

    table = [round(255 * rescale(level / 255)) for level in range(256)]
    buffer = io.BytesIO()
    Image.open(io.BytesIO(metrics.thumbnail)).point(table * 3).save(buffer, "JPEG", quality=88)
    return replace(
        metrics,
        brightness=rescale(metrics.brightness),
        min_level=rescale(metrics.min_level),
        max_level=rescale(metrics.max_level),
        thumbnail=buffer.getvalue(),
    )


def find_quality_issues(height: int, width: int, metrics: QualityMetrics) -> tuple[str, ...]:
    """Return the applicable keys of `QUALITY_MESSAGES`. The size is after orientation."""
    short, long = sorted((height, width))
    size_issues = {"tiny": short < _TINY_SIDE, "odd_shape": long > _MAX_ASPECT_RATIO * short}
    # A blank image is also blurry and may be dark, so only the first match is reported.
    pixel_issues = {
        "narrow_range": bool(metrics.sample_range) and metrics.contrast < _NARROW_CONTRAST,
        "blank": metrics.contrast < _BLANK_CONTRAST,
        "dark": metrics.max_level < _DARK_MAX_LEVEL or metrics.brightness < _DARK_MEAN,
        "bright": metrics.min_level > _BRIGHT_MIN_LEVEL or metrics.brightness > _BRIGHT_MEAN,
        "blurry": metrics.sharpness < _BLURRY_SHARPNESS,
    }
    first_issue = [kind for kind, applies in pixel_issues.items() if applies][:1]
    return (*first_issue, *(kind for kind, applies in size_issues.items() if applies))
