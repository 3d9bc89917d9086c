import base64
import io

import numpy as np
import pytest
from image_files import (
    INVERSE_ORIENTATIONS,
    SECRET,
    draw_scene,
    encode_image,
    encode_with_metadata,
    make_exif,
)
from PIL import Image, ImageOps
from pillow_reference import compute_mean_difference

from pixelrail.data.images.visualization import (
    decode_oriented,
    encode_thumbnail,
    get_class_colors,
    render_overlay,
)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_decode_oriented_applies_orientation_and_min_size(image_format):
    content = encode_image(
        INVERSE_ORIENTATIONS[8](draw_scene(480, 640)), image_format, exif=make_exif(8)
    )
    assert decode_oriented(content, 500).size == (640, 480)
    thumbnail = decode_oriented(content, 120)
    assert compute_mean_difference(thumbnail, draw_scene(120, 160)) < 3
    assert ImageOps.exif_transpose(thumbnail).size == (160, 120)


def test_encode_thumbnail_returns_small_jpeg_without_metadata():
    pixels = draw_scene(300, 400)
    content = encode_with_metadata(pixels, "JPEG")
    image = Image.open(io.BytesIO(content))
    for source in (content, image, pixels):
        thumbnail = base64.b64decode(encode_thumbnail(source, max_size=80))
        assert SECRET not in thumbnail
        decoded = Image.open(io.BytesIO(thumbnail), formats=["JPEG"])
        assert compute_mean_difference(decoded, draw_scene(60, 80)) < 4
    assert image.size == (400, 300)


def test_render_overlay_tints_all_classes_except_first():
    image = Image.new("RGB", (40, 10))
    overlay = np.asarray(render_overlay(image, np.array([[0, 1, 2, -1]])))
    expected = np.array([(0, 0, 0), *get_class_colors(3)[1:], (128, 128, 128)]) / 2
    assert np.abs(overlay - expected.repeat(10, axis=0)).max() < 4
    assert not np.asarray(image).any()


def test_get_class_colors_is_distinct_and_independent_of_count():
    assert len(set(get_class_colors(150))) == 150
    assert get_class_colors(150)[:3] == get_class_colors(3)
