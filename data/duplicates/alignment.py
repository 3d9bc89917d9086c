"""Estimate the affine transform that maps one image onto another.

A transform is [2, 3]. It maps (y, x, 1) in the first image to (y, x) in the second, where both
coordinates run from -1 to 1.
"""

import numpy as np

from pixelrail.data.duplicates.thumbnails import get_pixel_centers

MIN_OVERLAP = 0.5  # a smaller overlap lowers the correlation in proportion
MIN_PEAK_RATIO = 1.3  # to the correlation without a shift


def estimate_transforms(first: np.ndarray, second: np.ndarray, zooms: np.ndarray) -> np.ndarray:
    """Return initial transforms: each zoom, or the shift at a distinct cross-correlation peak."""
    pair_count, size, _ = first.shape
    spectrum = np.fft.rfft2(first).conj() * np.fft.rfft2(second)
    scores = np.fft.irfft2(spectrum).reshape(pair_count, -1)
    is_shifted = scores.max(axis=1) > MIN_PEAK_RATIO * scores[:, 0]
    lags = np.stack(np.divmod(scores.argmax(axis=1), size), axis=1)
    transforms = np.eye(2, 3, dtype=np.float32) * zooms.astype(np.float32)[:, None, None]
    transforms[is_shifted] = np.eye(2, 3)
    transforms[is_shifted, :, 2] = 2 * np.fft.fftfreq(size)[lags[is_shifted]]
    return transforms


def align_pairs(
    first: np.ndarray, second: np.ndarray, transforms: np.ndarray, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Refine `transforms` by Gauss-Newton steps, and return them with the correlations.

    `first` and `second` are [pairs, size, size], from `extract_detail`.
    """
    pair_count, size, _ = first.shape
    centers = get_pixel_centers(size)
    grid = np.stack(np.broadcast_arrays(centers[:, None], centers, np.float32(1))).reshape(3, -1)
    gradients = np.stack(np.gradient(first, 2 / size, axis=(1, 2)), 1).reshape(pair_count, 2, 1, -1)
    jacobian = (gradients * grid).reshape(pair_count, 6, -1)
    solver = np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2) + np.eye(6, dtype=np.float32))
    for step in range(step_count + 1):
        warped, overlap = _sample_bilinear(second, transforms @ grid)
        fixed, warped = first.reshape(pair_count, -1) * overlap, warped * overlap
        fixed_norm, warped_norm = (
            np.sqrt(np.vecdot(each, each) + 1e-3) for each in (fixed, warped)
        )
        correlations = np.vecdot(fixed, warped) / fixed_norm / warped_norm
        if step < step_count:
            residual = fixed - warped * (fixed_norm / warped_norm)[:, None]
            update = (solver @ (jacobian @ residual[..., None])).reshape(pair_count, 2, 3)
            # The residual of a weakly correlated pair underestimates its displacement.
            update /= np.clip(correlations, 0.4, 1)[:, None, None]
            transforms = transforms + transforms[..., :2] @ update
    return transforms, correlations * np.minimum(overlap.mean(axis=1) / MIN_OVERLAP, 1)


def _sample_bilinear(images: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values at [pairs, 2, count] `points`, and which of them are inside the image."""
    pair_count, size, _ = images.shape
    coordinates = (points + 1) * (size / 2) - 0.5
    inside = ((coordinates >= 1) & (coordinates <= size - 2)).all(axis=1)
    coordinates = np.clip(coordinates, 0, size - 1.001)
    corners = coordinates.astype(np.int32)
    down, right = np.moveaxis(coordinates - corners.astype(np.float32), 1, 0)
    indices = corners[:, 0] * size + corners[:, 1] + np.arange(pair_count)[:, None] * size**2
    flat = images.ravel()

    def sample_row(indices: np.ndarray) -> np.ndarray:
        left = flat.take(indices)
        return left + (flat.take(indices + 1) - left) * right

    top = sample_row(indices)
    return top + (sample_row(indices + size) - top) * down, inside
