"""The memory, on features that are drawn from a known mixture."""

import tracemalloc

import numpy as np
import pytest

from pixelrail.modules.tasks.anomaly import memory
from pixelrail.modules.tasks.anomaly.clustering import cluster_patches, find_nearest
from pixelrail.modules.tasks.anomaly.memory import MemoryBuilder

CHANNEL_COUNT = 24
TEXTURES = np.random.default_rng(0).normal(0, 4, (6, CHANNEL_COUNT))  # the last is a defect


def draw_features(index, has_defect=False):
    """Return an 8x8 grid of the good textures, with noise that only this image has."""
    generator = np.random.default_rng([1, index])
    kinds = generator.integers(len(TEXTURES) - 1, size=(8, 8))
    kinds[:2, :2] = -1 if has_defect else kinds[:2, :2]
    return np.float32(TEXTURES[kinds] + generator.normal(0, 1, (8, 8, CHANNEL_COUNT)))


def compute_max_distance(fitted, features):
    patches = (features.reshape(-1, CHANNEL_COUNT) - fitted.center) @ fitted.basis
    return find_nearest(patches, fitted.centroids)[0].max()


def test_find_nearest_equals_exhaustive_search():
    patches, centroids = np.split(np.random.default_rng(0).normal(size=(1540, 5)), [1500])
    expected = np.square(patches[:, None] - centroids).sum(2)
    distances, indices = find_nearest(patches, centroids)
    assert distances == pytest.approx(expected.min(1))
    assert (indices == expected.argmin(1)).all()


@pytest.mark.parametrize("defect_indices", [[], [3, 20, 45, 70, 71, 99]])
def test_fit_memory_detects_defect_that_training_images_contain(defect_indices):
    builder = MemoryBuilder(lambda index: draw_features(index, index in defect_indices), 100)
    fitted = builder.fit_memory(0)
    good, defective = (
        [compute_max_distance(fitted, draw_features(index, flag)) for index in range(200, 220)]
        for flag in (False, True)
    )
    assert min(defective) > 2 * max(good)
    assert (builder.screening.margins[defect_indices] > 0).all()
    assert (builder.screening.margins > 0).sum() <= len(defect_indices) + 3


def test_fit_memory_is_deterministic():
    first, second = (MemoryBuilder(draw_features, 20).fit_memory(7) for _ in range(2))
    assert np.array_equal(first.centroids, second.centroids)


def test_fit_memory_bounds_size_and_allocations(monkeypatch):
    monkeypatch.setattr(memory, "MAX_PATCH_COUNT", 2048)
    monkeypatch.setattr(memory, "MAX_CENTROID_COUNT", 64)
    monkeypatch.setattr(memory, "MAX_IMAGE_COUNT", 256)
    peaks = []
    for image_count in (32, 1_000_000):
        tracemalloc.start()
        assert 16 < len(MemoryBuilder(draw_features, image_count).fit_memory(0).centroids) <= 64
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_fit_memory_does_not_allow_rebuilding_training_image():
    """The best case for an attacker: features are pixels, and each one's centroid is known."""
    fitted = MemoryBuilder(draw_features, 40).fit_memory(0)
    stored = fitted.centroids @ fitted.basis.T + fitted.center

    def compute_error(index):
        return find_nearest(draw_features(index).reshape(-1, CHANNEL_COUNT), stored)[0].mean()

    trained, unseen = (list(map(compute_error, range(i, i + 40))) for i in (0, 100))
    assert min(trained) > 0.7 * np.mean(unseen)


def test_cluster_patches_omits_content_of_few_images_and_weights_images_equally():
    counts = {(100, 0): 30, (100, 1): 30, (0, 0): 50, (3, 1): 1, (6, 2): 1}  # by value and image
    values, images = np.repeat(list(counts), list(counts.values()), 0).T
    centroids = cluster_patches(np.float32(values[:, None]), images, 2, np.random.default_rng(0))
    assert centroids.tolist() == [[pytest.approx(3)]]
