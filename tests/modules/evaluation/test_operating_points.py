import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from pixelrail.modules.evaluation.operating_points import fit_threshold
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.records.operating_points import OperatingTarget, count_required_sources

RECALL = OperatingTarget(min_recall=0.95)


def draw_scores(seed, count, mean=1.0):
    """Return `count` positives and negatives, whose logits are normal around `mean` and -`mean`."""
    is_positive = np.arange(2 * count) < count
    logits = np.random.default_rng(seed).normal(np.where(is_positive, mean, -mean))
    return expit(logits), is_positive, np.arange(2 * count).astype(str)


@pytest.mark.parametrize(("minimum", "expected"), [(0.1, 1), (0.9, 22), (0.95, 45), (0.98, 114)])
def test_count_required_sources_matches_success_run_table(minimum, expected):
    assert count_required_sources(minimum) == expected


@pytest.mark.parametrize("count", [45, 100, 400])
def test_fit_threshold_gives_true_recall_without_excessive_margin(count):
    thresholds = [fit_threshold("a", *draw_scores(seed, count), RECALL) for seed in range(50)]
    recalls = norm.sf(logit(thresholds), 1)
    assert np.mean(recalls >= 0.95) >= 0.9
    assert np.median(recalls) < 0.998


def test_fit_threshold_gives_true_precision():
    target = OperatingTarget(min_precision=0.9)
    cutoffs = logit([fit_threshold("a", *draw_scores(seed, 300), target) for seed in range(40)])
    hits, false_alarms = norm.sf(cutoffs, 1), norm.sf(cutoffs, -1)
    assert np.mean(hits / (hits + false_alarms) >= 0.9) >= 0.9
    assert np.median(hits) > 0.4


def test_fit_threshold_counts_copies_as_one_source():
    original = draw_scores(0, 60)
    copies = [np.repeat(column, 10) for column in original]
    assert fit_threshold("a", *copies, RECALL) == pytest.approx(
        fit_threshold("a", *original, RECALL)
    )
    with pytest.raises(ModelRejectedError, match=r"recall of at most 0\.949"):
        fit_threshold("a", *(np.repeat(column, 10) for column in draw_scores(0, 44)), RECALL)


@pytest.mark.parametrize("target", [None, OperatingTarget(min_recall=0.9, min_precision=0.9)])
def test_fit_threshold_lies_inside_gap_between_classes(target):
    assert 0.2 < fit_threshold("a", *draw_scores(0, 100, mean=6), target) < 0.8


def test_fit_threshold_finds_best_f1_of_low_scores():
    scores, is_positive, sources = draw_scores(0, 500, mean=2)
    threshold = fit_threshold("a", expit(logit(scores) - 3), is_positive, sources)
    assert logit(threshold) == pytest.approx(-3, abs=0.4)


def test_fit_threshold_keeps_one_half_without_positives():
    assert fit_threshold("a", [0.1, 0.2], [False, False], ["x", "y"]) == pytest.approx(0.5)


def test_fit_threshold_counts_undetected_positives_as_missed():
    scores, is_positive, sources = draw_scores(0, 100)
    scores[:10] = -np.inf
    with pytest.raises(ModelRejectedError, match=r"gate\.min_recall for dent \(0\.95\)"):
        fit_threshold("dent", scores, is_positive, sources, RECALL)


def test_fit_threshold_rejects_contradictory_recall_and_precision():
    target = OperatingTarget(min_recall=0.95, min_precision=0.95)
    with pytest.raises(ModelRejectedError, match=r"together with gate\.min_recall \(0\.95\)"):
        fit_threshold("a", *draw_scores(0, 200), target)
