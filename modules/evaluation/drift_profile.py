"""Extract drift features from images, and summarize a dataset by their moments."""

from dataclasses import dataclass

import numpy as np

from pixelrail.schema.records.drift import DriftFeature, DriftReference, FeatureSpace, Moments

DIRECTION_COUNT = 12
# A model is more confident on its training images, so only these features may use them too.
MODEL_INDEPENDENT_FEATURES: tuple[DriftFeature, ...] = ("size", "shape", "brightness")

DriftFeatures = dict[DriftFeature, np.ndarray]  # each [images, columns]


@dataclass(frozen=True)
class Observations:
    """A model's outputs and input statistics for a batch of images."""

    features: np.ndarray  # [images, features]
    probabilities: np.ndarray  # [images, classes]
    confidence: np.ndarray  # [images]
    size: np.ndarray  # [images, 2]: height and width after EXIF orientation
    brightness: np.ndarray  # [images]: the mean of the model's input pixels, from 0 to 1


class DriftFeatureExtractor:
    """Extracts the same drift features from a model's dataset and from its serving traffic."""

    def __init__(self, space: FeatureSpace) -> None:
        self._center = np.array(space.center)
        self._directions = np.array(space.directions)

    def extract_features(self, observations: Observations) -> DriftFeatures:
        offsets = observations.features - self._center
        position = offsets @ self._directions.T
        heights, widths = np.log2(observations.size.astype(np.float64)).T
        features: DriftFeatures = {
            "novelty": np.linalg.norm(offsets - position @ self._directions, axis=1),
            "position": position,
            "confidence": observations.confidence,
            "classes": observations.probabilities,
            "size": heights + widths,
            "shape": widths - heights,
            "brightness": observations.brightness,
        }
        return {
            name: values.reshape(len(offsets), -1).astype(np.float32)
            for name, values in features.items()
        }


def build_drift_reference(train: Observations, held_out: Observations) -> DriftReference:
    """Summarize a random sample, of two images or more, from each of the two splits."""
    space = _fit_feature_space(train.features.astype(np.float64))
    extractor = DriftFeatureExtractor(space)
    train_features, features = map(extractor.extract_features, (train, held_out))
    for name in MODEL_INDEPENDENT_FEATURES:
        features[name] = np.concatenate([train_features[name], features[name]])
    moments = {name: compute_moments(values) for name, values in features.items()}
    return DriftReference(space=space, moments=moments)


def compute_moments(values: np.ndarray) -> Moments:
    return Moments(
        image_count=len(values),
        means=values.mean(axis=0, dtype=np.float64).tolist(),
        variances=values.var(axis=0, ddof=1, dtype=np.float64).tolist(),
    )


def _fit_feature_space(features: np.ndarray) -> FeatureSpace:
    center = features.mean(axis=0)
    _, _, directions = np.linalg.svd(features - center, full_matrices=False)
    # Far fewer directions than images, so that no image's features can be reconstructed.
    direction_count = max(1, min(DIRECTION_COUNT, min(features.shape) // 4))
    directions = directions[:direction_count].round(6)
    return FeatureSpace(center=center.round(6).tolist(), directions=directions.tolist())
