import numpy as np
import pytest
import tensorflow as tf

from pixelrail.modules.backbones.registry import load_backbone
from pixelrail.modules.backbones.weights import find_weights
from pixelrail.modules.inference import constant_folding

ROWS = np.float32([[1, 2], [3, 4]])


def trace_function(function, shape=(None, 2)):
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))


def test_fold_constants_inlines_cast_and_uncast_weights():
    weight = tf.Variable([10.0, 100.0])

    def apply_weight(rows):
        float16_product = tf.cast(rows, tf.float16) * tf.cast(weight, tf.float16)
        return {"plain": rows + weight, "cast": float16_product}

    folded = constant_folding.fold_constants(trace_function(apply_weight))
    weight.assign([0, 0])
    outputs = folded(rows=ROWS)
    assert outputs["plain"].tolist() == [[11, 102], [13, 104]]
    assert outputs["cast"].tolist() == [[10, 200], [30, 400]]


def test_fold_constants_inlines_call_with_control_dependency_on_loop():
    weight = tf.Variable([10.0, 100.0])
    scale = tf.function(lambda rows: rows * weight, autograph=False)

    def check_row(row):
        with tf.control_dependencies([tf.Assert(row[0] > 0, [row])]):
            return tf.identity(row)

    folded = constant_folding.fold_constants(
        trace_function(lambda rows: scale(tf.map_fn(check_row, rows)))
    )
    weight.assign([0, 0])
    assert folded(rows=ROWS).tolist() == [[10, 200], [30, 400]]


def test_fold_constants_keeps_variable_read_in_loop():
    weight = tf.Variable([10.0, 100.0])
    folded = constant_folding.fold_constants(
        trace_function(lambda rows: tf.map_fn(lambda row: row * weight, rows))
    )
    weight.assign([1, 2])
    assert folded(rows=ROWS).tolist() == [[1, 4], [3, 8]]


def test_fold_constants_keeps_variables_above_size_limit(monkeypatch):
    monkeypatch.setattr(constant_folding, "MAX_FOLDED_BYTES", 7)
    weight = tf.Variable([10.0, 100.0])
    folded = constant_folding.fold_constants(trace_function(lambda rows: rows * weight))
    weight.assign([1, 2])
    assert folded(rows=ROWS).tolist() == [[1, 4], [3, 8]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-4), (tf.bfloat16, 0.1)])
@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_fold_constants_preserves_backbone_features(name, dtype, tolerance):
    backbone = load_backbone(find_weights(name), 56)
    batch = np.random.default_rng(0).standard_normal([5, 56, 56, 3], np.float32)
    expected = backbone.extract_pooled(tf.constant(batch)).numpy()
    function = trace_function(
        lambda images: backbone.extract_pooled(tf.cast(images, dtype)), (None, 56, 56, 3)
    )
    folded = constant_folding.fold_constants(function)
    for batch_size in (1, 5, 2):
        error = np.linalg.norm(folded(images=batch[:batch_size]) - expected[:batch_size])
        assert error < tolerance * np.linalg.norm(expected[:batch_size])
