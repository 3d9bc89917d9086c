"""Detect coordinates that follow another convention than their format's."""

from collections.abc import Callable, Iterator, Sequence

from pixelrail.data.annotations.boxes import Box
from pixelrail.schema.errors import DataRejectedError

TOLERANCE = 0.01  # of the image's side
MAX_CLIPPED_FRACTION = 0.1  # of the boxes
MIN_CLIPPED_IMAGES = 10

type Corners = tuple[float, float, float, float]

# Each maps the x, y, width and height that were read to the corners that were meant.
CONVENTIONS: dict[str, Callable[[float, float, float, float], Corners]] = {
    "the width and height are the bottom right corner": lambda x, y, w, h: (x, y, w, h),
    "the top left corner is the center": (
        lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    ),
    "the center is the top left corner": (
        lambda x, y, w, h: (x + w / 2, y + h / 2, x + 1.5 * w, y + 1.5 * h)
    ),
}


def reject_other_convention(images: Sequence[tuple[str, Sequence[Box]]]) -> None:
    """Stop if many boxes cross their image's border, and none does in another convention.

    Args:
        images: Each image's name, and its unclipped boxes as fractions of its size.
    """

    def read_boxes() -> Iterator[tuple[str, Box]]:
        return ((name, box) for name, boxes in images for box in boxes if _has_area(box))

    names = [name for name, box in read_boxes() if not _is_inside(box[1:5])]
    box_count = sum(1 for _ in read_boxes())
    if len(set(names)) < MIN_CLIPPED_IMAGES or len(names) <= MAX_CLIPPED_FRACTION * box_count:
        return
    for description, convert in CONVENTIONS.items():
        if all(_is_inside(convert(b.x1, b.y1, b.x2 - b.x1, b.y2 - b.y1)) for _, b in read_boxes()):
            raise DataRejectedError(
                f"{len(names):,} of {box_count:,} boxes extend past their image, as in "
                f"{min(names)}, and none does if {description}. Convert the coordinates to the "
                "format's convention, or rename the columns of a CSV file. If the boxes are "
                "correct, clip them to the images."
            )


def _has_area(box: Box) -> bool:
    return box.x1 < box.x2 and box.y1 < box.y2


def _is_inside(corners: Corners) -> bool:
    x1, y1, x2, y2 = corners
    return -TOLERANCE <= x1 <= x2 <= 1 + TOLERANCE and -TOLERANCE <= y1 <= y2 <= 1 + TOLERANCE
