"""The multi-label head: a logistic regression, plus a small hidden layer."""

import keras
import numpy as np
import tensorflow as tf

from pixelrail.modules.networks.layers import StandardizedDense

HIDDEN_UNITS = 128
# Most labels are absent. Under weight decay, an unscaled bias could not reach their log odds,
# and the other weights would be spent on compensating for it.
BIAS_SCALE = 100


class MultilabelHead(keras.Layer):
    def __init__(self, features: np.ndarray, class_count: int, seed: int) -> None:
        super().__init__(autocast=False)
        self.linear = StandardizedDense(features, class_count, keras.initializers.Zeros())
        self.hidden = StandardizedDense(
            features, HIDDEN_UNITS, keras.initializers.LecunNormal(seed)
        )
        self.kernel = self.add_weight((HIDDEN_UNITS, class_count), "zeros")
        self.bias = self.add_weight((class_count,), "zeros")
        self.built = True

    def call(self, inputs: tuple[tf.Tensor]) -> tf.Tensor:
        residual = tf.matmul(tf.nn.relu(self.hidden(inputs[0])), self.kernel)
        return self.linear(inputs[0]) + residual + BIAS_SCALE * self.bias
