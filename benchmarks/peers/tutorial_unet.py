"""Time an eager training step on the U-Net of TensorFlow's segmentation tutorial, at 128 px.

The model is a frozen MobileNetV2 with four transposed convolutions. Its weights are random, which
does not affect the time. It needs TensorFlow, so it runs in Pixelrail's environment.
"""

import keras
import tensorflow as tf

from benchmarks.step_timer import time_step

BATCH_SIZE, IMAGE_SIZE, CLASS_COUNT = 16, 128, 3
SKIP_LAYERS = [f"block_{number}_expand_relu" for number in (13, 6, 3, 1)]


def build_unet() -> keras.Model:
    encoder = keras.applications.MobileNetV2(
        (IMAGE_SIZE, IMAGE_SIZE, 3), include_top=False, weights=None
    )
    encoder.trainable = False
    maps = encoder.get_layer("block_16_project").output
    for width, skip in zip((512, 256, 128, 64), SKIP_LAYERS, strict=True):
        maps = keras.layers.Conv2DTranspose(width, 3, 2, "same", use_bias=False)(maps)
        maps = keras.layers.ReLU()(keras.layers.BatchNormalization()(maps))
        maps = keras.layers.Concatenate()([maps, encoder.get_layer(skip).output])
    return keras.Model(encoder.input, keras.layers.Conv2DTranspose(CLASS_COUNT, 3, 2, "same")(maps))


if __name__ == "__main__":
    model, optimizer = build_unet(), keras.optimizers.Adam()
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    images = tf.random.normal([BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 3])
    masks = tf.random.uniform([BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE], 0, CLASS_COUNT, tf.int32)

    def train_step() -> None:
        with tf.GradientTape() as tape:
            loss = cross_entropy(masks, model(images, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    time_step(train_step, BATCH_SIZE)
