"""The gate's hypothesis tests. Their unit is the source: an image together with its copies."""

from collections.abc import Sequence

import numpy as np

ALPHA = 0.05  # of the tests that need no champion
PERMUTATION_BATCH_SIZE = 200
PERMUTATION_BATCH_COUNT = 20
TOLERANCE = 1e-9  # scores that differ by less are equal


def compute_sign_test_p_value(worse_count: int, better_count: int) -> float:
    """Return the one-sided p-value that the candidate is worse. Ties are excluded."""
    from scipy.special import bdtrc  # slow to import, and `check` imports this module

    return float(bdtrc(worse_count - 1, worse_count + better_count, 0.5)) if worse_count else 1.0


def compute_permutation_p_value(confusion: Sequence[tuple[str, str, int]]) -> float:
    """Return the mid-p value that predictions unrelated to the labels score this balanced accuracy.

    Args:
        confusion: Ground truth, prediction and count, over independent images.
    """
    true_names, predicted_names, counts = zip(*sorted(confusion), strict=True)
    _, indices = np.unique([true_names, predicted_names], return_inverse=True)
    labels, predictions = np.repeat(indices.reshape(2, -1), counts, axis=1)
    weights = 1 / np.bincount(labels)[labels]
    observed = weights @ (labels == predictions)
    generator = np.random.default_rng(0)
    tail_count = 0.0
    for _ in range(PERMUTATION_BATCH_COUNT):
        permutations = (generator.permutation(predictions) for _ in range(PERMUTATION_BATCH_SIZE))
        differences = np.array([weights @ (labels == row) for row in permutations]) - observed
        tail_count += np.sum(differences > TOLERANCE) + np.sum(abs(differences) <= TOLERANCE) / 2
        if not tail_count:  # at a true p-value of 0.05, the probability of this is 1 in 28,000
            return 1 / (PERMUTATION_BATCH_SIZE + 1)
    return float(tail_count / (PERMUTATION_BATCH_SIZE * PERMUTATION_BATCH_COUNT))
