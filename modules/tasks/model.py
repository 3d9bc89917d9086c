"""The TensorFlow interface of a task: its samples, its head and its exported outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pixelrail.data.storage.records import Fields
from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.networks.losses import LOSS_TERMS, compute_class_weights, make_loss
from pixelrail.modules.preprocessing.warp import Warp
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.training.hyperparameters import Hyperparameters, TrainingDefaults
from pixelrail.modules.training.objective import Objective, make_class_index_objective
from pixelrail.modules.training.sample_store import (
    Sample,
    SampleOrigin,
    SampleStore,
    count_class_indices,
)
from pixelrail.schema.config.sections import Config, LossName, MetricName
from pixelrail.schema.records.dataset import Audit, ImageRecord, MaskEncoding, Split
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.operating_points import OperatingTarget
from pixelrail.schema.records.preprocessing import PreprocessingSpec

InferenceFunction = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""Maps [batch, size, size, 3] uint8 to logits, and to [batch, channels] features for drift."""

SizedExtractor = Callable[[tuple[str, ...], int], np.ndarray]
"""Maps image ids and a backbone input size to the images' last feature level."""


class Calibration(NamedTuple):
    temperature: float = 1
    confidence_threshold: float = 0
    thresholds: Mapping[str, float] = {}  # by class
    centroids: np.ndarray | None = None  # unit [count, channels] of the `train` features
    out_of_distribution_threshold: float | None = None  # of the cosine distance to `centroids`


class CalibrationContext(NamedTuple):
    """The operating targets by class, and each `eval` sample's image and source, in order."""

    targets: Mapping[str, OperatingTarget]
    origins: Sequence[SampleOrigin]
    sources: Sequence[str]


class SplitFeatures(NamedTuple):
    """A split's samples, each one's source, and the trained network's features by sample index."""

    store: SampleStore
    sources: np.ndarray
    compute_features: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TaskModel:
    classes: tuple[str, ...]
    preprocessing: PreprocessingSpec
    mask_encoding: MaskEncoding | None = None
    selected_size: int | None = None  # to which the network resizes its input for the backbone

    uses_gradients: ClassVar[bool] = True  # if not, `fit_head` replaces the training loop
    defaults: ClassVar[TrainingDefaults]  # of the training loop
    # The values of train.loss and train.metrics that `create_objective` implements.
    loss_names: ClassVar[tuple[LossName, ...]] = tuple(LOSS_TERMS)
    metric_names: ClassVar[tuple[MetricName, ...]] = (
        "accuracy",
        "balanced_accuracy",
        "macro_f1",
        "mean_iou",
    )
    head_uses_pixels: ClassVar[bool]
    backbone_depth: ClassVar[float] = 1  # the largest fraction that it passes to `extract_blocks`
    # Whether the outputs depend only on the pooled `features`, which a signature then accepts.
    predicts_from_features: ClassVar[bool] = False
    binary_outputs: ClassVar[tuple[str, ...]] = ()  # the outputs that are files, not text
    supports_int8: ClassVar[bool] = True  # whether the head tolerates a quantized backbone
    supports_warm_start: ClassVar[bool] = False  # whether a rerun may continue from a cached head
    has_binomial_metrics: ClassVar[bool] = False  # whether each sample is just correct or not
    feature_type: ClassVar[type[np.floating]]  # as cached
    # ImageIntake's feature key -> (Transform's output key, the function that computes it).
    target_transforms: ClassVar[
        Mapping[str, tuple[str, Callable[[tf.Tensor, PreprocessingSpec], tf.Tensor]]]
    ] = {}

    @property
    def backbone_size(self) -> int:
        return self.selected_size or self.preprocessing.input_size

    @property
    def min_crop_fraction(self) -> float:
        """The smallest random crop of augmentation, as a fraction of the short side."""
        return 0.7

    def select_backbone_size(self, images: Sequence[ImageRecord], extract: SizedExtractor) -> int:
        """Return the backbone input size that suits the `train` and `eval` images."""
        return self.preprocessing.input_size

    def read_samples(self, row: Fields) -> Iterator[Sample]:
        """Yield the samples of one of Transform's records."""
        raise NotImplementedError

    def read_train_samples(self, row: Fields) -> Iterator[Sample]:
        """Yield the samples of a record of the `train` split, which may include extra views."""
        return self.read_samples(row)

    def count_classes(self, target: np.ndarray) -> np.ndarray:
        """Return [classes] integer counts of a sample's target, for `SampleStore.class_counts`."""
        return count_class_indices(target, len(self.classes))

    def create_objective(self, settings: Hyperparameters, train: SampleStore) -> Objective:
        """Return the loss and the metrics. By default, targets are class indices."""
        weights = compute_class_weights(train.class_counts, settings.balance)
        loss = make_loss(settings.loss, weights, settings.label_smoothing)
        return make_class_index_objective(loss, settings.metrics)

    def fit_head(self, features: Mapping[Split, SampleStore], config: Config) -> keras.Layer:
        """Without `uses_gradients`, return the head fitted to the `train` and `eval` features.

        It must be deterministic, and depend on no setting outside `config.train`.
        """
        raise NotImplementedError

    def extract_features(self, backbone: Backbone, images: tf.Tensor) -> list[tf.Tensor]:
        """Return the backbone features that the head takes."""
        raise NotImplementedError

    def build_head(self, features: Sequence[np.ndarray], seed: int) -> keras.Layer:
        """Build a head from `get_head_inputs` to logits, standardized to a batch of `features`."""
        raise NotImplementedError

    def get_logits_shape(self) -> tuple[int, ...] | None:
        """Return the output shape per image of a `model.custom`, or None if it is unsupported."""
        return None

    def fit_calibration(
        self, held_out: Iterator[tuple[np.ndarray, np.ndarray]], context: CalibrationContext
    ) -> Calibration:
        """Fit the calibration and the thresholds to each `eval` sample's logits and target."""
        return Calibration()

    def fit_distribution(
        self, calibration: Calibration, train: SplitFeatures, held_out: SplitFeatures
    ) -> Calibration:
        """Return `calibration` with the fields that flag an out-of-distribution image, if any."""
        return calibration

    def is_typical(self, target: np.ndarray) -> bool:
        """Return whether a sample with `target` belongs in the drift reference."""
        return True

    def compute_probabilities(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return [batch, classes] probabilities or pixel fractions, and [batch] confidence."""
        raise NotImplementedError

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        """Return the exported model's outputs for a batch of Transform's output."""
        raise NotImplementedError

    def augment_features(
        self, sample: Sample, train: SampleStore, generator: np.random.Generator
    ) -> Sample:
        """Return a random variant of a `train` sample of cached features, in each epoch."""
        return sample

    @staticmethod
    def augment_target(target: np.ndarray, warp: Warp) -> np.ndarray:
        """Return a sample's target for an image that `warp` cropped and flipped."""
        return target

    @staticmethod
    def visualize_record(row: Fields) -> tuple[Image.Image, str]:
        """Return one of Transform's records as an image and a caption."""
        raise NotImplementedError

    def get_head_inputs(self, pixels: Any, features: Sequence[Any]) -> tuple[Any, ...]:
        return (pixels, *features) if self.head_uses_pixels else tuple(features)


def create_task_model(metadata: Audit | ModelCard, spec: PreprocessingSpec) -> TaskModel:
    """Return the `TaskModel` for the task and classes of an audit or a model card."""
    model_class = get_task(metadata.task).load_model_class()
    return model_class(metadata.classes, spec, metadata.mask_encoding)
