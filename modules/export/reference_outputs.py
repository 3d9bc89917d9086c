"""Collect a trained network's outputs for calibration, the drift reference and parity checks."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from upath import UPath

from pixelrail.modules.evaluation.drift_profile import Observations
from pixelrail.modules.export.parity import (
    ReferencePrediction,
    ReferencePredictions,
    select_parity_rows,
)
from pixelrail.modules.export.probe_check import compute_feature_distance
from pixelrail.modules.export.variant_checks import MAX_FEATURE_DISTANCES
from pixelrail.modules.inference.tensorflow_backend import unbatch_outputs
from pixelrail.modules.networks.models import PretrainedNetwork
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.model import Calibration, CalibrationContext, SplitFeatures
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.training.sample_store import SampleOrigin, SampleStore
from pixelrail.modules.training.session import TrainingResult, TrainingSession
from pixelrail.runtime.compact_maps import IndexMap, create_file_backed_map
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.feature_keys import ID, PIXELS, SIZE
from pixelrail.schema.records.dataset import ImageRecord, Split
from pixelrail.schema.records.operating_points import OperatingTarget

BATCH_SIZE = 8
MAX_CACHED_BYTES = 65_536  # of one sample's outputs and target
MAX_OBSERVED_SAMPLES = 512
MAX_PREDICTED_PIXELS = 1_000_000  # stop predicting parity images once this total is reached
MIN_FEATURE_CORRELATION = 0.3
MIN_FEATURE_VARIATION = 0.1  # between images; below it, quantization error may dominate
MIN_CORRELATED_SAMPLES = 8


class ReferenceOutputCollector:
    """Runs inference as training did: from the cached features if the backbone is frozen."""

    def __init__(self, session: TrainingSession, result: TrainingResult) -> None:
        self._task, network = session.task, result.network
        self._predictions = get_task(session.audit.task).predictions
        self._precision = network.precision
        self._has_embeddings = isinstance(network, PretrainedNetwork)  # a custom one has colors
        self._extractor = session.feature_extractor if result.is_frozen else None
        if self._extractor and self._extractor.precision not in ("int8", "float32"):
            self._precision = self._extractor.precision  # FeatureExtraction has its own machine
        if result.is_frozen and isinstance(network, PretrainedNetwork):
            self._stores, infer = session.dataset.features, network.infer_from_features
        else:
            self._stores = session.dataset.pixels
            infer = lambda inputs: network.infer(inputs[0], network.precision)  # noqa: E731
        self._infer = tf.function(infer, autograph=False, reduce_retracing=True)
        self._infer_pixels = tf.function(
            lambda pixels: network.infer(pixels, network.precision), autograph=False
        )
        self._feature_pairs: list[tuple[np.ndarray, np.ndarray]] = []  # network's, and cached
        self._caches = defaultdict[SampleStore, IndexMap[Any]](create_file_backed_map)

    def fit_calibration(
        self, targets: Mapping[str, OperatingTarget], images: Iterable[ImageRecord]
    ) -> Calibration:
        store = self._stores["eval"]
        source_ids = {image.id: image.source_id for image in images}
        sources = {
            split: [source_ids.get(origin.id) or origin.id for origin in each.origins]
            for split, each in self._stores.items()
        }
        context = CalibrationContext(targets, store.origins, sources["eval"])
        samples = self.predict_samples(store, range(len(store)))
        held_out = ((logits, target) for logits, _, target in samples)
        calibration = self._task.fit_calibration(held_out, context)
        if not self._has_embeddings:
            return calibration
        train_features, eval_features = (
            SplitFeatures(each, np.array(sources[split]), functools.partial(self._embed_rows, each))
            for split, each in self._stores.items()
        )
        return self._task.fit_distribution(calibration, train_features, eval_features)

    def predict_samples(
        self, store: SampleStore, indices: Sequence[int]
    ) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Yield the logits, the features and the target of each sample at `indices`.

        Calibration, the drift reference and the review share samples, so small results are cached.
        """
        cache = self._caches[store]
        is_cached = [index in cache for index in indices]
        missing = [index for index, flag in zip(indices, is_cached, strict=True) if not flag]
        computed = self._infer_samples(store, missing)
        for index, flag in zip(indices, is_cached, strict=True):
            sample = cache[index] if flag else next(computed)
            if (
                not flag
                and sum(each.nbytes for each in tf.nest.flatten(sample)) <= MAX_CACHED_BYTES
            ):
                cache[index] = sample
            yield sample

    def collect_observations(self, split: Split, calibration: Calibration) -> Observations:
        """Observe the first typical images by id, a random sample. Average each image's tiles."""
        store = self._stores[split]
        origins: list[SampleOrigin] = []
        indices = []
        for index, origin in enumerate(store.origins):
            if len(origins) >= MAX_OBSERVED_SAMPLES and origin.id != origins[-1].id:
                break
            if not origin.is_view and self._task.is_typical(store[index].target):
                origins.append(origin)
                indices.append(index)
        batches = []
        for samples in itertools.batched(
            self.predict_samples(store, indices), BATCH_SIZE, strict=False
        ):
            logits, features, _ = tf.nest.map_structure(
                lambda *rows: tf.constant(np.stack(rows)), *samples
            )
            batches.append((features, *self._task.compute_probabilities(logits, calibration)))
        columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
        columns.append(np.array([origin.size for origin in origins]))
        columns.append(np.array([origin.brightness for origin in origins]))
        _, starts = np.unique([origin.id for origin in origins], return_index=True)
        groups = (np.split(column, starts[1:]) for column in columns)
        return Observations(*(np.array([tiles.mean(0) for tiles in group]) for group in groups))

    def collect_predictions(
        self, examples: UPath, calibration: Calibration
    ) -> ReferencePredictions:
        references, pixel_count = list[ReferencePrediction](), 0
        min_count = 1 if self._task.preprocessing.tile else MIN_CORRELATED_SAMPLES
        self._feature_pairs.clear()
        compute_outputs = tf.autograph.experimental.do_not_convert(self._task.compute_outputs)
        for row in select_parity_rows(examples):
            if pixel_count >= MAX_PREDICTED_PIXELS and len(references) >= min_count:
                break
            pixels, size = parse_tensor(row[PIXELS], np.uint8), parse_tensor(row[SIZE], np.int32)
            pixel_count += pixels.size // 3
            batch = tf.constant(pixels[None]), tf.constant(size[None])
            outputs = compute_outputs(self._infer_from_pixels, *batch, calibration)
            (prediction,) = unbatch_outputs({key: value.numpy() for key, value in outputs.items()})
            fields = self._predictions.get_reference_fields(prediction)
            references.append(ReferencePrediction(id=row[ID].decode(), **fields))
        if self._feature_pairs:
            check_cached_features(*map(np.concatenate, zip(*self._feature_pairs, strict=True)))
        return ReferencePredictions(precision=self._precision, predictions=tuple(references))

    def _infer_samples(self, store: SampleStore, indices: Sequence[int]) -> Iterator[Any]:
        """Unlike `unbatch_samples`, keep a sample without labels, and the last batch's padding."""
        for inputs, targets in store.iterate_batches(BATCH_SIZE, indices):
            batch = tf.nest.map_structure(np.asarray, (*self._infer(inputs), targets))
            for index in range(len(targets)):
                yield tf.nest.map_structure(operator.itemgetter(index), batch)

    def _embed_rows(self, store: SampleStore, indices: np.ndarray) -> np.ndarray:
        samples = self.predict_samples(store, indices.tolist())
        return np.stack([features for _, features, _ in samples])

    def _infer_from_pixels(self, pixels: tf.Tensor) -> Any:
        if not self._extractor:
            return self._infer((pixels,))
        levels = zip(*self._extractor.extract_features(list(pixels.numpy())), strict=True)
        features = [np.stack(level) for level in levels]
        outputs = self._infer(self._task.get_head_inputs(pixels, features))
        if self._extractor.precision != "int8":
            return outputs
        # int8 features would need a tolerance that hides faults of the export.
        logits, network_features = self._infer_pixels(pixels)
        self._feature_pairs.append((network_features.numpy(), outputs[1].numpy()))
        return logits, network_features


def check_cached_features(expected: np.ndarray, cached: np.ndarray) -> None:
    """Raise `ModelRejectedError` unless quantization explains how [images, channels] differ.

    Images resemble each other, so the features of the wrong images may be close to `expected`.
    But they do not correlate with it once each channel's mean is subtracted.
    """
    distance = compute_feature_distance(expected, cached)
    is_valid = distance <= MAX_FEATURE_DISTANCES["onnx-int8"]
    centered = [features - features.mean(0) for features in (expected, cached)]
    varies = np.linalg.norm(centered[0]) > MIN_FEATURE_VARIATION * np.linalg.norm(expected)
    if is_valid and varies and len(expected) >= MIN_CORRELATED_SAMPLES:
        norms = np.linalg.norm(centered[0]) * np.linalg.norm(centered[1])
        is_valid = np.vdot(*centered) > MIN_FEATURE_CORRELATION * norms
    if not is_valid:
        raise ModelRejectedError(
            f"The cached int8 features do not match the backbone's (distance {distance:.2f}). "
            "Nothing was pushed. Delete the output directory's cache/ and checkpoints/, and run "
            "again. If the error persists, set model.precision=float32."
        )
