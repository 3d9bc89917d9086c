"""Read and write the samples of a TIFF with tifffile. Importing this module imports tifffile."""

import contextlib
import io
import logging
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from pixelrail.data.codecs import exif, hints, jpeg
from pixelrail.data.codecs.headers import (
    check_pixel_count,
    make_corrupt_error,
    make_truncated_error,
    translate_decoder_errors,
)
from pixelrail.data.codecs.raster import Raster
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError

MAX_BYTES_PER_PIXEL = 8  # four 16-bit bands; a file with more has a lower pixel limit
_ORIENTATION, _MAX_SAMPLE_VALUE, _XMP, _ICC, _NODATA, _DNG = 274, 281, 700, 34675, 42113, 50706
BAND_COUNTS = {
    PHOTOMETRIC.MINISBLACK: (1, 2, 3, 4),
    PHOTOMETRIC.MINISWHITE: (1, 2, 3, 4),
    PHOTOMETRIC.RGB: (3, 4),
    PHOTOMETRIC.SEPARATED: (4, 5),
    PHOTOMETRIC.PALETTE: (1,),
}
_JPEG_COMPRESSIONS = (
    COMPRESSION.OJPEG,
    COMPRESSION.JPEG,
    COMPRESSION.JPEG_LOSSY,
    COMPRESSION.ALT_JPEG,
)
_MAX_UNCHECKED_PIXELS = 1 << 22  # some writers pad a segment
_ALPHA_TYPES: dict[int, Any] = {1: "assocalpha", 2: "unassalpha"}

# Its warnings about corrupt tags would print without the file's name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def count_pixels(content: bytes, limits: Limits) -> int:
    with _open_first_page(content, limits) as (_, page):
        return page.imagelength * page.imagewidth


def read_raster(content: bytes, limits: Limits | None = None) -> tuple[Raster | None, bool]:
    """Return the oriented first image, and whether the file has further pages of its size.

    The raster is None for what only Pillow converts: YCbCr, Lab, JPEG and under 8 bits.
    """
    with _open_first_page(content, limits) as (file, page):
        channels = find_channel_series(file, page)
        others = [] if channels else file.pages[1:2]
        has_more_pages = any(other.shape == page.shape for other in others)
        is_jpeg = page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)
        if page.photometric not in BAND_COUNTS or page.bitspersample < 8 + is_jpeg:
            return None, has_more_pages
        band_count = channels.shape[0] if channels else page.samplesperpixel
        if page.photometric == PHOTOMETRIC.PALETTE and band_count > 1:
            return None, has_more_pages
        check_samples(page, page.photometric, band_count)
        if limits:
            check_decoded_size(page, band_count, limits)
        for each in channels.pages if channels else [page]:
            check_segments(each)
        samples = (channels or page).asarray(maxworkers=1)
        if channels or page.axes[0] == "S":
            samples = np.moveaxis(samples, 0, -1)
        samples = samples.reshape(page.imagelength, page.imagewidth, band_count)
        return build_raster(page, samples, page.photometric), has_more_pages


def encode_raster(raster: Raster) -> bytes:
    """Return a TIFF from which `read_raster` gives `raster`, with no other metadata."""
    tags: list[Any] = []
    if raster.nodata is not None:
        tags.append((_NODATA, "s", 0, repr(raster.nodata), True))
    if raster.samples.dtype == np.uint16 and raster.bit_depth < 16:
        tags.append((_MAX_SAMPLE_VALUE, "H", 1, 2**raster.bit_depth - 1, True))
    band_count = raster.samples.shape[2]
    extra_count = band_count - (1 if raster.is_gray else raster.color_band_count)
    extra = ["unspecified"] * (extra_count - 1) + [raster.alpha or "unspecified"]
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        raster.samples if band_count > 1 else raster.samples[..., 0],
        photometric=raster.photometric,
        planarconfig="contig" if band_count > 1 else None,
        extrasamples=extra if extra_count else None,
        iccprofile=raster.profile or None,
        extratags=tags,
        compression="zlib",
        compressionargs={"level": 1},
        metadata=None,
        software="pixelrail",
        maxworkers=1,
    )
    return buffer.getvalue()


@contextlib.contextmanager
def open_file(stream: IO[bytes]) -> Iterator[Any]:
    """Yield a `TiffFile`, or raise `InvalidImageError` if its first page is not the image."""
    is_canon_raw = stream.read(11)[8:] == b"CR\2"
    stream.seek(0)
    # `_multifile` would open the other files that OME metadata names.
    with tifffile.TiffFile(stream, _multifile=False) as file:
        page = file.pages.first
        is_preview = page.is_reduced and (page.subifds or file.pages.is_multipage)
        is_mosaic = page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
        if is_preview or is_mosaic or _DNG in page.tags or is_canon_raw:
            raise InvalidImageError(
                "The file is camera raw (such as DNG, NEF or CR2), or a TIFF whose first image is "
                "a thumbnail. Export the full image as JPEG, PNG or TIFF."
            )
        yield file


@contextlib.contextmanager
def _open_first_page(content: bytes, limits: Limits | None) -> Iterator[tuple[Any, Any]]:
    with translate_decoder_errors("TIFF"), open_file(io.BytesIO(content)) as file:
        page = file.pages.first
        if limits:
            check_pixel_count(page.imagelength, page.imagewidth, limits)
            # A decoder allocates a whole tile, even if the image is smaller.
            check_pixel_count(page.tilelength or 1, page.tilewidth or 1, limits)
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        if any(offset + size > len(content) for offset, size in segments):
            raise make_truncated_error()
        yield file, page


def find_channel_series(file: Any, page: Any) -> Any:
    """Return the series of an ImageJ or OME file that stores one channel per page, or None."""
    if (file.is_imagej or file.is_ome or file.is_shaped) and page.axes == "YX":
        series = file.series[0]
        if series.axes == "CYX" and series.shape[1:] == page.shape and series.shape[0] > 1:
            return series
    return None


def check_samples(page: Any, photometric: PHOTOMETRIC, band_count: int) -> None:
    if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth * page.tiledepth > 1:
        raise InvalidImageError(
            f"A volumetric TIFF, or one with {page.dtype} samples, is not supported. "
            "Export one plane of integer or float samples."
        )
    if band_count not in BAND_COUNTS[photometric]:
        raise InvalidImageError(
            f"The TIFF has {band_count} bands of {page.dtype}, but only 1 (gray), 3 (RGB) or CMYK "
            "bands are supported, each with one extra band. Export the 1 or 3 bands to train on."
        )


def check_decoded_size(page: Any, band_count: int, limits: Limits) -> None:
    check_pixel_count(page.imagelength, page.imagewidth, limits)
    area = max(page.imagelength * page.imagewidth, page.tilelength * page.tilewidth)
    byte_count = area * band_count * page.dtype.itemsize
    if byte_count > MAX_BYTES_PER_PIXEL * limits.decoded_megapixels * 1e6:
        raise ImageTooLargeError(
            f"The TIFF's {band_count} bands of {page.dtype} take {byte_count / 1e6:.0f} MB. "
            "Downscale the image, or raise limits.decoded_megapixels."
        )


def check_segments(page: Any) -> None:
    """Apply `check_segment` to all tiles or strips of a page."""
    if page.keyframe.compression in _JPEG_COMPRESSIONS:
        segments = page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts)
        for content, _ in segments:
            check_segment(page.keyframe, content or b"")


def check_segment(page: Any, content: bytes) -> None:
    """A JPEG tile or strip has its own size, which its decoder allocates whatever the tags say."""
    if page.compression in _JPEG_COMPRESSIONS and content.startswith(b"\xff\xd8"):
        height, width = jpeg.read_frame_size(content)
        if height * width > max(math.prod(page.chunks), _MAX_UNCHECKED_PIXELS):
            raise make_corrupt_error(f"one of its tiles or strips declares {width}x{height} pixels")


def read_orientation(page: Any) -> int:
    xmp = page.tags.valueof(_XMP, b"")
    xmp_orientation = hints.read_xmp_orientation(xmp.encode() if isinstance(xmp, str) else xmp)
    orientation = page.tags.valueof(_ORIENTATION, xmp_orientation)
    return int(orientation) if orientation in range(1, 9) else 1


def read_nodata(page: Any) -> float | None:
    """Return the finite value of the GDAL_NODATA tag, if there is one."""
    with contextlib.suppress(ValueError):
        if math.isfinite(nodata := float(page.tags.valueof(_NODATA, "nan"))):
            return nodata
    return None


def build_raster(page: Any, samples: np.ndarray, interpretation: PHOTOMETRIC) -> Raster:
    """Orient all or part of a page's [height, width, bands] `samples`, and apply its palette."""
    photometric: Any = interpretation.name.lower()
    tags, bit_depth = page.tags, page.bitspersample
    if page.photometric == PHOTOMETRIC.PALETTE:
        if np.ndim(page.colormap) != 2:
            raise make_corrupt_error("its ColorMap tag is missing or incomplete")
        # Some writers store 0 to 255 in the ColorMap, whose range is 0 to 65535.
        colors = page.colormap >> (8 if page.colormap.max() > 255 else 0)
        samples, photometric, bit_depth = colors.T.astype(np.uint8)[samples[..., 0]], "rgb", 8
    elif page.software == "pixelrail" and _MAX_SAMPLE_VALUE in tags:
        bit_depth = int(tags.valueof(_MAX_SAMPLE_VALUE)).bit_length()
    return Raster(
        exif.orient_array(samples, read_orientation(page)),
        photometric,
        bit_depth,
        _ALPHA_TYPES.get(page.extrasamples[-1]) if page.extrasamples else _infer_alpha(page),
        None if samples.dtype == np.uint8 else read_nodata(page),
        tags.valueof(_ICC, b""),
    )


def _infer_alpha(page: Any) -> Any:
    """As in libtiff, the fourth band of an RGB file without an ExtraSamples tag is alpha."""
    is_rgba = page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4
    return "unassalpha" if is_rgba else None
