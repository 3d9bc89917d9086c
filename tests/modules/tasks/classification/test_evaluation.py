from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from pixelrail.modules.tasks.classification.evaluation import LabelAccumulator, evaluate_label
from pixelrail.modules.tasks.registry import get_task


def test_label_accumulator_computes_wilson_interval_and_calibration():
    accumulator = LabelAccumulator()
    for index in range(40):
        is_error = index < 4
        accumulator.add(
            evaluate_label(
                str(index), "a", "b" if is_error else "a", 0.55 if index < 5 else 1, index < 5
            )
        )
    scores = accumulator.compute_scores()
    expected = binomtest(36, 40).proportion_ci(method="wilson")
    assert (scores.low, scores.high) == pytest.approx(tuple(expected), abs=1e-4)
    assert (scores.low_confidence_count, scores.low_confidence_errors) == (5, 4)
    assert [(entry.image_count, entry.accuracy) for entry in scores.calibration] == [
        (5, 0.2),
        (35, 1),
    ]


def test_label_accumulator_interval_does_not_narrow_with_copies():
    accumulator = LabelAccumulator()
    for source, copy in np.ndindex(40, 5):
        result = evaluate_label(f"{source} {copy}", "a", "b" if source < 4 else "a", 1, False)
        accumulator.add(replace(result, source_id=str(source)))
    scores = accumulator.compute_scores()
    expected = binomtest(36, 40).proportion_ci(method="wilson")
    assert (scores.low, scores.high) == pytest.approx(tuple(expected), abs=1e-4)
    assert (scores.image_count, scores.source_count, scores.source_support) == (200, 40, {"a": 40})


def test_get_metrics_matches_scikit_learn():
    labels, predictions, accumulator = list("aaaaabbc"), list("aaaabbcc"), LabelAccumulator()
    for index, (label, prediction) in enumerate(zip(labels, predictions, strict=True)):
        accumulator.add(evaluate_label(str(index), label, prediction, 1, False))
    metrics = get_task("classify").evaluation.get_metrics(accumulator.compute_scores())
    assert list(metrics) == ["accuracy", "balanced_accuracy", "macro_f1"]
    assert list(metrics.values()) == pytest.approx(
        [
            sklearn.accuracy_score(labels, predictions),
            sklearn.balanced_accuracy_score(labels, predictions),
            sklearn.f1_score(labels, predictions, average="macro"),
        ]
    )


def test_label_accumulator_computes_precision_recall_and_curves():
    generator, accumulator = np.random.default_rng(0), LabelAccumulator()
    labels = generator.integers(0, 3, 300)
    probabilities = generator.dirichlet([1] * 3, 300) * 0.7 + 0.3 * np.eye(3)[labels]
    for index, (label, row) in enumerate(zip(labels, probabilities, strict=True)):
        result = evaluate_label(str(index), "abc"[label], "abc"[row.argmax()], row.max(), False)
        accumulator.add(replace(result, class_scores=dict(zip("abc", row, strict=True))))
    scores = accumulator.compute_scores()
    expected = sklearn.precision_recall_fscore_support(labels, probabilities.argmax(1))[:3]
    actual = [(each.precision, each.recall, each.f1) for each in scores.class_metrics.values()]
    np.testing.assert_allclose(actual, np.transpose(expected))
    curve = scores.curves["b"]
    is_passed, is_positive = probabilities[:, 1, None] >= curve.thresholds, labels == 1
    assert curve.recall == pytest.approx(is_passed[is_positive].mean(0), abs=1e-4)
    hit_counts = is_passed[is_positive].sum(0)
    assert curve.precision == pytest.approx(hit_counts / is_passed.sum(0), abs=1e-4)
