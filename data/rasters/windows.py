"""Rectangles of pixels, and the grids of them that cover an image."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

from pixelrail.data.codecs import exif

type Size = tuple[int, int]  # height and width


class Window(NamedTuple):
    """`bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    def intersect(self, other: "Window") -> Self:
        return type(self)(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def get_slices(self, parent: "Window") -> tuple[slice, slice]:
        """Return the index of this window in an array that covers `parent`."""
        return (
            slice(self.top - parent.top, self.bottom - parent.top),
            slice(self.left - parent.left, self.right - parent.left),
        )

    def to_stored(self, size: Size, orientation: int) -> Self:
        """Map a window of an oriented image of `size` to the file's rows and columns."""
        (top, left, bottom, right), (height, width) = self, size
        mirrors_rows, mirrors_columns = exif.get_mirrored_axes(orientation)
        top, bottom = (height - bottom, height - top) if mirrors_rows else (top, bottom)
        left, right = (width - right, width - left) if mirrors_columns else (left, right)
        return type(self)(
            *((left, top, right, bottom), (top, left, bottom, right))[orientation < 5]
        )


def iterate_cells(window: Window, cell_size: Size) -> Iterator[tuple[int, int, Window]]:
    """Yield the row, column and extent of each cell of a grid at (0, 0) that overlaps `window`."""
    height, width = cell_size
    rows = range(window.top // height, -(-window.bottom // height))
    columns = range(window.left // width, -(-window.right // width))
    for row, column in itertools.product(rows, columns):
        top, left = row * height, column * width
        yield row, column, Window(top, left, top + height, left + width)
