"""Give overlapping georeferenced images one grid of blocks, so that no area is in two splits."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pixelrail.data.rasters.georeferencing import read_georeferencing
from pixelrail.data.rasters.windows import Size
from pixelrail.schema.errors import InvalidImageError

MIN_OVERLAP = 0.05  # of the smaller image's area; adjacent tiles may share a few rows


class GridAxis(NamedTuple):
    """Along one axis, pixel = grid coordinate * scale - offset."""

    scale: float
    offset: float

    def list_spans(self, side: int, size: int, pitch: int) -> Iterator[tuple[int, int, int]]:
        """Yield the index, start and end of each cell of which the image has at least half."""
        step, length = pitch * self.scale, size * self.scale
        for index in range(math.floor(self.offset / step), math.ceil((self.offset + side) / step)):
            position = index * step - self.offset
            start, end = max(round(position), 0), min(round(position + length), side)
            if end - start >= max(length / 2, 1):
                yield index, start, end


class SharedGrid(NamedTuple):
    """One image's position in a grid that starts at the origin of its CRS."""

    epsg_code: int | None
    rows: GridAxis
    columns: GridAxis


class _Footprint(NamedTuple):
    path: str
    pixel_size: np.ndarray  # south and east, in the units of the CRS
    start: np.ndarray  # of the top left corner, along the same axes


def find_shared_grids(sizes: Mapping[str, Size]) -> dict[str, SharedGrid]:
    """Return the grid of each north-up image that overlaps another of its CRS, by path."""
    grids = {}
    for code, footprints in _read_footprints(sizes).items():
        starts = np.array([each.start for each in footprints])
        ends = starts + [each.pixel_size * sizes[each.path] for each in footprints]
        areas, overlapping = (ends - starts).prod(1), []
        for index, footprint in enumerate(footprints):
            sides = np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])
            fractions = sides.clip(0).prod(1) / np.minimum(areas, areas[index])
            if np.count_nonzero(fractions >= MIN_OVERLAP) > 1:
                overlapping.append(footprint)
        # The finest image's blocks have the block size, and the others' are smaller.
        unit = min((each.pixel_size.min() for each in overlapping), default=0)
        for path, pixel_size, start in overlapping:
            axes = map(GridAxis, (unit / pixel_size).tolist(), (start / pixel_size).tolist())
            grids[path] = SharedGrid(code, *axes)
    return grids


def _read_footprints(sizes: Mapping[str, Size]) -> dict[int | None, list[_Footprint]]:
    footprints = defaultdict(list)
    for path in sizes:
        with contextlib.suppress(InvalidImageError):  # a block needs no georeferencing
            found = read_georeferencing(path)
            if found.matrix is None or found.orientation != 1:
                continue
            (east, x_shear, x), (y_shear, north, y) = found.matrix.tolist()
            if east > 0 > north and not (x_shear or y_shear):
                footprint = _Footprint(path, np.array([-north, east]), np.array([-y, x]))
                footprints[found.epsg_code].append(footprint)
    return footprints
