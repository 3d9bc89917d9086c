"""Strip a mask's metadata but keep its values, which `validate_image` would convert to RGB."""

import numpy as np
from PIL import Image

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.masks.reader import (
    MaskFile,
    align_mask,
    convert_read_errors,
    decode_mask_file,
    strip_metadata,
)
from pixelrail.schema.config.sections import Limits


def strip_mask(content: bytes, image: ValidatedImage, limits: Limits) -> bytes:
    """Return a file that decodes to the same mask, or raise `InvalidMaskError`. Idempotent."""
    with convert_read_errors():
        if stripped := strip_metadata(content, limits):
            return stripped
    mask = decode_mask_file(content, limits)
    # Only checks the size: the alignment depends on the other masks and `data.mask_orientation`.
    align_mask(mask, image)
    return encode_png(convert_to_image(mask))


def convert_to_image(mask: MaskFile) -> Image.Image:
    if mask.is_colored:
        return Image.fromarray(_unpack_colors(mask.codes))
    image = Image.fromarray(mask.codes > 0 if mask.mode == "bits" else mask.codes)
    if mask.palette is not None:
        image.putpalette(_unpack_colors(mask.palette).tobytes())
    return image.convert("RGB") if mask.mode == "rgb" else image


def _unpack_colors(colors: np.ndarray) -> np.ndarray:
    """Unpack 0xRRGGBB integers into [..., 3] uint8."""
    return np.stack([(colors >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=-1)
