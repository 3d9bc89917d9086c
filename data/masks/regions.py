"""Find the constant regions of a mask, which blending and noise do not produce."""

import numpy as np

from pixelrail.data.masks.filters import find_connected_pixels, reduce_window

MIN_REGION_SIZE = 4  # pixels of one level


def find_flat_pixels(codes: np.ndarray) -> np.ndarray:
    """Return whether each pixel equals all of its 8 neighbors."""
    padded = np.pad(codes, 1, "edge")
    middle = padded[:, 1:-1]
    in_row = (middle == padded[:, :-2]) & (middle == padded[:, 2:])
    in_column = (codes == middle[:-2]) & (codes == middle[2:])
    return in_column & in_row[:-2] & in_row[1:-1] & in_row[2:]


def find_isolated_values(
    levels: np.ndarray, is_selected: np.ndarray, min_count: int = MIN_REGION_SIZE
) -> np.ndarray:
    """Return the selected values whose pixels have no neighbors but equal ones and 0."""
    lowest_nonzero = reduce_window(np.minimum, levels - 1, 3) + 1  # 0 wraps to the maximum
    highest = reduce_window(np.maximum, levels, 3)
    is_isolated = is_selected & (highest == levels) & (lowest_nonzero == levels)
    # An antialiased line may keep one level for a distance, but is connected to other levels.
    is_blended = is_selected & ~is_isolated & (highest < np.iinfo(levels.dtype).max)
    is_isolated &= ~find_connected_pixels(is_blended, is_selected)
    values, counts = np.unique(levels[is_isolated], return_counts=True)
    return values[counts >= min_count]


def list_values(codes: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return the distinct selected values. Only the first pixel of each run is sorted."""
    is_first = is_selected.copy()
    is_first[:, 1:] &= ~is_selected[:, :-1] | (codes[:, 1:] != codes[:, :-1])
    return np.unique(codes[is_first])
