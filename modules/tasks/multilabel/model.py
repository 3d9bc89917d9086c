"""The multi-label objective, thresholds and exported outputs. The rest is the classifier's."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from pixelrail.data.sources.label_lists import decode_labels
from pixelrail.modules.evaluation.metrics import METRICS, compute_f1
from pixelrail.modules.evaluation.operating_points import fit_threshold
from pixelrail.modules.evaluation.ranking import compute_average_precision
from pixelrail.modules.networks.losses import compute_class_weights, make_loss
from pixelrail.modules.tasks.classification.calibration import fit_temperature
from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.model import (
    Calibration,
    CalibrationContext,
    InferenceFunction,
    SizedExtractor,
    SplitFeatures,
)
from pixelrail.modules.tasks.multilabel.head import MultilabelHead
from pixelrail.modules.training.hyperparameters import Hyperparameters, TrainingDefaults
from pixelrail.modules.training.objective import EvalSamples, Objective
from pixelrail.modules.training.sample_store import SampleStore
from pixelrail.schema.records.dataset import ImageRecord


class MultilabelModel(ClassificationModel):
    """A target is [classes] of 0 or 1. Each label is a two-class problem, like a mask's pixel."""

    defaults = TrainingDefaults(
        steps=800,
        batch_size=64,
        learning_rate=1e-3,
        weight_decay=10.0,
        loss="cross_entropy",
        label_smoothing=0.1,
        metrics=("map", "macro_f1"),
        balance=0.0,
    )
    loss_names = ("cross_entropy", "focal")
    metric_names = ("map", "macro_f1", "micro_f1")

    def select_backbone_size(self, images: Sequence[ImageRecord], extract: SizedExtractor) -> int:
        return self.preprocessing.input_size

    def encode_label(self, label: bytes) -> np.ndarray:
        target = np.zeros(len(self.classes), np.int8)
        target[[self._class_indices[name.encode()] for name in decode_labels(label)]] = 1
        return target

    def build_head(self, features: Sequence[np.ndarray], seed: int) -> keras.Layer:
        return MultilabelHead(features[0], len(self.classes), seed)

    def count_classes(self, target: np.ndarray) -> np.ndarray:
        return target

    def create_objective(self, settings: Hyperparameters, train: SampleStore) -> Objective:
        positive_count = train.class_counts.sum()
        counts = np.array([len(train) * len(self.classes) - positive_count, positive_count])
        weights = compute_class_weights(counts, settings.balance)
        loss = make_loss(settings.loss, weights, settings.label_smoothing)

        def score_eval(samples: EvalSamples) -> dict[str, float]:
            scores = score_logits(*map(np.array, zip(*samples, strict=True)))
            return {name: scores[name] for name in settings.metrics}

        return Objective(lambda targets, logits: loss(targets, _pair_logits(logits)), score_eval)

    def fit_calibration(
        self, held_out: Iterator[tuple[np.ndarray, np.ndarray]], context: CalibrationContext
    ) -> Calibration:
        logits, targets = map(np.array, zip(*held_out, strict=True))
        pairs = _pair_logits(logits.ravel()).numpy()
        calibration = Calibration(fit_temperature(pairs, targets.ravel()))
        probabilities = self.compute_probabilities(logits, calibration)[0].numpy()
        thresholds = {
            name: fit_threshold(name, scores, column, context.sources, context.targets.get(name))
            for name, scores, column in zip(self.classes, probabilities.T, targets.T, strict=True)
        }
        return calibration._replace(thresholds=thresholds)

    def fit_distribution(
        self, calibration: Calibration, train: SplitFeatures, held_out: SplitFeatures
    ) -> Calibration:
        """An unrelated image is a valid input here: it has no label."""
        return calibration

    def compute_probabilities(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The confidence is that of the least certain label."""
        probabilities = tf.sigmoid(logits / calibration.temperature)
        return probabilities, tf.reduce_min(tf.maximum(probabilities, 1 - probabilities), 1)

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        logits, features = infer(pixels)
        probabilities, confidence = self.compute_probabilities(logits, calibration)
        thresholds = [calibration.thresholds[name] for name in self.classes]
        is_present = probabilities >= tf.constant(thresholds, tf.float32)
        sort_keys = tf.where(is_present, probabilities, probabilities - 2)
        indices = tf.math.top_k(sort_keys, len(self.classes)).indices
        return {
            "labels": tf.gather(self.classes, indices),
            "scores": tf.gather(probabilities, indices, batch_dims=1),
            "count": tf.reduce_sum(tf.cast(is_present, tf.int32), 1),
            "probabilities": probabilities,
            "confidence": confidence,
            "features": features,
        }


def score_logits(logits: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Return the metrics of [images, classes] logits. F1 is at a probability of 0.5."""
    is_positive, is_predicted = targets > 0, logits >= 0
    counts = np.stack([is_positive & is_predicted, is_positive, is_predicted]).sum(1)
    precisions = [
        compute_average_precision(logits[:, index], is_positive[:, index])
        for index in np.flatnonzero(counts[1])
    ]
    return {
        "map": float(np.mean(precisions or [0])),
        "macro_f1": float(METRICS["macro_f1"](counts)),
        "micro_f1": float(compute_f1(counts.sum(1))),
    }


def _pair_logits(logits: tf.Tensor) -> tf.Tensor:
    """Return [..., 2] logits of absence and presence, whose softmax is the sigmoid."""
    return tf.stack([tf.zeros_like(logits), logits], -1)
