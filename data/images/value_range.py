"""Choose the sample values of 16-bit and float images that become black and white."""

import math
from collections.abc import Sequence

import numpy as np

from pixelrail.data.codecs.raster import Raster
from pixelrail.schema.config.sections import ValueRange
from pixelrail.schema.errors import InvalidImageError

INTEGER_MAXIMA = (255, 1023, 4095, 16383, 65535)  # of 8 to 16 bits
FLOAT_MAXIMA = (1, *INTEGER_MAXIMA)
MAX_OUTLIER_FRACTION = 0.001  # of one image's samples, outside the bit depth inferred for it
MIN_LEVEL_SPAN = 8  # of 255, for an image whose bit depth is inferred
_MIN_NATURAL_COVERAGE = 1 / 3
_OUTLIER_QUANTILE = 0.05
_MAX_OUTLIER_SPANS = 4  # how far beyond most images' range one image may extend the result
_GRID_STEPS = 8


def measure_sample_range(raster: Raster) -> ValueRange | None:
    """Return the extremes that fill a 2x2 block, which a hot or dead pixel does not.

    Return None if no sample is valid.
    """
    colors, is_valid = raster.samples[..., : raster.color_band_count], raster.find_valid_samples()
    if colors.dtype.kind == "u":  # 0 and the maximum are common as undeclared nodata
        is_inner = is_valid & (colors > 0) & (colors < np.iinfo(colors.dtype).max)
        is_valid = is_inner if is_inner.any() else is_valid
    if not is_valid.any():
        return None
    lows = highs = colors
    if (is_block_valid := _reduce_blocks(np.logical_and, is_valid)).any():
        lows, highs = _reduce_blocks(np.maximum, colors), _reduce_blocks(np.minimum, colors)
        is_valid = is_block_valid
    low, high = float(lows[is_valid].min()), float(highs[is_valid].max())
    return min(low, high), max(low, high)


def fit_value_range(sample_ranges: Sequence[ValueRange]) -> ValueRange:
    """Return a range that covers `sample_ranges`, rounded so that new images rarely change it."""
    lows, highs = np.array(sample_ranges).T
    low = float(np.quantile(lows, _OUTLIER_QUANTILE, method="lower"))
    high = float(np.quantile(highs, 1 - _OUTLIER_QUANTILE, method="higher"))
    # A rare extreme beyond the margin saturates, so it stays visible and flattens no other image.
    margin = _MAX_OUTLIER_SPANS * (high - low) or math.inf
    low, high = float(lows[lows >= low - margin].min()), float(highs[highs <= high + margin].max())
    natural = next((maximum for maximum in FLOAT_MAXIMA if high <= maximum), None)
    if natural and low >= 0 and (high == low or high - low >= _MIN_NATURAL_COVERAGE * natural):
        return 0, natural
    step = 2.0 ** math.ceil(math.log2(high - low or abs(high))) / _GRID_STEPS
    # The ends are exclusive, so that a value beyond all of `train` differs from its extremes.
    start = (math.ceil(low / step) - 1) * step
    return max(start, 0) if low >= 0 else start, (math.floor(high / step) + 1) * step


def infer_bit_depth_range(raster: Raster) -> ValueRange:
    """Return the range of one deep image for a model that was trained on 8-bit images only."""
    samples = raster.samples[..., : raster.color_band_count][raster.find_valid_samples()]
    allowed_count = MAX_OUTLIER_FRACTION * samples.size
    for maximum in FLOAT_MAXIMA[:2] if samples.dtype.kind == "f" else INTEGER_MAXIMA:
        # Resampling overshoots a float range slightly.
        slack = maximum / 10 if samples.dtype.kind == "f" else 0
        if np.count_nonzero((samples < -slack) | (samples > maximum + slack)) <= allowed_count:
            return 0, maximum
    raise make_range_error(samples, None)


def make_range_error(samples: np.ndarray, value_range: ValueRange | None) -> InvalidImageError:
    values = f"The image's {samples.dtype} values, {samples.min():g} to {samples.max():g},"
    if value_range:
        return InvalidImageError(
            f"{values} all become black or white in the model's range of {value_range[0]:g} to "
            f"{value_range[1]:g}. Convert it to that unit, or train with another data.value_range."
        )
    return InvalidImageError(
        f"{values} match no bit depth, and the model was trained on 8-bit images only. Export it "
        "with 8 bits as the training images were, or train with data.value_range."
    )


def _reduce_blocks(function: np.ufunc, samples: np.ndarray) -> np.ndarray:
    rows = function(samples[1:], samples[:-1])
    return function(rows[:, 1:], rows[:, :-1])
