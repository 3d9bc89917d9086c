"""Constructed inputs of a task's review."""

import numpy as np

from pixelrail.schema.records.dataset import ImageRecord, SplitCounts
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def make_record(index, label, split="train", name=None):
    return ImageRecord(id=f"{index:064x}", name=name or f"{index}.jpg", label=label, split=split)


def make_card(task, classes, **fields):
    defaults = {
        "model_id": "model",
        "artifact": "artifacts/Trainer/model/2",
        "preprocessing": PreprocessingSpec(),
        "counts": SplitCounts(),
        "thresholds": dict.fromkeys(classes, 0.3),
    }
    return ModelCard.model_construct(task=task, classes=tuple(classes), **defaults | fields)


def draw_features(targets, noise=2.0, channel_count=200):
    """Return the sum of a random center per class in [images, classes] `targets`, plus noise."""
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(targets.shape[1], channel_count))
    return targets @ centers + generator.normal(0, noise, (len(targets), channel_count))
