"""Cover an image with windows that consist of the same tiles as the whole image."""

import itertools
from typing import NamedTuple

from pixelrail.data.rasters.windows import Size, Window
from pixelrail.schema.records.preprocessing import PreprocessingSpec

MIN_TILE_COUNT = 3  # per side of a window; one is shared with the next window


class Span(NamedTuple):
    """A window's pixels along one axis, and those of its core."""

    start: int
    end: int
    core_start: int
    core_end: int


def list_windows(
    window: Window, core: Window, max_size: Size, spec: PreprocessingSpec
) -> dict[Window, Window]:
    """Divide a window that starts at a tile, and return each part with its share of `core`.

    Neighbors have a row or column of tiles in common, and their cores meet in its middle, where
    no other tile reaches.
    """
    rows, columns = (
        _divide_span(Span(*window[axis::2], *core[axis::2]), max_size[axis], spec)
        for axis in (0, 1)
    )
    return {
        Window(y.start, x.start, y.end, x.end): Window(
            y.core_start, x.core_start, y.core_end, x.core_end
        )
        for y, x in itertools.product(rows, columns)
    }


def _divide_span(span: Span, max_length: int, spec: PreprocessingSpec) -> list[Span]:
    size, stride = spec.input_size, spec.input_size - spec.overlap
    last_tile = max(-(-(span.end - span.start - spec.overlap) // stride), 1) - 1
    max_tile_count = max((max_length - spec.overlap) // stride, MIN_TILE_COUNT)
    count = max(-(-last_tile // (max_tile_count - 1)), 1)
    # Where each shared tile starts, between those of the first and the last tile.
    starts = [span.start + last_tile * index // count * stride for index in range(count + 1)]
    cuts = [span.core_start, *(start + size // 2 for start in starts[1:-1]), span.core_end]
    return [
        Span(starts[index], min(starts[index + 1] + size, span.end), *cuts[index : index + 2])
        for index in range(count)
    ]
