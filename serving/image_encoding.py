"""Encode the images that serving outputs: overlays, previews and samples."""

import io

from PIL import Image


def encode_image(image: Image.Image, file_format: str) -> bytes:
    """Return the bytes of `image` in `file_format`, "PNG" or "JPEG"."""
    file = io.BytesIO()
    image.save(file, file_format, quality=95, compress_level=3)
    return file.getvalue()
