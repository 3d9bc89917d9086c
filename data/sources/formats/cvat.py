"""Parse CVAT XML 1.1: boxes, polygons, ellipses, run-length masks and tags."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from pixelrail.data.annotations import shapes
from pixelrail.data.annotations.shapes import Shape, parse_number
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles, convert_errors
from pixelrail.data.sources.formats.pairing import ReferenceResolver
from pixelrail.data.sources.layouts.split_directories import parse_split_names
from pixelrail.data.sources.listing import escape_name

FORMAT_NAME = "CVAT"


def parse_cvat(files: DatasetFiles) -> list[AnnotatedImage]:
    images, resolver = [], ReferenceResolver(files)
    for name in files.find_files((".xml",), _is_cvat):
        with convert_errors(f"{FORMAT_NAME} file {escape_name(name)}"):
            parsed = list(_parse_document(name, files.read_xml(name)))
        resolver.resolve_images(name, parsed)
        images += parsed
    return images


def _is_cvat(head: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", head) and re.search("<(meta>|image |track )", head))


def _parse_document(name: str, root: Element) -> Iterator[AnnotatedImage]:
    tags = {element.get("label") for element in root.iter("tag")}
    labels = (each for each in root.iterfind("meta//label") if each.findtext("type") != "tag")
    names = (label.findtext("name") for label in labels)
    declared = tuple(shapes.parse_label(each) for each in names if each not in tags)
    for element in root.findall("image") or _convert_tracks(root):
        image = AnnotatedImage(FORMAT_NAME, name, element.attrib["name"], categories=declared)
        subset = element.get("subset", "")
        if split := parse_split_names([subset]).get(subset):
            # A project's export has a directory per subset, and their file names may repeat.
            image.split, image.reference = split[0], f"{subset}/{image.reference}"
        with image.record_errors(f"image {image.reference:.100}"):
            image.size = shapes.parse_size(element.get("width"), element.get("height"))
            _parse_children(image, element)
        yield image


def _convert_tracks(root: Element) -> Iterable[Element]:
    """Return an <image> for each frame of "CVAT for video" in which a track is visible."""
    frames: dict[int, Element] = defaultdict(lambda: Element("image"))
    for track in root.iterfind("track"):
        for child in track:
            if not shapes.parse_flag(child.get("outside")):
                number = round(parse_number(child.attrib["frame"]))
                child.set("label", track.attrib["label"])
                frames[number].set("name", f"frame_{number:06d}")
                frames[number].append(child)
    return frames.values()


def _parse_children(image: AnnotatedImage, element: Element) -> None:
    for child in sorted(element, key=lambda child: parse_number(child.get("z_order", 0))):
        if child.tag == "tag":
            image.tags.append(shapes.parse_label(child.attrib["label"]))
        elif shape := _parse_shape(child):
            instance = child.get("group_id") if child.get("group_id") != "0" else None
            image.shapes.append(shape._replace(instance=instance))
        else:
            image.has_unsupported_shapes = True


def _parse_shape(element: Element) -> Shape | None:
    def read_numbers(*keys: str) -> list[float]:
        return [parse_number(element.attrib[key]) for key in keys]

    label, degrees = element.get("label", ""), parse_number(element.get("rotation", 0))
    match element.tag:
        case "box":
            corners = read_numbers("xtl", "ytl", "xbr", "ybr")
            return shapes.rotate_box(shapes.create_box(label, corners), degrees)
        case "ellipse":
            center = read_numbers("cx", "cy")
            ellipse = shapes.create_ellipse(label, center, read_numbers("rx", "ry"))
            return shapes.rotate_shape(ellipse, degrees, center)
        case "polygon":
            return shapes.create_polygons(label, [re.split("[,;]", element.attrib["points"])])
        case "mask":
            left, top, width, height = map(round, read_numbers("left", "top", "width", "height"))
            counts = [round(parse_number(text)) for text in element.attrib["rle"].split(",")]
            geometry = [left, top, width, height, counts]
            bounds = left, top, left + width, top + height
            return Shape(shapes.parse_label(label), "row_rle", geometry, bounds)
    return None
