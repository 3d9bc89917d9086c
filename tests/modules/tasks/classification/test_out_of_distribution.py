import numpy as np
import pytest

from pixelrail.modules.tasks.classification import out_of_distribution as detector

CHANNEL_COUNT = 64
CLASS_MEANS = np.random.default_rng(0).normal(size=(8, CHANNEL_COUNT))


def draw_features(labels, generator):
    noise = generator.normal(size=(len(labels), CHANNEL_COUNT))
    return np.float32(
        CLASS_MEANS[labels] + noise * generator.lognormal(-1.2, 0.2, (len(labels), 1))
    )


def fit_centroids(features, labels):
    return detector.fit_centroids(features, labels, np.arange(len(labels)).astype(str))


@pytest.mark.parametrize("eval_count", [20, 400])
def test_threshold_flags_unknown_class_and_few_known_images(eval_count):
    rates = []
    for generator in map(np.random.default_rng, range(20)):
        labels = generator.integers(4, size=500)
        centroids = fit_centroids(draw_features(labels, generator), labels)
        held_out, known, unknown = (
            detector.compute_distances(draw_features(each, generator), centroids)
            for each in (labels[:eval_count], labels, labels + 4)
        )
        threshold = detector.fit_distance_threshold(held_out, eval_count)
        rates.append([np.mean(known > threshold), np.mean(unknown > threshold)])
    assert np.mean(rates, 0)[0] < 0.03 and np.min(rates, 0)[1] > 0.95


def test_threshold_exceeds_quantization_error_on_identical_images():
    assert detector.fit_distance_threshold(np.full(100, 1e-4), 100) > 1e-4 + 0.004


def test_detector_is_omitted_for_too_few_sources():
    labels = np.zeros(100, int)
    features = draw_features(labels, np.random.default_rng(0))
    assert detector.fit_centroids(features, labels, list("abcd") * 25) is None
    assert detector.fit_distance_threshold(np.linspace(0, 1, 100), 9) is None


def test_centroids_match_no_single_source():
    features, labels = np.eye(200, dtype=np.float32), np.minimum(np.arange(200), 9)
    indices = np.r_[:200, [50] * 300]  # one image has 300 near duplicates
    centroids = detector.fit_centroids(features[indices], labels[indices], indices.astype(str))
    assert centroids.max() <= 5**-0.5 + 1e-6


def test_centroids_are_bounded_and_cover_rare_class():
    generator, labels = np.random.default_rng(0), np.r_[[0] * 30_000, [1] * 6]
    indices = detector.select_train_indices(labels)
    centroids = fit_centroids(draw_features(labels[indices], generator), labels[indices])
    assert len(indices) <= 4096 and len(centroids) <= 256
    assert detector.compute_distances(CLASS_MEANS[:2], centroids).max() < 0.1
