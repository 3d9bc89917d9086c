import keras
import numpy as np
import pytest
import tensorflow as tf

from pixelrail.modules.training.loop import CheckpointConfig, LoopTrainer, TrainingBatches
from pixelrail.modules.training.objective import Objective
from pixelrail.modules.training.sample_store import Sample, SampleOrigin, SampleStore


class NestedHead(keras.Layer):
    def __init__(self):
        super().__init__()
        self.scale = self.add_weight((), "zeros")

    def call(self, inputs):
        return {"levels": [self.scale * inputs[0]], "inputs": inputs[0]}


@pytest.mark.parametrize(
    "create_strategy", [tf.distribute.get_strategy, lambda: tf.distribute.MirroredStrategy(["CPU"])]
)
def test_objective_scores_nested_outputs_on_eval_without_padding(tmp_path, create_strategy):
    values = np.arange(10, dtype=np.float32).reshape(5, 2) / 10
    samples = [(SampleOrigin(str(row), (1, 1), 0), Sample((row,), 2 * row)) for row in values]
    store = SampleStore(samples, 1, lambda target: np.ones(1, int))

    def compute_loss(targets, outputs):
        return tf.reduce_sum((outputs["levels"][0] - targets) ** 2, 1)

    def score_eval(samples):
        errors = [np.abs(outputs["levels"][0] - target).max() for outputs, target in samples]
        return {"score": 1 - max(errors), "sample_count": len(errors)}

    with (strategy := create_strategy()).scope():
        head, optimizer = NestedHead(), keras.optimizers.SGD(0.3)
    data = TrainingBatches(lambda _: store.iterate_batches(4), lambda: store.iterate_batches(4), 2)
    trainer = LoopTrainer(head, Objective(compute_loss, score_eval), optimizer, strategy)
    history = trainer.fit("head", data, 15, 15, CheckpointConfig(str(tmp_path)))
    assert float(head.scale.numpy()) == pytest.approx(2, abs=0.01)  # padding would bias it
    assert list(history[-1].train) == ["loss"]
    assert history[-1].eval["sample_count"] == 5
    assert history[-1].rank[0] == pytest.approx(1, abs=0.01)
