"""The uncertainty of decisions that are made by thresholds."""

import numpy as np

POOLED_COUNT = 3  # several doubtful decisions in one image outrank a single one


def compute_threshold_uncertainty(scores: np.ndarray, thresholds: np.ndarray) -> float:
    """Return from 0 to 1 how near the nearest `scores`, from 0 to 1, are to their thresholds."""
    thresholds = np.clip(thresholds, 1e-6, 1 - 1e-6)
    nearness = np.minimum(scores / thresholds, (1 - scores) / (1 - thresholds)).clip(0, 1)
    weights = 0.5 ** np.arange(POOLED_COUNT)
    nearest = np.sort(nearness)[::-1][:POOLED_COUNT]
    return float(nearest @ weights[: len(nearest)] / weights.sum())
