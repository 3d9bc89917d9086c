import numpy as np
import pytest
from scipy.special import softmax

from pixelrail.modules.tasks.classification.calibration import (
    fit_confidence_threshold,
    fit_temperature,
)


def test_fit_temperature_recovers_logit_scale():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (5000, 4))
    targets = (logits + generator.gumbel(size=logits.shape)).argmax(1)  # sampled from the softmax
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.05)


def test_fit_temperature_limits_confidence_on_small_error_free_set():
    logits = np.tile([9.0, 0.0], (10, 1))
    assert 0.9 < softmax(logits[0] / fit_temperature(logits, np.zeros(10, int)))[0] < 0.98


def test_fit_confidence_threshold_limits_error_rate_to_5_percent():
    generator = np.random.default_rng(0)
    confidence = generator.uniform(0.3, 1, 20_000)
    # The confidence is calibrated, so 95% of the predictions above 0.9 are correct.
    is_correct = generator.random(20_000) < confidence
    assert fit_confidence_threshold(confidence, is_correct) == pytest.approx(0.9, abs=0.02)
