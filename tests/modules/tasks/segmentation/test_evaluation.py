from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sklearn

from pixelrail.modules.tasks.segmentation.evaluation import MaskAccumulator, evaluate_mask

GENERATOR = np.random.default_rng(0)


TARGETS = GENERATOR.integers(-1, 3, (20, 300, 7))


PREDICTIONS = np.where(
    GENERATOR.random(TARGETS.shape) < 0.7, TARGETS.clip(0), GENERATOR.integers(0, 3, TARGETS.shape)
)


SCORED_PIXELS = TARGETS[TARGETS >= 0], PREDICTIONS[TARGETS >= 0]


def accumulate_masks(image_indices):
    accumulator = MaskAccumulator()
    for index in image_indices:
        # The model lists its classes in reverse order.
        accumulator.add(
            evaluate_mask(str(index), TARGETS[index], "abc", 2 - PREDICTIONS[index], "cba")
        )
    return accumulator


def test_mask_accumulator_matches_scikit_learn_by_name_without_ignored_pixels():
    scores = accumulate_masks(range(20)).compute_scores()
    assert scores.accuracy == pytest.approx(sklearn.accuracy_score(*SCORED_PIXELS))
    expected = sklearn.jaccard_score(*SCORED_PIXELS, average=None)
    assert scores.by_class == pytest.approx(dict(zip("abc", expected, strict=True)))
    assert scores.low < scores.value == pytest.approx(expected.mean())
    assert scores.value < scores.high


def test_mask_accumulator_merge_equals_single_pass():
    first = accumulate_masks(range(7))
    first.merge(accumulate_masks(range(7, 20)))
    assert first.compute_scores() == accumulate_masks(range(20)).compute_scores()


def test_mask_accumulator_bootstraps_by_source():
    accumulator = MaskAccumulator()
    for source, copy in np.ndindex(20, 3):
        result = evaluate_mask(
            f"{source} {copy}", TARGETS[source], "abc", PREDICTIONS[source], "abc"
        )
        accumulator.add(replace(result, source_id=str(source)))
    scores, expected = accumulator.compute_scores(), accumulate_masks(range(20)).compute_scores()
    assert (scores.low, scores.high) == pytest.approx((expected.low, expected.high))
