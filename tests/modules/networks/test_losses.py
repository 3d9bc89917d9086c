import numpy as np
import pytest
import tensorflow as tf

from pixelrail.modules.networks.losses import LOSS_TERMS, compute_class_weights, make_loss

UNIFORM_WEIGHTS = np.ones(3)
GENERATOR = np.random.default_rng(0)
LOGITS = GENERATOR.normal(size=(2, 4, 4, 3)).astype(np.float32)
TARGETS = GENERATOR.integers(0, 3, (2, 4, 4))


def test_cross_entropy_matches_tensorflow_with_smoothing():
    soft_targets = tf.one_hot(TARGETS, 3) * 0.9 + 0.1 / 3
    expected = tf.nn.softmax_cross_entropy_with_logits(soft_targets, LOGITS).numpy().mean((1, 2))
    assert np.allclose(
        make_loss("cross_entropy", UNIFORM_WEIGHTS, 0.1)(TARGETS, LOGITS), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", LOSS_TERMS)
def test_make_loss_excludes_ignored_pixels_from_loss_and_gradient(name):
    loss, logits = make_loss(name, UNIFORM_WEIGHTS, 0.1), tf.constant(LOGITS)
    half_ignored = np.where(np.arange(4) < 2, TARGETS, -1)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = loss(half_ignored, logits)
    assert np.allclose(value, loss(TARGETS[:, :, :2], LOGITS[:, :, :2]), atol=1e-6)
    assert not tape.gradient(value, logits).numpy()[:, :, 2:].any()
    assert not loss(np.full_like(TARGETS, -1), logits).numpy().any()


def test_cross_entropy_dice_penalizes_missed_thin_line():
    line = np.zeros((1, 200, 200), int)
    line[0, 100] = 1
    background = np.tile(np.float32([5, 0]), (1, 200, 200, 1))
    assert make_loss("cross_entropy", np.ones(2), 0)(line, background) < 0.05
    assert make_loss("cross_entropy_dice", np.ones(2), 0)(line, background) > 0.5


def test_compute_class_weights_equalizes_totals_at_full_balance():
    counts = np.array([900, 90, 10])
    assert np.allclose(compute_class_weights(counts, 1) * counts, 1000 / 3)
    assert np.allclose(compute_class_weights(counts, 0), 1)
