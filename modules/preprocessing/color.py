"""Apply ICC profiles, PNG gamma and the value range in the graph, or fail with the cause.

Pixelrail's own callers pass files through `prepare_for_graph`, so only clients of the bare
SavedModel reach this code.
"""

import itertools

import numpy as np
import tensorflow as tf

from pixelrail.data.codecs import hints, icc, png
from pixelrail.data.codecs.raster import scale_samples
from pixelrail.data.images import value_range as ranges
from pixelrail.modules.preprocessing.byte_ops import decode_uint, get_length, require, slice_bytes
from pixelrail.schema.config.sections import ValueRange

REMEDY = "Use `pixelrail predict` or `pixelrail serve`, or send an 8-bit sRGB JPEG or PNG."
PROFILE_MESSAGE = f"The ICC profile is corrupt, CMYK, table-based or over 64 KB. {REMEDY}"

# The XYZ of the sRGB primaries, adapted to D50: one row per primary.
_SRGB_COLORANTS = [
    [0.43604, 0.22249, 0.01392],
    [0.38511, 0.7169, 0.09707],
    [0.14305, 0.06061, 0.71391],
]
_TAG_NAMES = b"rXYZ gXYZ bXYZ rTRC gTRC bTRC kTRC A2B0".split()
_MAX_TAG_COUNT = 100
_LINEAR_STEPS = 16383
_BLOCK_ROWS = 256  # converted at a time: the floats of a whole image could take gigabytes


def apply_gamma(rgb: tf.Tensor, stored_gamma: tf.Tensor) -> tf.Tensor:
    """`stored_gamma` is the value of a gAMA chunk."""
    exponent = png.GAMMA_SCALE / (hints.DISPLAY_GAMMA * tf.cast(stored_gamma, tf.float32))
    table = tf.cast(tf.round(255 * tf.linspace(0.0, 1.0, 256) ** exponent), tf.uint8)
    return tf.gather(table, tf.cast(rgb, tf.int32))


def scale_16_bit(samples: tf.Tensor, value_range: ValueRange | None) -> tf.Tensor:
    """Convert uint16 RGB to uint8. Fail where `decode_pixels` would fail or infer another range."""
    values = tf.cast(samples, tf.int32)
    levels = tf.gather(scale_samples(np.arange(65536), value_range or (0, 65535)), values)
    low, high = (tf.cast(reduce(levels), tf.int32) for reduce in (tf.reduce_min, tf.reduce_max))
    is_uniform = tf.reduce_min(values) == tf.reduce_max(values)
    if value_range:
        message = (
            "The 16-bit image becomes all black or all white in the model's value range of "
            f"{value_range[0]:g} to {value_range[1]:g}. Convert it to that unit."
        )
        return require(is_uniform | ((high > 0) & (low < 255)), message, levels)
    is_high = values > ranges.INTEGER_MAXIMA[-2]
    allowed_count = ranges.MAX_OUTLIER_FRACTION * tf.cast(tf.size(values), tf.float64)
    is_full_range = tf.math.count_nonzero(is_high, dtype=tf.float64) > allowed_count
    is_valid = is_full_range & (is_uniform | (high - low >= ranges.MIN_LEVEL_SPAN))
    message = f"The 16-bit image uses only part of its range, but the model has none. {REMEDY}"
    return require(is_valid, message, levels)


def apply_profile(rgb: tf.Tensor, profile: tf.Tensor) -> tf.Tensor:
    """Convert from a matrix/TRC or gray profile to sRGB. An sRGB profile changes nothing."""
    curves, matrix = _parse_profile(profile)
    linear = np.linspace(0, 1, _LINEAR_STEPS + 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    encoding_table = tf.constant(np.round(255 * encoded), tf.uint8)

    def convert(pixels: tf.Tensor) -> tf.Tensor:
        indices = tf.reshape(tf.cast(pixels, tf.int32), [-1, 3]) + tf.constant([0, 256, 512])
        mixed = tf.clip_by_value(tf.gather(curves, indices) @ matrix, 0, 1)
        converted = tf.gather(encoding_table, tf.cast(mixed * _LINEAR_STEPS + 0.5, tf.int32))
        return tf.reshape(converted, tf.shape(pixels))

    def convert_blocks() -> tf.Tensor:
        count = (tf.shape(rgb)[0] + _BLOCK_ROWS - 1) // _BLOCK_ROWS

        def add_block(index: tf.Tensor, blocks: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            block = rgb[index * _BLOCK_ROWS : (index + 1) * _BLOCK_ROWS]
            return index + 1, blocks.write(index, convert(block))

        initial = 0, tf.TensorArray(tf.uint8, count, infer_shape=False)
        _, blocks = tf.while_loop(lambda i, _: i < count, add_block, initial, parallel_iterations=1)
        return tf.ensure_shape(blocks.concat(), [None, None, 3])

    grid = tf.constant([*itertools.product(range(0, 256, 51), repeat=3)])
    difference = tf.reduce_max(tf.abs(tf.cast(convert(grid), tf.int32) - grid))
    return tf.cond(difference <= icc.SRGB_TOLERANCE, lambda: rgb, convert_blocks)


def _parse_profile(profile: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the linear value of each channel's 256 levels, and the matrix to linear sRGB."""
    data = tf.pad(tf.io.decode_raw(profile, tf.uint8), [[0, 1]])
    length = get_length(profile)

    def read(offsets: tf.Tensor, size: int) -> tf.Tensor:
        indices = tf.minimum(offsets[..., None] + np.arange(size), length)
        return decode_uint(tf.cast(tf.gather(data, indices), tf.int64))

    def read_fixed(offsets: tf.Tensor, count: int) -> tf.Tensor:
        """Read `count` signed 15.16 fixed-point numbers at each offset."""
        values = read(offsets[:, None] + 4 * np.arange(count), 4)
        return tf.cast(tf.cast(values, tf.int32), tf.float32) / 65536

    entries = tf.constant(132 + 12 * np.arange(_MAX_TAG_COUNT))
    names = np.array([[int.from_bytes(name)] for name in _TAG_NAMES])
    is_entry = entries < 132 + 12 * read(tf.constant(128, tf.int64), 4)
    is_match = tf.cast(is_entry & tf.equal(read(entries, 4), names), tf.int64)
    offsets, sizes = (tf.reduce_max(is_match * read(entries + at, 4), 1) for at in (4, 8))
    is_present = (offsets > 0) & (offsets + sizes <= length)
    spaces = slice_bytes(profile, 16, 8)
    is_gray = (spaces == b"GRAYXYZ ") & is_present[6]
    is_rgb = (spaces == b"RGB XYZ ") & tf.reduce_all(is_present[:6])
    starts = tf.where(is_gray, offsets[6], offsets[3:6])
    is_table, is_formula = (read(starts, 4) == int.from_bytes(name) for name in (b"curv", b"para"))
    is_valid = (is_gray | is_rgb) & (offsets[7] == 0) & tf.reduce_all(is_table | is_formula)
    starts = require(is_valid & (slice_bytes(profile, 36, 4) == b"acsp"), PROFILE_MESSAGE, starts)

    # A `curv` tag holds no value (identity), one (a gamma) or a table.
    levels, count = tf.linspace(0.0, 1.0, 256), read(starts + 8, 4)[:, None]
    positions = levels * tf.cast(tf.maximum(count - 1, 0), tf.float32)
    lower_offsets = starts[:, None] + 12 + 2 * tf.cast(positions, tf.int64)
    lower, upper = (tf.cast(read(lower_offsets + at, 2), tf.float32) for at in (0, 2))
    table = (lower + (upper - lower) * (positions % 1)) / 65535
    table = tf.where(count > 1, table, levels ** tf.where(count == 1, lower / 256, 1.0))

    # A `para` tag holds one of five function types, with the parameter names of ICC.1.
    kind = read(starts + 8, 2)[:, None]
    g, a, b, c, d, e, f = tf.split(read_fixed(starts + 12, 7), 7, 1)
    power = tf.where(kind == 0, levels, tf.maximum(a * levels + b, 0)) ** g
    e, f = (tf.where(kind == 4, term, 0.0) for term in (e, f))
    piecewise = tf.where(levels >= d, power + e, c * levels + f)
    formula = tf.where(kind >= 3, piecewise, power + tf.where(kind == 2, c, 0.0))

    matrix = read_fixed(offsets[:3] + 8, 3) @ np.linalg.inv(_SRGB_COLORANTS).astype(np.float32)
    curves = tf.reshape(tf.where(is_table[:, None], table, formula), [-1])
    return curves, tf.where(is_gray, tf.eye(3), matrix)
