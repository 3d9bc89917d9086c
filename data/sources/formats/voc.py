"""Parse Pascal VOC: one XML file per image, and the split lists in `ImageSets`."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from pixelrail.data.annotations import shapes
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles, get_stem
from pixelrail.data.sources.formats.pairing import ImageIndex
from pixelrail.data.sources.layouts.split_directories import read_split_lists
from pixelrail.schema.class_names import normalize_class_name

FORMAT_NAME = "Pascal VOC"
CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def parse_voc(files: DatasetFiles) -> list[AnnotatedImage]:
    if not (names := files.find_files((".xml",), _is_voc)):
        return []
    index, images = ImageIndex(files, names), []
    for name in names + files.list_corrupt_siblings(names):
        images.append(image := AnnotatedImage(FORMAT_NAME, name))
        with image.record_errors():
            if (root := files.read_xml(name)).tag != "annotation":
                raise ValueError(f"the root element is <{root.tag:.40}>, not <annotation>")
            image.reference = root.findtext("filename", "").strip()
            width, height = (
                root.findtext(f"size/{tag}", "").strip() for tag in ("width", "height")
            )
            image.size = shapes.parse_size(width, height)
            image.shapes = list(map(_parse_object, root.findall("object")))
        index.pair_image(image)
    _assign_splits(files, images)
    return images


def _is_voc(head: str) -> bool:
    return bool(re.search(r"<annotation[\s>]", head) and re.search("<(object|size)[ >]", head))


def _parse_object(element: Element) -> shapes.Shape:
    texts = [element.findtext(f"bndbox/{tag}", "").strip() for tag in CORNER_TAGS]
    if not all(texts):
        raise ValueError(f"an <object> has no <bndbox> with <{CORNER_TAGS[texts.index('')]}>")
    x1, y1, x2, y2 = map(shapes.parse_number, texts)
    # Integers number pixels from 1, inclusive. Tools that write decimals mean continuous
    # coordinates, and a box without extent is a stray click, which the audit must still see.
    if all(map(str.isdigit, texts)) and x1 < x2 and y1 < y2:
        x1, y1 = max(x1 - 1, 0), max(y1 - 1, 0)
    is_difficult = shapes.parse_flag(element.findtext("difficult"))
    box = shapes.create_box(element.findtext("name", ""), (x1, y1, x2, y2), is_difficult)
    degrees = element.findtext("attributes/attribute[name='rotation']/value")  # from CVAT
    return shapes.rotate_box(box, degrees) if degrees else box


def _assign_splits(files: DatasetFiles, images: Sequence[AnnotatedImage]) -> None:
    """Apply each tree's own lists, as `VOC2007` and `VOC2012` have."""
    texts = [name for name in files.other_files if name.lower().endswith(".txt")]
    lists = defaultdict(list)
    for name in texts:
        if (start := name.lower().find("imagesets/main/")) >= 0:
            lists[name[:start]].append(name)
    for tree, names in (lists or {"": texts}).items():
        members = [image for image in images if image.file.startswith(tree)]
        stems = [normalize_class_name(get_stem(image.file)) for image in members]
        # A list identifies one of several files with a stem by its path below `Annotations/`.
        counts = Counter(stems)
        paths = (posixpath.splitext(each.file[len(tree) :])[0].split("/", 1) for each in members)
        keys = [
            stem if counts[stem] == 1 else normalize_class_name("/".join(path[1:]))
            for stem, path in zip(stems, paths, strict=True)
        ]
        splits, counts = read_split_lists(files.root, names, set(keys)), Counter(keys)
        for image, key in zip(members, keys, strict=True):
            image.split = splits.get(key) if counts[key] == 1 else None
