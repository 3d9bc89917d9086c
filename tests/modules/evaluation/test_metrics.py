import numpy as np
import pytest
from sklearn import metrics as sklearn

from pixelrail.modules.evaluation.metrics import METRICS


def test_metrics_match_scikit_learn():
    generator = np.random.default_rng(0)
    labels, noise = generator.integers(0, 3, (2, 30_000))
    predictions = np.where(generator.random(len(labels)) < 0.7, labels, noise)
    matrix = sklearn.confusion_matrix(labels, predictions)
    counts = np.stack([matrix.diagonal(), matrix.sum(1), matrix.sum(0)])
    expected_f1 = sklearn.f1_score(labels, predictions, average="macro")
    expected_accuracy = sklearn.balanced_accuracy_score(labels, predictions)
    assert METRICS["macro_f1"](counts) == pytest.approx(expected_f1)
    assert METRICS["balanced_accuracy"](counts) == pytest.approx(expected_accuracy)
