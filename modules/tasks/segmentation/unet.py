"""The decoder half of a U-Net, light enough to train on a CPU."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from pixelrail.modules.networks.layers import StandardizedDense
from pixelrail.modules.preprocessing.graph import normalize_pixels

STEM_WIDTH = 16


class Decoder(keras.Layer):
    """Upsamples from the backbone's coarsest feature map, adding each finer one as a skip.

    The finest backbone map has a stride of 4, so a small convolutional stem provides the
    high-resolution skip connections that thin structures need.
    """

    def __init__(self, maps: Sequence[np.ndarray], size: int, class_count: int, seed: int) -> None:
        super().__init__(autocast=False)
        seeds = itertools.count(seed * 100)

        def make_conv(
            channels: int, width: int, kernel: int, stride: int = 1, activation: str | None = "relu"
        ) -> keras.Layer:
            initializer = keras.initializers.HeNormal(next(seeds))
            layer = keras.layers.Conv2D(
                width, kernel, stride, "same", activation=activation, kernel_initializer=initializer
            )
            layer.build((None, None, None, channels))
            return layer

        self.input_size = size
        self.stem = [make_conv(3, STEM_WIDTH, 4, 2)]
        if maps[0].shape[1] < size // 4:
            self.stem.append(make_conv(STEM_WIDTH, 2 * STEM_WIDTH, 4, 2))
        widths = [layer.filters for layer in self.stem]
        widths += [_get_channel_count(size / level.shape[1]) for level in maps]
        self.laterals = [
            StandardizedDense(level, width, keras.initializers.LecunNormal(next(seeds)))
            for level, width in zip(maps, widths[len(self.stem) :], strict=True)
        ]
        # Reducing each level's channels before upsampling it is four times cheaper.
        self.fusion_blocks = [
            make_conv(channels, width, 3)
            for width, channels in itertools.pairwise([STEM_WIDTH, *widths])
        ]
        self.classifier = make_conv(STEM_WIDTH, 4 * class_count, 1, activation=None)
        self.classifier.kernel.assign(self.classifier.kernel * 0.1)
        self.built = True

    def call(self, inputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
        """Map the pixels and the backbone's feature maps to [batch, size, size, classes] logits."""
        pixels, *maps = inputs
        hidden, skips = normalize_pixels(pixels), []
        for layer in self.stem:
            hidden = layer(hidden)
            skips.append(hidden)
        skips += [lateral(level) for lateral, level in zip(self.laterals, maps, strict=True)]
        fused = None
        for skip, block in reversed(list(zip(skips, self.fusion_blocks, strict=True))):
            fused = block(skip if fused is None else skip + _upsample_maps(fused, skip.shape[1]))
        # Each half-resolution cell predicts its 2x2 pixels.
        logits = tf.nn.depth_to_space(self.classifier(fused), 2)
        return logits[:, : self.input_size, : self.input_size]


def _get_channel_count(stride: float) -> int:
    return 32 if stride <= 4 else 48 if stride <= 8 else 96


def _upsample_maps(maps: tf.Tensor, size: int) -> tf.Tensor:
    return maps if maps.shape[1] == size else tf.image.resize(maps, [size, size])
