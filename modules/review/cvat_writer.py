"""Write CVAT XML 1.1, which has no predictions: a marker keeps each image from being a label."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from pixelrail.data.annotations.shapes import UNREVIEWED_LABEL
from pixelrail.modules.review.mask_runs import count_runs, iterate_class_masks
from pixelrail.modules.review.task_review import AnnotationKind, Preannotation

MARKER_FRACTION = 0.1  # of the image's width and height
TAG_KINDS = ("choice", "choices")


def list_labels(kind: AnnotationKind, classes: Sequence[str]) -> list[dict[str, object]]:
    """Return the labels as the Raw tab of CVAT's label editor takes them."""
    names = [*classes[kind == "brush" :], UNREVIEWED_LABEL]
    label_type = "tag" if kind in TAG_KINDS else "any"
    return [{"name": name, "type": label_type, "attributes": []} for name in names]


def format_document(
    images: Sequence[Element], kind: AnnotationKind, classes: Sequence[str]
) -> bytes:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for label in list_labels(kind, classes):
        element = SubElement(labels, "label")
        for key in ("name", "type"):
            SubElement(element, key).text = str(label[key])
    # CVAT numbers the frames in the order of their names.
    for index, image in enumerate(sorted(images, key=lambda image: image.attrib["name"])):
        image.set("id", str(index))
        root.append(image)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True)


def create_image(
    name: str,
    size: tuple[int, int],
    annotation: Preannotation,
    kind: AnnotationKind,
    classes: Sequence[str],
) -> Element:
    """`size` is the width and height."""
    image = Element("image", name=name, width=str(size[0]), height=str(size[1]))

    def add_element(tag: str, label: str, **values: object) -> None:
        attributes = {key: str(value) for key, value in values.items()}
        SubElement(image, tag, {"label": label, "source": "auto", **attributes})

    def add_box(label: str, *corners: float) -> None:
        keys = ("xtl", "ytl", "xbr", "ybr")
        values = {key: round(value, 2) for key, value in zip(keys, corners, strict=True)}
        add_element("box", label, occluded=0, **values, z_order=0)

    for label in annotation.tags:
        add_element("tag", label)
    for box in annotation.boxes:
        add_box(box.label, *box[1:5])
    for label, mask in iterate_class_masks(annotation.mask, classes):
        (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis))[[0, -1]] for axis in (1, 0))
        height, width = (crop := mask[top : bottom + 1, left : right + 1]).shape
        geometry = {"left": left, "top": top, "width": width, "height": height}
        rle = ", ".join(map(str, count_runs(crop)))
        add_element("mask", label, occluded=0, rle=rle, **geometry, z_order=0)
    if kind in TAG_KINDS:
        add_element("tag", UNREVIEWED_LABEL)
    else:  # unlike a tag, a box survives an export as COCO, YOLO or Pascal VOC
        add_box(UNREVIEWED_LABEL, 0, 0, MARKER_FRACTION * size[0], MARKER_FRACTION * size[1])
    return image
