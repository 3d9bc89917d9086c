"""A task-independent training loop with checkpoints, early stopping and distribution."""

import functools
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from pydantic import TypeAdapter
from upath import UPath

from pixelrail.modules.training import checkpoints
from pixelrail.modules.training.objective import EvalSamples, Objective, unbatch_samples
from pixelrail.runtime import progress
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.training import Epoch

logger = logging.getLogger(__name__)

Batch = tuple[tuple[np.ndarray, ...], np.ndarray]  # inputs, and targets where -1 is ignored
type StepSums = dict[str, tf.Tensor]
type StepResult = tuple[StepSums, tuple[Any, ...]]  # and the outputs and targets, if needed
_HISTORY_ADAPTER = TypeAdapter(list[Epoch])


@dataclass(frozen=True)
class TrainingBatches:
    train: Callable[[int], Iterable[Batch]]  # by epoch index, so a resumed run is reproducible
    eval: Callable[[], Iterable[Batch]]
    steps_per_epoch: int
    # If set, a later epoch that is within one binomial standard error of the best replaces it.
    eval_trial_count: int | None = None


@dataclass(frozen=True)
class CheckpointConfig:
    """Where checkpoints and logs go. Every worker reads checkpoints; only the chief writes."""

    directory: str
    log_directory: str | None = None  # for TensorBoard
    is_chief: bool = True


class LoopTrainer:
    def __init__(
        self,
        model: keras.Layer,
        objective: Objective,
        optimizer: keras.Optimizer,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.model, self.objective = model, objective
        self.optimizer, self.strategy = optimizer, strategy
        with strategy.scope():
            optimizer.build(model.trainable_weights)
        self._train_step = self._distribute_step(self.train_step)
        self._validation_step = self._distribute_step(self.validation_step)

    def train_step(self, inputs: tuple[tf.Tensor, ...], targets: tf.Tensor) -> StepResult:
        weights = self.model.trainable_weights
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([weight.value for weight in weights])
            outputs = self.model(inputs, training=True)
            losses, sums = self._compute_losses(targets, outputs)
            total_loss = tf.nn.compute_average_loss(losses)
            total_loss += tf.nn.scale_regularization_loss(sum(self.model.losses, tf.zeros([])))
            scaled_loss = self.optimizer.scale_loss(total_loss)
        self.optimizer.apply(tape.gradient(scaled_loss, weights), weights)
        return sums, ()

    def validation_step(self, inputs: tuple[tf.Tensor, ...], targets: tf.Tensor) -> StepResult:
        outputs = self.model(inputs, training=False)
        _, sums = self._compute_losses(targets, outputs)
        return sums, (outputs, targets) if self.objective.score_eval else ()

    def fit(
        self,
        phase: str,
        data: TrainingBatches,
        epochs: int,
        patience: int,
        config: CheckpointConfig,
    ) -> list[Epoch]:
        """Train from the last valid checkpoint, if any, and leave the best weights in the model."""
        weights = [variable.value for variable in self.model.variables]  # includes dropout state
        best_weights = [tf.Variable(weight, trainable=False) for weight in weights]
        history_json = tf.Variable("[]", trainable=False)
        slots = [variable.value for variable in self.optimizer.variables]
        state = {"weights": weights, "slots": slots, "best": best_weights, "history": history_json}
        checkpoint = tf.train.Checkpoint(**state)
        directory = UPath(config.directory) / phase
        if prefix := checkpoints.find_valid_checkpoint(directory):
            checkpoint.read(prefix)
        history = _HISTORY_ADAPTER.validate_json(history_json.numpy())

        def should_continue() -> bool:
            return len(history) < epochs and _count_epochs_since_best(history) < patience

        if history and should_continue():
            progress.log_message(f"Resuming {phase} training after epoch {len(history)}.")
        for epoch_number, epoch in enumerate(history, 1):
            _log_epoch(epoch_number, epoch, config)
        with progress.show_bar(f"Training the {phase}", epochs * data.steps_per_epoch) as bar:
            bar.advance(len(history) * data.steps_per_epoch)
            while should_continue():
                history.append(epoch := self._run_epoch(phase, data, history, bar))
                if epoch.best:
                    _copy_variables(weights, best_weights)
                if config.is_chief:
                    history_json.assign(_HISTORY_ADAPTER.dump_json(history))
                    checkpoint.write(checkpoints.get_checkpoint_prefix(directory, len(history)))
                    checkpoints.commit_checkpoint(directory, len(history))
                _log_epoch(len(history), epoch, config)
        _copy_variables(best_weights, weights)
        return history

    def _run_epoch(
        self, phase: str, data: TrainingBatches, history: list[Epoch], bar: progress.ProgressBar
    ) -> Epoch:
        start_time = time.monotonic()
        detail = f"epoch {len(history) + 1}"
        if history:
            primary_metric = next(name for name in history[-1].eval if name != "loss")
            detail += f", eval {primary_metric} {history[-1].rank[0]:.3f}"

        def run_step(batch: Batch) -> StepSums:
            bar.advance(1, detail)
            with self.objective.step_context():
                return self._train_step(*self._shard_batch(batch))[0]

        try:
            train_metrics = self._aggregate_steps(map(run_step, data.train(len(history))))
            eval_metrics = self._evaluate(data.eval())
        except tf.errors.InvalidArgumentError as error:
            if "not finite" not in error.message:  # as CropAndResize says of a NaN box
                raise
            eval_metrics = {"loss": math.nan}
        if not math.isfinite(eval_metrics["loss"]):
            key = "finetune_learning_rate" if phase == "backbone" else "learning_rate"
            raise UsageError(
                f"Training the {phase} diverged at epoch {len(history) + 1}: eval loss is "
                f"{eval_metrics['loss']}. Reduce train.{key}."
            )
        seconds = time.monotonic() - start_time
        epoch = Epoch(
            phase=phase, train=train_metrics, eval=eval_metrics, seconds=seconds, best=False
        )
        return epoch.model_copy(
            update={"best": is_best_epoch(epoch, history, data.eval_trial_count)}
        )

    def _compute_losses(self, targets: tf.Tensor, outputs: Any) -> tuple[tf.Tensor, StepSums]:
        """Return the [batch] losses, which are 0 for padding, and the step's additive totals."""
        is_valid = tf.reduce_any(tf.reshape(targets, [targets.shape[0], -1]) >= 0, 1)
        losses = tf.where(is_valid, self.objective.loss(targets, outputs), 0.0)
        sample_count = tf.reduce_sum(tf.cast(is_valid, tf.float32))
        sums = {"loss": tf.reduce_sum(losses), "sample_count": sample_count}
        if self.objective.count:
            sums["counts"] = self.objective.count(targets, outputs)
        return losses, sums

    def _evaluate(self, batches: Iterable[Batch]) -> dict[str, float]:
        results = itertools.starmap(self._validation_step, map(self._shard_batch, batches))
        if not self.objective.score_eval:
            return self._aggregate_steps(sums for sums, _ in results)
        steps = []

        def iterate_samples() -> EvalSamples:
            for sums, (outputs, targets) in results:
                steps.append(sums)
                yield from unbatch_samples(outputs, targets.numpy())

        metrics = self.objective.score_eval(iterate_samples())
        totals = self._aggregate_steps(steps)
        return {"loss": totals["loss"]} | {name: float(metrics[name]) for name in metrics} | totals

    def _aggregate_steps(self, steps: Iterable[StepSums]) -> dict[str, float]:
        totals: dict[str, np.ndarray] = {}
        for sums in steps:
            totals = {key: totals.get(key, 0) + value.numpy() for key, value in sums.items()}
        functions = self.objective.count_metrics.items()
        metrics = {name: float(metric(totals["counts"])) for name, metric in functions}
        return {"loss": float(totals["loss"] / max(totals["sample_count"], 1)), **metrics}

    def _shard_batch(self, batch: Batch) -> Batch:
        """Split a batch across the replicas, round-robin."""

        def get_shard(context: tf.distribute.experimental.ValueContext) -> Batch:
            shard = slice(context.replica_id_in_sync_group, None, context.num_replicas_in_sync)
            return tf.nest.map_structure(lambda array: tf.constant(array[shard]), batch)

        return self.strategy.experimental_distribute_values_from_function(get_shard)

    def _distribute_step(self, step: Callable[..., StepResult]) -> Callable[..., StepResult]:
        strategy = self.strategy

        @tf.function(autograph=False)
        def run_step(*batch: tf.Tensor) -> StepResult:
            sums, samples = strategy.run(tf.autograph.experimental.do_not_convert(step), batch)
            totals = {key: strategy.reduce("sum", value, None) for key, value in sums.items()}
            return totals, tf.nest.map_structure(lambda value: strategy.gather(value, 0), samples)

        return run_step


def is_best_epoch(epoch: Epoch, history: list[Epoch], trial_count: int | None) -> bool:
    """Return whether `epoch` ranks highest or, with `trial_count`, is within a standard error."""
    best_rank = max((other.rank for other in history), default=(0.0, -math.inf))
    if not trial_count:
        return epoch.rank > best_rank
    best_score = best_rank[0]
    return epoch.rank[0] >= best_score - math.sqrt(best_score * (1 - best_score) / trial_count)


def _count_epochs_since_best(history: list[Epoch]) -> int:
    return len(list(itertools.takewhile(lambda epoch: not epoch.best, reversed(history))))


def _copy_variables(sources: list[tf.Variable], targets: list[tf.Variable]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.assign(source)


def _log_epoch(epoch_number: int, epoch: Epoch, config: CheckpointConfig) -> None:
    phase = epoch.phase
    logger.info("%s epoch %d: train %s, eval %s", phase, epoch_number, epoch.train, epoch.eval)
    if config.is_chief and config.log_directory:
        with _get_summary_writer(config.log_directory).as_default(step=epoch_number):
            for split, metrics in (("train", epoch.train), ("eval", epoch.eval)):
                for name, value in metrics.items():
                    tf.summary.scalar(f"{phase}/{split}/{name}", value)
            tf.summary.flush()


@functools.lru_cache(maxsize=1)
def _get_summary_writer(directory: str) -> tf.summary.SummaryWriter:
    return tf.summary.create_file_writer(directory)
