"""Merge the binary mask files of one image, one file per class."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.masks.edges import find_region_values
from pixelrail.data.masks.layers import merge_layers
from pixelrail.data.masks.reader import decode_mask_file
from pixelrail.data.masks.statistics import compute_mask_statistics
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import AmbiguousMaskError


def merge_class_masks(contents: Sequence[bytes | None], limits: Limits) -> bytes:
    """Return a PNG in which `contents[i]` has the value i + 1. None is an absent class."""
    layers = (None if content is None else _read_layer(content, limits) for content in contents)
    try:
        return encode_png(Image.fromarray(merge_layers(layers, "class file")))
    except AmbiguousMaskError as error:
        remedy = "If the files are versions of one mask, add all but one to data.exclude."
        raise AmbiguousMaskError(f"{error} {remedy}") from None


def _read_layer(content: bytes, limits: Limits) -> np.ndarray:
    mask = decode_mask_file(content, limits)
    stats = compute_mask_statistics(mask)
    if mask.palette is not None and stats.is_binary:
        return mask.palette[mask.codes]
    if stats.edge_kind == "soft" and not find_region_values(mask, stats.white_level):
        return mask.codes > stats.white_level // 2
    return mask.codes
