"""Parse Label Studio's JSON and JSON-MIN exports. Coordinates are percentages."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pixelrail.data.annotations import shapes
from pixelrail.data.annotations.shapes import Shape, parse_number
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles, convert_errors
from pixelrail.data.sources.formats.pairing import ReferenceResolver
from pixelrail.data.sources.listing import escape_name
from pixelrail.data.sources.manifest_paths import has_image_suffix
from pixelrail.schema.errors import UnlabeledImageError

FORMAT_NAME = "Label Studio"
SHAPE_TYPES = ("rectangle", "polygon", "ellipse", "brush")
LABEL_KEYS = (*(f"{name}labels" for name in SHAPE_TYPES), "labels")
MINIMAL_CHOICE_KEYS = ("choice", "choices", "label", "labels", "class", "category")

type _Object = Mapping[str, Any]


def parse_label_studio(files: DatasetFiles) -> list[AnnotatedImage]:
    images, resolver = [], ReferenceResolver(files)
    for name in files.find_files((".json",), _is_label_studio):
        with convert_errors(f"{FORMAT_NAME} file {escape_name(name)}"):
            tasks = files.read_json(name)
            tasks = tasks if isinstance(tasks, list) else [tasks]
            parsed = [_parse_task(name, task) for task in tasks]
        resolver.resolve_images(name, parsed)
        images += parsed
    return images


def _is_label_studio(head: str) -> bool:
    has_tasks = re.search(r'"(annotations|completions|predictions)"\s*:\s*\[', head)
    is_minimal = re.search(r'"annotation_id"\s*:', head) and re.search(
        '"(annotator|lead_time)"', head
    )
    return bool(
        (
            has_tasks
            and re.search('"(from_name|was_cancelled|completed_by|original_width|inner_id)"', head)
        )
        or is_minimal
    )


def _parse_task(name: str, task: _Object) -> AnnotatedImage:
    image = AnnotatedImage(FORMAT_NAME, name, is_normalized=True)
    with image.record_errors(f"task {task.get('id', '')!s:.40}".strip()):
        is_minimal = not isinstance(task.get("data"), dict)
        image.reference = _find_reference(task if is_minimal else task["data"], task)
        results = list(_expand_minimal_task(task)) if is_minimal else _select_results(task)
        if results is None or (is_minimal and not task.get("annotation_id")):
            raise UnlabeledImageError(
                f"{image.origin} has no submitted annotation for the image: predictions, drafts "
                "and skipped tasks do not count. Excluded."
            )
        _parse_results(image, results)
    return image


def _find_reference(data: _Object, task: _Object) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    keys = [key for key, text in texts.items() if has_image_suffix(re.sub(r"\?(?!d=).*", "", text))]
    if len(keys) == 1 or "image" in keys:
        return texts["image" if "image" in keys else keys[0]]
    if not keys and (reference := task.get("file_upload") or texts.get("image")):
        return str(reference)
    raise ValueError(
        f"`data` names {len(keys)} images. Name the field of the annotated one `image`"
    )


def _select_results(task: _Object) -> Sequence[_Object] | None:
    """Of several annotations, return the ground truth, or else the last that was updated."""
    submitted = [
        each
        for each in task.get("annotations") or task.get("completions") or ()
        if not (each.get("was_cancelled") or each.get("skipped"))
        and each.get("last_action") != "rejected"
    ]
    submitted.sort(key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at"))))
    return submitted[-1]["result"] if submitted else None


def _expand_minimal_task(task: _Object) -> Iterator[_Object]:
    for key, field in task.items():
        for value in field if isinstance(field, list) else [field]:
            if isinstance(value, dict):
                kinds = (each for each in value if each.endswith("labels") or each == "choices")
                yield value | {"type": next(kinds, ""), "value": value}
            elif value and key.lower() in MINIMAL_CHOICE_KEYS:
                yield {"type": "choices", "value": {"choices": [value]}}


def _parse_results(image: AnnotatedImage, results: Sequence[_Object]) -> None:
    # With <Rectangle> beside <Labels>, a region's label is in another result with its id.
    labels = {
        result.get("id", index): names[0]
        for index, result in enumerate(results)
        for key in LABEL_KEYS
        if (names := result.get("value", {}).get(key))
    }
    for index, result in enumerate(results):
        kind, value = result["type"].removesuffix("labels"), result.get("value", {})
        if kind in SHAPE_TYPES:
            size = shapes.parse_size(result.get("original_width"), result.get("original_height"))
            image.size = size or image.size
            names = value.get(result["type"]) or [labels.get(result.get("id", index))]
            if names[0] is None:
                raise ValueError(f"a {kind} has no label")
            image.shapes += [_parse_shape(kind, name, value, size) for name in names]
        elif kind in ("choices", "taxonomy") and value.keys().isdisjoint(("x", "points", "rle")):
            paths = (each if isinstance(each, list) else [each] for each in value[kind])
            image.tags += [shapes.parse_label(path[-1]) for path in paths]
        elif kind in ("keypoint", "vector", "bitmask", "magicwand"):
            image.has_unsupported_shapes = True


def _parse_shape(kind: str, label: str, value: _Object, size: tuple[int, int] | None) -> Shape:
    def read_fractions(*keys: str) -> list[float]:
        return [parse_number(value[key]) / 100 for key in keys]

    degrees = parse_number(value.get("rotation") or 0)
    if not size and (degrees or kind == "brush"):
        raise KeyError("original_width")
    width, height = size or (1, 1)
    if kind == "brush":
        return Shape(shapes.parse_label(label), "brush", [width, height, list(value["rle"])], None)
    if kind == "polygon":
        percentages = shapes.flatten_points(value["points"])
        return shapes.create_polygons(label, [[parse_number(each) / 100 for each in percentages]])
    x, y = pivot = read_fractions("x", "y")  # a rectangle's top left corner, or an ellipse's center
    if kind == "ellipse":
        shape = shapes.create_ellipse(label, pivot, read_fractions("radiusX", "radiusY"))
    else:
        box_width, box_height = read_fractions("width", "height")
        shape = shapes.create_box(label, (x, y, x + box_width, y + box_height))
    return shapes.rotate_shape(shape, degrees, pivot, width / height)
