"""Summarize patches by centroids, each of which averages several images."""

import math

import numpy as np

MIN_IMAGES_PER_CENTROID = 3
SEEDING_ROUNDS = 8
CHUNK_SIZE = 1024  # patches; their similarities to 1,024 centroids fit in the CPU cache


def find_nearest(patches: np.ndarray, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each patch's squared distance to its nearest centroid, and that centroid's index."""
    half_norms, distances, indices = np.square(centroids).sum(1) / 2, [], []
    for chunk in np.array_split(patches, math.ceil(len(patches) / CHUNK_SIZE)):
        similarities = chunk @ centroids.T
        similarities -= half_norms
        indices.append(similarities.argmax(1))
        best = similarities[np.arange(len(chunk)), indices[-1]]
        distances.append(np.square(chunk).sum(1) - 2 * best)
    return np.maximum(np.concatenate(distances), 0), np.concatenate(indices)


def cluster_patches(
    patches: np.ndarray, image_indices: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Return at most `count` centroids, from k-means++ seeding in rounds and one update.

    The seeding favors the patches that are not covered yet, so rare regions get centroids too.
    """
    distances = np.full(len(patches), np.finfo(np.float32).max)
    assignments, seed_count = np.zeros(len(patches), int), math.ceil(count / SEEDING_ROUNDS)
    for offset in range(0, count, seed_count):
        weights = distances.astype(float) + np.finfo(np.float32).tiny
        size = min(seed_count, count - offset)
        seeds = generator.choice(len(patches), size, replace=False, p=weights / weights.sum())
        new_distances, indices = find_nearest(patches, patches[seeds])
        assignments = np.where(new_distances < distances, offset + indices, assignments)
        distances = np.minimum(distances, new_distances)
    return _average_clusters(patches, image_indices, assignments)


def _average_clusters(
    patches: np.ndarray, image_indices: np.ndarray, assignments: np.ndarray
) -> np.ndarray:
    """Weight a cluster's images equally, and drop a cluster that has too few."""
    order, centroids = np.argsort(assignments, kind="stable"), []
    for members in np.split(order, np.flatnonzero(np.diff(assignments[order])) + 1):
        _, images, sizes = np.unique(
            image_indices[members], return_inverse=True, return_counts=True
        )
        if len(sizes) >= MIN_IMAGES_PER_CENTROID:
            centroids.append(np.average(patches[members], 0, 1 / sizes[images]))
    return np.array(centroids, np.float32)
