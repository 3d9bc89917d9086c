"""Morphological filters in NumPy, because a plain install has no SciPy."""

import functools

import numpy as np


def reduce_window(function: np.ufunc, values: np.ndarray, window: int) -> np.ndarray:
    """Apply `np.minimum` or `np.maximum` over the odd, square `window` around each pixel."""
    (height, width), padded = values.shape, np.pad(values, window // 2, "edge")
    rows = functools.reduce(function, (padded[top : top + height] for top in range(window)))
    return functools.reduce(function, (rows[:, left : left + width] for left in range(window)))


def find_connected_pixels(is_seed: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return whether each pixel of `is_selected` is 8-connected to its subset `is_seed`."""
    is_unvisited = np.pad(is_selected & ~is_seed, 1)
    offsets = np.add.outer(np.arange(-1, 2) * is_unvisited.shape[1], np.arange(-1, 2)).ravel()
    indices = np.flatnonzero(np.pad(is_seed, 1))
    while indices.size:
        neighbors = np.add.outer(indices, offsets).ravel()
        indices = np.unique(neighbors[is_unvisited.flat[neighbors]])
        is_unvisited.flat[indices] = False
    return is_selected & ~is_unvisited[1:-1, 1:-1]
