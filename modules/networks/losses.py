"""Loss functions by name. A label is treated as a one-pixel mask, so all tasks share them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from pixelrail.schema.config.sections import LossName

Loss = Callable[[tf.Tensor, Any], tf.Tensor]
# Below, `y_true` (one-hot; all zero where ignored) and `log_p` are [batch, classes, pixels].
LossTerm = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, float], tf.Tensor]


def _compute_cross_entropy(
    y_true: tf.Tensor, log_p: tf.Tensor, weights: tf.Tensor, smoothing: float
) -> tf.Tensor:
    soft_targets = y_true * weights
    if smoothing:
        uniform = tf.reduce_mean(soft_targets, 1, keepdims=True)
        soft_targets = soft_targets * (1 - smoothing) + uniform * smoothing
    total = tf.reduce_sum(soft_targets * log_p, [1, 2])
    return -tf.math.divide_no_nan(total, tf.reduce_sum(y_true, [1, 2]))


def _compute_focal(
    y_true: tf.Tensor, log_p: tf.Tensor, weights: tf.Tensor, smoothing: float
) -> tf.Tensor:
    return _compute_cross_entropy(y_true, tf.square(1 - tf.exp(log_p)) * log_p, weights, smoothing)


def _compute_dice(
    y_true: tf.Tensor, log_p: tf.Tensor, weights: tf.Tensor, smoothing: float
) -> tf.Tensor:
    """Average over the classes present in each image, regardless of their pixel counts."""
    y_pred = tf.exp(log_p) * tf.reduce_sum(y_true, 1, keepdims=True)
    true_area = tf.reduce_sum(y_true, 2)
    total_area = tf.reduce_sum(y_pred, 2) + true_area + 1
    dice = 2 * tf.reduce_sum(y_pred * y_true, 2) / total_area
    is_present = tf.sign(true_area)
    total = tf.reduce_sum(is_present * (1 - dice), 1)
    return tf.math.divide_no_nan(total, tf.reduce_sum(is_present, 1))


LOSS_TERMS: dict[LossName, tuple[LossTerm, ...]] = {
    "cross_entropy": (_compute_cross_entropy,),
    "focal": (_compute_focal,),
    "dice": (_compute_dice,),
    "cross_entropy_dice": (_compute_cross_entropy, _compute_dice),
}


def make_loss(name: LossName, weights: np.ndarray, smoothing: float) -> Loss:
    """Return a function from targets (-1 is ignored) and logits to per-image losses."""

    def compute_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        batch_size, class_count = tf.shape(logits)[0], len(weights)
        # Pixels go last: reductions over a short last axis are several times slower.
        scores = tf.transpose(tf.reshape(logits, [batch_size, -1, class_count]), [0, 2, 1])
        scores -= tf.stop_gradient(tf.reduce_max(scores, 1, keepdims=True))
        log_p = scores - tf.math.log(tf.reduce_sum(tf.exp(scores), 1, keepdims=True))
        flat_targets = tf.reshape(tf.cast(targets, tf.int32), [batch_size, 1, -1])
        y_true = tf.cast(flat_targets == tf.range(class_count)[:, None], tf.float32)
        class_weights = tf.constant(weights, tf.float32)[:, None]
        terms = [term(y_true, log_p, class_weights, smoothing) for term in LOSS_TERMS[name]]
        return tf.add_n(terms)

    return compute_loss


def compute_class_weights(counts: np.ndarray, balance: float) -> np.ndarray:
    """Return weights of mean 1 per sample: uniform at `balance` 0, inverse frequency at 1."""
    floored_counts = np.maximum(counts, 1)
    weights = floored_counts.astype(float) ** -balance
    return weights * floored_counts.sum() / (weights @ floored_counts)
