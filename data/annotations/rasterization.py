"""Rasterize one image's shapes into a mask."""

import base64
import math
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from pixelrail.data.annotations.run_lengths import encode_coco_rle
from pixelrail.data.annotations.shapes import RegionAnnotation, Shape, is_proportional
from pixelrail.data.codecs.exif import get_oriented_size
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.masks.reader import decode_mask_file
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidMaskError

MAX_OUTLINE_LENGTH = 2_000_000  # pixels; pycocotools allocates 80 bytes for each
MAX_LABEL_COUNT = 0xFFFE

type _Patch = tuple[int, int, np.ndarray]  # left, top, and [height, width] booleans


def rasterize_regions(
    regions: RegionAnnotation, image: ValidatedImage, limits: Limits
) -> tuple[np.ndarray, list[str]]:
    """Return a mask in which i + 1 means `labels[i]` and 0 no shape, and those labels.

    The mask has the size of the oriented image, or of the stored one if `regions` states that.
    """
    if image.width * image.height > limits.decoded_megapixels * 1e6:
        raise ImageTooLargeError(
            f"Its mask of {image.width}x{image.height} exceeds limits.decoded_megapixels "
            f"({limits.decoded_megapixels:g}). Raise the limit."
        )
    labels = sorted({shape.label for shape in regions.shapes})
    values = {label: value for value, label in enumerate(labels, 1)}
    try:
        if len(labels) > MAX_LABEL_COUNT:
            raise ValueError(f"the image has {len(labels)} classes")
        width, height = size = _resolve_size(regions, image)
        mask = np.zeros((height, width), np.uint8 if len(labels) < 128 else np.uint16)
        extent = (1, 1) if regions.is_normalized else regions.size or size
        scale = width / extent[0], height / extent[1]
        if scale != (1, 1) and any(each.kind in ("row_rle", "png") for each in regions.shapes):
            raise ValueError(f"its masks were drawn at another size than {width}x{height}")
        for shape in regions.shapes:
            for patch in _rasterize_shape(shape, size, scale, limits):
                _paint_patch(mask, patch, values[shape.label])
    except (ValueError, TypeError, InvalidMaskError) as error:
        cause = str(error).removesuffix(".")
        raise InvalidMaskError(f"{regions.origin}: {cause}. Correct the annotation.") from None
    return mask, labels


def _resolve_size(regions: RegionAnnotation, image: ValidatedImage) -> tuple[int, int]:
    """Return the image's size, displayed or stored, of which the stated size is a multiple."""
    displayed = image.width, image.height
    stored = get_oriented_size(image.height, image.width, image.orientation)[::-1]
    stated = regions.size or displayed
    for size in (displayed, stored):
        if is_proportional(stated, size):
            return size
    raise ValueError(
        f"it states the size {stated[0]}x{stated[1]}, but the image is {image.width}x{image.height}"
    )


def _rasterize_shape(
    shape: Shape, size: tuple[int, int], scale: tuple[float, float], limits: Limits
) -> list[_Patch]:
    if shape.kind in ("box", "polygons"):
        polygons = (np.reshape(each, (-1, 2)) * scale for each in shape.geometry if len(each) > 4)
        return [_rasterize_polygon(points, size) for points in polygons]
    if shape.kind == "png":
        left, top, text = shape.geometry
        return [(left, top, decode_mask_file(base64.b64decode(text), limits).codes > 0)]
    left, top = shape.geometry[:2] if shape.kind == "row_rle" else (0, 0)
    width, height = shape.geometry[-3:-1]
    # CVAT's masks may extend one pixel past each edge.
    fits = width <= size[0] + 2 and height <= size[1] + 2
    if not (fits if shape.kind == "row_rle" else (width, height) == size):
        raise ValueError(f"a run-length mask is {width}x{height}, in {size[0]}x{size[1]} pixels")
    pixels = _decode_rle(encode_coco_rle(shape))
    return [(left, top, pixels if shape.kind == "coco_rle" else pixels.T)]


def _rasterize_polygon(points: np.ndarray, size: tuple[int, int]) -> _Patch:
    """Rasterize [n, 2] `points` within their bounds, which may be much smaller than the image."""
    length = np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum()
    if max(length, np.abs(points).max()) > MAX_OUTLINE_LENGTH:
        raise ValueError(f"a polygon's coordinates or outline exceed {MAX_OUTLINE_LENGTH:,} pixels")
    left, top = map(math.floor, np.clip(points.min(axis=0), 0, size))
    width, height = map(math.ceil, np.clip(points.max(axis=0), 0, size) - (left, top))
    if not (width and height):
        return 0, 0, np.zeros((0, 0), bool)
    (rle,) = coco_mask.frPyObjects([(points - (left, top)).ravel().tolist()], height, width)
    return left, top, _decode_rle(rle)


def _decode_rle(rle: Any) -> np.ndarray:
    return coco_mask.decode(rle).view(bool)


def _paint_patch(mask: np.ndarray, patch: _Patch, value: int) -> None:
    left, top, pixels = patch
    pixels = pixels[max(-top, 0) :, max(-left, 0) :]
    window = mask[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]]
    window[pixels[: window.shape[0], : window.shape[1]]] = value
