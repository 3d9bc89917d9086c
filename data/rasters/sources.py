"""Read the windows of an image as samples, with the pixels that are nodata."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC

from pixelrail.data.codecs import exif, icc, tiff
from pixelrail.data.codecs.headers import translate_decoder_errors
from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images import decoding
from pixelrail.data.images.validation import read_image_file, validate_image
from pixelrail.data.rasters.files import open_tiff, read_tiff_header
from pixelrail.data.rasters.segments import SegmentReader
from pixelrail.data.rasters.windows import Size, Window, iterate_cells
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec

OVERVIEW_SIZE = 2048
SCAN_SIZE = 2048  # of the windows from which the overview is sampled
MAX_MASK_PAGE_INDEX = 16


class RasterSource(ABC):
    """Windows are in pixels of the oriented image. Not thread-safe."""

    size: Size
    orientation: int
    format: str

    @property
    def extent(self) -> Window:
        return Window(0, 0, *self.size)

    @property
    def max_window_size(self) -> Size:
        """The largest windows that can be read in `sort_windows` order with bounded memory."""
        return self.size

    @property
    def overview_step(self) -> int:
        return -(-max(self.size) // OVERVIEW_SIZE)

    @functools.cached_property
    def overview(self) -> Raster:
        """Every `overview_step`th row and column, for statistics of the whole image."""
        step, first = self.overview_step, self.read_raster(Window(0, 0, 1, 1))[0]
        shape = *(-(-side // step) for side in self.size), first.samples.shape[2]
        samples = np.empty(shape, first.samples.dtype)
        height, width = (
            max(min(side, SCAN_SIZE) // step, 1) * step for side in self.max_window_size
        )
        cells = iterate_cells(self.extent, (height, width))
        for window in self.sort_windows(cell.intersect(self.extent) for _, _, cell in cells):
            part = self.read_raster(window)[0].samples[::step, ::step]
            samples[window.top // step :, window.left // step :][: len(part), : part.shape[1]] = (
                part
            )
        return replace(first, samples=samples)

    def sort_windows(self, windows: Iterable[Window]) -> list[Window]:
        """Return `windows` in the file's order, in which each strip is decoded once."""
        return sorted(windows, key=lambda window: window.to_stored(self.size, self.orientation))

    @abstractmethod
    def read_raster(self, window: Window) -> tuple[Raster, np.ndarray]:
        """Return all bands, and the pixels that no sparse tile, mask or nodata value excludes."""

    def read_visible(self, window: Window) -> tuple[Raster, np.ndarray]:
        """Like `read_raster`, but an extra band is either alpha, which marks nodata, or dropped."""
        raster, is_valid = self.read_raster(window)
        if raster.samples.shape[2] == (count := raster.color_band_count):
            return raster, is_valid
        if raster.alpha and self._has_alpha:
            return raster, is_valid & (raster.samples[..., count] > 0)
        return replace(raster, samples=raster.samples[..., :count], alpha=None), is_valid

    @functools.cached_property
    def _has_alpha(self) -> bool:
        return self.overview.select_visible_bands().alpha is not None


class TiffSource(RasterSource):
    """The full-resolution level of a tiled, striped or pyramidal TIFF."""

    format = "TIFF"

    def __init__(self, file: Any) -> None:
        self._page = page = file.pages.first
        channels = tiff.find_channel_series(file, page)
        is_jpeg = page.compression == COMPRESSION.JPEG
        if is_jpeg and page.photometric == PHOTOMETRIC.YCBCR:
            self._photometric = PHOTOMETRIC.RGB  # as the decoder returns it
        else:
            self._photometric = page.photometric
        band_count = channels.shape[0] if channels else page.samplesperpixel
        if not self.can_read(page):
            raise InvalidImageError(
                f"A TIFF with {page.bitspersample}-bit samples and photometric interpretation "
                f"{page.photometric:d} cannot be read by regions. Export it as RGB or gray, with "
                "at least 8 bits."
            )
        tiff.check_samples(page, self._photometric, band_count)
        self._reader = SegmentReader(list(channels.pages) if channels else [page])
        others = (each.aspage() for each in file.pages[1:MAX_MASK_PAGE_INDEX])
        masks = (each for each in others if each.is_mask and each.shape == self._reader.size)
        self._mask_reader = next((SegmentReader([mask]) for mask in masks), None)
        self._nodata, self.orientation = tiff.read_nodata(page), tiff.read_orientation(page)
        self.size = exif.get_oriented_size(*self._reader.size, self.orientation)

    @staticmethod
    def can_read(page: Any) -> bool:
        """Return False for the samples that only Pillow converts."""
        is_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
        is_rgb = is_jpeg and page.photometric == PHOTOMETRIC.YCBCR
        return page.bitspersample >= 8 and (is_rgb or page.photometric in tiff.BAND_COUNTS)

    @property
    def max_window_size(self) -> Size:
        stored_size = self._reader.max_window_height, self._reader.size[1]
        return exif.get_oriented_size(*stored_size, self.orientation)

    def read_raster(self, window: Window) -> tuple[Raster, np.ndarray]:
        stored = window.to_stored(self.size, self.orientation)
        with translate_decoder_errors("TIFF"):
            samples, is_valid = self._reader.read_samples(stored)
            if self._mask_reader:
                is_valid &= self._mask_reader.read_samples(stored)[0][..., 0] > 0
            raster = tiff.build_raster(self._page, samples, self._photometric)
        if self._nodata is not None or samples.dtype.kind == "f":
            has_value = np.zeros_like(is_valid)
            for band in np.moveaxis(samples[..., : raster.color_band_count], -1, 0):
                has_value |= (band != self._nodata) & (band == band)
            is_valid &= has_value
        profile = icc.strip_profile(raster.profile) if raster.profile else b""
        return replace(raster, profile=profile or b""), exif.orient_array(
            is_valid, self.orientation
        )


class MemorySource(RasterSource):
    """An image of any format that is within the limits."""

    def __init__(self, content: bytes, limits: Limits, spec: PreprocessingSpec) -> None:
        image = validate_image(content, limits)
        self.size, self.orientation = (image.height, image.width), image.orientation
        self.format = image.format
        if not (image.is_deep and spec.color_managed):
            self._raster = Raster(decoding.decode_pixels(image.content, spec).rgb, "rgb", 8)
            return
        if image.digest != image.id:
            raise InvalidImageError(
                "A 16-bit PNG with a color profile or gamma cannot be split. Save it as TIFF."
            )
        raster = decoding.read_raster(image.content)
        assert raster
        self._raster = replace(raster, samples=exif.orient_array(raster.samples, self.orientation))

    def read_raster(self, window: Window) -> tuple[Raster, np.ndarray]:
        samples = self._raster.samples[window.get_slices(self.extent)]
        return replace(self._raster, samples=samples), np.ones(window.size, bool)


@contextlib.contextmanager
def open_raster(path: str, limits: Limits, spec: PreprocessingSpec) -> Iterator[RasterSource]:
    """Open a TIFF of any size, or another image within `limits`, or raise `InvalidImageError`."""
    if header := read_tiff_header(path, limits):
        with open_tiff(path) as file:
            if header.is_large or TiffSource.can_read(file.pages.first):
                with translate_decoder_errors("TIFF"):
                    source = TiffSource(file)
                yield source
                return
    yield MemorySource(read_image_file(path, limits), limits, spec)
