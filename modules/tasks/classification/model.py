"""The classifier's head, calibration and exported outputs."""

import functools
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pixelrail.data.storage.records import Fields
from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.evaluation.competing_thresholds import compute_logit_offsets
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.classification import out_of_distribution
from pixelrail.modules.tasks.classification.calibration import (
    fit_confidence_threshold,
    fit_label_thresholds,
    fit_temperature,
)
from pixelrail.modules.tasks.classification.heads import PatchHead, PooledHead, apply_per_branch
from pixelrail.modules.tasks.classification.input_size import select_input_size
from pixelrail.modules.tasks.classification.predictions import TOP_K
from pixelrail.modules.tasks.model import (
    Calibration,
    CalibrationContext,
    InferenceFunction,
    SizedExtractor,
    SplitFeatures,
    TaskModel,
)
from pixelrail.modules.training.hyperparameters import Hyperparameters, TrainingDefaults
from pixelrail.modules.training.objective import Objective
from pixelrail.modules.training.sample_store import Sample, SampleStore
from pixelrail.schema.feature_keys import FRAME, LABEL, PIXELS
from pixelrail.schema.records.dataset import ImageRecord

POOLED_DEFAULTS = TrainingDefaults(
    steps=800,
    batch_size=64,
    learning_rate=2e-3,
    weight_decay=1.0,
    loss="cross_entropy",
    label_smoothing=0.1,
    # On imbalanced data, accuracy can select an early epoch that predicts only the majority.
    metrics=("balanced_accuracy", "accuracy"),
    balance=0.25,
)
PATCH_DEFAULTS = POOLED_DEFAULTS.model_copy(update={"steps": 400, "batch_size": 16, "balance": 1.0})


class ClassificationModel(TaskModel):
    head_uses_pixels = False
    has_binomial_metrics = True

    @property
    def scores_patches(self) -> bool:
        """Whether `select_backbone_size` enlarged the input, which selects the `PatchHead`."""
        return self.backbone_size > self.preprocessing.input_size

    @property
    def defaults(self) -> TrainingDefaults:  # type: ignore[override]
        return PATCH_DEFAULTS if self.scores_patches else POOLED_DEFAULTS

    @property
    def predicts_from_features(self) -> bool:  # type: ignore[override]
        return not self.scores_patches

    @property
    def feature_type(self) -> type[np.floating]:  # type: ignore[override]
        return np.float16 if self.scores_patches else np.float32

    @functools.cached_property
    def _class_indices(self) -> dict[bytes, int]:
        return {name.encode(): index for index, name in enumerate(self.classes)}

    @property
    def min_crop_fraction(self) -> float:
        """A crop of the whole frame could remove the object that the label describes."""
        return super().min_crop_fraction if self.preprocessing.crop else 1

    def select_backbone_size(self, images: Sequence[ImageRecord], extract: SizedExtractor) -> int:
        return select_input_size(images, self.classes, self.preprocessing.input_size, extract)

    def read_samples(self, row: Fields) -> Iterator[Sample]:
        frame = parse_tensor(row[FRAME], np.uint8) if FRAME in row else None
        yield Sample((parse_tensor(row[PIXELS], np.uint8),), self.encode_label(row[LABEL]), frame)

    def encode_label(self, label: bytes) -> np.ndarray:
        """Return the training target of a record's LABEL."""
        return np.array(self._class_indices[label], np.int32)

    def extract_features(self, backbone: Backbone, images: tf.Tensor) -> list[tf.Tensor]:
        if self.scores_patches:
            return backbone.extract_patches_and_pooled(images)
        return [backbone.extract_pooled(images)]

    def build_head(self, features: Sequence[np.ndarray], seed: int) -> keras.Layer:
        if self.scores_patches:
            return PatchHead(features, len(self.classes), seed)
        return PooledHead(features[0], len(self.classes), seed)

    def create_objective(self, settings: Hyperparameters, train: SampleStore) -> Objective:
        objective = super().create_objective(settings, train)
        return apply_per_branch(objective) if self.scores_patches else objective

    def get_logits_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    def fit_calibration(
        self, held_out: Iterator[tuple[np.ndarray, np.ndarray]], context: CalibrationContext
    ) -> Calibration:
        logits, labels = map(np.array, zip(*held_out, strict=True))
        temperature = fit_temperature(logits, labels)
        thresholds = fit_label_thresholds(
            logits / temperature, labels, context.sources, self.classes, context.targets
        )
        calibration = Calibration(temperature, thresholds=thresholds)
        indices, scores, _ = self._rank_classes(logits, calibration)
        threshold = fit_confidence_threshold(scores.numpy()[:, 0], indices.numpy()[:, 0] == labels)
        return calibration._replace(confidence_threshold=threshold)

    def fit_distribution(
        self, calibration: Calibration, train: SplitFeatures, held_out: SplitFeatures
    ) -> Calibration:
        labels = np.array([train.store[index].target for index in range(len(train.store))])
        indices = out_of_distribution.select_train_indices(labels)
        features, sources = train.compute_features(indices), train.sources[indices]
        centroids = out_of_distribution.fit_centroids(features, labels[indices], sources)
        if centroids is None:
            return calibration
        features = held_out.compute_features(np.arange(len(held_out.store)))
        distances = out_of_distribution.compute_distances(features, centroids)
        source_count = len(set(held_out.sources))
        threshold = out_of_distribution.fit_distance_threshold(distances, source_count)
        return calibration._replace(centroids=centroids, out_of_distribution_threshold=threshold)

    def compute_probabilities(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        _, scores, probabilities = self._rank_classes(logits, calibration)
        return probabilities, scores[:, 0]

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        logits, features = infer(pixels)
        indices, scores, probabilities = self._rank_classes(logits, calibration)
        confidence = scores[:, 0]
        outputs = {
            "labels": tf.gather(self.classes, indices),
            "scores": scores,
            "probabilities": probabilities,
            "confidence": confidence,
            "unsure": confidence < calibration.confidence_threshold,
            "features": features,
        }
        if (threshold := calibration.out_of_distribution_threshold) is not None:
            products = tf.matmul(features, tf.transpose(calibration.centroids))
            norms = tf.sqrt(tf.reduce_sum(features * features, 1))
            outputs["out_of_distribution"] = tf.reduce_max(products, 1) < (1 - threshold) * norms
        return outputs

    @staticmethod
    def visualize_record(row: Fields) -> tuple[Image.Image, str]:
        return Image.fromarray(parse_tensor(row[PIXELS], np.uint8)), row[LABEL].decode()

    def _rank_classes(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the first classes after the thresholds, their probabilities, and every class's."""
        logits, count = logits / calibration.temperature, min(TOP_K, len(self.classes))
        probabilities = tf.nn.softmax(logits)
        if not calibration.thresholds:
            scores, indices = tf.math.top_k(probabilities, count)
            return indices, scores, probabilities
        offsets = compute_logit_offsets(self.classes, calibration.thresholds)
        indices = tf.math.top_k(logits + offsets, count).indices
        scores = tf.reduce_sum(tf.one_hot(indices, len(self.classes)) * probabilities[:, None], 2)
        return indices, scores, probabilities
