"""End-to-end networks from uint8 pixels to logits: a backbone with a head, or a custom model."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.networks.custom_model import load_builder
from pixelrail.modules.networks.layers import downscale_images
from pixelrail.modules.preprocessing.graph import normalize_pixels
from pixelrail.modules.tasks.model import TaskModel
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.errors import UsageError

COLOR_GRID_SIZE = 4


class Network(keras.Layer):
    """Maps a 1-tuple of pixels, as the training loop passes it, to logits."""

    def __init__(self, precision: Precision) -> None:
        super().__init__(autocast=False)
        self.precision = precision
        self.built = True

    def infer(
        self, pixels: tf.Tensor, precision: Precision, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the logits, and [batch, channels] features for drift detection."""
        raise NotImplementedError

    def call(self, inputs: tuple[tf.Tensor], training: bool = False) -> tf.Tensor:
        return self.infer(inputs[0], self.precision, training)[0]


class PretrainedNetwork(Network):
    def __init__(
        self, task: TaskModel, backbone: Backbone, head: keras.Layer, precision: Precision
    ) -> None:
        super().__init__(precision)
        self.task, self.backbone, self.head = task, backbone, head

    def infer(
        self, pixels: tf.Tensor, precision: Precision, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features = run_backbone(self.task, self.backbone, pixels, precision)
        return self.infer_from_features(self.task.get_head_inputs(pixels, features))

    def infer_from_features(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        features = tf.cast(inputs[-1], tf.float32)
        spatial_axes = list(range(1, len(features.shape) - 1))
        return self.head(tuple(inputs)), tf.reduce_mean(features, spatial_axes)


class CustomNetwork(Network):
    """A Keras model from `model.custom`. It keeps its own precision."""

    def __init__(self, task: TaskModel, import_path: str) -> None:
        super().__init__("float32")
        size = task.preprocessing.input_size
        self.model = load_builder(import_path)((size, size, 3), len(task.classes))
        output_shape = tuple(self.model(tf.zeros([1, size, size, 3])).shape[1:])
        if output_shape != task.get_logits_shape():
            raise UsageError(
                f"model.custom: {import_path} has output shape {output_shape} per image, but the "
                f"task requires logits of shape {task.get_logits_shape()}."
            )

    def infer(
        self, pixels: tf.Tensor, precision: Precision, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        images = normalize_pixels(pixels)
        logits = tf.cast(self.model(images, training=training), tf.float32)
        color_grid = tf.image.resize(images, [COLOR_GRID_SIZE] * 2, "area")
        return logits, tf.reshape(color_grid, [-1, 3 * COLOR_GRID_SIZE**2])


def run_backbone(
    task: TaskModel, backbone: Backbone, pixels: tf.Tensor, precision: Precision
) -> list[tf.Tensor]:
    images = normalize_pixels(pixels)
    if task.backbone_size != task.preprocessing.input_size:
        images = downscale_images(images, task.preprocessing.input_size, task.backbone_size)
    return task.extract_features(backbone, tf.cast(images, precision))
