"""Resolve the boxes that `evaluate` scores against, one image at a time."""

import contextlib
from collections.abc import Iterable

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.targets import TargetFormat
from pixelrail.modules.tasks.detection.box_audit import ORIENTATION_ADVICE, list_configured_classes
from pixelrail.modules.tasks.detection.box_frames import (
    ImageGeometry,
    collect_evidence,
    decide_frames,
)
from pixelrail.modules.tasks.detection.box_validation import validate_boxes
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import DataConfig, Limits, MaskOrientation
from pixelrail.schema.errors import InvalidBoxesError, InvalidImageError
from pixelrail.schema.records.dataset import Row


def infer_orientation(
    rows: Iterable[Row], targets: TargetFormat, limits: Limits
) -> MaskOrientation | None:
    """Return the frame that the audit would find for every rotated image, if there is one."""
    evidence = []
    for row in rows:
        with contextlib.suppress(InvalidImageError):  # it is reported when the row is scored
            validated = validate_row(row, targets, limits)
            annotation = BoxAnnotation.from_json(validated.target.label)
            if validated.image.orientation != 1 and annotation.boxes:
                evidence.append(collect_evidence(annotation, _get_geometry(validated.image)))
    frames = set(decide_frames(evidence, None))
    return frames.pop() if len(frames) == 1 else None


def resolve_ground_truth(text: str, image: ValidatedImage, data: DataConfig) -> list[Box]:
    """Return the usable boxes of a `BoxAnnotation`, with their labels as it spells them."""
    annotation, geometry = BoxAnnotation.from_json(text), _get_geometry(image)
    frame: MaskOrientation | None = "displayed"
    if image.orientation != 1 and annotation.boxes:
        (frame,) = decide_frames([collect_evidence(annotation, geometry)], data.box_orientation)
    if not frame:
        raise InvalidBoxesError(
            "The image has an EXIF orientation, and its boxes fit both the stored and the "
            f"displayed pixels. {ORIENTATION_ADVICE}"
        )
    classes = list_configured_classes(data)
    names = match_class_names({box.label for box in annotation.boxes}, classes, data.class_map)
    labels = {label: label for label in names if not classes or names[label] in classes}
    return validate_boxes(annotation, geometry, frame, labels).boxes


def _get_geometry(image: ValidatedImage) -> ImageGeometry:
    return ImageGeometry(image.width, image.height, image.orientation)
