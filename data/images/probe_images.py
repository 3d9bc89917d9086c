"""Synthetic images that detect preprocessing changes, so that no user image is exported."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pixelrail.data.codecs import exif

FLAT_COLOR = (236, 106, 63)
LARGE_PROBE_NAME = "large.jpg"  # it tests decoding at a reduced scale


@functools.cache
def generate_probe_images() -> tuple[tuple[str, bytes], ...]:
    """Return 20 (file name, content) pairs. The graph decodes all of them without conversion."""
    oriented = [
        _encode_file(f"orientation-{i}.jpg", _draw_shapes(i, 120 + 24 * i, 340 - 9 * i), i)
        for i in range(1, 9)
    ]
    gray_16_bit = np.asarray(_draw_shapes(15, 70, 110).convert("L")).astype(np.uint16) * 257
    gray_16_bit[:16, :16], gray_16_bit[-16:, -16:] = 0, 65535  # uniform in no value range
    return (
        *oriented,
        _encode_file(LARGE_PROBE_NAME, _draw_shapes(9, 1100, 1300), 6, quality=50),
        _encode_file("progressive.jpg", _draw_shapes(10, 301, 203), progressive=True),
        _encode_file("gray.jpg", _draw_shapes(11, 190, 270).convert("L")),
        _encode_file("cmyk.jpg", _draw_shapes(12, 150, 110).convert("CMYK")),
        _encode_file("flat.png", Image.new("RGB", (300, 200), FLAT_COLOR)),
        _encode_file("orientation-8.png", _draw_shapes(13, 90, 130), 8),
        _encode_file("palette.png", _draw_shapes(14, 160, 230).quantize(16)),
        _encode_file("gray-16-bit.png", Image.fromarray(gray_16_bit)),
        _encode_file("alpha.png", _add_alpha(_draw_shapes(16, 120, 84))),
        _encode_file("lossy.webp", _draw_shapes(17, 280, 390)),
        _encode_file("orientation-6.webp", _draw_shapes(18, 96, 140), 6, lossless=True),
        _encode_file("alpha.webp", _add_alpha(_draw_shapes(19, 170, 250))),
    )


def _draw_shapes(seed: int, height: int, width: int) -> Image.Image:
    """Draw shapes on a gradient. Every flip, rotation or channel swap changes the result."""
    rng = np.random.RandomState(seed)  # unlike Generator's, its stream never changes
    rows, columns = np.mgrid[:height, :width]
    channels = [230 - 150 * columns // width, 40 + 150 * rows // height, np.full_like(rows, 50)]
    image = Image.fromarray(np.dstack(channels).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for draw_shape in (draw.ellipse, draw.rectangle) * 3:
        corner = rng.uniform(0.05, 0.7, 2) * (width, height)
        opposite = corner + rng.uniform(0.1, 0.3, 2) * (width, height)
        draw_shape([*corner, *opposite], fill=tuple(rng.randint(0, 256, 3).tolist()))
    return image


def _add_alpha(image: Image.Image) -> Image.Image:
    """Keep the colors under transparent pixels, so that a decoder that drops alpha is detected."""
    alpha = np.full((image.height, image.width), 255, np.uint8)
    alpha[: image.height // 2, : image.width // 2] = 0
    alpha[image.height * 2 // 3 :, image.width // 3 :] = 110
    return Image.fromarray(np.dstack([np.asarray(image), alpha]))


def _encode_file(
    name: str, image: Image.Image, orientation: int = 1, **options: Any
) -> tuple[str, bytes]:
    if orientation != 1:
        options["exif"] = exif.PREFIX + exif.encode_orientation(orientation)
    buffer = io.BytesIO()
    buffer.name = name  # Pillow infers the format from the extension
    image.save(buffer, **options)
    return name, buffer.getvalue()
