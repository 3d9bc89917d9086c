"""Validate one image's boxes, and convert them to fractions of the oriented image."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.modules.tasks.detection.box_frames import ImageGeometry, find_extent, orient_box
from pixelrail.schema.config.sections import MaskOrientation
from pixelrail.schema.errors import InvalidBoxesError

MIN_VISIBLE_FRACTION = 0.5  # of a box's area; many boxes with less indicate a wrong convention
MESSAGES = {
    "empty_box": "A box has no area, or its corners are swapped. It is dropped: correct it.",
    "outside_box": "A box is outside the image. It is dropped: correct it.",
    "clipped_box": "A box extends past the image's border. It is clipped.",
    "duplicate_box": "A box occurs more than once. One copy is kept: delete the others.",
    "conflicting_boxes": "The same box has several classes. All are kept: delete any wrong one.",
    "stored_orientation": "The boxes fit the stored pixels, so the EXIF orientation is applied to "
    "them. If they were drawn on the displayed image, set `data.box_orientation: displayed`.",
}


@dataclass
class ValidatedBoxes:
    boxes: list[Box] = field(default_factory=list)
    unclipped_boxes: list[Box] = field(default_factory=list)  # in the annotation's frame
    notes: dict[str, str] = field(default_factory=dict)  # each finding's message, by kind
    implausible_count: int = 0  # of the boxes that are inverted or mostly outside the image

    def add_note(self, kind: str) -> None:
        self.notes[kind] = MESSAGES[kind]


def validate_boxes(
    annotation: BoxAnnotation,
    image: ImageGeometry,
    frame: MaskOrientation,
    class_names: Mapping[str, str],
) -> ValidatedBoxes:
    """Return the usable boxes whose labels are in `class_names`, or raise `InvalidBoxesError`."""
    result, (width, height) = ValidatedBoxes(), image.get_size(frame)
    (x_extent, y_extent), size_message = find_extent(annotation, (width, height))
    if size_message:
        result.notes["size_mismatch"] = size_message
    labels_by_position: dict[tuple[int, ...], set[tuple[str, bool]]] = {}
    listed = [box for box in annotation.boxes if box.label in class_names]
    for label, x1, y1, x2, y2, is_crowd in listed:
        corners = x1 / x_extent, y1 / y_extent, x2 / x_extent, y2 / y_extent
        result.unclipped_boxes.append(Box(class_names[label], *corners, is_crowd))
        box = _clip_box(result.unclipped_boxes[-1], width, height, result)
        if box is None:
            continue
        pixels = box.x1 * width, box.y1 * height, box.x2 * width, box.y2 * height
        labels = labels_by_position.setdefault(tuple(map(round, pixels)), set())
        if labels:
            result.add_note(
                "duplicate_box" if (box.label, is_crowd) in labels else "conflicting_boxes"
            )
        if (box.label, is_crowd) not in labels:
            labels.add((box.label, is_crowd))
            result.boxes.append(orient_box(box, image.orientation if frame == "stored" else 1))
    if listed and not result.boxes:  # the image is not a negative
        raise InvalidBoxesError(
            "Each box has no area or is outside the image. Correct the coordinates."
        )
    if frame == "stored":
        result.add_note("stored_orientation")
    return result


def _clip_box(box: Box, width: float, height: float, result: ValidatedBoxes) -> Box | None:
    """Return the part of `box` that is in the image, and record any problem in `result`."""
    box_width, box_height = box.x2 - box.x1, box.y2 - box.y1
    # A click without a drag gives a single pixel in formats whose corners are inclusive.
    if min(box_width, box_height) <= 0 or max(box_width * width, box_height * height) < 1.001:
        result.implausible_count += min(box_width, box_height) < 0
        result.add_note("empty_box")
        return None
    x1, y1, x2, y2 = (min(max(0.0, value), 1.0) for value in box[1:5])
    visible_area = (x2 - x1) * (y2 - y1)
    result.implausible_count += visible_area < MIN_VISIBLE_FRACTION * box_width * box_height
    if not visible_area:
        result.add_note("outside_box")
        return None
    # Rounding and inclusive corners put many boxes up to a pixel past the border.
    if max(max(-box.x1, box.x2 - 1) * width, max(-box.y1, box.y2 - 1) * height) > 1.001:
        result.add_note("clipped_box")
    return Box(box.label, x1, y1, x2, y2, box.is_crowd)
