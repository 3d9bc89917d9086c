"""A PIL image or an array must get the prediction of the same pixels in a file."""

import io
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving import Model
from pixelrail.serving.in_memory_images import convert_image


def encode_file(image, file_format="PNG", **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def assert_same_prediction(actual, expected):
    assert actual.size == expected.size
    np.testing.assert_allclose(actual.features, expected.features, atol=1e-4)


def make_swapped_profile():
    """Return sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.fixture(scope="module")
def image(images):
    return ImageOps.exif_transpose(Image.open(images[2])).resize((1300, 1100))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("convert", [np.asarray, lambda image: image], ids=["array", "pil"])
def test_predict_matches_png_file(model, image, mode, convert):
    image = image.convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    assert_same_prediction(model.predict(convert(image)), model.predict(encode_file(image)))


@pytest.mark.parametrize(("mode", "file_format"), [("P", "PNG"), ("1", "PNG"), ("CMYK", "TIFF")])
def test_predict_matches_file_in_other_modes(model, image, mode, file_format):
    image = image.convert(mode)
    assert_same_prediction(model.predict(image), model.predict(encode_file(image, file_format)))


def test_predict_matches_16_bit_png_for_uint16_array(model, image):
    levels = np.asarray(image.convert("L")).astype(np.uint16) * 257
    expected = model.predict(encode_file(Image.fromarray(levels)))
    assert_same_prediction(model.predict(levels[..., None]), expected)


def test_predict_applies_orientation_and_profile_of_pil_image(exported_model, edit_json, image):
    with edit_json(exported_model / "card.json") as card:
        card["recipe"]["color_managed"] = True
    model = Model(exported_model)
    exif = Image.Exif()
    exif[0x0112] = 6
    features = [model.predict(image).features]
    for options in ({"exif": exif}, {"exif": exif, "icc_profile": make_swapped_profile()}):
        content = encode_file(image, **options)
        prediction = model.predict(Image.open(io.BytesIO(content)))
        assert_same_prediction(prediction, model.predict(content))
        assert prediction.size == image.size
        assert not np.allclose(prediction.features, features[-1], atol=1e-2)
        features.append(prediction.features)


def test_submit_copies_reused_frame_buffer(model, images):
    frames = [np.asarray(Image.open(path).resize((160, 120))) for path in images[:8]]
    buffer, futures = np.empty_like(frames[0]), []
    for frame in frames:
        buffer[...] = frame
        futures.append(model.submit(buffer))
    for future, expected in zip(futures, model.predict(frames), strict=True):
        assert_same_prediction(future.result(), expected)


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (np.zeros((3, 20, 20), np.uint8), r"shape \(3, 20, 20\)"),
        (np.zeros((2, 20, 20, 3), np.uint8), "batch as a list"),
        (np.zeros((0, 20, 3), np.uint8), "shape"),
        (np.zeros((20, 20, 3), np.float32), "dtype float32"),
        (np.zeros((20, 20, 3), np.int64), "dtype int64"),
    ],
)
def test_predict_rejects_ambiguous_array(model, array, expected_message):
    with pytest.raises(InvalidImageError, match=expected_message):
        model.predict(array)


def test_predict_applies_size_limits_to_array(model):
    with pytest.raises(ImageTooLargeError):
        model.predict(np.zeros((1, 70_000, 3), np.uint8))


def test_model_handles_invalid_item_of_list(model, image, images):
    truncated = Image.open(io.BytesIO(images[0].read_bytes()[:900]))
    items = [images[0], truncated, np.asarray(image), image]
    with pytest.raises(InvalidImageError, match="Image 1: The PIL image cannot be loaded"):
        model.predict(items)
    assert [not result.error for result in model.stream(items)] == [True, False, True, True]
    assert [not future.exception() for future in model.submit(items)] == [True, False, True, True]
    assert len(list(model.stream(np.asarray(image)))) == 1
    with pytest.raises(TypeError, match="NoneType"):
        model.predict(None)


def test_predict_matches_png_file_on_tensorflow(classification_run, image):
    model = Model(classification_run.out, variant="float32")
    assert_same_prediction(model.predict(np.asarray(image)), model.predict(encode_file(image)))


@pytest.mark.parametrize(
    "variant", ["onnx-float32", pytest.param("float32", marks=pytest.mark.slow)]
)
def test_model_prints_no_framework_logs(classification_run, images, variant):
    script = (
        "import sys; from pixelrail.serving import Model; "
        "Model(sys.argv[1], variant=sys.argv[2]).predict(sys.argv[3:])"
    )
    command = [sys.executable, "-c", script, classification_run.out, variant, *images[:4]]
    process = subprocess.run(command, capture_output=True, text=True, env={})
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_convert_image_keeps_samples_of_unloaded_deep_file():
    file = io.BytesIO()
    tifffile.imwrite(file, np.full((40, 60, 3), 4000, np.uint16), photometric="rgb")
    assert convert_image(Image.open(file), PreprocessingSpec()) == file.getvalue()
