from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn import metrics as sklearn

from pixelrail.modules.evaluation import ranking
from pixelrail.modules.evaluation.label_ranking import LabelScoresAccumulator, LabelScoresResult


class PrecisionAccumulator(LabelScoresAccumulator):
    metric, class_metric = "map", ranking.AVERAGE_PRECISION


class RocAccumulator(LabelScoresAccumulator):
    metric, class_metric = "auroc", ranking.AUROC


METRICS = [
    (PrecisionAccumulator, sklearn.average_precision_score),
    (RocAccumulator, sklearn.roc_auc_score),
]


def draw_scores(seed, count=80, decimals=1):
    generator = np.random.default_rng(seed)
    is_positive = generator.random(count) < 0.3
    return (generator.normal(size=count) + is_positive).round(decimals), is_positive


def make_results(scores, is_positive):
    return [
        LabelScoresResult(
            f"{index:04}",
            frozenset("a" * int(label)),
            {"a": score},
            frozenset("a" * int(score > 0)),
        )
        for index, (score, label) in enumerate(zip(scores, is_positive, strict=True))
    ]


def accumulate_results(results, accumulator_class=PrecisionAccumulator):
    accumulator = accumulator_class()
    for result in results:
        accumulator.add(result)
    return accumulator


@pytest.mark.parametrize("seed", range(3))
def test_ranking_metrics_match_scikit_learn_with_ties_and_weights(seed):
    (scores, labels), weights = draw_scores(seed), np.arange(80) % 3 + 1
    assert ranking.compute_auroc(scores, labels, weights) == pytest.approx(
        sklearn.roc_auc_score(labels, scores, sample_weight=weights)
    )
    assert ranking.compute_average_precision(scores, labels, weights) == pytest.approx(
        sklearn.average_precision_score(labels, scores, sample_weight=weights)
    )


def test_compute_curve_returns_bounded_operating_points():
    scores, labels = draw_scores(0, 3000, 6)
    curve = ranking.compute_curve(scores, labels, labels.sum())
    assert 20 < len(curve.recall) <= ranking.MAX_CURVE_POINTS
    assert curve.recall[-1] == 1
    points = zip(curve.thresholds, curve.precision, curve.recall, strict=True)
    for threshold, precision, recall in points:
        assert precision == pytest.approx(labels[scores >= threshold].mean(), abs=1e-4)
        assert recall == pytest.approx((scores[labels] >= threshold).mean(), abs=1e-4)


@pytest.mark.parametrize(("accumulator_class", "reference"), METRICS)
def test_ranking_accumulator_interval_matches_plain_bootstrap(accumulator_class, reference):
    scores, labels = draw_scores(0, 600, 6)
    result = accumulate_results(make_results(scores, labels), accumulator_class).compute_scores()
    resamples = np.random.default_rng(0).integers(0, 600, (150, 600))
    deviation = np.std([reference(labels[rows], scores[rows]) for rows in resamples])
    assert result.value == pytest.approx(reference(labels, scores))
    assert result.trivial == pytest.approx(reference(labels, scores * 0))
    assert result.high - result.low == pytest.approx(2 * 1.96 * deviation, rel=0.2)
    assert result.class_metrics["a"].f1 == pytest.approx(sklearn.f1_score(labels, scores > 0))


def test_ranking_accumulator_merge_equals_single_pass():
    results = make_results(*draw_scores(0))
    merged = accumulate_results(results[50:])
    merged.compute_scores()
    merged.merge(accumulate_results(results[:50]))
    assert merged.compute_scores() == accumulate_results(results).compute_scores()


def test_ranking_accumulator_interval_does_not_narrow_with_copies():
    results = make_results(*draw_scores(0))
    copies = [replace(r, id=f"{r.id} {n}", source_id=r.id) for r in results for n in range(4)]
    actual, expected = (accumulate_results(each).compute_scores() for each in (copies, results))
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high))
    assert actual.chance_p_value == pytest.approx(expected.chance_p_value)


def test_ranking_accumulator_scores_images_without_positives():
    scores = accumulate_results(make_results([1, -1], [False, False])).compute_scores()
    assert (scores.by_class, scores.chance_p_value) == ({}, 1)
    assert scores.class_metrics["a"].false_positives == 1


def test_chance_p_value_matches_mann_whitney_test():
    scores, labels = draw_scores(1)
    expected = mannwhitneyu(scores[labels], scores[~labels], False, "greater").pvalue
    actual = accumulate_results(make_results(scores, labels)).compute_scores().chance_p_value
    assert actual == pytest.approx(expected)
