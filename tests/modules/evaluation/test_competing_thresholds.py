import numpy as np
import pytest

from pixelrail.modules.evaluation.competing_thresholds import compute_logit_offsets
from pixelrail.modules.tasks.classification.calibration import fit_label_thresholds
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.records.operating_points import OperatingTarget

RECALL, PRECISION = OperatingTarget(min_recall=0.9), OperatingTarget(min_precision=0.9)


def draw_logits(seed, count, classes, separation):
    labels = np.arange(count) % len(classes)
    noise = np.random.default_rng(seed).normal(size=(count, len(classes)))
    return noise + separation * np.eye(len(classes))[labels], labels


def fit_thresholds(classes, targets, separation=2.0):
    logits, labels = draw_logits(0, 1200, classes, separation)
    return fit_label_thresholds(logits, labels, list(map(str, range(1200))), classes, targets)


def test_compute_logit_offsets_thresholds_probability_of_two_classes():
    logits = np.log([[0.79, 0.21], [0.81, 0.19]]) + compute_logit_offsets("ab", {"b": 0.2})
    assert logits.argmax(1).tolist() == [1, 0]


def test_fit_competing_thresholds_meets_several_targets_on_unseen_images():
    thresholds = fit_thresholds("abcd", {"a": RECALL, "b": RECALL, "c": PRECISION}, 2.4)
    logits, labels = draw_logits(1, 40_000, "abcd", 2.4)
    assert np.mean(logits.argmax(1)[labels == 0] == 0) < 0.9
    predicted = (logits + compute_logit_offsets("abcd", thresholds)).argmax(1)
    assert min(np.mean(predicted[labels == index] == index) for index in (0, 1)) >= 0.9
    assert np.mean(labels[predicted == 2] == 2) >= 0.9


def test_fit_competing_thresholds_keeps_argmax_that_meets_targets():
    assert fit_thresholds("ab", {"a": RECALL, "b": RECALL}, 6) == {"a": 0.5, "b": 0.5}


def test_fit_competing_thresholds_rejects_targets_that_exclude_each_other():
    with pytest.raises(ModelRejectedError, match=r"`a`, `b` .* contradict each other"):
        fit_thresholds("ab", {"a": RECALL, "b": RECALL}, 1)
