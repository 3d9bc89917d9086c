"""Match detections to the ground truth as COCO does, for the gate, training and thresholds."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pixelrail.modules.evaluation.bootstrap import ClassRanking
from pixelrail.modules.evaluation.ranked_results import ImageRanking, RankedResult, group_by_class
from pixelrail.modules.evaluation.ranking import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    compute_coco_precision,
)
from pixelrail.modules.tasks.detection.box_records import (
    compute_areas,
    compute_intersections,
    compute_iou,
)

# The first criterion is for precision and recall, and has no MAX_DETECTIONS. The rest are COCO's.
IOU_THRESHOLDS = np.append(0.5, np.linspace(0.5, 0.95, 10))
COCO_CRITERIA = slice(1, None)
MAX_DETECTIONS = 100  # per image and class
UNMATCHED = -1


class LabeledBoxes(NamedTuple):
    corners: np.ndarray  # [n, 4]: x1, y1, x2, y2
    labels: np.ndarray  # [n] objects: the class names

    def rename_classes(self, names: Mapping[str, str]) -> Self:
        labels = [names.get(label, label) for label in self.labels]
        return self._replace(labels=np.array(labels, object))

    def select_rows(self, is_selected: np.ndarray) -> "LabeledBoxes":
        return LabeledBoxes(self.corners[is_selected], self.labels[is_selected])

    def find_classes(self, classes: Collection[str]) -> np.ndarray:
        return np.array([label in classes for label in self.labels], bool)


@dataclass(frozen=True)
class BoxResult(RankedResult):
    """The boxes themselves are kept, because merging classes changes the matches."""

    objects: LabeledBoxes
    crowds: LabeledBoxes  # regions in which detections of their class are ignored
    detections: LabeledBoxes
    scores: np.ndarray
    is_served: np.ndarray
    size: tuple[int, int] = (1, 1)  # the image's width and height, in the unit of the corners

    @classmethod
    def from_arrays(
        cls,
        image_id: str,
        truth: LabeledBoxes,
        is_crowd: np.ndarray,
        detections: LabeledBoxes,
        scores: np.ndarray,
        served_count: int = 0,
    ) -> Self:
        objects, crowds = truth.select_rows(is_crowd == 0), truth.select_rows(is_crowd != 0)
        is_served = np.arange(len(scores)) < served_count
        return cls(image_id, objects, crowds, detections, scores, is_served)

    @property
    def true_classes(self) -> Collection[str]:
        return {*self.objects.labels, *self.crowds.labels}

    def rename_classes(
        self, predicted_names: Mapping[str, str], true_names: Mapping[str, str] | None = None
    ) -> Self:
        return replace(
            self,
            objects=self.objects.rename_classes(true_names or {}),
            crowds=self.crowds.rename_classes(true_names or {}),
            detections=self.detections.rename_classes(predicted_names),
        )

    def restrict_classes(self, classes: Collection[str]) -> Self:
        is_kept = self.detections.find_classes(classes)
        is_true_kept = self.objects.find_classes(classes)
        if is_kept.all() and is_true_kept.all():
            return self  # with its cached ranking
        return replace(
            self,
            objects=self.objects.select_rows(is_true_kept),
            detections=self.detections.select_rows(is_kept),
            scores=self.scores[is_kept],
            is_served=self.is_served[is_kept],
        )

    def match_objects(self) -> np.ndarray:
        """Return the index of each detection's object, or UNMATCHED, as [n, IOU_THRESHOLDS]."""
        detections, objects = self.detections, self.objects
        overlaps = compute_iou(detections.corners, objects.corners)
        overlaps *= detections.labels[:, None] == objects.labels
        matches = np.full((len(self.scores), len(IOU_THRESHOLDS)), UNMATCHED)
        is_free = np.ones((len(IOU_THRESHOLDS), len(objects.labels)), bool)
        order = np.argsort(-self.scores, kind="stable")
        for index in order[(overlaps >= IOU_THRESHOLDS[0]).any(1)[order]]:
            available = overlaps[index] * is_free
            best = available.shape[1] - 1 - available[:, ::-1].argmax(1)  # the last of equals
            is_match = available.max(1) >= IOU_THRESHOLDS
            matches[index, is_match] = best[is_match]
            is_free[is_match, best[is_match]] = False
        return matches

    def _compute_ranking(self) -> ImageRanking:
        corners, labels = self.detections
        covered = compute_intersections(corners, self.crowds.corners)
        covered *= labels[:, None] == self.crowds.labels
        coverage = covered.max(1, initial=0) / np.maximum(compute_areas(corners), 1e-12)
        outcomes = np.where(coverage[:, None] >= IOU_THRESHOLDS, IGNORED, FALSE_POSITIVE)
        outcomes[self.match_objects() != UNMATCHED] = TRUE_POSITIVE
        order = np.argsort(-self.scores, kind="stable")
        for name, count in Counter(labels).items():
            if count > MAX_DETECTIONS:
                outcomes[order[labels[order] == name][MAX_DETECTIONS:], COCO_CRITERIA] = IGNORED
        counts = Counter(self.objects.labels)
        return ImageRanking(labels, self.scores, outcomes.astype(np.int8), self.is_served, counts)


def match_detections(
    images: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]],
) -> dict[int, ClassRanking]:
    """Return the matches of each class index. A source index is the image's index in `images`.

    Args:
        images: For each, the [m, 6] rows of `unpack_boxes`, and the detections' corners [n, 4] in
            the same unit, scores [n] and class indices [n]. A negative class index is padding.
    """

    def label_boxes(corners: np.ndarray, indices: np.ndarray) -> LabeledBoxes:
        return LabeledBoxes(corners.astype(float), indices.astype(int).astype(str).astype(object))

    results = []
    for index, (rows, corners, scores, class_indices) in enumerate(images):
        rows, is_real = rows[rows[:, 4] >= 0], class_indices >= 0
        truth = label_boxes(rows[:, :4], rows[:, 4])
        detections = label_boxes(corners[is_real], class_indices[is_real])
        results.append(
            BoxResult.from_arrays(f"{index:09}", truth, rows[:, 5], detections, scores[is_real])
        )
    return {int(name): ranking for name, ranking in group_by_class(results).items()}


def compute_map(matches: Mapping[int, ClassRanking]) -> dict[str, float]:
    """Return `map` and `map50` over the classes with ground truth."""
    values = [
        compute_coco_precision(each.scores, each.outcomes[:, COCO_CRITERIA], count)
        for each in matches.values()
        if (count := len(each.positive_sources))
    ]
    means = np.mean(values or [np.zeros(1)], 0)
    return {"map": float(means.mean()), "map50": float(means[0])}


def list_threshold_samples(matches: ClassRanking) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return scores, whether each is an object, and image indices. A missed object scores -inf."""
    is_counted, is_hit = matches.outcomes[:, 0] != IGNORED, matches.outcomes[:, 0] == TRUE_POSITIVE
    missed = Counter(matches.positive_sources) - Counter(matches.source_indices[is_hit])
    return (
        np.append(matches.scores[is_counted], np.full(missed.total(), -np.inf)),
        np.append(is_hit[is_counted], np.ones(missed.total(), bool)),
        np.append(matches.source_indices[is_counted], np.fromiter(missed.elements(), int)),
    )
