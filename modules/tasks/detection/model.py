"""The detector's training samples, head, thresholds and exported outputs."""

import functools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pixelrail.data.storage.records import Fields
from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.evaluation.bootstrap import ClassRanking
from pixelrail.modules.evaluation.operating_points import fit_threshold
from pixelrail.modules.networks.losses import compute_class_weights
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.preprocessing.tiling import compute_tile_grid
from pixelrail.modules.tasks.detection import matching, samples
from pixelrail.modules.tasks.detection.box_labels import decode_label
from pixelrail.modules.tasks.detection.box_records import unpack_boxes
from pixelrail.modules.tasks.detection.network.box_ops import (
    CLASS_COLUMN,
    SCORE_COLUMN,
    gather_rows,
)
from pixelrail.modules.tasks.detection.network.head import DetectionHead, HeadOutputs
from pixelrail.modules.tasks.detection.network.layers import serialize_crop_gradients
from pixelrail.modules.tasks.detection.network.loss import compute_detection_loss
from pixelrail.modules.tasks.detection.network.tiles import detect_in_tiles
from pixelrail.modules.tasks.detection.overlay import DrawnBox, draw_boxes, get_box_colors
from pixelrail.modules.tasks.model import (
    Calibration,
    CalibrationContext,
    InferenceFunction,
    SizedExtractor,
    TaskModel,
)
from pixelrail.modules.training.hyperparameters import Hyperparameters, TrainingDefaults
from pixelrail.modules.training.objective import EvalSamples, Objective
from pixelrail.modules.training.sample_store import Sample, SampleStore, count_class_indices
from pixelrail.schema.feature_keys import BOXES, ID, NAME, PIXELS
from pixelrail.schema.records.dataset import ImageRecord

MOSAIC_PROBABILITY = 0.8
BACKBONE_SIZES = (224, 280, 336, 392)
MIN_OBJECT_SIZE = 16  # in pixels of the backbone's input, for three quarters of each class
DEFAULT_THRESHOLD = 0.3  # of a class that `eval` lacks


class DetectionModel(TaskModel):
    defaults = TrainingDefaults(
        steps=1000,
        min_epochs=9,
        batch_size=4,
        optimizer="muon",
        learning_rate=6e-3,
        weight_decay=0.1,
        loss="focal",
        label_smoothing=0.0,
        metrics=("map", "map50"),
        balance=0.5,
    )
    loss_names = ("focal",)
    metric_names = ("map", "map50")
    head_uses_pixels = True
    supports_warm_start = True
    backbone_depth = 0.77  # the last fraction in `extract_features`
    feature_type = np.float16
    augment_target = staticmethod(samples.warp_target)

    def select_backbone_size(self, images: Sequence[ImageRecord], extract: SizedExtractor) -> int:
        """Reduce the input while the objects stay larger than a patch. The refiner's stays."""
        size, box_sizes = self.preprocessing.input_size, defaultdict(list)
        if self.preprocessing.tile:
            return size
        for image in images:
            for box in decode_label(image.label) if image.split == "train" else ():
                box_sizes[box.label].append(((box.x2 - box.x1) * (box.y2 - box.y1)) ** 0.5)
        fraction = min(np.quantile(values, 0.25) for values in box_sizes.values())
        return min([size, *(each for each in BACKBONE_SIZES if each * fraction >= MIN_OBJECT_SIZE)])

    def read_samples(self, row: Fields) -> Iterator[Sample]:
        frame, rows = parse_tensor(row[PIXELS], np.uint8), unpack_boxes(row[BOXES])
        spec, name = self.preprocessing, row[NAME].decode()
        if not spec.tile:
            yield samples.create_sample(frame, rows, name)
            return
        grid = compute_tile_grid(frame, spec).numpy()
        for tile, tile_rows in samples.iterate_tiles(frame, rows, grid, spec.tile, spec.overlap):
            yield samples.create_sample(tile, tile_rows, name)

    def read_train_samples(self, row: Fields) -> Iterator[Sample]:
        """Add a mirrored crop of each sample, because cached feature maps cannot be mirrored."""
        generator = np.random.default_rng(zlib.crc32(row[ID]))
        for sample in self.read_samples(row):
            yield sample
            if self.count_classes(sample.target).any():
                yield samples.create_view(sample, generator, is_flipped=True)

    def augment_features(
        self, sample: Sample, train: SampleStore, generator: np.random.Generator
    ) -> Sample:
        if generator.random() > MOSAIC_PROBABILITY:
            return sample
        return samples.create_mosaic(
            sample, lambda: train[int(generator.integers(len(train)))], generator
        )

    def count_classes(self, target: np.ndarray) -> np.ndarray:
        return count_class_indices(target[target[:, 5] == 0, 4].astype(int), len(self.classes))

    def extract_features(self, backbone: Backbone, images: tf.Tensor) -> list[tf.Tensor]:
        """Return three blocks on one grid. The cache key covers only this method's source."""
        # These are blocks 3, 6 and 9 of 12 in a transformer, and stages 2 to 4 in a CNN.
        levels, min_cell_size = backbone.extract_blocks(images, (0.27, 0.52, 0.77)), 12
        sizes = [level.shape[1] for level in levels]
        grid_size = max(size for size in sizes if size * min_cell_size <= self.backbone_size)
        for index, (level, size) in enumerate(zip(levels, sizes, strict=True)):
            if size < grid_size:
                levels[index] = tf.cast(tf.image.resize(level, [grid_size] * 2), level.dtype)
            elif size > grid_size:  # move the finer cells into the channels
                factor = math.ceil(size / grid_size)
                padding = [[0, 0], *[[0, factor * grid_size - size]] * 2, [0, 0]]
                levels[index] = tf.nn.space_to_depth(tf.pad(level, padding), factor)
        return [tf.concat(levels, -1)]

    def build_head(self, features: Sequence[np.ndarray], seed: int) -> keras.Layer:
        return DetectionHead(features[0], len(self.classes), seed)

    def create_objective(self, settings: Hyperparameters, train: SampleStore) -> Objective:
        def score_eval(held_out: EvalSamples) -> dict[str, float]:
            metrics = matching.compute_map(_match_samples(held_out))
            return {name: metrics[name] for name in settings.metrics}

        weights = compute_class_weights(train.class_counts, settings.balance)
        loss = functools.partial(compute_detection_loss, class_weights=weights)
        return Objective(loss, score_eval, step_context=serialize_crop_gradients)

    def fit_calibration(self, held_out: EvalSamples, context: CalibrationContext) -> Calibration:
        matches, thresholds = _match_samples(held_out), {}
        for index, name in enumerate(self.classes):
            thresholds[name] = DEFAULT_THRESHOLD
            if index in matches and len(matches[index].positive_sources):
                scores, is_object, indices = matching.list_threshold_samples(matches[index])
                sources, target = np.array(context.sources)[indices], context.targets.get(name)
                thresholds[name] = fit_threshold(name, scores, is_object, sources, target)
        return Calibration(thresholds=thresholds)

    def compute_probabilities(
        self, logits: HeadOutputs, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        rows = logits.detections
        return self._summarize_rows(rows, self._get_thresholds(rows, calibration))

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        def detect(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            outputs, features = infer(batch)
            return outputs.detections, features

        extent = tf.cast(tf.concat([tf.reverse(size, [1])] * 2, 1), tf.float32)[:, None]
        if self.preprocessing.tile:
            rows, features = tf.map_fn(
                lambda frame: detect_in_tiles(frame, self.preprocessing, detect),
                pixels,
                fn_output_signature=(tf.float32, tf.float32),
                parallel_iterations=1,
            )
        else:
            rows, features = detect(pixels)
        thresholds = self._get_thresholds(rows, calibration)
        probabilities, confidence = self._summarize_rows(rows, thresholds)
        is_accepted = tf.cast(rows[..., SCORE_COLUMN] >= thresholds, tf.float32)
        order = tf.math.top_k(rows[..., SCORE_COLUMN] + is_accepted, rows.shape[1]).indices
        rows = gather_rows(rows, order)
        boxes = rows[..., :4] if self.preprocessing.tile else rows[..., :4] * extent
        return {
            "boxes": tf.minimum(tf.nn.relu(boxes), extent),
            "scores": rows[..., SCORE_COLUMN],
            "class_indices": tf.cast(rows[..., CLASS_COLUMN], tf.int32),
            "count": tf.cast(tf.reduce_sum(is_accepted, 1), tf.int32),
            "probabilities": probabilities,
            "confidence": confidence,
            "features": features,
        }

    @staticmethod
    def visualize_record(row: Fields) -> tuple[Image.Image, str]:
        image, rows = Image.fromarray(parse_tensor(row[PIXELS], np.uint8)), unpack_boxes(row[BOXES])
        colors = get_box_colors(int(rows[:, 4].max(initial=0)) + 1)
        boxes = (DrawnBox(box[:4] * (image.size * 2), "", colors[int(box[4])]) for box in rows)
        return draw_boxes(image, boxes), row[NAME].decode()

    def _get_thresholds(self, rows: tf.Tensor, calibration: Calibration) -> tf.Tensor:
        """Return the threshold of each row's class. That of padding is 1."""
        thresholds = [calibration.thresholds.get(name, DEFAULT_THRESHOLD) for name in self.classes]
        return tf.gather([1.0, *thresholds], tf.cast(rows[..., CLASS_COLUMN], tf.int32) + 1)

    def _summarize_rows(
        self, rows: tf.Tensor, thresholds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each class's highest score, and a confidence that is 0.5 at a threshold."""
        scores = rows[..., SCORE_COLUMN]
        indices = np.arange(len(self.classes), dtype=np.float32)[:, None]
        is_class = tf.cast(rows[:, None, :, CLASS_COLUMN] == indices, tf.float32)
        margins = tf.abs(scores - thresholds) / tf.maximum(scores, thresholds)
        return tf.reduce_max(is_class * scores[:, None], 2), (1 + tf.reduce_min(margins, 1)) / 2


def _match_samples(held_out: EvalSamples) -> dict[int, ClassRanking]:
    def split_columns(outputs: HeadOutputs, target: np.ndarray) -> Any:
        rows = outputs.detections
        assert rows is not None  # only training omits them
        return target, rows[:, :4].clip(0, 1), rows[:, SCORE_COLUMN], rows[:, CLASS_COLUMN]

    return matching.match_detections(split_columns(*sample) for sample in held_out)
