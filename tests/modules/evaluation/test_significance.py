import numpy as np
import pytest
from scipy.stats import binomtest, permutation_test
from sklearn.metrics import balanced_accuracy_score

from pixelrail.modules.evaluation.significance import (
    compute_permutation_p_value,
    compute_sign_test_p_value,
)


@pytest.mark.parametrize(("worse", "better"), [(0, 3), (5, 0), (12, 7)])
def test_compute_sign_test_p_value_matches_scipy(worse, better):
    expected = binomtest(worse, worse + better, alternative="greater").pvalue
    assert compute_sign_test_p_value(worse, better) == pytest.approx(expected)


def test_compute_permutation_p_value_matches_exact_mid_p_value():
    labels, predictions = [0, 0, 0, 1, 1], [0, 0, 1, 1, 1]
    exact = permutation_test(
        [predictions],
        lambda item: balanced_accuracy_score(labels, item),
        permutation_type="pairings",
    )
    is_tied = np.isclose(exact.null_distribution, exact.statistic)
    expected = np.mean(np.where(is_tied, 0.5, exact.null_distribution > exact.statistic))
    p_value = compute_permutation_p_value([("a", "a", 2), ("a", "b", 1), ("b", "b", 2)])
    assert p_value == pytest.approx(expected, abs=0.015)
