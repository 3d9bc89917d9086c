"""Decide whether the gray levels of a black and white mask are edge blending or classes."""

from collections.abc import Mapping, Set
from typing import Literal

import numpy as np

from pixelrail.data.masks.filters import reduce_window
from pixelrail.data.masks.reader import MaskFile
from pixelrail.data.masks.regions import (
    MIN_REGION_SIZE,
    find_flat_pixels,
    find_isolated_values,
    list_values,
)

EdgeKind = Literal["hard", "soft", "other"]
"""hard: only black and white. soft: also gray edges or compression noise. other: the rest."""

_EDGE_WINDOW = 5
_NOISE_WINDOW = 33  # compression noise stays within one 16-pixel block of an edge
_MAX_DISCRETE_LEVELS = 16
_MAX_GRAY_FRACTION = 0.4  # of a soft mask's pixels
_MIN_EDGE_FRACTION = 0.75  # of its gray pixels
_RINGING_LEVELS = 3  # this many levels just below white indicate ringing, not classes


def get_white_level(max_value: int) -> int:
    return 0xFFFF if max_value > 0xFF else 0xFF


def classify_edges(mask: MaskFile, counts: Mapping[int, int], flat_values: Set[int]) -> EdgeKind:
    """`counts` is the pixel count per value, and `flat_values` are those that fill a region."""
    if mask.is_colored or not counts:
        return "other"
    white = get_white_level(max(counts))
    if not (levels := counts.keys() - {0, white}):
        return "hard"
    margin = _get_margin(mask, white)
    has_gray = any(margin < value < white - margin for value in levels)
    has_ringing = sum(white - margin <= value for value in levels) >= _RINGING_LEVELS
    if mask.is_lossy and not has_gray:
        return "soft"
    if max(levels) < white - margin and len(levels & flat_values) > len(levels) / 2:
        return "other"  # many small regions, whose pixels are all near an edge
    # The edge of an object of a few pixels has several levels, and hardly repeats any.
    max_count = min(MIN_REGION_SIZE * len(levels), _MAX_GRAY_FRACTION * mask.codes.size)
    is_scattered = (
        len(levels) >= _RINGING_LEVELS and sum(map(counts.__getitem__, levels)) < max_count
    )
    if is_scattered and max(counts) > white // 2:
        return "soft"
    is_continuous = len(counts) > _MAX_DISCRETE_LEVELS
    is_soft = (has_gray or has_ringing) and _is_gray_on_edges(mask, white, margin, is_continuous)
    return "soft" if is_soft else "other"


def find_region_values(mask: MaskFile, white: int) -> tuple[int, ...]:
    """Return the values of a soft mask that neither edge blending nor compression explains."""
    codes, margin = mask.codes, _get_margin(mask, white)
    is_gray = (codes > margin) & (codes < white - margin)
    values = set(list_values(codes, is_gray & (_compute_range(codes, _EDGE_WINDOW) == 0)))
    # A blended pixel is beside other gray levels, or between black and white.
    values.update(find_isolated_values(codes, is_gray))
    values.update(white - find_isolated_values(white - codes, is_gray))

    # Far from any edge, the background has one level and the foreground has one.
    is_remote = _compute_range(codes, _NOISE_WINDOW) <= margin
    remote = list_values(codes, is_remote & find_flat_pixels(codes))
    dark, light = remote[remote <= margin], remote[remote >= white - margin]
    values.update(dark[dark - dark[:1] > mask.drift], light[light[-1:] - light > mask.drift])
    return tuple(sorted(map(int, values)))


def find_speck_values(mask: MaskFile, white: int) -> tuple[int, ...]:
    """Return the levels of a lossless soft mask's pixels that are on no edge, however few."""
    if mask.is_lossy:
        return ()
    codes, margin = mask.codes, _get_margin(mask, white)
    is_between = (codes > 0) & (codes < white)
    values = {*find_isolated_values(codes, is_between, min_count=1).tolist()}
    values.update((white - find_isolated_values(white - codes, is_between, min_count=1)).tolist())
    if faint := {value for value in values if not margin < value < white - margin}:
        # Near an edge, those are ringing.
        is_remote = _compute_range(codes, _NOISE_WINDOW) <= margin
        values -= faint.difference(list_values(codes, is_remote).tolist())
    return tuple(sorted(values))


def _get_margin(mask: MaskFile, white: int) -> int:
    """Return the distance from black or white within which a level may be ringing."""
    return white // (4 if mask.is_lossy else 8)


def _compute_range(codes: np.ndarray, window: int) -> np.ndarray:
    return reduce_window(np.maximum, codes, window) - reduce_window(np.minimum, codes, window)


def _is_gray_on_edges(mask: MaskFile, white: int, margin: int, is_continuous: bool) -> bool:
    """Distinguish gray edges, which have darker and lighter neighbors, from a gray class."""
    codes = mask.codes
    is_gray = (codes > margin) & (codes < white - margin)
    rise = reduce_window(np.maximum, codes, _EDGE_WINDOW) - codes
    drop = codes - reduce_window(np.minimum, codes, _EDGE_WINDOW)
    # The ridge of a thin, smoothed line has no lighter neighbor. Neither has a thin gray class,
    # but such a mask has few distinct levels.
    is_sloped = rise + drop > white // 16 if is_continuous else (rise > 0) & (drop > 0)
    edge_count = np.count_nonzero(is_gray & is_sloped)
    if not mask.is_lossy:
        # Flat regions of 1, 2, 3... are classes, even where a resize has blurred their borders.
        is_gray |= (codes > 0) & (codes <= margin) & (rise == 0) & (drop == 0)
    gray_count = np.count_nonzero(is_gray)
    is_sparse = gray_count <= _MAX_GRAY_FRACTION * codes.size
    return bool(is_sparse and edge_count >= _MIN_EDGE_FRACTION * gray_count)
