import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from pixelrail.modules.preprocessing import tiling
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def test_compute_tile_grid_covers_frame():
    grid = tiling.compute_tile_grid(tf.zeros([2048, 2448]), PreprocessingSpec(tile=512))
    assert grid.numpy().tolist() == [4, 5]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(height=st.integers(1, 70), width=st.integers(1, 70), overlap=st.integers(0, 16))
def test_stitch_tiles_reconstructs_mask(height, width, overlap):
    expected = np.random.default_rng(0).integers(0, 3, (height, width))
    frame = tf.constant(np.repeat(expected[..., None], 3, 2), tf.uint8)

    def predict(tile):
        return tf.one_hot(tile[..., 0], 3), tf.constant([7.0])

    mask, summary = tiling.stitch_tiles(frame, PreprocessingSpec(tile=32, overlap=overlap), predict)
    assert np.array_equal(mask, expected)
    assert summary.numpy().tolist() == [7]


def test_stitch_tiles_blends_away_edge_errors():
    edge_errors = np.pad(np.zeros((26, 26), int), 3, constant_values=1)

    def predict(tile):
        return tf.one_hot(edge_errors, 2), tf.zeros([1])

    frame = tf.zeros([96, 96, 3], tf.uint8)
    blended, _ = tiling.stitch_tiles(frame, PreprocessingSpec(tile=32, overlap=16), predict)
    unblended, _ = tiling.stitch_tiles(frame, PreprocessingSpec(tile=32), predict)
    assert not blended[3:-3, 3:-3].numpy().any()
    assert unblended[3:-3, 3:-3].numpy().any()


def test_extract_tile_row_mirrors_image_and_zero_pads_mask():
    mask = np.arange(1, 40 * 50 + 1, dtype=np.int16).reshape(40, 50)
    spec = PreprocessingSpec(tile=32, overlap=8)
    image_tiles = tiling.extract_tile_row(tf.constant(mask[..., None]), 1, spec).numpy()[..., 0]
    mask_tiles = tiling.extract_tile_row(tf.constant(mask), 1, spec, reflect=False).numpy()
    assert np.array_equal(mask_tiles[1], np.pad(mask[24:, 24:], [(0, 16), (0, 6)]))
    assert np.array_equal(image_tiles[1], np.pad(mask[24:, 24:], [(0, 16), (0, 6)], "symmetric"))
