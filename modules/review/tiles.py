"""Locate an image's training samples in it."""

import math

import numpy as np

from pixelrail.schema.records.preprocessing import PreprocessingSpec


def list_tile_windows(size: tuple[int, int], spec: PreprocessingSpec) -> np.ndarray:
    """Return each tile's x1, y1, x2 and y2, row by row, as fractions of the (height, width)."""
    if not spec.tile:
        return np.array([[0.0, 0, 1, 1]])
    stride = spec.tile - spec.overlap
    tops, lefts = (
        stride * np.arange(max(math.ceil((length - spec.overlap) / stride), 1)) for length in size
    )
    corners = np.array([(left, top) for top in tops for left in lefts])
    return np.hstack([corners, corners + spec.tile]) / np.tile(size[::-1], 2)
