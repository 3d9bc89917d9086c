"""The 95% confidence interval of a score from 0 to 1, over sources of correlated images."""

import math
from collections.abc import Collection

Z_SCORE = 1.96


def compute_wilson_interval(value: float, source_sizes: Collection[int]) -> tuple[float, float]:
    """`source_sizes` has each source's number of images, which are taken as fully correlated."""
    # Kish's effective sample size.
    trial_count = sum(source_sizes) ** 2 / max(sum(size**2 for size in source_sizes), 1)
    center = value * trial_count + Z_SCORE**2 / 2
    margin = Z_SCORE * math.sqrt(value * (1 - value) * trial_count + Z_SCORE**2 / 4)
    total = trial_count + Z_SCORE**2
    return (center - margin) / total, min((center + margin) / total, 1)
