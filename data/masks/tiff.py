"""Read the stored samples of a TIFF mask, without photometric inversion or scaling."""

import io
from typing import NamedTuple

import numpy as np
import tifffile

from pixelrail.data.codecs.headers import check_pixel_count
from pixelrail.data.codecs.tiff import check_segments
from pixelrail.data.masks.layers import merge_layers
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError, InvalidMaskError

MAX_LAYERS = 256  # pages times bands

_LOSSY_COMPRESSIONS = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)
_COLOR_MODELS = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)


class MaskSamples(NamedTuple):
    samples: np.ndarray  # [height, width], or with 2 to 4 channels: gray or RGB, then alpha
    palette: np.ndarray | None = None  # [entries, 3]
    is_lossy: bool = False
    orientation: int = 1


def read_tiff_mask(content: bytes, limits: Limits) -> MaskSamples:
    """Decode the mask. Several pages, or bands other than RGB and alpha, are one class each."""
    try:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            pages = [page.aspage() for page in file.pages[: MAX_LAYERS + 1]]
            return _read_pages([p for p in pages if not (p.is_reduced or p.is_mask)], limits)
    except (InvalidImageError, MemoryError):
        raise
    except Exception as error:  # the type varies by codec
        raise InvalidMaskError(
            f"The TIFF mask is corrupt or an unsupported variant ({error}). Export it as PNG."
        ) from error


def _read_pages(pages: list[tifffile.TiffPage], limits: Limits) -> MaskSamples:
    if sum(page.samplesperpixel for page in pages) > MAX_LAYERS:
        raise InvalidMaskError(
            f"The mask has over {MAX_LAYERS} pages or bands. Export one with a value per class."
        )
    first = pages[0]
    if first.photometric > tifffile.PHOTOMETRIC.MASK and first.photometric not in _COLOR_MODELS:
        raise ValueError(f"photometric interpretation {first.photometric!r}")
    palette = None
    if len(pages) > 1:
        layers = (band for page in pages for band in _read_bands(page, limits))
        samples = merge_layers(layers, "page")
    elif len(bands := _read_bands(first, limits)) == 1:
        samples = bands[0]
        if first.photometric == tifffile.PHOTOMETRIC.PALETTE and first.colormap is not None:
            if first.colormap.ndim != 2:
                raise ValueError("its ColorMap does not have three channels")
            palette = first.colormap.T >> (8 if first.colormap.max() > 0xFF else 0)
    elif len(bands) <= 4 and (first.photometric in _COLOR_MODELS or any(first.extrasamples)):
        samples = np.moveaxis(bands, 0, -1)
    else:
        samples = merge_layers(bands, "band")
    is_lossy = first.compression in _LOSSY_COMPRESSIONS
    return MaskSamples(samples, palette, is_lossy, int(first.tags.valueof("Orientation", 1)))


def _read_bands(page: tifffile.TiffPage, limits: Limits) -> np.ndarray:
    """Return [bands, height, width]."""
    size = (page.imagelength, page.imagewidth)
    # The decoder allocates whole tiles. Up to 4 bands count as one pixel, as in an image.
    plane_count = page.imagedepth * -(-page.samplesperpixel // 4)
    for height, width in (size, (page.tilelength or 1, page.tilewidth or 1)):
        check_pixel_count(height, width, limits)
        if height * width * max(plane_count, page.tiledepth) > limits.megapixels * 1e6:
            raise InvalidMaskError(
                f"The mask's {page.samplesperpixel} bands of {width}x{height} are over "
                "limits.megapixels. Raise it, or export one band with a value per class."
            )
    check_segments(page)
    return np.moveaxis(page.asarray(squeeze=False, maxworkers=1), -1, 0).reshape(-1, *size)
