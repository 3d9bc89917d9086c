"""Train a small real model, in the test process or in a subprocess.

`python toy_training.py STRATEGY DIRECTORY EPOCHS [KILL_EPOCH]` writes DIRECTORY/weights.npy.
"""

import os
import signal
import sys

import keras
import numpy as np
import tensorflow as tf

from pixelrail.modules.networks.losses import make_loss
from pixelrail.modules.tasks.segmentation.unet import Decoder
from pixelrail.modules.training import distribution
from pixelrail.modules.training.loop import CheckpointConfig, LoopTrainer, TrainingBatches
from pixelrail.modules.training.objective import make_class_index_objective
from pixelrail.schema.config.sections import Config

GENERATOR = np.random.default_rng(0)
PIXELS = GENERATOR.integers(0, 256, (12, 16, 16, 3), np.uint8)
MAPS = GENERATOR.normal(size=(12, 4, 4, 5)).astype(np.float32)
TARGETS = np.kron(MAPS[..., 0] > 0, np.ones((4, 4), np.int16))
TARGETS[::2, :9] = -1  # so that replicas have different valid pixel counts


def make_batch(indices):
    return (PIXELS[indices], MAPS[indices]), TARGETS[indices]


def train_model(
    strategy, config, epochs, *, steps=2, kill_epoch=None, eval_batch=None, patience=99
):
    def iterate_epoch(epoch):
        for indices in np.random.default_rng(epoch).permutation(8).reshape(2, 4)[:steps]:
            yield make_batch(indices)
            if epoch + 1 == kill_epoch:
                os.kill(os.getpid(), signal.SIGKILL)

    with strategy.scope():
        model = Decoder([MAPS], 16, 2, seed=0)
        schedule = keras.optimizers.schedules.CosineDecay(0.08, 60)
        optimizer = keras.optimizers.SGD(schedule, momentum=0.9)
    loss = make_loss("cross_entropy_dice", np.ones(2), 0)
    trainer = LoopTrainer(
        model, make_class_index_objective(loss, ["mean_iou"]), optimizer, strategy
    )
    data = TrainingBatches(
        iterate_epoch, lambda: [eval_batch or make_batch(np.arange(8, 12))], steps
    )
    history = trainer.fit("head", data, epochs, patience, config)
    return model, history


def flatten_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


if __name__ == "__main__":
    name, directory, epochs, *kill_arguments = sys.argv[1:]
    if name == "mirrored":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    strategy = distribution.choose_strategy(Config(data={"path": "."}, train={"strategy": name}))
    is_chief = name != "multi_worker" or distribution.is_chief()
    if name == "multi_worker":
        print(distribution.broadcast_message(b"the job" if is_chief else b"").decode())
    config = CheckpointConfig(f"{directory}/checkpoints", f"{directory}/logs", is_chief)
    steps = 1 if epochs == "1" else 2
    model, _ = train_model(
        strategy,
        config,
        int(epochs),
        steps=steps,
        kill_epoch=int(kill_arguments[0]) if kill_arguments else None,
    )
    print(f"replicas: {strategy.num_replicas_in_sync}")
    np.save(f"{directory}/weights.npy", flatten_weights(model))
