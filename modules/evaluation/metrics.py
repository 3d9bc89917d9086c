"""Metrics by name, computed from three per-class counts that can be summed over images."""

from collections.abc import Callable

import numpy as np

from pixelrail.schema.config.sections import MetricName

# `counts` is [3, classes, ...]: true positives, ground truth count and predicted count.


def compute_recall(counts: np.ndarray) -> np.ndarray:
    true_positives, actual, _ = counts
    return _divide_counts(true_positives, actual)


def compute_iou(counts: np.ndarray) -> np.ndarray:
    true_positives, actual, predicted = counts
    return _divide_counts(true_positives, actual + predicted - true_positives)


def compute_f1(counts: np.ndarray) -> np.ndarray:
    true_positives, actual, predicted = counts
    return _divide_counts(2 * true_positives, actual + predicted)


def _make_macro_average(
    class_metric: Callable[[np.ndarray], np.ndarray],
) -> Callable[[np.ndarray], np.ndarray]:
    return lambda counts: _divide_counts(class_metric(counts).sum(0), (counts[1] > 0).sum(0))


def _divide_counts(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.maximum(denominator, 1)


METRICS: dict[MetricName, Callable[[np.ndarray], np.ndarray]] = {
    "accuracy": lambda counts: _divide_counts(counts[0].sum(0), counts[1].sum(0)),
    "balanced_accuracy": _make_macro_average(compute_recall),
    "macro_f1": _make_macro_average(compute_f1),
    "mean_iou": _make_macro_average(compute_iou),
}
