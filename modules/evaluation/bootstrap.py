"""The paired bootstrap of ranking metrics over sources.

Sources are pooled into blocks and scores into bins, so a resample is one matrix product whose size
does not depend on the number of images.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pixelrail.modules.evaluation.ranking import FALSE_POSITIVE, TRUE_POSITIVE, RankingMetric
from pixelrail.modules.evaluation.significance import TOLERANCE

RESAMPLE_COUNT = 400
MAX_BLOCK_COUNT = 128
MAX_BIN_EDGES = 32


class ClassRanking(NamedTuple):
    """One class's predictions on all images."""

    scores: np.ndarray  # [n]
    outcomes: np.ndarray  # [n, criteria]
    is_served: np.ndarray  # [n]
    source_indices: np.ndarray  # [n]
    positive_sources: np.ndarray  # the source index of each ground truth instance


class ClassGain(NamedTuple):
    """The candidate's metric for one class, minus the champion's."""

    value: float
    deviations: np.ndarray  # the difference of their results from `resample_metric`
    sources: frozenset[int]  # those with ground truth


def resample_metric(metric: RankingMetric, ranking: ClassRanking, source_count: int) -> np.ndarray:
    """Return each resample's deviation from the metric's value, or NaN where it is undefined.

    Calls with the same `source_count` draw the same resamples, so their results are paired.
    """
    block_count = min(source_count, MAX_BLOCK_COUNT)
    weights = _draw_weights(block_count)
    edges = np.unique(ranking.scores[(ranking.outcomes == TRUE_POSITIVE).any(1)])
    if len(edges) > MAX_BIN_EDGES:
        edges = edges[np.linspace(0, len(edges) - 1, MAX_BIN_EDGES).astype(int)]
    # By descending score. Each edge has a bin of its own, so that ties remain ties.
    bin_count = 2 * len(edges) + 1
    bins = 2 * len(edges) - edges.searchsorted(ranking.scores)
    bins -= edges.searchsorted(ranking.scores, "right")
    criterion_count = ranking.outcomes.shape[1]
    rows = bins[:, None] * criterion_count + np.arange(criterion_count)
    cells = rows * block_count + ranking.source_indices[:, None] % block_count

    def resample_counts(indices: np.ndarray, *shape: int) -> np.ndarray:
        counts = np.bincount(indices, minlength=math.prod(shape) * block_count)
        return (counts.reshape(-1, block_count).astype(np.float32) @ weights).reshape(*shape, -1)

    values = metric.integrate(
        resample_counts(cells[ranking.outcomes == TRUE_POSITIVE], bin_count, criterion_count),
        resample_counts(cells[ranking.outcomes == FALSE_POSITIVE], bin_count, criterion_count),
        resample_counts(ranking.positive_sources % block_count),
    ).mean(0, float)
    return values[1:] - values[0]


def compute_bootstrap_p_value(gains: Sequence[ClassGain]) -> float:
    """Return the one-sided p-value that the mean of `gains` is negative, by a t-test."""
    from scipy.special import stdtr  # the plain install lacks SciPy, and does not gate

    source_count = len(frozenset[int]().union(*(gain.sources for gain in gains)))
    mean = statistics.fmean(gain.value for gain in gains)
    if source_count < 2 or mean > -TOLERANCE:
        return 1.0
    # The bootstrap misses 1/n of the variance of a class with n sources: all of it if n is 1.
    # Under the null hypothesis, the squared gain estimates that variance.
    missed = sum(gain.value**2 / len(gain.sources) for gain in gains) / len(gains) ** 2
    variance = average_deviations([gain.deviations for gain in gains]).var() + missed
    p_value = stdtr(min(source_count, MAX_BLOCK_COUNT) - 1, mean / math.sqrt(variance))
    return float(max(p_value, 0.5**source_count))  # the minimum of an exact paired test


def average_deviations(deviations: Sequence[np.ndarray]) -> np.ndarray:
    """Average over the classes. One that a resample lacks keeps its value."""
    return np.nan_to_num(deviations or [np.zeros(RESAMPLE_COUNT)]).mean(0)


@functools.lru_cache(maxsize=4)
def _draw_weights(block_count: int) -> np.ndarray:
    """Return [block_count, 1 + RESAMPLE_COUNT] weights. The first column is the sample itself."""
    probabilities = np.full(block_count, 1 / block_count)
    draws = np.random.default_rng(0).multinomial(block_count, probabilities, RESAMPLE_COUNT)
    return np.vstack([np.ones(block_count), draws]).T.astype(np.float32)
