"""Resolve each `auto` training setting to a value, and build the optimizer."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import LossName, MetricName, OptimizerName, TrainConfig

OUTPUT_KERNEL_NAME = "output_kernel"  # Muon would give its few columns an equal scale


class _TaskSettings(Record):
    """The settings of `TrainConfig` whose `auto` value depends on the task."""

    batch_size: int
    optimizer: OptimizerName = "adamw"
    learning_rate: float
    weight_decay: float
    loss: LossName
    label_smoothing: float
    metrics: tuple[MetricName, ...]
    balance: float


class TrainingDefaults(_TaskSettings):
    steps: int  # the approximate total step count that `epochs: auto` targets
    min_epochs: int = 8
    max_epochs: int = 60


class Hyperparameters(_TaskSettings, TrainConfig):
    epochs: int
    patience: int
    finetune_learning_rate: float


def resolve_hyperparameters(
    config: TrainConfig,
    defaults: TrainingDefaults,
    sample_count: int,
    finetune_learning_rate: float,
    tuned: Mapping[str, Any],
) -> Hyperparameters:
    explicit_values = {key: value for key, value in config.model_dump().items() if value != "auto"}
    values = defaults.model_dump(include=set(_TaskSettings.model_fields))
    values["finetune_learning_rate"] = finetune_learning_rate
    values["batch_size"] = min(defaults.batch_size, max(sample_count // 4, 2))
    if config.optimizer not in ("auto", "adamw", "muon"):
        values["weight_decay"] = 0  # the default would dominate SGD steps and turn Adam into AdamW
    values |= explicit_values | dict(tuned)
    epochs = round(defaults.steps / math.ceil(sample_count / values["batch_size"]))
    values.setdefault("epochs", min(max(epochs, defaults.min_epochs), defaults.max_epochs))
    values.setdefault("patience", max(values["epochs"] // 2, 5))
    return Hyperparameters(**values)


def make_optimizer(
    hyperparameters: Hyperparameters, total_steps: int, scale_loss: bool = False
) -> keras.Optimizer:
    """Build the optimizer. `scale_loss` prevents gradient underflow in float16."""
    peak_rate = hyperparameters.learning_rate
    schedule: float | keras.optimizers.schedules.LearningRateSchedule = peak_rate
    if hyperparameters.schedule == "cosine":
        warmup_steps = max(total_steps // 20, 1)
        schedule = keras.optimizers.schedules.CosineDecay(
            peak_rate / warmup_steps,
            max(total_steps - warmup_steps, 1),
            alpha=0.01,
            warmup_target=peak_rate,
            warmup_steps=warmup_steps,
        )
    options: dict[str, Any] = {
        "learning_rate": schedule,
        "weight_decay": hyperparameters.weight_decay,
    }
    if hyperparameters.optimizer == "sgd":
        options["momentum"] = 0.9
    if hyperparameters.optimizer == "muon":
        # Muon orthogonalizes the updates of matrices, and applies AdamW to the other weights.
        options |= {"momentum": 0.9, "exclude_layers": [OUTPUT_KERNEL_NAME]}
    optimizer = keras.optimizers.get({"class_name": hyperparameters.optimizer, "config": options})
    return keras.optimizers.LossScaleOptimizer(optimizer) if scale_loss else optimizer
