"""Constructed outputs of a detector."""

import numpy as np

from pixelrail.schema.records.dataset import SplitCounts
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.predictions import Prediction

ROW_COUNT = 40


def make_card(classes):
    return ModelCard.model_construct(
        model_id="detector",
        task="detect",
        classes=tuple(classes),
        preprocessing=PreprocessingSpec(),
        counts=SplitCounts(),
    )


def make_outputs(detections, count=None, class_count=2):
    """`detections` are (corners, score, class index). The first `count` pass their thresholds."""
    boxes, scores = np.zeros((ROW_COUNT, 4), np.float32), np.zeros(ROW_COUNT, np.float32)
    class_indices = np.full(ROW_COUNT, -1, np.int32)
    for row, detection in enumerate(detections):
        boxes[row], scores[row], class_indices[row] = detection
    best = [scores[class_indices == index].max(initial=0) for index in range(class_count)]
    return {
        "boxes": boxes,
        "scores": scores,
        "class_indices": class_indices,
        "count": np.int32(len(detections) if count is None else count),
        "probabilities": np.array(best, np.float32),
        "confidence": scores.max(),
        "features": np.zeros(4, np.float32),
        "pixels": np.zeros((8, 8, 3), np.uint8),
    }


def make_prediction(detections, classes=("cat", "dog"), count=None, size=(48, 64)):
    outputs = make_outputs(detections, count, len(classes))
    return Prediction.from_outputs(outputs, 1, make_card(classes), size)
