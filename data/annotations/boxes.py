"""The boxes of one image, as its annotation file states them. The audit validates them."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

BOXES = "boxes"  # the `annotation_name` of the task that reads a `BoxAnnotation`


class Box(NamedTuple):
    """Continuous coordinates from the top left corner: the first pixel is (0, 0, 1, 1)."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    is_crowd: bool = False  # COCO's `iscrowd` or VOC's `difficult`: neither a miss nor a hit


@dataclass(frozen=True)
class BoxAnnotation:
    """Without boxes, the image is a negative. An unannotated image has no `BoxAnnotation`."""

    boxes: tuple[Box, ...] = ()  # finite, but possibly empty, inverted or outside the image
    size: tuple[int, int] | None = None  # (width, height), if the file states it
    is_normalized: bool = False  # coordinates are fractions of the width and height, not pixels
    # The declared categories that no box of the dataset has. The others are the boxes' labels.
    unused_categories: tuple[str, ...] = ()

    def to_json(self) -> str:
        """Return the text of `Row.annotation`."""
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        return cls(
            tuple(Box(*box) for box in fields["boxes"]),
            fields["size"] and tuple(fields["size"]),
            fields["is_normalized"],
            tuple(fields["unused_categories"]),
        )
