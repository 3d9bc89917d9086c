"""Reduce a defect's mask file to the binary mask that heatmaps are scored against."""

import io

import numpy as np
from PIL import Image

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.images.validation import ValidatedImage, read_image_file
from pixelrail.data.masks.reader import align_mask, decode_mask_file
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError

MASK_SIZE = 256
MIN_WHITE_LEVEL = 128  # a gray mask whose values are all lower numbers its defects


def load_defect_mask(path: str, image: ValidatedImage, limits: Limits) -> bytes | None:
    """Return an oriented PNG of MASK_SIZE squared, or None if the mask marks no pixel."""
    try:
        content = read_image_file(path, limits)
    except InvalidImageError as error:
        raise type(error)(f"Its mask cannot be read. {error}") from error
    mask = align_mask(decode_mask_file(content, limits), image)
    maximum = int(mask.codes.max())
    has_soft_edges = mask.is_lossy or (maximum >= MIN_WHITE_LEVEL and not mask.is_colored)
    is_defect = mask.codes > (max(maximum, MIN_WHITE_LEVEL) // 2 if has_soft_edges else 0)
    if not is_defect.any():
        return None
    return encode_png(Image.fromarray(is_defect).resize((MASK_SIZE,) * 2, Image.Resampling.NEAREST))


def decode_defect_mask(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content), formats=["PNG"])) != 0
