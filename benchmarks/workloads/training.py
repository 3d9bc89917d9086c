"""Time one Trainer step, with the task's default loss and optimizer."""

import sys

import keras
import numpy as np
import tensorflow as tf

from benchmarks.step_timer import time_step
from pixelrail.modules.backbones.registry import load_backbone
from pixelrail.modules.backbones.weights import find_weights
from pixelrail.modules.networks.losses import make_loss
from pixelrail.modules.networks.models import PretrainedNetwork, run_backbone
from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.model import TaskModel
from pixelrail.modules.tasks.segmentation.model import SegmentationModel
from pixelrail.modules.training.distribution import choose_precision
from pixelrail.modules.training.hyperparameters import make_optimizer, resolve_hyperparameters
from pixelrail.modules.training.loop import LoopTrainer
from pixelrail.modules.training.objective import make_class_index_objective
from pixelrail.schema.config.sections import Config, DataConfig, TrainConfig
from pixelrail.schema.records.preprocessing import PreprocessingSpec

BATCH_SIZE = 16
LEARNING_RATE = 1e-5
CONFIG = Config(data=DataConfig(path="."), train=TrainConfig(learning_rate=LEARNING_RATE))


def time_finetuning() -> None:
    task = ClassificationModel(tuple("abcdef"), PreprocessingSpec(resize=256, crop=224))
    network, pixels, _ = _build_network(task, "resnet50")
    network.backbone.unfreeze(CONFIG.model.unfreeze)
    _time_train_step(task, network, (pixels,))


def time_unet() -> None:
    task = SegmentationModel(tuple("abc"), PreprocessingSpec(resize=128))
    network, pixels, features = _build_network(task, "resnet18")
    _time_train_step(task, network.head, task.get_head_inputs(pixels, features))


def _build_network(
    task: TaskModel, name: str
) -> tuple[PretrainedNetwork, np.ndarray, list[np.ndarray]]:
    """Return a network, a batch of random pixels, and their features in the cached dtype."""
    size, precision = task.preprocessing.input_size, choose_precision(CONFIG)
    backbone = load_backbone(find_weights(name), size)
    pixels = np.random.default_rng(0).integers(0, 256, (BATCH_SIZE, size, size, 3), np.uint8)
    levels = run_backbone(task, backbone, pixels, precision)
    features = [tf.cast(level, task.feature_type).numpy() for level in levels]
    head = task.build_head(features, seed=0)
    return PretrainedNetwork(task, backbone, head, precision), pixels, features


def _time_train_step(task: TaskModel, model: keras.Layer, inputs: tuple[np.ndarray, ...]) -> None:
    class_count, shape = len(task.classes), (BATCH_SIZE, *(task.get_logits_shape() or ())[:-1])
    targets = np.random.default_rng(0).integers(class_count, size=shape)
    settings = resolve_hyperparameters(
        CONFIG.train, task.defaults, BATCH_SIZE, finetune_learning_rate=LEARNING_RATE, tuned={}
    )
    loss = make_loss(settings.loss, np.ones(class_count), settings.label_smoothing)
    objective = make_class_index_objective(loss, settings.metrics)
    optimizer = make_optimizer(settings, total_steps=1000)
    trainer = LoopTrainer(model, objective, optimizer, tf.distribute.get_strategy())
    step = tf.function(trainer.train_step, autograph=False)
    time_step(lambda: step(inputs, targets)[0]["loss"].numpy(), BATCH_SIZE)


if __name__ == "__main__":
    {"finetune": time_finetuning, "unet": time_unet}[sys.argv[1]]()
