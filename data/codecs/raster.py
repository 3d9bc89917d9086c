"""The samples of a TIFF or a 16-bit PNG, and their conversion to 8 bits."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from PIL import Image

from pixelrail.schema.config.sections import ValueRange

BLOCK_SAMPLES = 1 << 20  # converted at a time, which bounds the floating-point temporaries
_MIN_FADE_FRACTION = 0.02  # of a soft alpha band is opaque, and as much is transparent
_FILL_VALUES = (-9999, -32768, -32767)  # common as nodata, also where no tag declares them
_MAX_MAGNITUDE = 1e30  # larger values are infinite, or the float32 limits used as nodata


@dataclass(frozen=True)
class Raster:
    samples: np.ndarray  # [height, width, bands]: the color bands, and at most one more
    photometric: Literal["minisblack", "miniswhite", "rgb", "separated"]
    bit_depth: int
    alpha: Literal["unassalpha", "assocalpha", None] = None  # what the last band is declared as
    nodata: float | None = None
    profile: bytes = b""

    @property
    def is_deep(self) -> bool:
        return self.samples.dtype != np.uint8

    @property
    def is_gray(self) -> bool:
        return self.photometric.startswith("minis")

    @property
    def color_band_count(self) -> int:
        """Three or four bands without a color interpretation are read as red, green and blue."""
        return 4 if self.photometric == "separated" else 3 if self.samples.shape[2] > 2 else 1

    def select_visible_bands(self) -> Self:
        """Drop a band beyond the color bands unless it is declared and distributed as alpha."""
        count = self.color_band_count
        if self.samples.shape[2] == count:
            return self
        band = self.samples[..., count]
        opaque_count = np.count_nonzero(band >= self._get_opaque_level())
        visible_count = np.count_nonzero(band)
        extreme_fraction = min(opaque_count, band.size - visible_count) / band.size
        looks_like_alpha = 2 * opaque_count > visible_count or extreme_fraction > _MIN_FADE_FRACTION
        if self.alpha == "assocalpha" or (self.alpha and (looks_like_alpha or count == 4)):
            return self
        # Writers declare any fourth band as alpha by default, even near infrared.
        return replace(self, samples=self.samples[..., :count], alpha=None)

    def find_valid_samples(self) -> np.ndarray:
        """Return a mask of the color samples that are neither NaN nor nodata."""
        colors = self.samples[..., : self.color_band_count]
        is_valid = ~np.isin(colors, [*_FILL_VALUES, np.nan if self.nodata is None else self.nodata])
        if colors.dtype.kind == "f":
            limit = min(_MAX_MAGNITUDE, float(np.finfo(colors.dtype).max))
            is_valid &= (colors >= -limit) & (colors <= limit)
        return is_valid

    def to_image(self, value_range: ValueRange = (0, 255), exponent: float = 1) -> Image.Image:
        """Map `value_range` to 0-255, with NaN and nodata at 0, and raise it to `exponent`."""
        count, (height, width, band_count) = self.color_band_count, self.samples.shape
        levels = self.samples
        if self.is_deep:
            levels, step = np.empty(levels.shape, np.uint8), BLOCK_SAMPLES // width
            for top in range(0, height, step):
                block, output = self.samples[top : top + step], levels[top : top + step]
                output[..., :count] = scale_samples(block[..., :count], value_range, exponent)
                output[..., count:] = scale_samples(
                    block[..., count:], (0, self._get_opaque_level())
                )
                if self.nodata is not None:
                    output[..., :count][block[..., :count] == self.nodata] = 0
        if self.photometric == "miniswhite":
            levels = np.dstack([~levels[..., :count], levels[..., count:]])
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[count]
        image = Image.frombytes(mode, (width, height), np.ascontiguousarray(levels[..., :count]))
        if not (self.alpha and band_count > count):
            return image
        image = image.convert("RGB") if mode == "CMYK" else image
        image.putalpha(Image.fromarray(np.ascontiguousarray(levels[..., count])))
        if self.alpha == "assocalpha":
            premultiplied_mode = image.mode.replace("A", "a")
            return Image.frombytes(premultiplied_mode, image.size, image.tobytes()).convert(
                image.mode
            )
        return image

    def to_unmanaged_image(self) -> Image.Image:
        """Convert for a spec without `color_managed`: one gray band, and a range for each file."""
        raster, max_level = self, 2 ** min(self.bit_depth, 16) - 1
        if self.is_gray and not (self.alpha and self.samples.shape[2] == 2):
            raster = replace(self, samples=self.samples[..., :1], alpha=None)
        if self.samples.dtype == np.int8:
            raster = replace(raster, samples=raster.samples.view(np.uint8))
        if not raster.is_deep or raster.samples.shape[2] > 1:
            is_float = self.samples.dtype.kind == "f"
            return replace(raster, nodata=None).to_image((0, 1 if is_float else max_level))
        levels = np.nan_to_num(raster.samples[..., 0].astype(np.float32), False, 0, 0, 0)
        low, high = min(0, float(levels.min())), float(levels.max())
        scale = 65535 / max(1 if self.samples.dtype.kind == "f" else max_level, high - low)
        levels *= scale
        levels -= low * scale
        gray = (levels.round(out=levels).astype(np.uint16) >> 8).astype(np.uint8)
        return Image.fromarray(~gray if self.photometric == "miniswhite" else gray)

    def _get_opaque_level(self) -> int:
        return 1 if self.samples.dtype.kind == "f" else 2**self.bit_depth - 1


def scale_samples(samples: np.ndarray, value_range: ValueRange, exponent: float = 1) -> np.ndarray:
    """Return uint8 levels in 256 equal bins, so that 0 to 65535 gives each sample's high byte."""
    low, high = value_range
    with np.errstate(all="ignore"):  # for NaN, and for nodata at the limits of float64
        fractions = np.fmin(np.fmax((samples.astype(np.float64) - low) / (high - low), 0), 1)
    return np.minimum(256 * fractions**exponent, 255).astype(np.uint8)
