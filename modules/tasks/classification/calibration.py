"""Calibrate a classifier by temperature scaling, and fit its thresholds."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from pixelrail.modules.evaluation.competing_thresholds import (
    HeldOutLogits,
    fit_competing_thresholds,
    select_columns,
)
from pixelrail.schema.records.operating_points import OperatingTarget

MAX_CONFIDENT_ERROR_RATE = 0.05
MIN_THRESHOLD = 0.5


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the divisor of `logits` that maximizes the likelihood of the held-out `targets`."""
    # Platt's target smoothing: without it, a small set without errors gives a confidence of 1.
    smoothing = 1 / (len(targets) + 2)

    def compute_loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), 1)
        log_likelihood = log_p[np.arange(len(targets)), targets].mean()
        return -float((1 - smoothing) * log_likelihood + smoothing * log_p.mean())

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-5, 5), method="bounded").x))


def fit_label_thresholds(
    logits: np.ndarray,
    labels: np.ndarray,
    sources: Sequence[str],
    classes: Sequence[str],
    targets: Mapping[str, OperatingTarget],
) -> dict[str, float]:
    """Return the threshold of each class in `targets`, for [images, classes] calibrated logits."""
    if not targets:
        return {}
    indices = [classes.index(name) for name in targets]
    columns, is_positive = select_columns(logits, indices), labels[:, None] == indices
    held_out = HeldOutLogits(columns, np.arange(len(labels)), is_positive, sources)
    return fit_competing_thresholds(held_out, targets)


def fit_confidence_threshold(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the lowest threshold above which the error rate is halved, and is at most 5%."""
    order = np.argsort(-confidence)
    error_rates = np.cumsum(~is_correct[order]) / np.arange(1, len(order) + 1)
    allowed = np.flatnonzero(error_rates <= min(MAX_CONFIDENT_ERROR_RATE, error_rates[-1] / 2))
    if not allowed.size:
        return 1.0
    if allowed[-1] == len(order) - 1:
        return MIN_THRESHOLD
    return max(float(confidence[order[allowed[-1] : allowed[-1] + 2]].mean()), MIN_THRESHOLD)
