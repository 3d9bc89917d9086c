"""Find the defects among images that are labeled good, so that they stay out of the memory."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pixelrail.modules.tasks.anomaly.scoring import pool_distances

REFERENCE_IMAGE_COUNT = 32
MIN_MATCH_FRACTION = 0.15  # of the reference images, which must contain a patch for it to be common
MAX_DEVIATIONS = 3
MIN_DISTANCE = 1e-6


class Screening(NamedTuple):
    margins: np.ndarray  # [images]: positive for an outlier
    typical_distance: float  # the median image's pooled distance


class PatchScreen:
    """Measures how far a patch is from recurring in several of the reference images."""

    def __init__(self, references: np.ndarray) -> None:
        """`references` are the [images, patches, channels] of the first training images."""
        self._shape = references.shape[:2]
        self._patches = references.reshape(-1, references.shape[2])
        self._half_norms = np.square(self._patches).sum(1) / 2

    def compute_distances(self, patches: np.ndarray, image_index: int) -> np.ndarray:
        """Return the squared distance of each of an image's `patches`."""
        similarities = patches @ self._patches.T
        similarities -= self._half_norms
        nearest = similarities.reshape(-1, *self._shape).max(2)  # [patches, reference images]
        nearest[:, image_index : image_index + 1] = -np.inf
        match = np.sort(nearest, 1)[:, -1 - int(MIN_MATCH_FRACTION * self._shape[0])]
        return np.maximum(np.square(patches).sum(1) - 2 * match, MIN_DISTANCE)

    def screen_images(self, images: Iterator[np.ndarray]) -> Screening:
        """Compare each image with the median, in units of the median absolute deviation."""
        distances = (self.compute_distances(patches, i) for i, patches in enumerate(images))
        values = np.log(list(map(pool_distances, distances)))
        median = np.median(values)
        deviation = np.median(np.abs(values - median)) / NormalDist().inv_cdf(0.75)
        return Screening(values - median - MAX_DEVIATIONS * deviation, float(np.exp(median)))
