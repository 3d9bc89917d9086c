"""Train a network for a job: the head on cached features, then optionally the backbone."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from upath import UPath

from pixelrail.modules.backbones.registry import load_backbone
from pixelrail.modules.backbones.weights import find_weights, resolve_backbone_name
from pixelrail.modules.caching.file_cache import FileCache
from pixelrail.modules.networks.custom_model import describe_custom_model
from pixelrail.modules.networks.feature_extractor import FeatureExtractor
from pixelrail.modules.networks.models import CustomNetwork, Network, PretrainedNetwork
from pixelrail.modules.preprocessing.augmentation import augment_sample
from pixelrail.modules.training.dataset import TrainingDataset
from pixelrail.modules.training.distribution import choose_precision
from pixelrail.modules.training.hyperparameters import (
    Hyperparameters,
    make_optimizer,
    resolve_hyperparameters,
)
from pixelrail.modules.training.job import TrainingJob
from pixelrail.modules.training.loop import Batch, CheckpointConfig, LoopTrainer, TrainingBatches
from pixelrail.modules.training.sample_store import Sample, SampleStore
from pixelrail.modules.training.task_support import create_supported_task
from pixelrail.modules.training.warm_start import HeadCache
from pixelrail.runtime import progress
from pixelrail.runtime.formatting import format_count
from pixelrail.runtime.hashing import compute_code_fingerprint, compute_digest
from pixelrail.schema.config.sections import TrainConfig
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import AUDIT_FILE, IMAGES_FILE, Audit, Split, read_image_list
from pixelrail.schema.records.features import FEATURE_SETTINGS_FILE, FeatureSettings
from pixelrail.schema.records.training import Epoch

MAX_STANDARDIZATION_BYTES = 64 << 20  # of features, to estimate their mean and variance
MAX_STANDARDIZATION_SAMPLES = 1024


@dataclass(frozen=True)
class TrainingResult:
    network: Network
    hyperparameters: TrainConfig  # with every `auto` resolved, if the task uses gradients
    history: list[Epoch]
    best_epoch: Epoch | None  # whose weights `network` holds; None without gradients
    key: str  # a digest of every input that determines the weights

    @property
    def is_frozen(self) -> bool:
        """Whether the backbone is unchanged, so that its cached features are valid."""
        return not self.best_epoch or self.best_epoch.phase == "head"


class TrainingSession:
    def __init__(
        self, job: TrainingJob, strategy: tf.distribute.Strategy, is_chief: bool = True
    ) -> None:
        self.config, self.output_directory = job.config, OutputDirectory.from_path(job.out)
        self._audit_artifact = UPath(job.audit)
        self.audit = Audit.read(self._audit_artifact / AUDIT_FILE)
        self.task = create_supported_task(job.config, self.audit)
        self.precision = choose_precision(job.config)
        self._strategy, self._is_chief = strategy, is_chief
        self.feature_extractor: FeatureExtractor | None = None
        if import_path := job.config.model.custom:
            self.backbone_card = describe_custom_model(import_path)
        else:
            self._weights = find_weights(resolve_backbone_name(job.config))
            self.backbone_card = self._weights.card
            settings = FeatureSettings.read(UPath(job.features) / FEATURE_SETTINGS_FILE)
            self.task = copy.replace(self.task, selected_size=settings.backbone_size)
            self.feature_extractor = FeatureExtractor(
                self.task, self._weights, settings.precision, self.output_directory.cache, is_chief
            )
            self._backbone = self.feature_extractor.backbone
        artifacts, counts = (UPath(job.examples), UPath(job.features)), self.audit.counts
        self.dataset = TrainingDataset(*artifacts, self.task, counts, self.feature_extractor)

    def get_hyperparameters(self, tuned: Mapping[str, Any]) -> Hyperparameters:
        config, defaults = self.config.train, self.task.defaults
        if self.feature_extractor:
            stores, finetune_rate = self.dataset.features, self._backbone.finetune_learning_rate
        else:
            stores, finetune_rate = self.dataset.pixels, defaults.learning_rate
            # The weight decay that suits a small head would make a full network underfit.
            defaults = defaults.model_copy(update={"weight_decay": config.finetune_weight_decay})
        return resolve_hyperparameters(config, defaults, len(stores["train"]), finetune_rate, tuned)

    def fit(self, tuned: Mapping[str, Any], log_directory: str | None = None) -> TrainingResult:
        if not self.task.uses_gradients:
            return self._fit_without_gradients()
        settings = self.get_hyperparameters(tuned)
        key = self._compute_key(self.audit.fingerprint, settings)
        head_cache = self._open_head_cache()
        if warm_start := head_cache.find_warm_start(key) if head_cache else None:
            key = compute_digest(key, warm_start.key)[:32]
        directory = str(self.output_directory.checkpoints / key)
        checkpoints = CheckpointConfig(directory, log_directory, self._is_chief)
        keras.utils.set_random_seed(settings.seed)
        if import_path := self.config.model.custom:
            with self._strategy.scope():
                model = CustomNetwork(self.task, import_path)
            history = self._train_phase("model", model, self.dataset.pixels, settings, checkpoints)
            return TrainingResult(model, settings, history, _get_best_epoch(history), key)
        with self._strategy.scope():
            head = self.task.build_head(self._sample_features(), settings.seed)
        stores, sample_indices = self.dataset.features, None
        if warm_start:
            count = format_count(len(warm_start.added_ids), "added image")
            progress.log_message(f"Continuing from an earlier run's head, with {count}.")
            head.set_weights(warm_start.weights)
            settings, sample_indices = warm_start.plan_training(settings, stores["train"].origins)
        history = self._train_phase("head", head, stores, settings, checkpoints, sample_indices)
        if head_cache and not warm_start:
            head_cache.save_head(key, head.get_weights())
        network = PretrainedNetwork(self.task, self._backbone, head, self.precision)
        result = TrainingResult(network, settings, history, _get_best_epoch(history), key)
        if self.config.model.finetune:
            return self._finetune_backbone(result, head, settings, checkpoints)
        return result

    def _open_head_cache(self) -> HeadCache | None:
        """Return None if the task or the config needs a training from scratch."""
        train = self.config.train
        if not self.task.supports_warm_start or train.epochs != "auto" or self.config.tune.trials:
            return None
        directory, scope = self.output_directory.cache / "weights", self._compute_key("", train)
        images = read_image_list(self._audit_artifact / IMAGES_FILE)
        return HeadCache(FileCache(directory, scope, self._is_chief), images)

    def _compute_key(self, data_fingerprint: str, settings: TrainConfig) -> str:
        return compute_digest(
            data_fingerprint,
            self.task,
            self.backbone_card.digest,
            self.precision,
            self.feature_extractor and self.feature_extractor.precision,
            settings,
            self.config.model.model_dump(include={"finetune", "unfreeze"}),
            self.config.limits,  # the model card passes them to the gateway
            compute_code_fingerprint(),
        )[:32]

    def _fit_without_gradients(self) -> TrainingResult:
        settings = self.config.train
        keras.utils.set_random_seed(settings.seed)
        head = self.task.fit_head(self.dataset.features, self.config)
        network = PretrainedNetwork(self.task, self._backbone, head, self.precision)
        key = self._compute_key(self.audit.fingerprint, settings)
        return TrainingResult(network, settings, [], None, key)

    def _finetune_backbone(
        self,
        result: TrainingResult,
        head: keras.Layer,
        settings: Hyperparameters,
        checkpoints: CheckpointConfig,
    ) -> TrainingResult:
        head_weights, head_rank = head.get_weights(), _get_best_epoch(result.history).rank
        with self._strategy.scope():
            backbone = load_backbone(self._weights, self.task.backbone_size)
        backbone.unfreeze(self.config.model.unfreeze, self.task.backbone_depth)
        network = PretrainedNetwork(self.task, backbone, head, self.precision)
        overrides = {
            "epochs": settings.finetune_epochs,
            "batch_size": settings.finetune_batch_size,
            "learning_rate": settings.finetune_learning_rate,
            "weight_decay": settings.finetune_weight_decay,
        }
        settings = settings.model_copy(update=overrides)
        history = self._train_phase("backbone", network, self.dataset.pixels, settings, checkpoints)
        backbone.freeze()
        result = replace(result, history=result.history + history)
        best_epoch = _get_best_epoch(history)
        if best_epoch.rank >= head_rank:
            return replace(result, network=network, best_epoch=best_epoch)
        progress.log_message("Fine-tuning lowered the `eval` score. Keeping the frozen backbone.")
        head.set_weights(head_weights)
        return result

    def _train_phase(
        self,
        phase: str,
        model: keras.Layer,
        stores: dict[Split, SampleStore],
        settings: Hyperparameters,
        checkpoints: CheckpointConfig,
        sample_indices: np.ndarray | None = None,
    ) -> list[Epoch]:
        """An epoch shuffles `sample_indices`, which by default has each `train` sample once."""
        train, replica_count = stores["train"], self._strategy.num_replicas_in_sync
        indices = np.arange(len(train)) if sample_indices is None else sample_indices
        batch_size = math.ceil(settings.batch_size / replica_count) * replica_count
        uses_pixels = isinstance(model, Network)

        def iterate_epoch(epoch_index: int) -> Iterator[Batch]:
            generator = np.random.default_rng([settings.seed, epoch_index])
            augment: Callable[[Sample], Sample] | None = None
            if uses_pixels and settings.augment:
                augment = functools.partial(augment_sample, task=self.task, generator=generator)
            elif settings.augment:
                augment = functools.partial(
                    self.task.augment_features, train=train, generator=generator
                )
            order = generator.permutation(indices)
            return train.iterate_batches(batch_size, order, augment, replica_count)

        data = TrainingBatches(
            train=iterate_epoch,
            eval=lambda: stores["eval"].iterate_batches(batch_size, replica_count=replica_count),
            steps_per_epoch=math.ceil(len(indices) / batch_size),
            eval_trial_count=len(stores["eval"]) if self.task.has_binomial_metrics else None,
        )
        objective = self.task.create_objective(settings, train)
        with self._strategy.scope():
            scale_loss = uses_pixels and self.precision == "float16"
            optimizer = make_optimizer(settings, data.steps_per_epoch * settings.epochs, scale_loss)
        trainer = LoopTrainer(model, objective, optimizer, self._strategy)
        return trainer.fit(phase, data, settings.epochs, settings.patience, checkpoints)

    def _sample_features(self) -> list[np.ndarray]:
        train = self.dataset.features["train"]
        sample_bytes = sum(array.nbytes for array in train[0].inputs)
        max_count = max(MAX_STANDARDIZATION_BYTES // sample_bytes, 2)
        sample_count = min(len(train), MAX_STANDARDIZATION_SAMPLES, max_count)
        indices = np.linspace(0, len(train) - 1, sample_count, dtype=int)
        inputs, _ = next(train.iterate_batches(sample_count, indices))
        return list(inputs[self.task.head_uses_pixels :])


def _get_best_epoch(history: list[Epoch]) -> Epoch:
    return [epoch for epoch in history if epoch.best][-1]
