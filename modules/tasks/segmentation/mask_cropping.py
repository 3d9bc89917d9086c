"""Crop the mask or the shapes of a large image to each of its blocks."""

import base64
import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from pixelrail.data.annotations.rasterization import rasterize_regions
from pixelrail.data.annotations.shapes import RegionAnnotation, Shape, is_proportional
from pixelrail.data.codecs import exif, tiff
from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.codecs.headers import translate_decoder_errors
from pixelrail.data.images.validation import ValidatedImage, read_image_file
from pixelrail.data.masks.reader import MaskFile, align_mask, convert_read_errors, decode_mask_file
from pixelrail.data.masks.stripping import convert_to_image
from pixelrail.data.rasters.files import open_tiff, read_tiff_header
from pixelrail.data.rasters.segments import SegmentReader
from pixelrail.data.rasters.sources import RasterSource
from pixelrail.data.rasters.windows import Window
from pixelrail.data.sources.mask_layers import parse_mask_layers
from pixelrail.data.sources.run_length import decode_runs
from pixelrail.data.targets import Cropper
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import InvalidMaskError

LOSSY_MESSAGE = "A mask with lossy compression cannot be split. Export it as PNG or tiled TIFF."
ORIENTATION_MESSAGE = (
    "The image has an orientation tag, and its mask fits both the displayed and the stored pixels. "
    "Set data.mask_orientation to `displayed` or `stored`."
)


@contextlib.contextmanager
def open_mask_cropper(
    annotation: str | bytes, source: RasterSource, config: Config
) -> Iterator[Cropper]:
    """Yield a function from a window to its annotation. Only a TIFF or polygons may be large."""
    image = ValidatedImage(b"", source.format, *source.size, source.orientation, b"")
    header = read_tiff_header(annotation, config.limits)
    if RegionAnnotation.matches_text(annotation):
        yield _create_shape_cropper(RegionAnnotation.from_text(str(annotation)), image, config)
    elif layers := parse_mask_layers(annotation):
        raise InvalidMaskError(
            "An image with a mask file per class cannot be split into blocks. Merge the masks "
            "into one file with a value per class."
        )
    elif layers is not None:  # all background
        yield lambda _: annotation
    elif header and header.is_large:
        with open_tiff(str(annotation)) as file:
            with convert_read_errors(), translate_decoder_errors("TIFF"):
                cropper = _create_tiff_cropper(file, image, config)
            yield cropper
    else:
        with convert_read_errors():
            if isinstance(content := annotation, str):
                content = read_image_file(content, config.limits)
        mask = decode_mask_file(decode_runs(content, *source.size), config.limits)
        if mask.is_lossy:
            raise InvalidMaskError(LOSSY_MESSAGE)
        mask = _align_mask(mask, image, config)
        yield lambda window: encode_png(
            convert_to_image(replace(mask, codes=mask.codes[window.get_slices(source.extent)]))
        )


def _align_mask(mask: MaskFile, image: ValidatedImage, config: Config) -> MaskFile:
    aligned = align_mask(mask, image, config.data.mask_orientation or "displayed")
    if aligned.alignment == "either" and not config.data.mask_orientation:
        raise InvalidMaskError(ORIENTATION_MESSAGE)
    return aligned


def _create_tiff_cropper(file: Any, image: ValidatedImage, config: Config) -> Cropper:
    """Return each window as a small TIFF, so that the mask reader interprets its samples."""
    page, size = file.pages.first, (image.height, image.width)
    if page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
        raise InvalidMaskError(LOSSY_MESSAGE)
    if any(each.shape == page.shape and not each.aspage().is_mask for each in file.pages[1:2]):
        raise InvalidMaskError("A large mask must have one page, with a value per class.")
    reader, own_orientation = SegmentReader([page]), tiff.read_orientation(page)
    candidates = {"displayed": 1, "stored": image.orientation}
    fitting = {
        name: orientation
        for name, orientation in (
            {"own": own_orientation} if own_orientation != 1 else candidates
        ).items()
        if exif.get_oriented_size(*reader.size, orientation) == size
    }
    if not fitting:
        raise InvalidMaskError(
            f"The mask is {page.imagewidth}x{page.imagelength} but its image is "
            f"{image.width}x{image.height}. Export the mask at the size of the image."
        )
    if len(set(fitting.values())) > 1 and not config.data.mask_orientation:
        raise InvalidMaskError(ORIENTATION_MESSAGE)
    orientation = fitting.get(config.data.mask_orientation or "", max(fitting.values()))

    def crop_tiff(window: Window) -> bytes:
        with convert_read_errors(), translate_decoder_errors("TIFF"):
            samples, _ = reader.read_samples(window.to_stored(size, orientation))
            samples, has_bands = exif.orient_array(samples, orientation), reader.band_count > 1
            tifffile.imwrite(
                buffer := io.BytesIO(),
                samples if has_bands else samples[..., 0],
                photometric=page.photometric,
                planarconfig="contig" if has_bands else None,
                extrasamples=page.extrasamples or None,
                colormap=_pad_colormap(page, samples.dtype),
                compression="zlib",
                metadata=None,
            )
        return buffer.getvalue()

    return crop_tiff


def _pad_colormap(page: Any, dtype: np.dtype) -> np.ndarray | None:
    """The samples of a 1-, 2- or 4-bit palette are written with 8 bits."""
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE:
        return None
    return np.pad(page.colormap, [(0, 0), (0, 256**dtype.itemsize - page.colormap.shape[1])])


def _create_shape_cropper(
    regions: RegionAnnotation, image: ValidatedImage, config: Config
) -> Cropper:
    size = image.width, image.height
    has_only_polygons = all(shape.kind in ("box", "polygons") for shape in regions.shapes)
    if has_only_polygons and image.orientation == 1 and is_proportional(regions.size or size, size):
        scale = np.divide(size, (1, 1) if regions.is_normalized else regions.size or size)
        list_shapes = _index_polygons(regions, scale)
    else:
        codes, labels = rasterize_regions(regions, image, config.limits)
        codes = _align_mask(MaskFile(codes, "gray"), image, config).codes

        def list_shapes(window: Window) -> Iterator[Shape]:
            block = codes[window.top : window.bottom, window.left : window.right]
            for value in np.unique(block[block > 0]):
                png = base64.b64encode(encode_png(Image.fromarray(block == value))).decode()
                yield Shape(labels[value - 1], "png", [0, 0, png], None)

    return lambda window: RegionAnnotation(
        list(list_shapes(window)), window.size[::-1], False, regions.origin
    ).to_text()


def _index_polygons(
    regions: RegionAnnotation, scale: np.ndarray
) -> Callable[[Window], Iterator[Shape]]:
    """Return a function that yields the shapes near a window, relative to its corner."""
    polygons = [
        (shape.label, np.reshape(polygon, (-1, 2)) * scale)
        for shape in regions.shapes
        for polygon in shape.geometry
    ]
    starts, ends = (
        np.reshape([reduce(points, axis=0) for _, points in polygons], (-1, 2))
        for reduce in (np.min, np.max)
    )

    def list_shapes(window: Window) -> Iterator[Shape]:
        corner = window.left, window.top
        is_near = ((starts < (window.right, window.bottom)) & (ends > corner)).all(1)
        for label, points in map(polygons.__getitem__, np.flatnonzero(is_near)):
            yield Shape(label, "polygons", [(points - corner).ravel().tolist()], None)

    return list_shapes
