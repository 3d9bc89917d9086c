"""Write Label Studio's tasks, with `predictions`, and the labeling config that they need."""

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from pixelrail.data.annotations.run_lengths import BRUSH_CHANNEL_COUNT
from pixelrail.modules.review.mask_runs import count_runs, iterate_class_masks
from pixelrail.modules.review.task_review import AnnotationKind, Preannotation

CONTROL_NAME, IMAGE_NAME = "label", "image"
LOCAL_FILES_URL = "/data/local-files/?d="
CONTROLS: dict[AnnotationKind, tuple[str, str, dict[str, str]]] = {
    "choice": ("Choices", "Choice", {"choice": "single"}),
    "choices": ("Choices", "Choice", {"choice": "multiple"}),
    "rectangle": ("RectangleLabels", "Label", {}),
    "brush": ("BrushLabels", "Label", {}),
}
LENGTH_BITS = (3, 4, 8, 16)


def format_config(kind: AnnotationKind, classes: Sequence[str]) -> bytes:
    control_tag, class_tag, attributes = CONTROLS[kind]
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=IMAGE_NAME, value=f"${IMAGE_NAME}", zoom="true")
    attributes = {"name": CONTROL_NAME, "toName": IMAGE_NAME, **attributes}
    control = ElementTree.SubElement(view, control_tag, attributes)
    for name in classes[kind == "brush" :]:  # a mask's first class is what stays unpainted
        ElementTree.SubElement(control, class_tag, value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8")


def create_task(
    path: str,
    size: tuple[int, int],
    annotation: Preannotation,
    kind: AnnotationKind,
    classes: Sequence[str],
) -> dict[str, Any]:
    """`path` is relative to the document root, and `size` is the width and height."""
    common = {"from_name": CONTROL_NAME, "to_name": IMAGE_NAME, "type": CONTROLS[kind][0].lower()}
    common_size = {"original_width": size[0], "original_height": size[1]}
    results = [
        {"id": f"region{index}", **common, **common_size, "value": value}
        for index, value in enumerate(_list_values(annotation, size, classes))
    ]
    prediction = {"model_version": "pixelrail", "result": results}
    return {"data": {IMAGE_NAME: LOCAL_FILES_URL + path}, "predictions": [prediction]}


def _list_values(
    annotation: Preannotation, size: tuple[int, int], classes: Sequence[str]
) -> Iterator[dict[str, Any]]:
    if annotation.tags:
        yield {"choices": list(annotation.tags)}
    for box in annotation.boxes:
        x1, y1, x2, y2 = (
            100 * value / side for value, side in zip(box[1:5], size * 2, strict=True)
        )
        geometry = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
        yield geometry | {"rectanglelabels": [box.label]}
    for name, mask in iterate_class_masks(annotation.mask, classes):
        yield {"format": "rle", "rle": _encode_brush(count_runs(mask)), "brushlabels": [name]}


def _encode_brush(counts: Sequence[int]) -> list[int]:
    """Return the bit stream of RGBA samples, from alternating unpainted and painted counts."""
    header = f"{sum(counts) * BRUSH_CHANNEL_COUNT:032b}{8 - 1:05b}"
    fields, max_length = (
        [header, *(f"{bits - 1:04b}" for bits in LENGTH_BITS)],
        1 << LENGTH_BITS[-1],
    )
    for index, count in enumerate(counts):
        for remaining in range(count * BRUSH_CHANNEL_COUNT, 0, -max_length):
            stored = min(remaining, max_length) - 1
            size_index = next(i for i, bits in enumerate(LENGTH_BITS) if stored < 1 << bits)
            length = f"{size_index:02b}{stored:0{LENGTH_BITS[size_index]}b}"
            fields.append(f"1{length}{index % 2 * 255:08b}")
    bits = "".join(fields)
    return list((int(bits, 2) << -len(bits) % 8).to_bytes((len(bits) + 7) // 8))
