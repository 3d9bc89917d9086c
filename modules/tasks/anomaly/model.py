"""The anomaly detector: patch features, their distance to the memory, and the exported outputs."""

from collections.abc import Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pixelrail.data.sources.layouts.good_labels import ANOMALOUS, GOOD
from pixelrail.data.storage.records import Fields
from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.evaluation.operating_points import fit_threshold, to_logit, to_probability
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.anomaly.head import MemoryHead, pool_batch
from pixelrail.modules.tasks.anomaly.memory import MemoryBuilder
from pixelrail.modules.tasks.anomaly.scoring import fit_distance_limit, pool_distances
from pixelrail.modules.tasks.anomaly.targets import get_false_positive_rate
from pixelrail.modules.tasks.model import (
    Calibration,
    CalibrationContext,
    InferenceFunction,
    TaskModel,
)
from pixelrail.modules.training.sample_store import Sample, SampleStore
from pixelrail.runtime import progress
from pixelrail.schema.config.sections import Config
from pixelrail.schema.feature_keys import LABEL, PIXELS
from pixelrail.schema.records.dataset import Split

LIMIT_SCORE = 0.5  # of a distance that equals the head's `limit`
MIN_SEPARATED_DEFECTS = 5


class AnomalyModel(TaskModel):
    uses_gradients = False
    head_uses_pixels = False
    supports_int8 = False  # its noise in a patch's features is as large as a small defect
    feature_type = np.float16

    def read_samples(self, row: Fields) -> Iterator[Sample]:
        target = np.array(self.classes.index(row[LABEL].decode()), np.int32)
        yield Sample((parse_tensor(row[PIXELS], np.uint8),), target)

    def is_typical(self, target: np.ndarray) -> bool:
        return self.classes[int(target)] == GOOD

    def extract_features(self, backbone: Backbone, images: tf.Tensor) -> list[tf.Tensor]:
        """Return one map of two middle blocks, with each cell added to its neighbors' mean.

        The settings are local, because the feature cache is keyed by this method's source.
        """
        blocks = backbone.extract_blocks(images, (1 / 2, 2 / 3))
        first, last = (tf.math.l2_normalize(tf.cast(each, tf.float32), -1) for each in blocks)
        if first.shape[1:] == last.shape[1:]:
            features = first + last
        else:  # a CNN's stages
            features = tf.concat([first, tf.image.resize(last, first.shape[1:3])], -1)
        return [features + tf.nn.avg_pool2d(features, 3, 1, "SAME")]

    def fit_head(self, features: Mapping[Split, SampleStore], config: Config) -> keras.Layer:
        with progress.show_bar("Fitting the memory"):
            train = features["train"]
            builder = MemoryBuilder(lambda index: train[index].inputs[0], len(train))
            head = MemoryHead(builder.fit_memory(config.train.seed))
            held_out = map(features["eval"].__getitem__, range(len(features["eval"])))
            good = (sample.inputs[0] for sample in held_out if self.is_typical(sample.target))
            distances = np.array([pool_distances(head((each[None],)).numpy()) for each in good])
        rate = get_false_positive_rate(config)
        head.limit.assign(fit_distance_limit(distances, rate))
        return head

    def fit_calibration(
        self, held_out: Iterator[tuple[np.ndarray, np.ndarray]], context: CalibrationContext
    ) -> Calibration:
        pairs = [(_to_score(pool_distances(each)), self.is_typical(t)) for each, t in held_out]
        scores, is_good = map(np.array, zip(*pairs, strict=True))
        threshold, sources = LIMIT_SCORE, np.array(context.sources)
        if len(set(sources[~is_good])) >= MIN_SEPARATED_DEFECTS:
            # If every defect passes the limit, the middle of the gap is the safest threshold.
            threshold = max(float(to_probability(to_logit(scores[~is_good].min()) / 2)), threshold)
        if target := context.targets.get(GOOD):
            threshold = 1 - fit_threshold(
                GOOD, 1 - scores, is_good, sources, target, preferred=1 - threshold
            )
        if target := context.targets.get(ANOMALOUS):
            threshold = fit_threshold(
                ANOMALOUS, scores, ~is_good, sources, target, preferred=threshold
            )
        return Calibration(thresholds={ANOMALOUS: threshold})

    def compute_probabilities(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        score = _to_score(pool_batch(logits))
        return tf.stack([1 - score, score], 1), tf.maximum(1 - score, score)

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        distances, features = infer(pixels)
        probabilities, confidence = self.compute_probabilities(distances, calibration)
        score, threshold = probabilities[:, 1], calibration.thresholds[ANOMALOUS]
        return {
            "score": score,
            "threshold": tf.fill(tf.shape(score), threshold),
            "anomalous": score >= threshold,
            "heatmap": _to_score(distances),
            "probabilities": probabilities,
            "confidence": confidence,
            "features": features,
        }

    @staticmethod
    def visualize_record(row: Fields) -> tuple[Image.Image, str]:
        return Image.fromarray(parse_tensor(row[PIXELS], np.uint8)), row[LABEL].decode()


def _to_score[Distance: (float, tf.Tensor)](distance: Distance) -> Distance:
    """Map a relative distance to the range from 0 to 1."""
    return distance * distance / (1 + distance * distance)
