"""Find the frame that an annotation's coordinates refer to: its size and its orientation."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.data.annotations.shapes import is_proportional
from pixelrail.data.codecs import exif
from pixelrail.schema.config.sections import MaskOrientation
from pixelrail.schema.errors import InvalidBoxesError

type Size = tuple[float, float]  # width and height

BOUNDS_TOLERANCE = 0.05  # of a side: annotators drag boxes slightly past the border
MAX_NORMALIZED_VALUE = 3  # a larger coordinate is not a fraction of a truncated object


class ImageGeometry(NamedTuple):
    width: int  # as displayed
    height: int
    orientation: int  # EXIF: 1 to 8

    def get_size(self, frame: MaskOrientation) -> Size:
        orientation = self.orientation if frame == "stored" else 1
        return exif.get_oriented_size(self.height, self.width, orientation)[::-1]


class OrientationEvidence(NamedTuple):
    """The only frame that the stated size fits, and the only one that contains the boxes."""

    by_size: MaskOrientation | None
    by_bounds: MaskOrientation | None


def collect_evidence(annotation: BoxAnnotation, image: ImageGeometry) -> OrientationEvidence:
    frames: tuple[MaskOrientation, ...] = ("displayed", "stored")
    stated = annotation.size
    by_size = [f for f in frames if stated and is_proportional(stated, image.get_size(f))]
    # Boxes on a resized copy are compared with the frames at the scale of that copy.
    scale = max(stated) / max(image[:2]) if stated and by_size else 1
    sizes = {frame: image.get_size(frame) for frame in frames}
    by_bounds = [
        frame
        for frame, (width, height) in sizes.items()
        if annotation.is_normalized or _contains(annotation.boxes, (width * scale, height * scale))
    ]
    return OrientationEvidence(*(f[0] if len(f) == 1 else None for f in (by_size, by_bounds)))


def decide_frames(
    evidence: Collection[OrientationEvidence], configured: MaskOrientation | None
) -> Iterator[MaskOrientation | None]:
    """Yield each rotated image's frame: by its own evidence, `configured`, or the others'."""
    # Some converters state the size in the file's header for boxes on the displayed image.
    is_contradicted = any(all(each) and each.by_size != each.by_bounds for each in evidence)
    has_stored = any(each.by_bounds == "stored" for each in evidence)
    trusts_sizes = not is_contradicted and (configured != "displayed" or has_stored)
    frames = [each.by_bounds or (each.by_size if trusts_sizes else None) for each in evidence]
    decided = set(filter(None, frames))
    default = configured or (decided.pop() if len(decided) == 1 else None)
    return (frame or default for frame in frames)


def find_extent(annotation: BoxAnnotation, size: Size) -> tuple[Size, str | None]:
    """Return the coordinates of the frame's bottom right corner, and a message about its size.

    Raises:
        InvalidBoxesError: The units are wrong, or the stated size has several explanations.
    """
    _check_units(annotation)
    boxes, stated = annotation.boxes, annotation.size
    extent = (1, 1) if annotation.is_normalized else size
    if not (boxes and stated and min(stated) > 0) or stated == size:
        return extent, None
    sizes = "The annotation states {}x{} pixels, and the image has {}x{}.".format(*stated, *size)
    if not annotation.is_normalized and _contains(boxes, size) and not _contains(boxes, stated):
        return extent, f"{sizes} Only the image contains the boxes, so they are used unchanged."
    if is_proportional(stated, size):
        message = f"{sizes} The aspect ratio is the same, so the boxes are scaled to the image."
        return (extent if annotation.is_normalized else stated), message
    raise InvalidBoxesError(
        f"{sizes} It may have been cropped, stretched or rotated since. Restore the annotated "
        "image, or correct the stated size and the boxes."
    )


def orient_box(box: Box, orientation: int) -> Box:
    """Convert fractions of the stored image to fractions of the displayed one."""
    x1, y1, x2, y2 = (box.y1, box.x1, box.y2, box.x2) if orientation >= 5 else box[1:5]
    mirrors_rows, mirrors_columns = exif.get_mirrored_axes(orientation)
    x1, x2 = (1 - x2, 1 - x1) if mirrors_columns else (x1, x2)
    y1, y2 = (1 - y2, 1 - y1) if mirrors_rows else (y1, y2)
    return Box(box.label, x1, y1, x2, y2, box.is_crowd)


def _check_units(annotation: BoxAnnotation) -> None:
    maxima = [max(box[1:5]) for box in annotation.boxes]
    if annotation.is_normalized and maxima and min(maxima) > MAX_NORMALIZED_VALUE:
        raise InvalidBoxesError(
            "The coordinates look like pixels or percentages, and this format has fractions from "
            "0 to 1. Convert them to fractions of the image's width and height."
        )
    if not annotation.is_normalized and maxima and 0 < max(maxima) <= 1 + BOUNDS_TOLERANCE:
        raise InvalidBoxesError(
            "The coordinates look like fractions from 0 to 1, and this format has pixels. "
            "Multiply them by the image's width and height."
        )


def _contains(boxes: Collection[Box], size: Size) -> bool:
    width, height = (side * (1 + BOUNDS_TOLERANCE) for side in size)
    return all(box.x2 <= width and box.y2 <= height for box in boxes)
