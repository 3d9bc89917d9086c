import io

import numpy as np
from PIL import Image
from pillow_reference import compute_mean_difference, decode_with_pillow

from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.data.images.validation import count_conversion_pixels
from pixelrail.schema.config.sections import Limits

PROBES = dict(generate_probe_images())


def test_generate_probe_images_is_small_deterministic_and_needs_no_conversion():
    assert len(PROBES) == 20
    assert sum(map(len, PROBES.values())) < 200_000
    assert dict(generate_probe_images()) == PROBES
    assert not any(count_conversion_pixels(content, Limits()) for content in PROBES.values())


def test_generate_probe_images_covers_every_decoder_path():
    images = [Image.open(io.BytesIO(content)) for content in PROBES.values()]
    assert {image.format for image in images} == {"JPEG", "PNG", "WEBP"}
    assert {image.mode for image in images} == {"RGB", "RGBA", "L", "CMYK", "P", "I;16"}
    assert {image.getexif().get(0x0112, 1) for image in images} == set(range(1, 9))
    assert max(min(image.size) for image in images) > 4 * 256
    assert all(image.width != image.height for image in images)
    assert decode_with_pillow(PROBES["flat.png"]).getcolors() == [(300 * 200, (236, 106, 63))]


def test_generate_probe_images_detects_flip_and_channel_swap():
    for name in PROBES.keys() - {"flat.png"}:
        pixels = np.asarray(decode_with_pillow(PROBES[name]))
        for axis in range(2 if name.startswith("gray") else 3):
            assert compute_mean_difference(pixels, np.flip(pixels, axis)) > 10, name
