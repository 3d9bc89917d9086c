"""The exported graphs apply the thresholds, in TensorFlow and in ONNX Runtime."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from upath import UPath

from pixelrail.modules.inference.onnx_backend import create_session, run_session
from pixelrail.modules.inference.tensorflow_backend import unbatch_outputs
from pixelrail.modules.onnx.export import write_onnx_files
from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.model import Calibration, CalibrationContext
from pixelrail.modules.tasks.segmentation.model import SegmentationModel
from pixelrail.modules.training.sample_store import SampleOrigin
from pixelrail.schema.records.dataset import MaskEncoding
from pixelrail.schema.records.model_card import ONNX_FILES
from pixelrail.schema.records.operating_points import OperatingTarget
from pixelrail.schema.records.preprocessing import PreprocessingSpec

CLASSES = ("good", "dent", "rust")
ENCODING = MaskEncoding(kind="index", classes=CLASSES, values=(0, 1, 2))
CALIBRATION = Calibration(thresholds={"rust": 0.2})


def predict_in_both_runtimes(task, image, directory, pooled_axes=()):
    """The stand-in network's probabilities are proportional to the color channels."""

    def infer(pixels):
        values = tf.cast(pixels, tf.float32)
        return tf.math.log(tf.reduce_mean(values, pooled_axes)), tf.reduce_mean(values, [1, 2])

    size = None if task.preprocessing.tile else task.preprocessing.input_size
    from_pixels = tf.function(
        lambda pixels, size: task.compute_outputs(infer, pixels, size, CALIBRATION), autograph=False
    ).get_concrete_function(
        tf.TensorSpec([None, size, size, 3], tf.uint8), tf.TensorSpec([None, 2], tf.int32)
    )
    assert write_onnx_files(from_pixels, task.preprocessing, UPath(directory)) is None
    session, shape = create_session(str(directory / ONNX_FILES["onnx-float32"])), np.int32([32, 32])
    batch = from_pixels(pixels=tf.constant(image[None]), size=tf.constant(shape[None]))
    (outputs,) = unbatch_outputs({key: value.numpy() for key, value in batch.items()})
    return outputs, run_session(session, {"image": image, "size": shape})


def test_classifier_ranks_by_thresholds_and_keeps_probabilities(tmp_path):
    task = ClassificationModel(CLASSES, PreprocessingSpec(resize=32))
    image = np.full((32, 32, 3), (50, 30, 20), np.uint8)
    for outputs in predict_in_both_runtimes(task, image, tmp_path, (1, 2)):
        assert list(outputs["labels"]) == [b"rust", b"good", b"dent"]
        np.testing.assert_allclose(outputs["scores"], [0.2, 0.5, 0.3], atol=1e-5)
        np.testing.assert_allclose(outputs["probabilities"], [0.5, 0.3, 0.2], atol=1e-5)
        assert outputs["confidence"] == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize("geometry", [{"resize": 32}, {"tile": 32, "overlap": 8}])
def test_segmenter_flags_one_pixel_in_mask_and_fractions(tmp_path, geometry):
    task = SegmentationModel(CLASSES, PreprocessingSpec(**geometry), ENCODING)
    image = np.full((32, 32, 3), (80, 10, 10), np.uint8)
    image[5, 7] = 60, 20, 20
    outputs, onnx_outputs = predict_in_both_runtimes(task, image, tmp_path)
    for mask in (np.asarray(Image.open(io.BytesIO(outputs["mask"]))), onnx_outputs["mask"][..., 0]):
        assert np.argwhere(mask).tolist() == [[5, 7]] and mask[5, 7] == 2
    for fractions in (outputs["probabilities"], onnx_outputs["probabilities"]):
        np.testing.assert_allclose(fractions, [1023 / 1024, 0, 1 / 1024])


def test_segmenter_fits_threshold_to_recall_of_images():
    generator = np.random.default_rng(0)

    def draw_sample(has_defect):
        logits = np.full((32, 32, 3), (0, -9, -9), np.float32)
        target = np.zeros((32, 32), np.int16)
        logits[8:12, 8:12, 2] = generator.normal(0 if has_defect else -6)
        target[8:12, 8:12] = 2 * has_defect
        logits[0, 0, 2], target[0, 0] = 9, -1  # an ignored pixel flags nothing
        return logits, target

    task = SegmentationModel(CLASSES, PreprocessingSpec(resize=32), ENCODING)
    ids = list(map(str, range(100)))
    origins = [SampleOrigin(image_id, (32, 32), 0) for image_id in ids]
    context = CalibrationContext({"rust": OperatingTarget(min_recall=0.9)}, origins, ids)
    calibration = task.fit_calibration((draw_sample(index < 50) for index in range(100)), context)
    # A standard normal exceeds -1.28 with a probability of 0.9.
    assert 1 / (1 + np.exp(3.5)) < calibration.thresholds["rust"] < 1 / (1 + np.exp(1.28))
