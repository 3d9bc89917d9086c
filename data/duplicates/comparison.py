"""Compare two aligned images pixel by pixel, so that a small defect distinguishes them."""

import numpy as np

from pixelrail.data.duplicates.thumbnails import Thumbnail, get_pixel_centers, reorient, sample_grid

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MIN_CROP = 0.75
CROP_TOLERANCE = 0.025

GAIN_RANGE = (0.5, 2.0)
MAX_CURVATURE = 0.001  # about a gamma of 0.8
CLIPPED_LEVEL = 250

SIGMA = 0.7  # in pixels: enough to hide subpixel offsets
# A pixel differs when its error exceeds what the pair's noise and the edge under it explain.
TOLERANCE_RANGE = (6.0, 22.0)
NOISE_TOLERANCE = 8.0
EDGE_TOLERANCE = 0.35
MAX_DIFFERING_PIXELS = 3
# JPEG subsamples color, so it is compared at a lower resolution.
COLOR_STRIDE = 3
COLOR_TOLERANCE = 28.0


def is_pixel_match(
    first: Thumbnail, second: Thumbnail, orientation: int, transform: np.ndarray
) -> bool:
    """Return whether `first` is `second` under `orientation` and the affine `transform`."""
    crop = np.stack([transform.diagonal(), transform[:, 2]], axis=1)  # by axis: scale, shift
    if not _is_crop(crop):
        return False
    fixed, moving = _decode_channels(first, 0), _decode_channels(second, orientation)
    sigma = SIGMA * max(1, fixed.shape[-1] / min(first.short_side, second.short_side))
    return _is_within_tolerance(*_match_brightness(fixed, moving, crop), crop, sigma)


def _decode_channels(thumbnail: Thumbnail, orientation: int) -> np.ndarray:
    """Return [3, size, size] float32."""
    channels = reorient(np.moveaxis(thumbnail.decode("RGB"), 2, 0), orientation)
    return np.ascontiguousarray(channels, np.float32)


def _to_gray(channels: np.ndarray) -> np.ndarray:
    return np.tensordot(LUMA, channels, 1)


def _is_crop(crop: np.ndarray) -> bool:
    """Return whether one frame lies within the other. An object that moved makes a new image."""
    scale, shift = crop.T
    is_inside = scale + abs(shift) <= 1 + CROP_TOLERANCE
    is_outside = scale - abs(shift) >= 1 - CROP_TOLERANCE
    is_moderate = (scale >= MIN_CROP) & (scale <= 1 / MIN_CROP)
    return bool((is_inside.all() or is_outside.all()) and is_moderate.all())


def _sample_overlap(
    fixed: np.ndarray, moving: np.ndarray, crop: np.ndarray, sigma: float, stride: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the region that both images show, on one grid."""
    size = fixed.shape[-1]
    centers = get_pixel_centers(size)[::stride]
    mapped = crop[:, :1] * centers + crop[:, 1:]
    rows, columns = np.maximum(abs(mapped), abs(centers)) < 1 - min(4 * sigma / size, 0.5)
    zoom = float(crop[:, 0].mean())
    return (
        sample_grid(fixed, centers[rows], centers[columns], sigma / min(zoom, 1)),
        sample_grid(moving, mapped[0, rows], mapped[1, columns], sigma * max(zoom, 1)),
    )


def _match_brightness(
    fixed: np.ndarray, moving: np.ndarray, crop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Brighten the darker image by one tone curve for all channels, which preserves hues."""
    overlaps = _sample_overlap(fixed, moving, crop, SIGMA, stride=3)
    levels = [np.sort(image, axis=None)[image.size // 100 :: 32] for image in overlaps]
    if levels[0].mean() <= levels[1].mean():
        return _apply_tone_curve(fixed, levels[0], levels[1]), moving
    return fixed, _apply_tone_curve(moving, levels[1], levels[0])


def _apply_tone_curve(image: np.ndarray, levels: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Fit the curve to sorted levels, which neither a scratch nor a misalignment changes."""
    if (unclipped := targets < CLIPPED_LEVEL).any():
        levels, targets = levels[unclipped], targets[unclipped]
    mean = levels.mean()
    centered = levels - mean
    # The ridge term keeps a nearly flat image at a gain of 1 and no curvature.
    terms = np.stack([np.ones_like(centered), centered, centered**2], axis=1).astype(float)
    normal = terms.T @ terms + len(centered) * np.diag([0, 4, 1e5])
    offset, gain, curvature = np.linalg.solve(normal, terms.T @ (targets - levels)).tolist()
    gain = min(max(1 + gain, GAIN_RANGE[0]), GAIN_RANGE[1])
    curvature = min(max(curvature, -MAX_CURVATURE), MAX_CURVATURE)
    centered = image - mean
    return np.clip(mean + offset + (gain + curvature * centered) * centered, 0, 255)


def _is_within_tolerance(
    fixed: np.ndarray, moving: np.ndarray, crop: np.ndarray, sigma: float
) -> bool:
    first, second = _sample_overlap(_to_gray(fixed), _to_gray(moving), crop, sigma)
    errors = abs(first - second)
    tolerance = np.clip(NOISE_TOLERANCE * np.median(errors), *TOLERANCE_RANGE)
    # Only an edge in both images explains an error: a scratch is an edge in one.
    edges = np.minimum(_compute_local_range(first), _compute_local_range(second))
    if np.count_nonzero(errors > tolerance + EDGE_TOLERANCE * edges) > MAX_DIFFERING_PIXELS:
        return False
    first, second = _sample_overlap(fixed, moving, crop, COLOR_STRIDE * sigma, COLOR_STRIDE)
    return bool(abs(first - second).max() <= COLOR_TOLERANCE)


def _compute_local_range(gray: np.ndarray) -> np.ndarray:
    """Return the range of each pixel's 3x3 neighborhood, without SciPy's slow import."""
    padded = np.pad(gray, 1, mode="edge")

    def reduce_window(operation: np.ufunc) -> np.ndarray:
        rows = operation(operation(padded[:-2], padded[1:-1]), padded[2:])
        return operation(operation(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])

    return reduce_window(np.maximum) - reduce_window(np.minimum)
