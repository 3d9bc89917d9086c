"""Find missing, mislabeled, misplaced and spurious boxes, and pre-annotate with detections."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from pixelrail.data.annotations.boxes import Box
from pixelrail.modules.review.task_review import (
    LabelEdit,
    LabelIssue,
    Preannotation,
    PredictedImage,
    TaskReview,
)
from pixelrail.modules.review.tiles import list_tile_windows
from pixelrail.modules.review.uncertainty import compute_threshold_uncertainty
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.detection.box_classes import pool_box_features, propose_relabels
from pixelrail.modules.tasks.detection.box_errors import propose_edits
from pixelrail.modules.tasks.detection.box_labels import decode_label
from pixelrail.modules.tasks.detection.box_records import unpack_boxes
from pixelrail.modules.tasks.detection.detections import Detections, get_accepted
from pixelrail.modules.tasks.detection.overlay import DrawnBox, draw_boxes, format_class_name
from pixelrail.schema.feature_keys import BOXES
from pixelrail.schema.records.model_card import ModelCard

MAX_EDIT_COUNT = 9  # per image: the page has a digit key for each
MAX_DETECTION_COUNT = 3000  # per image
BATCH_BOX_COUNT = 8192  # per cross-validation, which bounds its memory; an image counts as a box
MAX_THRESHOLD = 0.3  # training on a wrong annotation lowers the correct detection's score
MIN_SIZE = 1e-4  # of a detection, as a fraction of the image
TILE_MARGIN = 0.01  # of a tile; a detection that is nearer to its border may be cut off
ANNOTATED_COLOR, ADDED_COLOR, REMOVED_COLOR = (40, 110, 255), (0, 190, 70), (240, 40, 40)


class _InspectedImage(NamedTuple):
    id: str
    boxes: Sequence[Box]
    edits: list[LabelEdit]
    box_features: Sequence[tuple[Box, np.ndarray]]


class BoxReview(TaskReview):
    annotation_kind = "rectangle"
    legend = "Blue: annotated. Green: to add. Red: to remove. A number is the key of that edit."

    def inspect_images(
        self, images: Iterable[PredictedImage], card: ModelCard
    ) -> Iterator[LabelIssue]:
        """The remainder joins the last full batch, since few boxes cannot check each other."""
        full_batch, pending, box_count = list[_InspectedImage](), list[_InspectedImage](), 0
        for image in images:
            pending.append(_inspect_image(image, card))
            if (box_count := box_count + len(pending[-1].box_features) + 1) >= BATCH_BOX_COUNT:
                yield from _create_issues(full_batch, card.classes)
                full_batch, pending, box_count = pending, [], 0
        yield from _create_issues(full_batch + pending, card.classes)

    def render_issue(
        self, image: Image.Image, record: Mapping[str, bytes], issue: LabelIssue, card: ModelCard
    ) -> Image.Image:
        scale, boxes = np.array(image.size * 2), []
        for number, edit in enumerate(issue.edits, 1):
            for part, color in ((edit.remove, REMOVED_COLOR), (edit.add, ADDED_COLOR)):
                if part and part.box:
                    name = format_class_name(part.label, card.classes.index(part.label))
                    boxes.append(DrawnBox(list(scale * part.box), f"{number}: {name}", color))
        for row in unpack_boxes(record[BOXES]):
            boxes.append(DrawnBox(list(scale * row[:4]), "", ANNOTATED_COLOR))
        return draw_boxes(image, boxes)

    def compute_uncertainty(self, outputs: Outputs, card: ModelCard) -> float:
        _, scores, indices = Detections.from_outputs(outputs)
        is_valid = indices >= 0
        thresholds = _list_thresholds(card)[indices[is_valid]]
        return compute_threshold_uncertainty(scores[is_valid], thresholds)

    def create_preannotation(self, outputs: Outputs, card: ModelCard) -> Preannotation:
        corners, _, indices = get_accepted(outputs)
        pairs = zip(indices, corners.tolist(), strict=True)
        return Preannotation(boxes=[Box(card.classes[index], *box) for index, box in pairs])


def _inspect_image(image: PredictedImage, card: ModelCard) -> _InspectedImage:
    windows = list_tile_windows(image.size, card.preprocessing)
    rows = np.concatenate(list(_locate_detections(image, windows)))
    rows = rows[(rows[:, 4] >= 0) & (rows[:, 2:4] - rows[:, :2] > MIN_SIZE).all(1)]
    detections = Detections(rows[:, :4], rows[:, 5], rows[:, 4].astype(int))
    boxes, thresholds = decode_label(image.record.label), _list_thresholds(card)
    edits = propose_edits(
        boxes,
        detections.select_best(MAX_DETECTION_COUNT),
        card.classes,
        np.minimum(thresholds, MAX_THRESHOLD),
    )
    objects = [box for box in boxes if image.feature_maps and not box.is_crowd]
    features = zip(objects, pool_box_features(objects, windows, image.feature_maps), strict=True)
    return _InspectedImage(image.record.id, boxes, edits, list(features))


def _create_issues(
    images: Sequence[_InspectedImage], classes: Sequence[str]
) -> Iterator[LabelIssue]:
    """Add the relabels that the features of all `images` suggest. A box keeps its best edit."""
    owners = [image for image in images for _ in image.box_features]
    samples = [sample for image in images for sample in image.box_features]
    for index, edit in propose_relabels(samples, classes):
        owners[index].edits.append(edit)
    for image in images:
        best_edits: dict[object, LabelEdit] = {}
        for edit in sorted(image.edits, key=lambda edit: -edit.score):
            best_edits.setdefault(edit.remove or edit, edit)
        if edits := tuple(best_edits.values())[:MAX_EDIT_COUNT]:
            counts = Counter(box.label for box in image.boxes)
            yield LabelIssue(
                id=image.id,
                score=edits[0].score,
                kind=_get_kind(edits[0]),
                label="; ".join(f"{count} {name}" for name, count in counts.most_common()),
                suggested="; ".join(edit.text for edit in edits),
                edits=edits,
            )


def _list_thresholds(card: ModelCard) -> np.ndarray:
    return np.array([card.thresholds[name] for name in card.classes])


def _locate_detections(image: PredictedImage, windows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each tile's rows of corners, class and score, in fractions of the image."""
    for window, (outputs, _) in zip(windows, image.samples, strict=True):
        rows = outputs.detections.astype(float)
        is_inner_border = np.append(window[:2] > 0, window[2:] < 1)
        is_at_border = np.hstack([rows[:, :2] < TILE_MARGIN, rows[:, 2:4] > 1 - TILE_MARGIN])
        rows = rows[~(is_at_border & is_inner_border).any(1)]
        corners = rows[:, :4] * np.tile(window[2:] - window[:2], 2) + np.tile(window[:2], 2)
        yield np.hstack([corners.clip(0, 1), rows[:, 4:6]])


def _get_kind(edit: LabelEdit) -> str:
    if not (edit.add and edit.remove):
        return "missing_box" if edit.add else "spurious_box"
    return "misplaced_box" if edit.add.label == edit.remove.label else "wrong_class"


REVIEW = BoxReview()
