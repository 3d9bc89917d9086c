"""Parse LabelMe: one JSON file per image, which may embed the image."""

import base64
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pixelrail.data.annotations import shapes
from pixelrail.data.annotations.shapes import Point, Shape, flatten_points, parse_number
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles
from pixelrail.data.sources.formats.pairing import ImageIndex

FORMAT_NAME = "LabelMe"
LINE_WIDTH = 10  # pixels, as in LabelMe's own masks


def parse_labelme(files: DatasetFiles) -> list[AnnotatedImage]:
    if not (names := files.find_files((".json",), _is_labelme)):
        return []
    index, images = ImageIndex(files, names), []
    for name in names + files.list_corrupt_siblings(names):
        images.append(image := AnnotatedImage(FORMAT_NAME, name))
        embedded = None
        with image.record_errors():
            document = files.read_json(name)
            image.reference = str(document.get("imagePath") or "")
            embedded = document.get("imageData")
            _parse_document(image, document)
        index.pair_image(image)
        if embedded and not image.path:
            with image.record_errors("imageData"):
                image.content = base64.b64decode(embedded)
    return images


def _is_labelme(head: str) -> bool:
    has_shapes = re.search(r'"shapes"\s*:\s*\[', head) and re.search('"(points|imagePath)"', head)
    return bool(has_shapes or re.search(r'"imageData"\s*:', head))


def _parse_document(image: AnnotatedImage, document: Mapping[str, Any]) -> None:
    image.size = shapes.parse_size(document.get("imageWidth"), document.get("imageHeight"))
    flags = document.get("flags") or {}
    image.tags = [shapes.parse_label(name) for name, is_set in flags.items() if is_set]
    for entry in document["shapes"]:
        if shape := _parse_shape(entry):
            group_id = entry.get("group_id")
            image.shapes.append(
                shape._replace(instance=None if group_id is None else str(group_id))
            )
        else:
            image.has_unsupported_shapes = True


def _parse_shape(entry: Mapping[str, Any]) -> Shape | None:
    label, kind = entry["label"], entry.get("shape_type") or "polygon"
    if kind in ("point", "points"):
        return None
    points = [(parse_number(x), parse_number(y)) for x, y in entry["points"]]
    if len(points) < 2:
        raise ValueError(f"a {kind!s:.40} has {len(points)} points")
    outline = shapes.create_polygons(label, [flatten_points(points)])
    assert outline.bounds
    x1, y1, x2, y2 = outline.bounds
    match kind:
        case "polygon":
            return outline
        case "rectangle":
            return shapes.create_box(label, outline.bounds)
        case "oriented_rectangle" | "rotation":
            return outline._replace(kind="box")
        case "circle":
            return shapes.create_ellipse(label, points[0], [math.dist(*points[:2])] * 2)
        case "line" | "linestrip":
            return shapes.create_polygons(label, _outline_segments(points))
        case "mask":
            geometry = [int(x1), int(y1), entry["mask"]]
            return Shape(outline.label, "png", geometry, (x1, y1, x2 + 1, y2 + 1))
    raise ValueError(f"the shape_type `{kind!s:.40}` is unknown")


def _outline_segments(points: Sequence[Point]) -> Iterator[list[float]]:
    for (x1, y1), (x2, y2) in itertools.pairwise(points):
        angle = math.atan2(y2 - y1, x2 - x1)
        dx, dy = -math.sin(angle) * LINE_WIDTH / 2, math.cos(angle) * LINE_WIDTH / 2
        yield [x1 + dx, y1 + dy, x2 + dx, y2 + dy, x2 - dx, y2 - dy, x1 - dx, y1 - dy]
