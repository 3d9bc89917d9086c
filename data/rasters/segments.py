"""Read any window of a TIFF page by decoding only the tiles or strips that it overlaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tifffile import COMPRESSION, FILLORDER, PREDICTOR

from pixelrail.data.codecs.headers import make_corrupt_error, make_truncated_error
from pixelrail.data.codecs.tiff import check_segment
from pixelrail.data.rasters.windows import Window, iterate_cells
from pixelrail.schema.errors import ImageTooLargeError

MAX_PIXELS = 100 * 10**9
MAX_PIXELS_PER_BYTE = 50_000  # above the ratio of a blank file with Zstandard or sparse tiles
MAX_SEGMENT_BYTES = 300_000_000
STRIP_CACHE_BYTES = 200_000_000
RETILE_ADVICE = "Save it as a tiled TIFF, as with `gdal_translate -of COG`."


class SegmentReader:
    """Windows are in stored rows and columns. Not thread-safe.

    Args:
        pages: One page, or a page per channel.
    """

    def __init__(self, pages: Sequence[Any]) -> None:
        self._pages, self._page = pages, (page := pages[0].keyframe)
        self._file = page.parent.filehandle
        self.size = height, width = page.imagelength, page.imagewidth
        self._plane_count, *_, self._plane_band_count = page.shaped
        self.band_count = len(pages) * page.samplesperpixel
        if min(self.size) <= 0:
            raise make_corrupt_error(f"its header declares a size of {width}x{height}")
        if height * width > min(MAX_PIXELS, MAX_PIXELS_PER_BYTE * self._file.size):
            raise ImageTooLargeError(
                f"The header declares {width}x{height} pixels, which is over {MAX_PIXELS:,} or "
                f"implausible for {self._file.size:,} bytes. Export the image again, or split it."
            )
        self._segment_size = (
            (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        )
        self._grid = -(-height // self._segment_size[0]), -(-width // self._segment_size[1])
        # Uncompressed strips are read in part, because one may hold the whole image.
        self._is_raw = (
            not (page.is_tiled or page.is_subsampled)
            and (page.compression, page.predictor) == (COMPRESSION.NONE, PREDICTOR.NONE)
            and (page.fillorder, page.bitspersample) == (FILLORDER.MSB2LSB, 8 * page.dtype.itemsize)
        )
        self._check_segments()
        self._strips: dict[tuple[int, int], np.ndarray] = {}  # by plane and row

    @property
    def max_window_height(self) -> int:
        """The height of a row of windows whose decoded strips fit in STRIP_CACHE_BYTES."""
        if self._page.is_tiled or self._is_raw:
            return self.size[0]
        return STRIP_CACHE_BYTES // (self.size[1] * self.band_count * self._page.dtype.itemsize)

    def read_samples(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return [height, width, bands] samples, and which pixels are not in a sparse segment."""
        samples = np.empty((*window.size, self.band_count), self._page.dtype)
        is_stored = np.zeros(window.size, bool)
        cells = list(iterate_cells(window, self._segment_size))
        # A strip is shared by a row of windows, so it stays cached until the next row.
        rows = {row for row, _, _ in cells}
        self._strips = {key: strip for key, strip in self._strips.items() if key[1] in rows}
        for plane in range(self.band_count // self._plane_band_count):
            bands = slice(plane * self._plane_band_count, (plane + 1) * self._plane_band_count)
            for row, column, cell in cells:
                overlap = cell.intersect(window)
                part = self._read_part(plane, row, column, overlap.get_slices(cell))
                index = overlap.get_slices(window)
                samples[*index, bands] = self._page.fillvalue if part is None else part
                if part is not None:
                    is_stored[index] = True
        return samples, is_stored

    def _read_part(
        self, plane: int, row: int, column: int, index: tuple[slice, slice]
    ) -> np.ndarray | None:
        page = self._pages[plane // self._plane_count]
        number = (plane % self._plane_count * self._grid[0] + row) * self._grid[1] + column
        offset, byte_count = page.dataoffsets[number], page.databytecounts[number]
        if not (offset and byte_count):
            return None
        if self._is_raw:
            return self._read_raw(offset, byte_count, *index)
        if (segment := self._strips.get((plane, row))) is None:
            self._file.seek(offset)
            content = self._file.read(byte_count)  # before `decode`, which seeks on first access
            check_segment(self._page, content)
            tables = {"jpegtables": page.jpegtables, "jpegheader": self._page.jpegheader}
            segment = self._page.decode(content, number, **tables)[0][0]
            if not self._page.is_tiled:
                self._strips[plane, row] = segment
        return segment[index]

    def _read_raw(self, offset: int, byte_count: int, rows: slice, columns: slice) -> np.ndarray:
        dtype = self._page.dtype.newbyteorder(self._page.parent.byteorder)
        pixel_bytes = self._plane_band_count * dtype.itemsize
        if rows.stop * self.size[1] * pixel_bytes > byte_count:
            raise make_truncated_error()
        shape = rows.stop - rows.start, columns.stop - columns.start, self._plane_band_count
        part = np.empty(shape, dtype)
        for row, line in enumerate(part, rows.start):
            self._file.seek(offset + (row * self.size[1] + columns.start) * pixel_bytes)
            self._file.readinto(line.view(np.uint8).data)
        return part

    def _check_segments(self) -> None:
        height, width = self._segment_size
        byte_count = height * width * self.band_count * self._page.dtype.itemsize
        if byte_count > MAX_SEGMENT_BYTES and not self._is_raw:
            raise ImageTooLargeError(
                f"One tile or strip of {width}x{height} pixels decodes to {byte_count / 1e6:,.0f} "
                f"MB, over the limit of {MAX_SEGMENT_BYTES / 1e6:g} MB. {RETILE_ADVICE}"
            )
        for page in self._pages:
            segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
            if len(segments) < self._plane_count * self._grid[0] * self._grid[1]:
                raise make_corrupt_error(
                    "it has too few tiles or strips for the size in its header"
                )
            if any(offset + size > self._file.size for offset, size in segments):
                raise make_truncated_error()
