"""Convert any Pillow mode to the pixel values that an image viewer displays."""

from typing import Literal

import numpy as np
from PIL import Image

DEEP_GRAY_MODES = ("I;16", "I;16B", "I;16L", "I", "F")


def flatten_to_8_bit(image: Image.Image, mode: Literal["L", "RGB"]) -> Image.Image:
    """Convert to 8 bits per channel, compositing transparency over white."""
    if image.mode in DEEP_GRAY_MODES:
        # Pillow's own conversion clips at 255.
        levels = np.asarray(image)
        gray = (levels >> 8).astype(np.uint8)
        if "transparency" in image.info:
            gray[levels == image.info["transparency"]] = 255
        image = Image.fromarray(gray)
    elif image.has_transparency_data:
        source = image if image.mode in ("RGBA", "LA") else image.convert("RGBA")
        image = Image.new(mode, source.size, "white")
        image.paste(source if source.mode == "RGBA" else source.convert(mode), mask=source)
    return image if image.mode == mode else image.convert(mode)
