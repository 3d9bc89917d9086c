"""Flag an image whose features are far from every centroid of the `train` features."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

MAX_CENTROIDS = 256  # or one per class, if there are more classes
MAX_TRAIN_IMAGES = 4096  # likewise raised for many classes
IMAGES_PER_CENTROID = 8
MIN_SOURCES_PER_CENTROID = 5  # so that no centroid is the embedding of one image
MIN_EVAL_SOURCES = 10
ITERATION_COUNT = 6
FALSE_POSITIVE_RATE = 0.01
# int8 adds up to 0.004 to the mean distance, which on nearly identical images exceeds its spread.
VARIANT_MARGIN = 0.01


def select_train_indices(labels: np.ndarray) -> np.ndarray:
    """Return the first images of each class, up to an equal quota."""
    classes = np.unique(labels)
    quota = max(MAX_TRAIN_IMAGES // len(classes), 2 * IMAGES_PER_CENTROID)
    return np.concatenate([np.flatnonzero(labels == label)[:quota] for label in classes])


def fit_centroids(
    features: np.ndarray, labels: np.ndarray, sources: Sequence[str]
) -> np.ndarray | None:
    """Return unit [centroids, channels] of each class's k-means, or None for too few sources."""
    # Near duplicates are averaged first, so that each source has the same weight in a centroid.
    _, first, inverse = np.unique(sources, return_index=True, return_inverse=True)
    sums = np.zeros((len(first), features.shape[1]), np.float32)
    np.add.at(sums, inverse, _normalize_rows(features))
    rows, labels = _normalize_rows(sums), labels[first]
    classes, counts = np.unique(labels, return_counts=True)
    is_rare = np.isin(labels, classes[counts < MIN_SOURCES_PER_CENTROID])
    groups = [rows[is_rare], *(rows[(labels == label) & ~is_rare] for label in classes)]
    groups = [group for group in groups if len(group) >= MIN_SOURCES_PER_CENTROID]
    if not groups:
        return None
    return np.concatenate([_cluster_rows(group, MAX_CENTROIDS // len(groups)) for group in groups])


def compute_distances(features: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return each row's cosine distance to the nearest centroid, as the exported graph does."""
    return np.maximum(1 - (_normalize_rows(features) @ centroids.T).max(1), 0)


def fit_distance_threshold(distances: np.ndarray, source_count: int) -> float | None:
    """Return the distance that about 1% of new images exceed, or None for too few `eval` sources.

    A small split's quantile is too low, so Student's prediction bound applies if it is higher.
    """
    if source_count < MIN_EVAL_SOURCES:
        return None
    roots = np.sqrt(distances)  # nearly normal, unlike the distances
    factor = stdtrit(source_count - 1, 1 - FALSE_POSITIVE_RATE) * math.sqrt(1 + 1 / source_count)
    bound = (roots.mean() + factor * roots.std(ddof=1)) ** 2
    return float(max(bound, np.quantile(distances, 1 - FALSE_POSITIVE_RATE))) + VARIANT_MARGIN


def _cluster_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    count = max(min(len(rows) // IMAGES_PER_CENTROID, max_count), 1)
    centroids = rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
    for _ in range(ITERATION_COUNT):
        is_member = (rows @ centroids.T).argmax(1) == np.arange(len(centroids))[:, None]
        is_member = is_member[is_member.sum(1) >= MIN_SOURCES_PER_CENTROID]
        centroids = _normalize_rows(is_member.astype(np.float32) @ rows)
    return centroids


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
