"""The layers and operations on maps that both stages of the detector use."""

import contextlib
import math
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config

from pixelrail.modules.tasks.detection.network.box_ops import get_centers, get_sizes

CROP_CONTEXT = 1.6  # the size of a crop relative to its box


class Convolution(keras.Layer):
    """A 2D convolution. Its kernel is stored as a matrix, because Muon updates only those."""

    def __init__(
        self,
        shape: tuple[int, int, int, int],
        seeds: Iterator[int],
        stride: int = 1,
        dilation: int = 1,
        kernel_name: str = "kernel",
    ) -> None:
        """`shape` is the kernel's height and width, and the input and output channel counts."""
        super().__init__(autocast=False)
        initializer = keras.initializers.VarianceScaling(1 / 3, seed=next(seeds))
        self.kernel_shape = shape
        matrix_shape = math.prod(self.kernel_shape[:-1]), shape[-1]
        self.kernel = self.add_weight(matrix_shape, initializer, name=kernel_name)
        self.bias = self.add_weight(shape[-1:], "zeros")
        self.stride, self.dilation = stride, dilation
        self.built = True

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        kernel = tf.reshape(self.kernel, self.kernel_shape)
        maps = tf.nn.convolution(maps, kernel, self.stride, "SAME", dilations=self.dilation)
        return tf.nn.bias_add(maps, self.bias.value)


def get_cell_centers(grid_size: int) -> np.ndarray:
    """Return the [grid_size ** 2, 2] x and y of the cells, row by row, as fractions."""
    steps = (np.arange(grid_size, dtype=np.float32) + 0.5) / grid_size
    return np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)


def normalize_maps(maps: tf.Tensor) -> tf.Tensor:
    """Standardize each sample over all its cells and channels."""
    rows = tf.reshape(maps, [-1, math.prod(maps.shape[1:])])
    rows -= tf.reduce_mean(rows, 1, keepdims=True)
    rows *= tf.math.rsqrt(tf.reduce_mean(tf.square(rows), 1, keepdims=True) + 1e-5)
    return tf.reshape(rows, [-1, *maps.shape[1:]])


def crop_boxes(
    maps: tf.Tensor, boxes: tf.Tensor, crop_size: int, scales: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Sample [batch * n, crop_size, crop_size, channels] around [batch, n, 4] boxes.

    `scales` multiplies the width and height of each crop, and a negative one mirrors it.
    Beyond its border, a map is zero. `crop_and_resize` would step to zero abruptly, so that a
    rounding error could change a crop. A margin of zeros makes the transition continuous.
    """
    length = maps.shape[1]
    padded = tf.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]])
    centers = get_centers(boxes)
    extents = get_sizes(boxes)[..., :2] * (CROP_CONTEXT * (crop_size - 1) / (2 * crop_size))
    extents *= scales
    corners = tf.concat([tf.reverse(centers + sign * extents, [2]) for sign in (-1, 1)], -1)
    corners = tf.reshape((corners * length + 0.5) * (1 / (length + 1)), [-1, 4])
    indices = tf.range(tf.shape(boxes)[0])[:, None] + tf.zeros(tf.shape(boxes)[1:2], tf.int32)
    return tf.image.crop_and_resize(padded, corners, tf.reshape(indices, [-1]), [crop_size] * 2)


@contextlib.contextmanager
def serialize_crop_gradients() -> Iterator[None]:
    """Compute the gradient of `crop_boxes` in one thread, by enabling op determinism.

    The CPU kernel's threads otherwise add to the same cells without a lock, and lose updates. The
    GPU kernel adds atomically, and fails under op determinism.
    """
    if config.is_op_determinism_enabled() or tf.config.list_logical_devices("GPU"):
        yield
        return
    config.enable_op_determinism()
    try:
        yield
    finally:
        config.disable_op_determinism()
