import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pixelrail.modules.tasks.model import Calibration
from pixelrail.modules.tasks.segmentation.model import MAX_SMOOTH_SIZE, SegmentationModel
from pixelrail.schema.records.dataset import MaskEncoding
from pixelrail.schema.records.preprocessing import PreprocessingSpec


@pytest.mark.parametrize(
    ("kind", "values"),
    [("binary", (0, 255)), ("index", (7, 1000)), ("colour", ((255, 0, 9), (0, 128, 255)))],
)
def test_compute_outputs_returns_large_mask_at_image_size_in_training_values(kind, values):
    classes, height, width = ("left", "right"), 50, 3 * MAX_SMOOTH_SIZE
    task = SegmentationModel(
        classes,
        PreprocessingSpec(resize=32),
        MaskEncoding(kind=kind, classes=classes, values=values),
    )
    logits = tf.one_hot(np.tile(np.repeat([0, 1], 16), (1, 32, 1)), 2)
    outputs = tf.function(task.compute_outputs, autograph=False)(
        lambda pixels: (logits, tf.zeros([1, 4])),
        tf.zeros([1, 32, 32, 3], tf.uint8),
        tf.constant([[height, width]]),
        Calibration(),
    )
    mask = np.asarray(Image.open(io.BytesIO(outputs["mask"][0].numpy())))
    assert mask.tolist() == [np.repeat(values, width // 2, axis=0).tolist()] * height
