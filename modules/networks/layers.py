"""Layers shared by the networks of every task."""

import keras
import numpy as np
import tensorflow as tf


class StandardizedDense(keras.Layer):
    """A dense layer on the last axis that standardizes inputs by the moments of `samples`."""

    def __init__(self, samples: np.ndarray, units: int, initializer: keras.Initializer) -> None:
        super().__init__(autocast=False)
        rows = samples.reshape(-1, samples.shape[-1]).astype(np.float32)
        # The variance floor limits noise amplification in channels that are nearly always zero.
        deviation = np.sqrt(rows.var(0) + 0.25 * rows.var(0).mean() + 1e-12)
        self.mean = keras.Variable(rows.mean(0), trainable=False)
        self.scale = keras.Variable(1 / deviation, trainable=False)
        self.kernel = self.add_weight((rows.shape[1], units), initializer)
        self.bias = self.add_weight((units,), "zeros")
        self.built = True

    def call(self, features: tf.Tensor, channel_weights: tf.Tensor | None = None) -> tf.Tensor:
        scale = self.scale if channel_weights is None else self.scale * channel_weights
        rows = tf.reshape(tf.cast(features, tf.float32), [-1, self.kernel.shape[0]])
        # Scale the smaller operand: the features if they are pooled, otherwise the kernel.
        if len(features.shape) == 2:
            standardized = (rows - self.mean) * scale
            return tf.nn.bias_add(tf.matmul(standardized, self.kernel), self.bias)
        kernel = self.kernel * scale[:, None]
        bias = self.bias - tf.linalg.matvec(kernel, self.mean, transpose_a=True)
        outputs = tf.nn.bias_add(tf.matmul(rows, kernel), bias)
        return tf.reshape(outputs, [-1, *features.shape[1:-1], kernel.shape[1]])


def downscale_images(images: tf.Tensor, size: int, new_size: int) -> tf.Tensor:
    """Resize square images with antialiasing, as two matrix products that every runtime has."""
    with tf.init_scope():
        identity = np.eye(size, dtype=np.float32)[..., None]
        weights = tf.image.resize(identity, [size, new_size], antialias=True).numpy()[..., 0]
    for other_size in (size, new_size):
        rows = tf.reshape(tf.transpose(images, [0, 2, 3, 1]), [-1, size])
        columns = tf.reshape(tf.matmul(rows, weights), [-1, other_size, 3, new_size])
        images = tf.transpose(columns, [0, 1, 3, 2])  # the two spatial axes are now swapped
    return images
