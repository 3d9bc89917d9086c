"""What a task gives the training loop: its loss, and the metrics that select the best epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from pixelrail.modules.evaluation.metrics import METRICS
from pixelrail.modules.networks.losses import Loss
from pixelrail.schema.config.sections import MetricName

type EvalSamples = Iterator[tuple[Any, np.ndarray]]
"""Each sample's head outputs, as NumPy arrays in the head's structure, and its target."""


@dataclass(frozen=True)
class Objective:
    """A loss and its metrics. The first metric selects the epoch, and higher is better.

    A target with no value of 0 or more marks a padding sample, which the loop excludes from the
    loss and from `score_eval`. The loss must still be finite for it.
    """

    loss: Loss  # maps a batch's targets and head outputs to [batch] losses
    # Computes metrics on `eval` alone. It must consume its iterator, whose order is unspecified.
    score_eval: Callable[[EvalSamples], Mapping[str, float]] | None = None
    # Maps targets and outputs to float64 counts that are summed over a split, `train` included.
    count: Callable[[tf.Tensor, Any], tf.Tensor] | None = None
    count_metrics: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    step_context: Callable[[], AbstractContextManager[None]] = nullcontext  # of each training step


def make_class_index_objective(loss: Loss, metrics: Sequence[MetricName]) -> Objective:
    """Return the objective of targets that are class indices, per image or per pixel."""
    return Objective(loss, None, _count_predictions, {name: METRICS[name] for name in metrics})


def unbatch_samples(outputs: Any, targets: np.ndarray) -> EvalSamples:
    """Yield the samples of a batch of head outputs, without the padding samples."""
    arrays = list(map(np.asarray, tf.nest.flatten(outputs)))
    for target, *rows in zip(targets, *arrays, strict=True):
        if (target >= 0).any():
            yield tf.nest.pack_sequence_as(outputs, rows), target


def _count_predictions(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Return [3, classes] counts, in the layout that evaluation.metrics expects."""
    class_count = logits.shape[-1]
    y_true = tf.reshape(tf.cast(targets, tf.int32), [targets.shape[0], -1])
    y_pred = tf.reshape(tf.argmax(logits, -1, tf.int32), y_true.shape)
    # A segment sum drops negative ids, which excludes ignored pixels.
    segments = (tf.where(y_true == y_pred, y_true, -1), y_true, tf.where(y_true < 0, -1, y_pred))
    ones = tf.ones_like(y_true)
    counts = [tf.math.unsorted_segment_sum(ones, ids, class_count) for ids in segments]
    return tf.cast(tf.stack(counts), tf.float64)
