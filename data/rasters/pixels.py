"""Convert each window of an image to the pixels that decoding the whole image would give."""

import math
from dataclasses import replace

import numpy as np

from pixelrail.data.codecs import icc
from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images import decoding
from pixelrail.data.images.validation import validate_raster
from pixelrail.data.images.value_range import infer_bit_depth_range
from pixelrail.data.rasters.sources import RasterSource
from pixelrail.data.rasters.windows import Window
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec

_NO_LIMIT = {"megapixels": math.inf, "decoded_megapixels": None}


class PixelReader:
    """Raises `InvalidImageError` if the model with `spec` would reject the whole image."""

    def __init__(self, source: RasterSource, spec: PreprocessingSpec) -> None:
        self._source, self._spec = source, spec
        dtype = source.read_raster(Window(0, 0, 1, 1))[0].samples.dtype
        if dtype == np.uint8:
            return
        if not spec.color_managed and dtype != np.uint16:
            raise InvalidImageError(
                f"The model scales {dtype} samples by each file's extremes, so it cannot read the "
                "image by regions. Train it again, or export the image with 8 or 16 bits."
            )
        if spec.color_managed:
            overview = _convert_miniswhite(source.overview.select_visible_bands())
            decoding.decode_pixels(
                validate_raster(overview).content, spec.model_copy(update=_NO_LIMIT)
            )
            value_range = spec.value_range or infer_bit_depth_range(overview)
            self._spec = spec.model_copy(update={"value_range": value_range})

    def read_pixels(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return [height, width, 3] uint8, and which pixels are not nodata."""
        read = self._source.read_visible if self._spec.color_managed else self._source.read_raster
        raster, is_valid = read(window)
        return self._render_raster(raster), is_valid

    def read_overview(self) -> np.ndarray:
        overview = self._source.overview
        is_managed = self._spec.color_managed
        return self._render_raster(overview.select_visible_bands() if is_managed else overview)

    def _render_raster(self, raster: Raster) -> np.ndarray:
        if icc.is_cmyk_profile(raster.profile) and raster.photometric != "separated":
            raster = replace(raster, profile=b"")
        is_plain = (raster.photometric, raster.samples.shape[2]) == ("rgb", 3)
        if is_plain and not (raster.is_deep or raster.profile):
            return np.ascontiguousarray(raster.samples)
        return np.asarray(decoding.render_raster(_convert_miniswhite(raster), self._spec))


def _convert_miniswhite(raster: Raster) -> Raster:
    """The validator inverts plain 16-bit gray samples before the value range applies."""
    layout = raster.photometric, raster.samples.dtype, raster.bit_depth, raster.samples.shape[2]
    if layout == ("miniswhite", np.uint16, 16, 1) and raster.nodata is None:
        return replace(raster, samples=~raster.samples, photometric="minisblack")
    return raster
