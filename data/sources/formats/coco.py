"""Parse COCO JSON: boxes, polygons, compressed and uncompressed RLE, and crowds."""

import re
from collections.abc import Mapping
from typing import Any

from pixelrail.data.annotations import shapes
from pixelrail.data.annotations.shapes import Shape, parse_number
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles, convert_errors
from pixelrail.data.sources.formats.pairing import ReferenceResolver
from pixelrail.data.sources.listing import escape_name
from pixelrail.schema.errors import UnlabeledImageError

FORMAT_NAME = "COCO"
# Beside `instances_*.json`, the official download describes the same images for other tasks.
OTHER_TASK_FILE = re.compile(r"(^|/)(captions|person_keypoints|stuff|panoptic)_[^/]*$")


def parse_coco(files: DatasetFiles) -> list[AnnotatedImage]:
    names, resolver = files.find_files((".json",), _is_coco), ReferenceResolver(files)
    parsed: list[AnnotatedImage] = []
    for name in [name for name in names if not OTHER_TASK_FILE.search(name)] or names:
        with convert_errors(f"{FORMAT_NAME} file {escape_name(name)}"):
            document = files.read_json(name)
            entries = document.get("annotations") or []
            if "images" not in document or any("caption" in each for each in entries[:1]):
                continue
            images = _parse_document(name, document)
            has_scores = any(each.get("score", 1) not in (1, 0, None) for each in entries)
        resolver.resolve_images(name, images)
        for image in images:
            image.is_predicted = has_scores
        parsed += images
    return parsed


def _is_coco(head: str) -> bool:
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[', head)
    has_fields = re.search(r'"(file_name|image_id|category_id|supercategory|synset)"', head)
    return bool(has_lists and has_fields) and head.lstrip().startswith("{")


def _parse_document(name: str, document: Mapping[str, Any]) -> list[AnnotatedImage]:
    entries = document.get("annotations") or []
    categories = document["categories"] if entries else []
    labels: dict[str, str] = {}
    for category in categories:
        category_id, label = _format_id(category["id"]), shapes.parse_label(category["name"])
        if labels.setdefault(category_id, label) != label:
            raise ValueError(f"two categories have the id {category_id:.40}")
    # Roboflow lists the parent of its classes as a category too.
    parents = [each.get("supercategory") for each in categories]
    parents = [p for p, each in zip(parents, categories, strict=True) if p != each["name"]]
    declared = tuple(label for label in labels.values() if label not in parents)
    images: dict[str, AnnotatedImage] = {}
    for entry in document["images"]:
        if (image_id := _format_id(entry["id"])) in images:
            raise ValueError(f"two images have the id {image_id:.40}")
        reference = str(entry.get("file_name") or entry.get("coco_url") or entry["file_name"])
        image = images[image_id] = AnnotatedImage(FORMAT_NAME, name, reference, categories=declared)
        with image.record_errors(f"image {image_id:.40}"):
            image.size = shapes.parse_size(entry.get("width"), entry.get("height"))
        if not entries:
            image.error = UnlabeledImageError(f"{image.origin} has no annotations. Excluded.")
    for entry in entries:
        if (image_id := _format_id(entry["image_id"])) not in images:
            raise ValueError(f"an annotation has the image_id {image_id:.40}, which no image has")
        image = images[image_id]
        with image.record_errors(f"annotation {entry.get('id', '')!s:.40}".strip()):
            if (category_id := _format_id(entry["category_id"])) not in labels:
                raise ValueError(f"category_id {category_id:.40} is not in `categories`")
            if "bbox" in entry or "segmentation" in entry:
                image.shapes.append(_parse_shape(labels[category_id], entry))
            elif "keypoints" in entry:
                image.has_unsupported_shapes = True
            else:
                image.tags.append(labels[category_id])
    for image in images.values():
        image.shapes = shapes.sort_by_area(image.shapes)
    return list(images.values())


def _format_id(value: Any) -> str:
    """`7`, `"7"` and the `7.0` that a data frame writes are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_shape(label: str, entry: Mapping[str, Any]) -> Shape:
    bounds, segmentation = None, entry.get("segmentation")
    if bbox := entry.get("bbox"):
        if len(bbox) != 4:
            raise ValueError(f"`bbox` has {len(bbox)} values instead of x, y, width and height")
        x, y, width, height = map(parse_number, bbox)
        bounds = x, y, x + width, y + height
    if isinstance(segmentation, dict) and segmentation:
        height, width = (round(parse_number(value)) for value in segmentation["size"])
        shape = Shape(label, "coco_rle", [width, height, segmentation["counts"]], None)
    elif segmentation and any(segmentation):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        shape = shapes.create_polygons(label, filter(None, polygons))
    elif bounds:
        attributes = entry.get("attributes")  # CVAT's have the angle of a rotated box
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else 0
        shape = shapes.rotate_box(shapes.create_box(label, bounds), degrees)
        bounds = shape.bounds
    else:
        raise ValueError("`bbox` and `segmentation` are both empty")
    is_crowd = shapes.parse_flag(entry.get("iscrowd"))
    # Some tools write a `bbox` of zeros beside a segmentation.
    return shape._replace(bounds=bounds if any(bounds or ()) else shape.bounds, is_crowd=is_crowd)
