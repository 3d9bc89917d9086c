import contextlib
import copy
import json
import os
import signal
import subprocess
import sys

import numpy as np
import portpicker
import pytest
import tensorflow as tf
import toy_training

from pixelrail.modules.training.loop import CheckpointConfig, is_best_epoch
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.training import Epoch

DEFAULT_STRATEGY = tf.distribute.get_strategy()


def start_training(*arguments, **environment):
    command = [sys.executable, toy_training.__file__, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture(scope="module")
def single_step_weights(tmp_path_factory):
    model, _ = toy_training.train_model(
        DEFAULT_STRATEGY, CheckpointConfig(str(tmp_path_factory.mktemp("one"))), 1, steps=1
    )
    untrained = toy_training.Decoder([toy_training.MAPS], 16, 2, seed=0)
    weights = toy_training.flatten_weights(model)
    assert np.abs(weights - toy_training.flatten_weights(untrained)).max() > 1e-3
    return weights


def test_fit_reduces_loss_and_logs_each_epoch(tmp_path):
    _, history = toy_training.train_model(
        DEFAULT_STRATEGY, CheckpointConfig(str(tmp_path), str(tmp_path / "logs")), 30
    )
    assert history[-1].train["loss"] < 0.7 * history[0].train["loss"]
    (file,) = (tmp_path / "logs").iterdir()
    events = list(tf.compat.v1.train.summary_iterator(str(file)))
    steps = [
        event.step
        for event in events
        for value in event.summary.value
        if value.tag == "head/eval/loss"
    ]
    assert steps == list(range(1, 31))


def test_fit_enters_step_context_for_each_training_step(tmp_path, monkeypatch):
    make_objective, events = toy_training.make_class_index_objective, []

    @contextlib.contextmanager
    def record_step():
        events.append("enter")
        yield
        events.append("exit")

    monkeypatch.setattr(
        toy_training,
        "make_class_index_objective",
        lambda *arguments: copy.replace(make_objective(*arguments), step_context=record_step),
    )
    toy_training.train_model(DEFAULT_STRATEGY, CheckpointConfig(str(tmp_path)), 2, steps=2)
    assert events == ["enter", "exit"] * 4


def test_fit_stops_early_and_restores_best_weights(tmp_path):
    inputs, targets = toy_training.make_batch(np.arange(8))
    inverted = inputs, np.where(targets < 0, -1, 1 - targets)  # training increases this loss
    config = CheckpointConfig(str(tmp_path))
    model, history = toy_training.train_model(
        DEFAULT_STRATEGY, config, 30, eval_batch=inverted, patience=3
    )
    best = max(history, key=lambda epoch: epoch.eval["mean_iou"])
    assert len(history) == history.index(best) + 4 < 30
    loss = toy_training.make_loss("cross_entropy_dice", np.ones(2), 0)(inverted[1], model(inputs))
    assert loss.numpy().mean() == pytest.approx(best.eval["loss"], abs=1e-5)


@pytest.mark.slow
def test_fit_resumes_after_kill_with_identical_weights(tmp_path):
    assert start_training("one_device", tmp_path, 6, 4).wait() == -signal.SIGKILL
    # A restart from epoch 3 or earlier would be killed again.
    assert start_training("one_device", tmp_path, 6, 3).wait() == 0
    uninterrupted, _ = toy_training.train_model(
        DEFAULT_STRATEGY, CheckpointConfig(str(tmp_path / "uninterrupted")), 6
    )
    assert np.array_equal(
        np.load(tmp_path / "weights.npy"), toy_training.flatten_weights(uninterrupted)
    )


def test_fit_mirrored_matches_single_device(tmp_path, single_step_weights):
    assert "replicas: 2" in start_training("mirrored", tmp_path, 1).communicate()[0]
    assert np.abs(np.load(tmp_path / "weights.npy") - single_step_weights).max() < 1e-6


@pytest.mark.slow
def test_fit_multi_worker_matches_single_device(tmp_path, single_step_weights):
    cluster = {"worker": [f"127.0.0.1:{portpicker.pick_unused_port()}" for _ in range(2)]}
    directories, workers = [tmp_path / "chief", tmp_path / "other"], []
    for index, directory in enumerate(directories):
        directory.mkdir()
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        workers.append(start_training("multi_worker", directory, 1, TF_CONFIG=config))
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert outputs == ["the job\nreplicas: 2\n"] * 2
    for directory in directories:
        assert np.abs(np.load(directory / "weights.npy") - single_step_weights).max() < 1e-6
    assert sorted(os.listdir(directories[0])) == ["checkpoints", "logs", "weights.npy"]
    assert os.listdir(directories[1]) == ["weights.npy"]


@pytest.mark.parametrize(
    ("score", "trial_count", "expected"),
    [(0.88, 100, True), (0.86, 100, False), (0.88, 10_000, False), (0.88, None, False)],
)
def test_is_best_epoch_prefers_later_epoch_within_standard_error(score, trial_count, expected):
    first, second = (
        Epoch(phase="head", train={}, eval={"loss": 1, "accuracy": value}, seconds=1, best=True)
        for value in (0.9, score)
    )
    assert is_best_epoch(second, [first], trial_count) == expected


@pytest.mark.parametrize("crops_boxes", [False, True])
def test_fit_reports_divergence(tmp_path, monkeypatch, crops_boxes):
    def compute_loss(targets, logits):
        losses = tf.reduce_mean(logits, [1, 2, 3]) * np.nan
        if not crops_boxes:
            return losses
        crop = tf.image.crop_and_resize(logits, tf.fill([1, 4], losses[0]), [0], (2, 2))
        return losses + tf.stop_gradient(tf.reduce_sum(crop))

    monkeypatch.setattr(toy_training, "make_loss", lambda *_: compute_loss)
    with pytest.raises(UsageError, match=r"diverged at epoch 1.*train\.learning_rate"):
        toy_training.train_model(DEFAULT_STRATEGY, CheckpointConfig(str(tmp_path)), 1)
