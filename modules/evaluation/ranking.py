"""Metrics of scored predictions: average precision, AUROC and precision-recall curves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pixelrail.schema.records.evaluation import PrecisionRecallCurve

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
MAX_CURVE_POINTS = 40
COCO_RECALLS = np.linspace(0, 1, 101)


class RankingMetric(NamedTuple):
    """A metric of one class, in an exact form and in one that is fast to resample."""

    # Takes scores [n], outcomes [n, criteria] and the ground truth count. Returns [criteria].
    compute: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    # Takes true and false positive counts [bins, ...] by descending score, and the ground truth
    # count [...]. Returns [...], with NaN where the metric is undefined.
    integrate: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def compute_average_precision(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the uninterpolated average precision, as scikit-learn does, or NaN if undefined."""
    _, positives, negatives = count_by_score(scores, is_positive, weights)
    return float(_integrate_precision(positives, negatives, positives.sum()))


def compute_auroc(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the area under the ROC curve, or NaN without both positives and negatives."""
    _, positives, negatives = count_by_score(scores, is_positive, weights)
    return float(_integrate_roc(positives, negatives, positives.sum()))


def compute_coco_precision(
    scores: np.ndarray, outcomes: np.ndarray, positive_count: int
) -> np.ndarray:
    """Return COCO's 101-point average precision for each column of `outcomes` [n, criteria]."""
    values = []
    for column in outcomes[np.argsort(-scores, kind="stable")].T:
        ranks = np.flatnonzero(column[column != IGNORED]) + 1
        hit_counts = np.arange(1, len(ranks) + 1)
        envelope = np.maximum.accumulate(np.append(hit_counts / ranks, 0)[::-1])[::-1]
        values.append(envelope[np.searchsorted(hit_counts / positive_count, COCO_RECALLS)].mean())
    return np.array(values)


def compute_curve(
    scores: np.ndarray,
    is_positive: np.ndarray,
    positive_count: int,
    weights: np.ndarray | None = None,
) -> PrecisionRecallCurve:
    """Return at most MAX_CURVE_POINTS operating points, evenly spaced along the curve."""
    thresholds, positives, negatives = count_by_score(scores, is_positive, weights)
    hit_counts = positives.cumsum()
    points = np.stack(
        [thresholds, hit_counts / (positives + negatives).cumsum(), hit_counts / positive_count]
    )[:, positives > 0]
    if points.shape[1] > MAX_CURVE_POINTS:
        lengths = np.append(0, np.hypot(*np.diff(points[1:])).cumsum())
        targets = np.linspace(0, lengths[-1], MAX_CURVE_POINTS)
        points = points[:, np.unique(np.searchsorted(lengths, targets))]
    precision, recall = points[1:].round(4).tolist()
    return PrecisionRecallCurve(thresholds=points[0].tolist(), precision=precision, recall=recall)


def count_by_score(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct scores in descending order, and the positives and negatives of each."""
    negated, indices = np.unique(-np.asarray(scores, float).ravel(), return_inverse=True)
    cells = 2 * indices + np.asarray(is_positive, bool).ravel()
    counts = np.bincount(cells, weights, minlength=2 * len(negated))
    return -negated, counts[1::2], counts[::2]


def _integrate_precision(
    positives: np.ndarray, negatives: np.ndarray, total: np.ndarray, is_interpolated: bool = False
) -> np.ndarray:
    hit_counts = positives.cumsum(0)
    precision = hit_counts / np.maximum(hit_counts + negatives.cumsum(0), 1e-9)
    if is_interpolated:
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    with np.errstate(invalid="ignore"):
        return (precision * positives).sum(0) / total


def _integrate_roc(positives: np.ndarray, negatives: np.ndarray, total: np.ndarray) -> np.ndarray:
    ordered_pairs = (negatives * (positives.cumsum(0) - positives / 2)).sum(0)
    with np.errstate(invalid="ignore"):
        return ordered_pairs / (total * negatives.sum(0))


def _make_metric(integrate: Callable[..., np.ndarray]) -> RankingMetric:
    def compute(scores: np.ndarray, outcomes: np.ndarray, positive_count: int) -> np.ndarray:
        counts = (count_by_score(scores[c != IGNORED], c[c != IGNORED])[1:] for c in outcomes.T)
        return np.array([integrate(*pair, positive_count) for pair in counts])

    return RankingMetric(compute, integrate)


AVERAGE_PRECISION = _make_metric(_integrate_precision)
AUROC = _make_metric(_integrate_roc)
COCO_PRECISION = RankingMetric(
    compute_coco_precision, partial(_integrate_precision, is_interpolated=True)
)
