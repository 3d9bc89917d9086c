"""Run this file to regenerate golden.npz after an intended preprocessing change."""

import functools
import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import encode_image, make_exif
from PIL import Image
from pillow_reference import (
    compute_mean_difference,
    decode_with_pillow,
    encode_pixels,
    preprocess_with_pillow,
)

from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.data.masks.class_indices import pack_mask
from pixelrail.modules.preprocessing import graph as preprocessing
from pixelrail.modules.tasks.segmentation.model import transform_mask
from pixelrail.schema.records.preprocessing import PreprocessingSpec

GOLDEN_PATH = Path(__file__).with_name("golden.npz")
DEFAULT_SPEC = PreprocessingSpec(crop=224)
SAMPLE_GRID = np.s_[7::16, 7::16]


@functools.cache
def trace_graph(spec):
    signature = [tf.TensorSpec([], tf.string)]
    return tf.function(
        lambda content: preprocessing.preprocess_image(content, spec), signature, autograph=False
    )


def preprocess(content, spec=DEFAULT_SPEC):
    return trace_graph(spec)(content)["pixels"].numpy()


def make_smooth_image(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ((236, 106, 63), (1.92, -0.18, -0.71)),
        ((0, 0, 0), (-2.12, -2.04, -1.80)),
        ((255, 255, 255), (2.25, 2.43, 2.64)),
        ((128, 128, 128), (0.07, 0.21, 0.43)),
    ],
)
def test_normalize_pixels_maps_known_colors(color, expected):
    actual = preprocess(encode_pixels(np.full((300, 400, 3), color)))
    assert (actual == color).all()
    assert np.abs(preprocessing.normalize_pixels(actual) - expected).max() < 0.006


def test_preprocess_image_center_crops_rotated_jpeg():
    content = encode_pixels(make_smooth_image(3024, 4032), "JPEG", orientation=6, quality=95)
    result = trace_graph(DEFAULT_SPEC)(content)
    frame = preprocessing.preprocess_frame(content, DEFAULT_SPEC).numpy()
    assert result["size"].numpy().tolist() == [4032, 3024]
    assert frame.shape == (341, 256, 3)
    assert compute_mean_difference(result["pixels"], frame[58:-59, 16:-16]) < 0.01


def test_resize_is_bilinear_for_images_and_nearest_for_masks():
    square_spec = PreprocessingSpec(resize=4)
    assert preprocess(encode_pixels([[40, 200]]), square_spec)[0, :, 0].tolist() == [
        40,
        80,
        160,
        200,
    ]
    mask = transform_mask(pack_mask(np.array([[40, 200]])), square_spec).numpy()
    assert (mask[0] - 1).tolist() == [40, 40, 200, 200]


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    height=st.integers(1, 150),
    width=st.integers(1, 150),
    orientation=st.integers(1, 8),
    image_format=st.sampled_from(["PNG", "WEBP"]),
)
def test_preprocess_image_matches_pillow_at_any_size_and_orientation(
    height, width, orientation, image_format
):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3))
    content = encode_pixels(noise, image_format, orientation, lossless=True)
    actual = preprocess(content, PreprocessingSpec(resize=48, crop=41))
    assert np.abs(actual.astype(int) - preprocess_with_pillow(content, 48, 41)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_preprocess_image_returns_full_oriented_frame_when_tiled(orientation):
    content = encode_pixels(
        make_smooth_image(70, 110), "JPEG", orientation, icc_profile=bytes(150_000)
    )
    assert np.array_equal(
        preprocess(content, PreprocessingSpec(tile=64)), decode_with_pillow(content)
    )


def test_preprocess_image_blends_transparency_on_white():
    rgba = np.full((40, 40, 4), (255, 0, 0, 0))
    assert (preprocess(encode_pixels(rgba)) == 255).all()
    assert (preprocess(encode_pixels(rgba, "WEBP", lossless=True, exact=True)) == 255).all()


def test_preprocess_image_matches_pillow_on_very_wide_image():
    content = encode_pixels(make_smooth_image(3, 20_000))
    expected = decode_with_pillow(content).resize((32, 32), Image.Resampling.BILINEAR)
    assert compute_mean_difference(preprocess(content, PreprocessingSpec(resize=32)), expected) < 1


def test_preprocess_image_rejects_oversized_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 40 megapixels"):
        preprocess(content)


@pytest.mark.parametrize(
    "content", [b"", b"GIF89a", encode_pixels(make_smooth_image(90, 90), "JPEG")[:900]]
)
def test_preprocess_image_rejects_undecodable_bytes(content):
    with pytest.raises(tf.errors.InvalidArgumentError):
        preprocess(content)


def test_preprocess_image_rejects_animated_webp():
    frames = [Image.fromarray(make_smooth_image(20, 20, 1))]
    with pytest.raises(tf.errors.InvalidArgumentError, match="still WebP"):
        preprocess(
            encode_pixels(make_smooth_image(20, 20), "WEBP", save_all=True, append_images=frames)
        )


def test_preprocess_image_matches_golden_and_pillow():
    golden = np.load(GOLDEN_PATH)
    assert len(golden["names"]) == 20
    for index, name in enumerate(golden["names"]):
        content = golden[name].tobytes()
        actual = preprocess(content)
        assert hashlib.sha256(actual).hexdigest() == golden["digests"][index], name
        tensor = preprocessing.normalize_pixels(actual).numpy()
        assert np.abs(tensor[SAMPLE_GRID] - golden["tensors"][index]).max() < 1e-5, name
        assert compute_mean_difference(actual, preprocess_with_pillow(content)) < 3, name


def test_preprocess_image_approximates_pillow_on_camera_images(shared_data):
    files = [*(shared_data / "camera").iterdir(), *shared_data.glob("formats/orientation/*.jpg")]
    assert len(files) == 19
    for file in files:
        content = file.read_bytes()
        assert compute_mean_difference(preprocess(content), preprocess_with_pillow(content)) < 3, (
            file
        )


@pytest.mark.parametrize(("resize", "crop"), [(256, 224), (64, 20), (33, 32)])
def test_preprocess_image_cropped_decode_matches_full_decode(resize, crop, monkeypatch):
    spec, generator = PreprocessingSpec(resize=resize, crop=crop), np.random.default_rng(resize)

    def trace_function():
        function = tf.function(
            lambda content: preprocessing.preprocess_image(content, spec)["pixels"], autograph=False
        )
        return function.get_concrete_function(tf.TensorSpec([], tf.string))

    cropped_decode = trace_function()
    monkeypatch.setattr(preprocessing, "KERNEL_RADIUS", 10**4)
    full_decode = trace_function()
    for index in range(120):
        height, width = np.exp(generator.uniform(0, 7.4, 2)).astype(int)
        noise = Image.fromarray(generator.integers(0, 256, (height, width, 3), np.uint8))
        mode, subsampling = (
            generator.choice(["RGB", "RGB", "L", "CMYK"]),
            int(generator.integers(3)),
        )
        options = {
            "exif": make_exif(index % 8 + 1),
            "progressive": index % 3 == 0,
            "subsampling": subsampling,
        }
        file = tf.constant(encode_image(noise.convert(mode), "JPEG", **options))
        assert np.array_equal(cropped_decode(file), full_decode(file)), (
            height,
            width,
            mode,
            options,
        )


if __name__ == "__main__":
    images = dict(generate_probe_images())
    actual = [preprocess(content) for content in images.values()]
    np.savez_compressed(
        GOLDEN_PATH,
        names=list(images),
        digests=[hashlib.sha256(pixels).hexdigest() for pixels in actual],
        tensors=[
            (pixels[SAMPLE_GRID] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
            for pixels in actual
        ],
        **{name: np.frombuffer(content, np.uint8) for name, content in images.items()},
    )
