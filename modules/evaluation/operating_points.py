"""Fit one class's decision threshold to held-out scores. docs/operating-points.md explains it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.records.operating_points import MIN_CONFIDENCE, OperatingTarget

# The first that satisfies every target is used. A later sample varies as much as `eval` does, so
# 99% confidence in the true rate is about 95% in the rate that is measured on that sample.
CONFIDENCE_LEVELS = (0.99, 0.95, MIN_CONFIDENCE)
MAX_LOGIT = 16.0  # float32 cannot tell a larger logit's probability from 1
PRIOR_LOGIT_STD = 2.0  # of the threshold of best F1, around a probability of 0.5
GRID_SIZE = 1024
TAIL_SIZE = 8  # the lowest positive scores, from which the tail is extrapolated

type Sources = Sequence[str] | np.ndarray


def fit_threshold(
    class_name: str,
    scores: np.ndarray,
    is_positive: np.ndarray,
    sources: Sources,
    target: OperatingTarget | None = None,
    *,
    preferred: float | None = None,
    is_probability: bool = True,
) -> float:
    """Return the threshold nearest to `preferred` at which `score >= threshold` shows `target`.

    Args:
        scores: One per sample: an image, or a detection. A positive that no threshold finds, such
            as an undetected object, has -inf.
        sources: Each sample's source. The samples of one source count as one observation.
        preferred: The threshold without a target. By default, that of the best F1.
        is_probability: Whether the scores are from 0 to 1, or else on any linear scale.

    Raises:
        ModelRejectedError: No threshold shows the target.
    """
    scores, is_positive = np.asarray(scores, np.float64), np.asarray(is_positive, bool)
    if is_probability:
        scores = np.where(np.isneginf(scores), -np.inf, to_logit(scores))
        preferred = None if preferred is None else float(to_logit(preferred))
    if preferred is None:
        preferred = _fit_f1_threshold(scores, is_positive, sources, is_probability)
    threshold = preferred
    if target:
        curve = OperatingCurve.from_scores(scores, is_positive, sources)
        thresholds = (curve.find_threshold(target, preferred, level) for level in CONFIDENCE_LEVELS)
        if (found := next((value for value in thresholds if value is not None), None)) is None:
            raise ModelRejectedError(curve.describe_shortfall(class_name, target))
        threshold = found
    return float(to_probability(threshold) if is_probability else threshold)


def to_logit(probabilities: np.ndarray | float) -> np.ndarray:
    clipped = np.clip(probabilities, to_probability(-MAX_LOGIT), to_probability(MAX_LOGIT))
    return np.log(clipped / (1 - clipped))


def to_probability(logits: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.logaddexp(0, np.negative(logits)))


def compute_lower_bound(
    rate: np.ndarray | float, count: np.ndarray | int, confidence: float
) -> np.ndarray:
    """Return the one-sided Clopper-Pearson bound of a rate over `count` observations."""
    from scipy.special import betaincinv  # the plain install lacks it

    successes = np.minimum(rate, 1) * count
    return np.nan_to_num(betaincinv(successes, count - successes + 1, 1 - confidence))


@dataclass(frozen=True)
class OperatingCurve:
    """The rates at each distinct finite score, in descending order of the scores.

    A rate is the lower of its value over samples and its mean over sources, so that neither
    copies nor crowded images raise it.
    """

    scores: np.ndarray
    recall: np.ndarray
    precision: np.ndarray
    predicted_counts: np.ndarray  # of sources
    positive_count: int  # of sources
    tail_scale: float  # the drop in score that divides the missed fraction by e

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, is_positive: np.ndarray, sources: Sources
    ) -> "OperatingCurve":
        order = np.argsort(-scores, kind="stable")
        scores, is_positive = scores[order], is_positive[order]
        sources = np.unique(sources, return_inverse=True)[1][order]
        positives = np.bincount(sources, is_positive)
        positive_count, hit_counts = np.count_nonzero(positives), is_positive.cumsum()
        recall = np.minimum(
            np.cumsum(is_positive / np.maximum(positives[sources], 1)) / max(positive_count, 1),
            hit_counts / max(is_positive.sum(), 1),
        )
        hits, seen = (_sum_within_source(v, sources) for v in (is_positive, np.ones(len(scores))))
        gains = hits / seen - (hits - is_positive) / np.maximum(seen - 1, 1)
        counts = np.cumsum(seen == 1)
        precision = np.minimum(gains.cumsum() / counts, hit_counts / np.arange(1, len(scores) + 1))
        is_last = scores > np.append(scores[1:], -np.inf)
        # Each source's lowest score. Scaled by rank, an exponential tail's spacings are its scale.
        is_lowest = is_positive & (hits == positives[sources]) & np.isfinite(scores)
        tail = scores[is_lowest][::-1][:TAIL_SIZE]
        spacings = np.diff(tail) * np.arange(1, max(len(tail), 1))
        return cls(
            scores=scores[is_last],
            recall=recall[is_last],
            precision=precision[is_last],
            predicted_counts=counts[is_last],
            positive_count=int(positive_count),
            tail_scale=float(spacings.mean()) if spacings.size else 0,
        )

    def find_threshold(
        self, target: OperatingTarget, preferred: float, confidence: float
    ) -> float | None:
        """Return the threshold nearest to `preferred` that shows `target`, or None."""
        # Every threshold in (lows[i], highs[i]] predicts the same samples.
        lows, highs = np.append(self.scores[1:], -np.inf), self.scores
        is_valid = np.ones(len(highs), bool)
        if target.min_recall:
            highs = np.minimum(highs, self._find_recall_limit(target.min_recall, confidence))
            is_valid &= highs > lows
        if target.min_precision:
            bounds = compute_lower_bound(self.precision, self.predicted_counts, confidence)
            is_valid &= bounds >= target.min_precision
        if not is_valid.any():
            return None
        lows, highs = lows[is_valid], highs[is_valid]
        if not target.min_precision:
            return min(preferred, float(highs[0]))
        # Unseen negatives may lie just above a negative's score, so keep to the upper half.
        candidates = np.clip(preferred, (lows + highs) / 2, highs)
        return float(candidates[np.abs(candidates - preferred).argmin()])

    def describe_shortfall(self, class_name: str, target: OperatingTarget) -> str:
        """Return why no threshold shows `target`, with the highest value that one shows."""
        recall = compute_lower_bound(self.recall, self.positive_count, MIN_CONFIDENCE)
        precision = compute_lower_bound(self.precision, self.predicted_counts, MIN_CONFIDENCE)
        is_recalled = recall >= (target.min_recall or 0)
        metric, best, condition = "recall", recall.max(initial=0), ""
        if target.min_precision and (is_recalled.any() or not target.min_recall):
            metric, best = "precision", precision[is_recalled].max(initial=0)
            if target.min_recall:
                condition = f" together with gate.min_recall ({target.min_recall:g})"
        return (
            f"No threshold meets gate.min_{metric} for {class_name} "
            f"({target.get_minimums()[metric]:g}){condition}: `eval` shows a {metric} of at most "
            f"{np.floor(best * 1000) / 1000:.3f} with {MIN_CONFIDENCE:.0%} confidence. Nothing was "
            "pushed. Lower the target, add images, or improve the model."
        )

    def _find_recall_limit(self, minimum: float, confidence: float) -> float:
        """Return the highest threshold that shows the recall, or -inf."""
        recalls, indices = np.unique(self.recall, return_index=True)
        bounds = compute_lower_bound(recalls, self.positive_count, confidence)
        if (is_shown := bounds >= minimum).any():
            return float(self.scores[indices[is_shown.argmax()]])
        best = recalls.max(initial=0)
        if compute_lower_bound(best, self.positive_count, MIN_CONFIDENCE) < minimum:
            return -np.inf
        # The sample shows the target only at a lower confidence: add a margin below its scores.
        excess = (1 - bounds[-1]) / (1 - minimum)
        return float(self.scores[indices[-1]] - self.tail_scale * np.log(excess))


def _sum_within_source(values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the sum of each value and the earlier ones that have the same source index."""
    order, totals = np.argsort(sources, kind="stable"), np.bincount(sources, values)
    sums = np.empty(len(values))
    sums[order] = values[order].cumsum() - (totals.cumsum() - totals)[sources[order]]
    return sums


def _fit_f1_threshold(
    scores: np.ndarray, is_positive: np.ndarray, sources: Sources, is_probability: bool
) -> float:
    """Average the thresholds, weighted by 1/e per error beyond those of the best F1.

    The maximum itself would follow single samples, and lie at the edge of a gap between classes.
    """
    finite = scores[np.isfinite(scores)]
    if is_probability:
        grid = np.linspace(-MAX_LOGIT, MAX_LOGIT, GRID_SIZE) / 2
        log_weights = -((grid / PRIOR_LOGIT_STD) ** 2) / 2
    else:
        grid, log_weights = np.linspace(finite.min(), finite.max(), GRID_SIZE), np.zeros(GRID_SIZE)
    hits, predicted = (
        len(values) - np.searchsorted(np.sort(values), grid)
        for values in (scores[is_positive], scores)
    )
    f1 = 2 * hits / np.maximum(predicted + is_positive.sum(), 1)
    log_weights += 2 * len(np.unique(np.asarray(sources)[is_positive])) * f1
    return float(np.average(grid, weights=np.exp(log_weights - log_weights.max())))
