"""The shapes and tags that every annotation format is parsed into."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

IGNORE_LABEL = "__ignore__"  # LabelMe's names, which are accepted in every format
BACKGROUND_LABEL = "_background_"
UNREVIEWED_LABEL = "__unreviewed__"  # marks an image whose annotation is only a prediction
ELLIPSE_VERTEX_COUNT = 64
MAX_COORDINATE = 1e9

type Point = Sequence[float]
type Bounds = tuple[float, float, float, float]  # x1, y1, x2, y2


class Shape(NamedTuple):
    """One object. `geometry` depends on `kind`, and is JSON-serializable.

    box, polygons: a list of polygons, each [x1, y1, x2, y2, ...]. A box may be rotated.
    coco_rle: [width, height, counts], column-major. `counts` is a list or a compressed string.
    row_rle: [left, top, width, height, counts], row-major.
    brush: [width, height, Label Studio's bytes].
    png: [left, top, a base64 PNG].
    """

    label: str
    kind: Literal["box", "polygons", "coco_rle", "row_rle", "brush", "png"]
    geometry: Any
    bounds: Bounds | None  # None if the run lengths must be decoded to find them
    is_crowd: bool = False
    instance: str | None = None  # shapes with the same label and instance are parts of one object


@dataclass(frozen=True)
class RegionAnnotation:
    """The shapes from which an image's mask is rasterized. Later ones cover earlier ones."""

    shapes: Sequence[Shape]
    size: tuple[int, int] | None  # (width, height), if the file states it
    is_normalized: bool  # polygons are in fractions of the width and height
    origin: str  # the format and the file, for errors

    _PREFIX = "regions:"  # the path of a mask file is absolute or a URL

    def to_text(self) -> str:
        """Return the text of `Row.annotation`."""
        return self._PREFIX + json.dumps(list(vars(self).values()), separators=(",", ":"))

    @classmethod
    def matches_text(cls, annotation: str | bytes) -> bool:
        return isinstance(annotation, str) and annotation.startswith(cls._PREFIX)

    @classmethod
    def from_text(cls, text: str) -> Self:
        shapes, size, is_normalized, origin = json.loads(text.removeprefix(cls._PREFIX))
        return cls([Shape(*each) for each in shapes], size and tuple(size), is_normalized, origin)


def parse_number(value: Any) -> float:
    """Return a finite float, or raise `ValueError`."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_COORDINATE:
        raise ValueError(f"`{value!s:.40}` is not a number, or is too large")
    return number


def parse_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return None for a size that is absent or zero, as some tools write it."""
    size = round(parse_number(width or 0)), round(parse_number(height or 0))
    return size if min(size) > 0 else None


def is_proportional(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether one size is the other's, resized and rounded to whole pixels."""
    (width, height), (large_width, large_height) = sorted((first, second), key=max)
    difference = abs(width * large_height - height * large_width)
    return min(width, height) > 0 and difference <= max(large_width, large_height)


def parse_flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def parse_label(value: Any) -> str:
    label = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    if not label or any(char < " " or "\ud800" <= char <= "\udfff" for char in label):
        raise ValueError(f"{value!a:.40} is not a class name")
    if "\ufffd" in label:
        raise ValueError(f"the class name {label!a:.40} is not UTF-8")
    return label


def create_box(label: Any, corners: Iterable[Any], is_crowd: bool = False) -> Shape:
    """`corners` is x1, y1, x2, y2. An inverted box is kept, for the audit to report."""
    x1, y1, x2, y2 = map(parse_number, corners)
    polygon = [x1, y1, x2, y1, x2, y2, x1, y2]
    return Shape(parse_label(label), "box", [polygon], (x1, y1, x2, y2), is_crowd)


def create_polygons(label: Any, polygons: Iterable[Iterable[Any]]) -> Shape:
    """Each polygon is x1, y1, x2, y2, ..."""
    parsed = [list(map(parse_number, polygon)) for polygon in polygons]
    if not parsed or any(len(polygon) % 2 or not polygon for polygon in parsed):
        raise ValueError("a polygon is not a list of x, y pairs")
    xs, ys = ([value for polygon in parsed for value in polygon[axis::2]] for axis in (0, 1))
    return Shape(parse_label(label), "polygons", parsed, (min(xs), min(ys), max(xs), max(ys)))


def create_ellipse(label: Any, center: Point, radii: Point) -> Shape:
    angles = (math.tau * index / ELLIPSE_VERTEX_COUNT for index in range(ELLIPSE_VERTEX_COUNT))
    (x, y), (x_radius, y_radius) = center, radii
    points = ((x + x_radius * math.cos(a), y + y_radius * math.sin(a)) for a in angles)
    return create_polygons(label, [flatten_points(points)])


def flatten_points(points: Iterable[Sequence[Any]]) -> list[Any]:
    return [value for x, y in points for value in (x, y)]


def rotate_shape(shape: Shape, degrees: float, pivot: Point, aspect_ratio: float = 1) -> Shape:
    """Rotate a box or polygon clockwise. `aspect_ratio` is the length of an x unit in y units."""
    if not degrees:
        return shape
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    (polygon,) = shape.geometry
    offsets = zip(polygon[::2], polygon[1::2], strict=True)
    points = (
        (pivot[0] + (dx * cos - dy * sin) / aspect_ratio, pivot[1] + dx * sin + dy * cos)
        for dx, dy in (((x - pivot[0]) * aspect_ratio, y - pivot[1]) for x, y in offsets)
    )
    return create_polygons(shape.label, [flatten_points(points)])._replace(kind=shape.kind)


def rotate_box(box: Shape, degrees: Any) -> Shape:
    """Rotate a box about its center. A user's attribute such as `left` is not an angle."""
    try:
        angle = parse_number(degrees)
    except ValueError:
        return box
    assert box.bounds
    x1, y1, x2, y2 = box.bounds
    return rotate_shape(box, angle, ((x1 + x2) / 2, (y1 + y2) / 2))._replace(is_crowd=box.is_crowd)


def sort_by_area(shapes: Iterable[Shape]) -> list[Shape]:
    """Order the shapes of a format without layers, so that small ones cover large ones."""

    def compute_area(shape: Shape) -> float:
        x1, y1, x2, y2 = shape.bounds or (0, 0, math.inf, math.inf)
        return (x2 - x1) * (y2 - y1)

    return sorted(shapes, key=compute_area, reverse=True)
