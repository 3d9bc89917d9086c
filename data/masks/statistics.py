"""Compute the per-mask statistics from which the dataset's encoding is inferred."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from pixelrail.data.masks.edges import (
    EdgeKind,
    classify_edges,
    find_region_values,
    find_speck_values,
    get_white_level,
)
from pixelrail.data.masks.reader import Alignment, MaskFile, MaskMode
from pixelrail.data.masks.regions import find_flat_pixels, list_values

MAX_VALUES = 1024
MAX_FEW_VALUES = 36  # more values count as intensities, unless most of them fill a region

_MIN_FLAT_FRACTION = 0.5


@dataclass(frozen=True, slots=True)
class MaskStatistics:
    """Each tuple has one entry per distinct value, or is empty above `MAX_VALUES` values."""

    mode: MaskMode
    is_lossy: bool
    is_colored: bool
    edge_kind: EdgeKind
    values: tuple[int, ...]  # ascending, as in `MaskFile.codes`
    colors: tuple[int, ...]  # the display color of each value, as 0xRRGGBB
    pixel_counts: tuple[int, ...]
    lost_counts: tuple[int, ...]  # the pixels that a resize round trip would change
    flat_fraction: float  # of the pixels that equal all their neighbors
    flat_value_count: int  # the number of values that have such a pixel
    region_values: tuple[int, ...]  # of a soft mask: the values that thresholding would lose
    alignment: Alignment | None
    speck_values: tuple[int, ...] = ()  # as `region_values`, of any number of pixels

    @property
    def white_level(self) -> int:
        return get_white_level(max(self.values, default=0))

    @property
    def levels(self) -> tuple[int, ...]:
        """The gray level of each value, or the highest channel of its color."""
        is_visible = self.mode == "palette" and len(set(self.colors)) == len(self.colors)
        if self.is_colored or is_visible:
            return tuple(max(color.to_bytes(3)) for color in self.colors)
        return self.values

    @property
    def has_few_values(self) -> bool:
        """Whether each value may be a class, apart from one that is ignored."""
        is_flat = self.flat_fraction >= _MIN_FLAT_FRACTION / 2
        return 0 < len(self.values) <= max(MAX_FEW_VALUES + 1, 2 * self.flat_value_count * is_flat)

    @property
    def has_regions(self) -> bool:
        """Whether the file is a mask, even if compression or antialiasing added many values."""
        return self.has_few_values or self.flat_fraction >= _MIN_FLAT_FRACTION

    @property
    def is_binary(self) -> bool:
        """Whether the only colors are black and white, regardless of their palette indices."""
        return sorted(self.colors) in ([0], [0xFFFFFF], [0, 0xFFFFFF])


def compute_mask_statistics(mask: MaskFile, resize: int | None = None) -> MaskStatistics:
    """Without `resize`, omit the fields that only the audit needs, such as `lost_counts`."""
    counts = _count_values(mask.codes)
    values = tuple(sorted(counts))
    is_flat = find_flat_pixels(mask.codes)
    flat_values = set(list_values(mask.codes, is_flat).tolist())
    edge_kind = classify_edges(mask, counts, flat_values)
    white = get_white_level(max(values, default=0))
    lost, is_soft = {}, edge_kind == "soft"
    if resize and values:
        regions = mask.codes > white // 2 if is_soft else mask.codes
        lost = _count_values(mask.codes[regions != _resize_round_trip(regions, resize)][None])
    return MaskStatistics(
        mode=mask.mode,
        is_lossy=mask.is_lossy,
        is_colored=mask.is_colored,
        edge_kind=edge_kind,
        values=values,
        colors=_get_colors(mask, values, white),
        pixel_counts=tuple(counts[value] for value in values),
        lost_counts=tuple(lost.get(value, 0) for value in values),
        flat_fraction=np.count_nonzero(is_flat) / is_flat.size,
        flat_value_count=len(flat_values),
        region_values=find_region_values(mask, white) if resize and is_soft else (),
        alignment=mask.alignment,
        speck_values=find_speck_values(mask, white) if resize and is_soft else (),
    )


def _count_values(codes: np.ndarray) -> dict[int, int]:
    """Count pixels by value. Unlike `np.unique`, Pillow does not sort and stops at the limit."""
    if not codes.size:
        return {}
    image = Image.fromarray(codes if codes.dtype == np.uint8 else codes.astype(np.int32))
    return {value: count for count, value in image.getcolors(MAX_VALUES) or []}  # type: ignore[misc]


def _get_colors(mask: MaskFile, values: tuple[int, ...], white: int) -> tuple[int, ...]:
    if mask.palette is not None:
        return tuple(mask.palette[list(values)].tolist())
    if mask.is_colored:
        return values
    return tuple(value * 0xFF // white * 0x010101 for value in values)


def _resize_round_trip(codes: np.ndarray, size: int) -> np.ndarray:
    """Resize to `size` x `size` and back, both with nearest-neighbor interpolation."""
    for axis, length in enumerate(codes.shape):
        codes = codes.take(_map_nearest(length, size)[_map_nearest(size, length)], axis)
    return codes


def _map_nearest(source: int, target: int) -> np.ndarray:
    return (2 * np.arange(target) + 1) * source // (2 * target)
