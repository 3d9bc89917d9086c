"""A detector's outputs as arrays, and the distance between two runtimes' detections."""

from typing import NamedTuple, Self

import numpy as np

from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.detection.box_records import (
    compute_areas,
    compute_intersections,
    compute_iou,
)
from pixelrail.schema.errors import TruncatedPredictionError
from pixelrail.schema.records.model_card import ModelCard

MAX_COMPARED = 100  # detections per image, by descending score
MAX_LOCATED = 20  # of those, the ones whose positions are compared
MIN_OVERLAP = 0.3  # of the smaller box; a box that suppresses another overlaps it by more
MAX_REPLACED = 2  # detections per image that a near-tie between proposals may change
SAME_BOX_IOU = 0.995
CONFIDENT_SCORE = 0.25  # if no score reaches it, the positions are largely noise


class Detections(NamedTuple):
    boxes: np.ndarray  # [n, 4]: x1, y1, x2 and y2, in pixels of the oriented image
    scores: np.ndarray
    class_indices: np.ndarray

    @classmethod
    def from_outputs(cls, outputs: Outputs) -> Self:
        """Return every row, including the padding."""
        return cls(
            np.asarray(outputs["boxes"], np.float64).reshape(-1, 4),
            np.asarray(outputs["scores"], np.float64),
            np.asarray(outputs["class_indices"], np.int64),
        )

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(array[rows] for array in self))

    def select_best(self, count: int) -> Self:
        """Return the `count` rows with the highest scores, the padding last."""
        return self.select(np.lexsort((-self.scores, self.class_indices < 0))[:count])


def get_accepted(outputs: Outputs) -> Detections:
    """Return the detections that pass their class's threshold, by descending score."""
    return Detections.from_outputs(outputs).select(slice(int(outputs["count"])))


def is_truncated(outputs: Outputs) -> bool:
    """Return whether every row passes its threshold, so that further rows might too."""
    return 0 < int(outputs["count"]) == len(outputs["scores"])


def check_complete(outputs: Outputs, card: ModelCard, subject: str = "The image") -> None:
    """Raise `TruncatedPredictionError` if the merged detections of the tiles were cut off."""
    if card.preprocessing.tile and is_truncated(outputs):
        raise TruncatedPredictionError(
            f"{subject} has {len(outputs['scores']):,} or more detections, which is the limit of "
            "one call to the model. Split it into smaller images. `pixelrail predict` and "
            "`Model.predict_raster` have no such limit for an image file."
        )


def compute_detection_distance(first: Detections, second: Detections) -> float:
    """Return 0 to 1. Row order, thresholds and near-ties in NMS do not affect the result."""
    if not all(np.isfinite(array).all() for array in (*first, *second)):
        return 1.0
    first, second = first.select_best(MAX_COMPARED), second.select_best(MAX_COMPARED)
    return min(max(_measure_mismatch(first, second), _measure_mismatch(second, first)), 1.0)


def _measure_mismatch(source: Detections, other: Detections) -> float:
    """Return the larger of the score that `other` lacks, and the typical offset of its boxes."""
    source = source.select(source.class_indices >= 0)
    if not (len(source.scores) and len(other.scores)):
        return float(source.scores.max(initial=0))
    # A full list may have cut off any detection that scores as low as its last.
    cutoff = other.scores[-1] if other.class_indices[-1] >= 0 else 0
    is_same_class = source.class_indices[:, None] == other.class_indices
    smaller_areas = np.minimum(compute_areas(source.boxes)[:, None], compute_areas(other.boxes))
    intersections = compute_intersections(source.boxes, other.boxes)
    # Whichever way NMS decides, an overlapping box with at least the same score remains.
    is_covered = is_same_class & (intersections >= MIN_OVERLAP * smaller_areas)
    covering_scores = np.where(is_covered, other.scores, cutoff).max(1)
    missing_scores = source.scores - covering_scores
    # If another proposal wins a near-tie, the refiner gives the object another box and score.
    best_ious = (compute_iou(source.boxes, other.boxes) * is_same_class).max(1)
    is_replaced = (best_ious < SAME_BOX_IOU) & (missing_scores < covering_scores)
    replaced = np.flatnonzero(is_replaced & is_covered.any(1))
    missing_scores[replaced[np.argsort(-missing_scores[replaced])[:MAX_REPLACED]]] = 0
    missing_score = missing_scores.max()

    # A near-tie replaces a few boxes, whereas wrong geometry moves all of them.
    rows = np.flatnonzero(compute_areas(source.boxes) > 0)[:MAX_LOCATED]
    if not len(rows):
        return float(max(missing_score, 0))
    offsets = 1 - best_ious[rows]
    offset = min(
        np.quantile(offsets, 0.5, weights=weights, method="inverted_cdf")
        for weights in (None, np.maximum(source.scores[rows], 1e-9))
    )
    return float(max(missing_score, offset * min(source.scores[0] / CONFIDENT_SCORE, 1), 0))
