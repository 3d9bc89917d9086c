"""Crop the boxes of a large image to each of its blocks."""

import numpy as np

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.data.rasters.windows import Size, Window
from pixelrail.data.targets import Cropper
from pixelrail.modules.tasks.detection.box_audit import MAX_IMPLAUSIBLE_FRACTION, ORIENTATION_ADVICE
from pixelrail.modules.tasks.detection.box_frames import (
    ImageGeometry,
    collect_evidence,
    decide_frames,
)
from pixelrail.modules.tasks.detection.box_records import compute_areas
from pixelrail.modules.tasks.detection.box_validation import validate_boxes
from pixelrail.runtime import progress
from pixelrail.schema.config.sections import DataConfig, MaskOrientation
from pixelrail.schema.errors import InvalidBoxesError
from pixelrail.schema.records.dataset import Row

MIN_VISIBLE_FRACTION = 0.5  # of a box's area; with less in a block, it is ignored like a crowd
MIN_VISIBLE_SIZE = 2  # pixels


def create_box_cropper(row: Row, size: Size, orientation: int, data: DataConfig) -> Cropper:
    """Validate the boxes against the whole image, whose oriented height and width are `size`."""
    annotation = BoxAnnotation.from_json(row.annotation or "")
    geometry = ImageGeometry(size[1], size[0], orientation)
    frame: MaskOrientation | None = "displayed"
    if orientation != 1 and annotation.boxes:
        (frame,) = decide_frames([collect_evidence(annotation, geometry)], data.box_orientation)
    if not frame:
        raise InvalidBoxesError(
            f"The boxes fit both the stored and the displayed pixels. {ORIENTATION_ADVICE}"
        )
    names = {box.label: box.label for box in annotation.boxes}
    validated = validate_boxes(annotation, geometry, frame, names)
    if validated.implausible_count > max(MAX_IMPLAUSIBLE_FRACTION * len(annotation.boxes), 1):
        raise InvalidBoxesError(
            f"{validated.implausible_count:,} of {len(annotation.boxes):,} boxes are inverted or "
            "mostly outside the image. Give their corners in pixels of this image."
        )
    for message in validated.notes.values():  # the audit receives only the corrected boxes
        progress.log_warning(f"{row.name}: {message}")
    corners = np.reshape([box[1:5] for box in validated.boxes], (-1, 4)) * (size[::-1] * 2)
    min_sizes = np.minimum(corners[:, 2:] - corners[:, :2], MIN_VISIBLE_SIZE) - 1e-6
    min_areas = MIN_VISIBLE_FRACTION * compute_areas(corners)

    def crop_boxes(window: Window) -> str:
        block_size = window.size[::-1]
        clipped = (corners - (window.left, window.top) * 2).clip(0, block_size * 2)
        is_visible = (clipped[:, 2:] - clipped[:, :2] > min_sizes.clip(0)).all(1)
        is_partial = compute_areas(clipped) < min_areas
        boxes = []
        for index in np.flatnonzero(is_visible):
            box, (x1, y1, x2, y2) = validated.boxes[index], clipped[index].round(3).tolist()
            boxes.append(Box(box.label, x1, y1, x2, y2, box.is_crowd or bool(is_partial[index])))
        return BoxAnnotation(
            tuple(boxes), block_size, False, annotation.unused_categories
        ).to_json()

    return crop_boxes
