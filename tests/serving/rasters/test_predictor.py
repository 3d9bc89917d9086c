"""Merged windows equal the whole image, for the graph's own tiling around a small function."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from raster_files import create_scene, write_tiff

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.rasters.sources import open_raster
from pixelrail.modules.preprocessing.tiling import stitch_tiles
from pixelrail.modules.tasks.detection.network import tiles
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.dataset import MaskEncoding
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.predictions import Prediction
from pixelrail.serving.rasters import predictor

SPEC, CLASSES = PreprocessingSpec(tile=32, overlap=8, color_managed=True), ("first", "second")
RGB, _ = create_scene(205, 251)
NODATA = [(42113, "s", 0, "0", True)]
FRAME = tf.TensorSpec([None, None, 3], tf.uint8)


def segment_tile(tile):
    """Each pixel depends on the whole tile, so any other tile grid gives another mask."""
    red = tf.cast(tile[..., 0], tf.float32)
    probability = tf.sigmoid((red - tf.reduce_mean(red)) / 20)
    return tf.stack([1 - probability, probability], -1), tf.zeros(1)


def detect_tile(batch):
    """Find a box at the maximum of each of two bands."""
    bands = tf.cast(tf.reshape(batch[0, ..., :2], [-1, 2]), tf.float32)
    indices = tf.argmax(bands, 0)
    centers = tf.cast(tf.stack([indices % 32, indices // 32], 1), tf.float32) + 0.25
    scores = tf.reduce_mean(bands, 0)[:, None] / 255
    rows = tf.concat([(centers - 4) / 32, (centers + 4) / 32, [[0.0], [1.0]], scores], 1)
    return rows[None], tf.zeros([1, 1])


class TiledModel:
    """The interface of `LoadedModel` that `predict_raster` uses."""

    version, backend = SimpleNamespace(number=1), SimpleNamespace(preprocess_pixels=np.asarray)

    def __init__(self, task):
        encoding = MaskEncoding(kind="binary", classes=CLASSES, values=(0, 255))
        fields = {"classes": CLASSES, "preprocessing": SPEC, "mask_encoding": encoding}
        self.card, self.pixel_count = SimpleNamespace(task=task, **fields), 0
        run_tiles, function = {
            "segment": (stitch_tiles, segment_tile),
            "detect": (tiles.detect_in_tiles, detect_tile),
        }[task]
        graph = tf.function(lambda frame: run_tiles(frame, SPEC, function)[0], autograph=False)
        self._graph = graph.get_concrete_function(FRAME)

    def predict_batch(self, batch, is_exclusive=False):
        (rgb,) = batch
        result, size = self._graph(tf.constant(rgb)).numpy(), rgb.shape[:2]
        self.pixel_count += rgb.size // 3
        if self.card.task == "segment":
            outputs = {"mask": encode_png(Image.fromarray(result.astype(np.uint8) * 255))}
        else:
            outputs = {"boxes": result[:, :4].clip(0, size[::-1] * 2), "scores": result[:, 5]}
            outputs |= {"class_indices": result[:, 4], "count": (result[:, 4] >= 0).sum()}
        outputs |= dict.fromkeys(("probabilities", "features", "pixels"), np.zeros(2))
        return [Prediction.from_outputs(outputs | {"confidence": 1}, 1, self.card, size)]


def predict_by_windows(model, path):
    mask = np.full(RGB.shape[:2], -1)

    def write_mask(window, values, is_valid):
        mask[window.get_slices(source.extent)] = values

    with open_raster(path, Limits(), SPEC) as source:
        return predictor.predict_raster(model, source, None, write_mask).prediction, mask


def list_detections(prediction):
    return sorted(zip(prediction.boxes, prediction.labels, prediction.scores, strict=True))


@pytest.fixture(autouse=True)
def use_small_windows(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_WINDOW_SIZE", 110)


def test_predict_raster_equals_whole_mask_and_skips_nodata(tmp_path):
    model, is_valid = TiledModel("segment"), np.arange(251) >= 140
    whole = np.asarray(Image.open(io.BytesIO(model.predict_batch([RGB])[0].mask)))
    prediction, mask = predict_by_windows(model, write_tiff(tmp_path / "image.tif", RGB))
    np.testing.assert_array_equal(mask, whole)
    assert prediction.shares["second"] == pytest.approx(whole.mean() / 255, abs=1e-6)

    model.pixel_count, path = 0, write_tiff(tmp_path / "a.tif", RGB * is_valid[:, None], NODATA)
    prediction, mask = predict_by_windows(model, path)
    assert model.pixel_count < whole.size
    assert not mask[:, ~is_valid].any()
    assert prediction.shares["second"] == pytest.approx(mask[:, is_valid].mean() / 255, abs=1e-6)
    with pytest.raises(InvalidImageError, match="nodata"):
        predict_by_windows(model, write_tiff(tmp_path / "b.tif", RGB * 0, NODATA))


def test_predict_raster_equals_whole_detections(tmp_path, monkeypatch):
    model, path = TiledModel("detect"), write_tiff(tmp_path / "image.tif", RGB)
    expected = list_detections(model.predict_batch([RGB])[0])
    assert len(expected) > 30
    assert list_detections(predict_by_windows(model, path)[0]) == expected

    is_valid = np.arange(251)[:, None] >= 140
    prediction, _ = predict_by_windows(
        model, write_tiff(tmp_path / "a.tif", RGB * is_valid, NODATA)
    )
    assert min(box[2] for box in prediction.boxes) >= 140

    # A window whose detections fill the graph's outputs is divided.
    monkeypatch.setattr(tiles, "MAX_TILED_DETECTIONS", 30)
    monkeypatch.setattr(predictor, "MAX_WINDOW_SIZE", 4096)
    assert list_detections(predict_by_windows(TiledModel("detect"), path)[0]) == expected
