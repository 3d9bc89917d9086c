"""Assemble a tiled, compressed TIFF mask from windows, in any order and in bounded memory."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

import numpy as np
import tifffile

from pixelrail.data.codecs import exif
from pixelrail.data.rasters.georeferencing import Georeferencing
from pixelrail.data.rasters.windows import Size, Window, iterate_cells
from pixelrail.data.sources.output_overlap import TIFF_MARKER

TILE_SIZE = 512
COMPRESSION_LEVEL = 3
MAX_CLASSIC_BYTES = 2**31  # a larger file is a BigTIFF
_ORIENTATION = 274
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each other one is its own inverse


class MaskWriter:
    """The file has the input's stored layout and orientation, to which its georeferencing refers.

    Args:
        size: The oriented image's.
        store: A temporary file for the compressed tiles.
    """

    def __init__(self, size: Size, georeferencing: Georeferencing, store: IO[bytes]) -> None:
        self._size, self._georeferencing, self._store = size, georeferencing, store
        self._extent = Window(0, 0, *exif.get_oriented_size(*size, georeferencing.orientation))
        # By row and column: an incomplete tile's values, validity and count of missing pixels.
        self._partial: dict[tuple[int, int], tuple[np.ndarray, np.ndarray, int]] = {}
        self._spans: dict[tuple[int, int], list[tuple[int, int]]] = {}  # of both, in `store`
        self._pixel, self._has_nodata = np.zeros((), np.uint8), False

    def add_window(self, window: Window, values: np.ndarray, is_valid: np.ndarray) -> None:
        """Add [height, width] or [height, width, 3] values. Each pixel must be added once."""
        orientation = self._georeferencing.orientation
        inverse = _INVERSE_ORIENTATIONS.get(orientation, orientation)
        values, is_valid = (exif.orient_array(array, inverse) for array in (values, is_valid))
        window, self._pixel = window.to_stored(self._size, orientation), np.array(values[0, 0])
        self._has_nodata = self._has_nodata or not is_valid.all()
        for row, column, cell in iterate_cells(window, (TILE_SIZE, TILE_SIZE)):
            tile, validity, missing_count = self._partial.pop((row, column), None) or (
                np.zeros(cell.size + self._pixel.shape, values.dtype),
                np.zeros(cell.size, bool),
                int(np.prod(cell.intersect(self._extent).size)),
            )
            overlap = cell.intersect(window)
            tile[overlap.get_slices(cell)] = values[overlap.get_slices(window)]
            validity[overlap.get_slices(cell)] = is_valid[overlap.get_slices(window)]
            if missing_count := missing_count - int(np.prod(overlap.size)):
                self._partial[row, column] = tile, validity, missing_count
                continue
            arrays = tile, np.packbits(validity)
            self._spans[row, column] = list(map(self._store_array, arrays))

    def write_file(self, file: IO[bytes], image_path: str) -> None:
        """Write the mask, and a GDAL mask page if any pixel is nodata."""
        options: dict[str, Any] = {
            "tile": (TILE_SIZE,) * 2,
            "compression": "zlib",
            "metadata": None,
        }
        tags = [*self._georeferencing.tags]
        if (orientation := self._georeferencing.orientation) != 1:
            tags.append((_ORIENTATION, 3, 1, orientation, True))
        is_bigtiff = self._store.tell() > MAX_CLASSIC_BYTES
        with tifffile.TiffWriter(file, bigtiff=is_bigtiff) as writer:
            writer.write(
                self._read_tiles(0),
                shape=self._extent.size + self._pixel.shape,
                dtype=self._pixel.dtype,
                photometric="rgb" if self._pixel.shape else "minisblack",
                description=_format_marker(self._read_tiles(0), image_path),
                extratags=tags,
                **options,
            )
            if self._has_nodata:
                options |= {"photometric": "mask", "subfiletype": tifffile.FILETYPE.MASK}
                writer.write(self._read_tiles(1), shape=self._extent.size, dtype=bool, **options)

    def _store_array(self, array: np.ndarray) -> tuple[int, int]:
        return self._store.tell(), self._store.write(zlib.compress(array.data, COMPRESSION_LEVEL))

    def _read_tiles(self, page_index: int) -> Iterator[bytes]:
        for row, column, _ in iterate_cells(self._extent, (TILE_SIZE, TILE_SIZE)):
            offset, byte_count = self._spans[row, column][page_index]
            self._store.seek(offset)
            yield self._store.read(byte_count)


def is_unmodified_mask(file: IO[bytes], image_path: str) -> bool:
    """Return whether `MaskWriter` wrote `file` for that image, and no pixel was edited since."""
    try:
        with tifffile.TiffFile(file) as opened:
            page = opened.pages.first
            segments = opened.filehandle.read_segments(
                page.dataoffsets, page.databytecounts, sort=False
            )
            tiles = (cast(bytes, content or b"") for content, _ in segments)
            is_marked = page.description.startswith(TIFF_MARKER.decode())
            return is_marked and page.description == _format_marker(tiles, image_path)
    except Exception:  # tifffile raises many types for a corrupt file
        return False


def _format_marker(tiles: Iterable[bytes], image_path: str) -> str:
    digest = hashlib.sha256(os.fsencode(image_path))
    for tile in tiles:
        digest.update(tile)
    return TIFF_MARKER.decode() + digest.hexdigest()[:32]
