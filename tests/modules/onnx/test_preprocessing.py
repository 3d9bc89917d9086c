import functools
import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from pixelrail.data.images.decoding import decode_pixels
from pixelrail.modules.inference.onnx_backend import create_session
from pixelrail.modules.onnx.conversion import convert_function
from pixelrail.modules.onnx.preprocessing import resize_image
from pixelrail.modules.preprocessing.graph import preprocess_image
from pixelrail.schema.records.preprocessing import PreprocessingSpec


@functools.cache
def create_resize_session(spec):
    function = tf.function(lambda image, size: resize_image(image, size, spec), autograph=False)
    specs = tf.TensorSpec([None, None, 3], tf.uint8), tf.TensorSpec([2], tf.int32)
    model = convert_function(function.get_concrete_function(*specs))
    return create_session(model.SerializeToString())


@pytest.mark.parametrize(
    "spec", [PreprocessingSpec(resize=33), PreprocessingSpec(resize=37, crop=32)]
)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    height=st.integers(1, 700),
    width=st.integers(1, 700),
    orientation=st.integers(1, 8),
    image_format=st.sampled_from(["JPEG", "PNG"]),
)
@example(height=1, width=1, orientation=1, image_format="PNG")
@example(height=3, width=20_000, orientation=1, image_format="PNG")
@example(height=305, width=401, orientation=7, image_format="JPEG")
@pytest.mark.slow
def test_resize_image_matches_tensorflow_graph(spec, height, width, orientation, image_format):
    noise = np.random.default_rng(0).integers(0, 2, (30, 30, 3), np.uint8) * 255
    image = Image.fromarray(noise).resize((width, height), Image.Resampling.NEAREST)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, image_format, exif=exif)
    decoded = decode_pixels(file.getvalue(), spec)
    size = np.int32(np.where(decoded.mirrored, -1, 1) * decoded.size)
    (actual,) = create_resize_session(spec).run(None, {"image": decoded.rgb, "size": size})
    expected = preprocess_image(tf.constant(file.getvalue()), spec)["pixels"].numpy()
    assert np.abs(actual.astype(int) - expected).max() <= 1
