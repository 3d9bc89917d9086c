"""The preprocessing graph decodes every validated image correctly, or raises an error."""

import contextlib
import random

import pytest
import tensorflow as tf
from image_files import build_format_samples, corrupt_bytes, decode_sample
from pillow_reference import compute_mean_difference

from pixelrail.data.images.decoding import prepare_for_graph
from pixelrail.data.images.validation import validate_image
from pixelrail.data.images.visualization import decode_oriented
from pixelrail.modules.preprocessing.graph import preprocess_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.feature_keys import PIXELS
from pixelrail.schema.records.preprocessing import PreprocessingSpec

SPEC = PreprocessingSpec(tile=64)
LIMITS = Limits(megapixels=4)
SAMPLES = build_format_samples()


@pytest.fixture(scope="module")
def decode_with_graph():
    graph = tf.function(
        lambda content: preprocess_image(content, SPEC)[PIXELS],
        input_signature=[tf.TensorSpec([], tf.string)],
    )
    return lambda image: graph(prepare_for_graph(image.content, SPEC)).numpy()


@pytest.mark.parametrize("name", SAMPLES)
def test_preprocess_image_matches_viewer(decode_with_graph, name):
    content, expected = SAMPLES[name]
    image = validate_image(content, LIMITS)
    pixels = decode_with_graph(image)
    assert compute_mean_difference(pixels, expected) < 2
    assert compute_mean_difference(decode_oriented(image.content, spec=SPEC), pixels) < 1


def test_preprocess_image_matches_viewer_on_public_samples(decode_with_graph, shared_data):
    differences = {}
    for path in (shared_data / "formats").rglob("*.*"):
        with contextlib.suppress(InvalidImageError):
            pixels = decode_with_graph(validate_image(path.read_bytes(), LIMITS))
            differences[path.name] = compute_mean_difference(pixels, decode_sample(path))
    assert len(differences) > 200
    assert {name: difference for name, difference in differences.items() if difference >= 3} == {}


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on corrupt tags
def test_preprocess_image_never_aborts_on_corrupt_validated_file(decode_with_graph):
    """An abort would terminate pytest. Animated WebP is the known trigger."""
    rng = random.Random(0)
    names = [name for name in SAMPLES if "orientation" not in name] + ["WEBP animated"] * 20
    decoded_count = 0
    for name in names * 25:
        with contextlib.suppress(InvalidImageError, tf.errors.InvalidArgumentError):
            image = validate_image(corrupt_bytes(SAMPLES[name][0], rng), LIMITS)
            assert decode_with_graph(image).shape == (image.height, image.width, 3), name
            decoded_count += 1
    assert decoded_count > 200


def test_validate_image_rejects_animated_webp_without_animation_flag():
    content = bytearray(SAMPLES["WEBP animated"][0])
    content[20] &= ~0x02
    with pytest.raises(InvalidImageError, match="no image data"):
        validate_image(bytes(content), LIMITS)
