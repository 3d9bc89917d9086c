"""Split a frame into overlapping tiles and stitch their predictions, in training and export."""

from collections.abc import Callable

import tensorflow as tf

from pixelrail.schema.records.preprocessing import PreprocessingSpec


def compute_tile_grid(frame: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    """Return the number of tile rows and columns that cover `frame`."""
    stride = spec.input_size - spec.overlap
    return tf.maximum((tf.shape(frame)[:2] - spec.overlap + stride - 1) // stride, 1)


def extract_tile_row(
    frame: tf.Tensor, row: tf.Tensor | int, spec: PreprocessingSpec, reflect: bool = True
) -> tf.Tensor:
    """Return a row of tiles, [columns, size, size, ...], padded by reflection or with zeros."""
    size, stride = spec.input_size, spec.input_size - spec.overlap
    starts = tf.range(compute_tile_grid(frame, spec)[1]) * stride
    band = _gather_padded(frame, row * stride + tf.range(size), 0, reflect)
    # [size, columns, size, ...]
    tiles = _gather_padded(band, starts[:, None] + tf.range(size), 1, reflect)
    return tf.experimental.numpy.swapaxes(tiles, 0, 1)


def stitch_tiles(
    frame: tf.Tensor,
    spec: PreprocessingSpec,
    predict: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each pixel's class, [height, width] uint16, and the mean of the tile summaries.

    `predict` maps a tile to [size, size, classes] probabilities and a summary vector.
    Overlaps are blended linearly. Only one row of tiles is in memory at a time.
    """
    size, overlap, stride = spec.input_size, spec.overlap, spec.input_size - spec.overlap
    rows, columns = tf.unstack(compute_tile_grid(frame, spec), 2)
    edge_distance = tf.cast(tf.minimum(tf.range(size), tf.range(size - 1, -1, -1)), tf.float32)
    ramp = tf.minimum((edge_distance + 0.5) / max(overlap, 0.5), 1)

    def predict_weighted(tile: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probabilities, summary = predict(tile)
        return probabilities * (ramp[:, None] * ramp)[..., None], summary

    def select_classes(band: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argmax(band, 1, tf.int32), tf.uint16)

    def add_row(
        row: tf.Tensor, carry: tf.Tensor, bands: tf.TensorArray, total: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray, tf.Tensor]:
        tiles, dtypes = extract_tile_row(frame, row, spec), (tf.float32, tf.float32)
        tiles, summary = tf.map_fn(
            predict_weighted, tiles, fn_output_signature=dtypes, parallel_iterations=1
        )
        band = tf.signal.overlap_and_add(tf.transpose(tiles, [1, 3, 0, 2]), stride)
        band = tf.concat([band[:overlap] + carry, band[overlap:]], 0)  # [size, classes, width]
        bands = bands.write(row, select_classes(band[:stride]))
        return row + 1, band[stride:], bands, total + tf.reduce_sum(summary, 0)

    bands = tf.TensorArray(tf.uint16, rows, infer_shape=False)
    _, last_band, bands, total = tf.while_loop(
        lambda row, *_: row < rows,
        add_row,
        (tf.constant(0), tf.zeros([1, 1, 1]), bands, tf.zeros([1])),
        shape_invariants=tuple(map(tf.TensorShape, ([], [None] * 3, None, [None]))),
        parallel_iterations=1,
    )
    padded_mask = tf.concat([bands.concat(), select_classes(last_band)], 0)
    mask = padded_mask[: tf.shape(frame)[0], : tf.shape(frame)[1]]
    return mask, total / tf.cast(rows * columns, tf.float32)


def _gather_padded(frame: tf.Tensor, indices: tf.Tensor, axis: int, reflect: bool) -> tf.Tensor:
    length = tf.shape(frame)[axis]
    if reflect:
        folded = indices % (2 * length)
        return tf.gather(frame, tf.minimum(folded, 2 * length - 1 - folded), axis=axis)
    gathered = tf.gather(frame, tf.minimum(indices, length - 1), axis=axis)
    is_inside = indices < length
    return tf.where(is_inside if axis else is_inside[:, None], gathered, tf.zeros_like(gathered))
