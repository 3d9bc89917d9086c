"""The geometry of `modules/preprocessing/graph.py`, for oriented pixels and in ops that ONNX has.

ONNX's Resize cannot offset its samples, which a crop and a JPEG decoded at reduced scale both need.
"""

import tensorflow as tf

from pixelrail.modules.preprocessing.graph import compute_resized_size
from pixelrail.schema.records.preprocessing import PreprocessingSpec

BLOCK_VALUES = 2**18  # how many input values are converted to float32 at a time


def resize_image(image: tf.Tensor, size: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    """Return the network's uint8 input for `image`, [height, width, 3] uint8.

    `size` is the height and width at full scale. A reduced-scale decode rounds its size up, so its
    last row or column is partial. A negative `size` means that orientation has moved it first.
    """
    if spec.tile:
        return image
    shape, full_size = tf.shape(image)[:2], tf.abs(size)
    ratio = tf.maximum((2 * tf.reduce_max(full_size) // tf.reduce_max(shape) + 1) // 2, 1)
    is_scaled_decode = tf.equal((full_size + ratio - 1) // ratio, shape)
    extent = _to_float(tf.where(is_scaled_decode, full_size, shape * ratio)) / _to_float(ratio)
    resized, count = compute_resized_size(full_size, spec), spec.input_size
    step = extent / _to_float(resized)
    origin = _to_float((resized - count) // 2) * step
    origin += _to_float(size < 0) * (_to_float(shape) - extent)
    (rows, row_weights), (columns, column_weights) = (
        _compute_taps(shape[axis], count, origin[axis], step[axis]) for axis in (0, 1)
    )
    block_size = BLOCK_VALUES // 3 // tf.shape(rows)[1] // shape[1]
    block_size = tf.minimum(tf.maximum(block_size, 1), count)

    def resample_block(index: tf.Tensor) -> tf.Tensor:
        block = tf.minimum(index * block_size + tf.range(block_size), count - 1)
        band = _sum_taps(image, tf.gather(rows, block), tf.gather(row_weights, block))
        return tf.cast(_sum_taps(band, columns, column_weights) + 0.5, tf.uint8)

    indices = tf.range((count + block_size - 1) // block_size)
    blocks = tf.map_fn(resample_block, indices, fn_output_signature=tf.uint8)
    return tf.reshape(tf.reshape(blocks, [-1, count, 3])[:count], [count, count, 3])


def _compute_taps(
    length: tf.Tensor, count: int, origin: tf.Tensor, step: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the indices and weights, each [count, taps], of an antialiasing triangle kernel."""
    centers = origin + (_to_float(tf.range(count))[:, None] + 0.5) * step
    radius = tf.maximum(step, 1)
    tap_count = tf.minimum(tf.cast(tf.math.ceil(2 * radius), tf.int32), length)
    first = tf.cast(tf.maximum(centers - radius + 0.5, 0), tf.int32)
    indices = tf.minimum(first, length - tap_count) + tf.range(tap_count)
    weights = tf.maximum(1 - tf.abs(_to_float(indices) + 0.5 - centers) / radius, 0)
    return indices, weights / tf.reduce_sum(weights, 1, keepdims=True)


def _sum_taps(rgb: tf.Tensor, indices: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Resample the rows of `rgb` and transpose it: [rows, columns, 3] to [columns, count, 3]."""
    count, tap_count = tf.shape(indices)[0], tf.shape(indices)[1]
    taps = _to_float(tf.reshape(tf.gather(rgb, indices), [count, tap_count, -1]))
    return tf.transpose(tf.reshape(weights[:, None] @ taps, [count, -1, 3]), [1, 0, 2])


def _to_float(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)
