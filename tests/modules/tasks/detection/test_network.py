import itertools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from pixelrail.modules.inference.onnx_backend import create_session, run_session
from pixelrail.modules.onnx.export import convert_signature
from pixelrail.modules.tasks.detection.box_labels import Box, encode_label
from pixelrail.modules.tasks.detection.box_records import compute_iou
from pixelrail.modules.tasks.detection.model import DetectionModel
from pixelrail.modules.tasks.detection.network import box_ops
from pixelrail.modules.tasks.detection.network.head import DetectionHead, HeadOutputs
from pixelrail.modules.tasks.detection.network.layers import (
    CROP_CONTEXT,
    crop_boxes,
    serialize_crop_gradients,
)
from pixelrail.modules.tasks.detection.network.loss import compute_detection_loss
from pixelrail.modules.tasks.detection.network.proposals import FINE_WIDTH
from pixelrail.modules.tasks.detection.network.refiner import BoxRefiner
from pixelrail.modules.tasks.detection.network.tiles import detect_in_tiles
from pixelrail.modules.tasks.detection.samples import pad_rows
from pixelrail.modules.tasks.model import Calibration
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def draw_boxes(generator, count):
    starts = generator.uniform(0, 0.6, (count, 2))
    return np.float32(np.hstack([starts, starts + generator.uniform(0.1, 0.4, (count, 2))]))


def create_outputs(**fields):
    return HeadOutputs(**dict.fromkeys(HeadOutputs._fields) | fields)


@pytest.mark.parametrize("seed", range(10))
def test_suppress_overlaps_equals_greedy_suppression_per_class(seed):
    generator = np.random.default_rng(seed)
    boxes, classes = draw_boxes(generator, 60), generator.integers(0, 3, 60)
    scores = np.sort(generator.uniform(0.1, 1, 60))[::-1]
    conflicts = (compute_iou(boxes, boxes) > 0.3) & (classes[:, None] == classes)
    kept = []
    for index in range(60):
        kept += [] if conflicts[index, kept].any() else [index]
    rows = np.float32(np.column_stack([boxes, classes, scores]))
    actual = box_ops.suppress_overlaps(tf.constant(generator.permutation(rows)), 64, 0.3).numpy()
    np.testing.assert_array_equal(actual[: len(kept)], rows[kept])
    assert (actual[len(kept) :, 4] == -1).all()


def test_crop_boxes_samples_cell_centers_around_box():
    steps = (np.arange(50, dtype=np.float32) + 0.5) / 50
    coordinates = np.stack(np.meshgrid(steps, steps), -1)[None]
    crop = crop_boxes(tf.constant(coordinates), tf.constant([[[0.2, 0.5, 0.4, 0.6]]]), 4).numpy()[0]
    offsets = np.array([-3, -1, 1, 3]) / 8 * CROP_CONTEXT
    np.testing.assert_allclose(crop[0, :, 0], 0.3 + 0.2 * offsets, atol=1e-5)
    np.testing.assert_allclose(crop[:, 0, 1], 0.55 + 0.1 * offsets, atol=1e-5)


def test_serialize_crop_gradients_makes_overlapping_crops_reproducible():
    generator = np.random.default_rng(0)
    maps = tf.Variable(generator.normal(size=(1, 8, 8, FINE_WIDTH)), dtype=tf.float32)
    boxes, gradients = tf.constant(draw_boxes(generator, 512)[None]), set()
    for _ in range(20):
        with serialize_crop_gradients(), tf.GradientTape() as tape:
            gradient = tape.gradient(tf.square(crop_boxes(maps, boxes, 8)), maps)
        gradients.add(gradient.numpy().tobytes())
    assert len(gradients) == 1
    assert not is_op_determinism_enabled()


def test_refiner_mirrors_its_correction_with_the_crop():
    generator, refiner = np.random.default_rng(0), BoxRefiner(4, itertools.count())
    pixels, maps = np.float32(generator.uniform(0, 255, (2, 1, 32, 32, 4)))
    pixels, boxes = pixels[..., :3], draw_boxes(generator, 5)[None]

    def mirror_boxes(boxes):
        return np.float32([1, 0, 1, 0] + np.asarray(boxes)[..., [2, 1, 0, 3]] * [-1, 1, -1, 1])

    expected, _ = refiner(pixels[:, :, ::-1], maps[:, :, ::-1] / 255, mirror_boxes(boxes))
    actual, _ = refiner(pixels, maps / 255, boxes, signs=tf.constant([-1.0, 1.0]))
    assert np.abs(actual - boxes).max() > 1e-3
    np.testing.assert_allclose(actual, mirror_boxes(expected), atol=1e-5)


def test_refine_proposals_skips_unlikely_ones_regardless_of_batch():
    generator = np.random.default_rng(0)
    head = DetectionHead(generator.normal(size=(2, 8, 8, 3)), 2, 0)
    pixels = tf.constant(generator.integers(0, 255, (2, 64, 64, 3), np.uint8))
    maps = tf.constant(generator.normal(size=(2, 16, 16, FINE_WIDTH)), tf.float32)
    rows = np.zeros((2, 100, 6), np.float32)
    rows[..., :4], rows[0, :5, 5], rows[1, :40, 5] = draw_boxes(generator, 100), 0.5, 0.5
    _, boxes, logits = head._refine_proposals(pixels, maps, tf.constant(rows))
    assert np.count_nonzero(boxes[..., 2], 1).tolist() == [32, 64]
    _, single_boxes, single_logits = head._refine_proposals(
        pixels[:1], maps[:1], tf.constant(rows[:1])
    )
    np.testing.assert_allclose(single_boxes, boxes[:1], atol=1e-5)
    np.testing.assert_allclose(single_logits, logits[:1], atol=1e-4)


def test_detection_loss_raises_scores_at_objects_and_ignores_crowds():
    target = pad_rows(np.array([[0, 0, 0.25, 0.25, 1, 0], [0.5, 0.5, 1, 1, 0, 1]]))
    logits, boxes = tf.Variable(tf.fill([1, 64, 2], -2.0)), tf.constant([[[0, 0, 0.2, 0.2]]])
    with tf.GradientTape() as tape:
        outputs = create_outputs(
            logits=logits,
            cell_boxes=tf.tile(boxes, [1, 64, 1]),
            proposals=boxes,
            refined=boxes,
            quality_logits=tf.zeros([1, 1]),
            class_logits=tf.zeros([1, 1, 2]),
        )
        loss = compute_detection_loss(tf.constant(target[None]), outputs, np.ones(2))
    expected = np.ones((8, 8, 2))
    expected[:2, :2, 1], expected[4:, 4:, 0] = -1, 0
    np.testing.assert_array_equal(np.sign(tape.gradient(loss, logits)).reshape(8, 8, 2), expected)


@pytest.mark.parametrize("seed", range(10))
def test_detect_in_tiles_finds_object_once_in_frame_pixels(seed):
    generator = np.random.default_rng(seed)
    left, top = generator.integers(0, 140), generator.integers(0, 90)
    frame = np.zeros((100, 150, 3), np.uint8)
    frame[top : top + 10, left : left + 10] = 255

    def detect_white(tiles):
        ys, xs = np.nonzero(tiles[0, ..., 0])
        box = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0] * 4
        return tf.constant([[[*np.divide(box, 64), 0, len(xs) / 100]]], tf.float32), tf.ones([1, 2])

    spec = PreprocessingSpec(tile=64, overlap=16)
    rows = detect_in_tiles(tf.constant(frame), spec, detect_white)[0].numpy()
    assert rows[rows[:, 4] >= 0].tolist() == [[left, top, left + 10, top + 10, 0, 1]]


def test_compute_outputs_lists_accepted_boxes_first_in_image_pixels():
    rows = [[0, 0, 0.5, 0.5, 0, 0.8], [0.5, 0.25, 1.2, 0.5, 1, 0.4], box_ops.PADDING_ROW]
    task = DetectionModel(("cat", "dog"), PreprocessingSpec(resize=64))
    outputs = task.compute_outputs(
        lambda _: (create_outputs(detections=tf.constant([rows])), tf.zeros([1, 2])),
        tf.zeros([1, 64, 64, 3], tf.uint8),
        tf.constant([[200, 100]]),
        Calibration(thresholds={"cat": 0.9, "dog": 0.3}),
    )
    assert outputs["count"].numpy().tolist() == [1]
    assert outputs["class_indices"].numpy().tolist() == [[1, 0, -1]]
    assert outputs["boxes"][0, 0].numpy().tolist() == [50, 50, 100, 100]


@pytest.mark.parametrize(("fraction", "expected"), [(0.2, 224), (0.05, 336), (0.01, 448)])
def test_select_backbone_size_follows_smallest_class_in_train(fraction, expected):
    boxes = [Box("large", 0, 0, 1, 1, False)] * 9 + [Box("small", 0, 0, fraction, fraction, False)]
    tiny = [Box("small", 0, 0, 0.001, 0.001, False)]
    images = [
        ImageRecord(id="a", name="a", label=encode_label(boxes), split="train"),
        ImageRecord(id="b", name="b", label=encode_label(tiny), split="test"),
    ]
    task = DetectionModel(("large", "small"), PreprocessingSpec(resize=448))
    assert task.select_backbone_size(images, None) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        (PreprocessingSpec(resize=64), (64, 64)),
        (PreprocessingSpec(tile=64, overlap=16), (100, 150)),
    ],
)
def test_onnx_detector_equals_tensorflow(spec, shape):
    generator = np.random.default_rng(0)
    head, task = (
        DetectionHead(generator.normal(size=(2, 8, 8, 3)), 2, 0),
        DetectionModel("ab", spec),
    )

    def infer(pixels):
        features = tf.nn.avg_pool2d(tf.cast(pixels, tf.float32) / 8 - 16, 8, 8, "VALID")
        return head((pixels, features)), tf.reduce_mean(features, [1, 2])

    side = None if spec.tile else 64
    function = tf.function(
        lambda pixels, size: task.compute_outputs(infer, pixels, size, Calibration()),
        autograph=False,
    ).get_concrete_function(
        tf.TensorSpec([None, side, side, 3], tf.uint8, "pixels"),
        tf.TensorSpec([None, 2], tf.int32, "size"),
    )
    image, size = generator.integers(0, 255, (*shape, 3), np.uint8), np.int32(shape)
    session = create_session(convert_signature(function, spec).SerializeToString())
    actual = run_session(session, {"image": image, "size": size})
    expected = function(image[None], size[None])
    assert (actual["class_indices"][:10] >= 0).all()
    for key in ("boxes", "scores", "class_indices"):
        np.testing.assert_allclose(actual[key][:10], expected[key][0, :10], rtol=1e-3, atol=1e-4)
