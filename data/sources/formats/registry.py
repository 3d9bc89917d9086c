"""Parse a dataset's annotation files, whichever format they have."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from pixelrail.data.annotations.shapes import UNREVIEWED_LABEL
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles, FormatParser
from pixelrail.data.sources.formats.box_table import parse_box_table
from pixelrail.data.sources.formats.coco import parse_coco
from pixelrail.data.sources.formats.cvat import parse_cvat
from pixelrail.data.sources.formats.label_studio import parse_label_studio
from pixelrail.data.sources.formats.labelme import parse_labelme
from pixelrail.data.sources.formats.voc import parse_voc
from pixelrail.data.sources.formats.yolo import parse_yolo
from pixelrail.data.sources.layouts.split_directories import parse_split_names
from pixelrail.data.sources.listing import escape_name
from pixelrail.schema.errors import DataRejectedError, UnlabeledImageError

FORMAT_NAMES = "COCO, YOLO, Pascal VOC, LabelMe, CVAT or Label Studio"
# In order of precedence: a tool's own format comes before those that it is converted to.
PARSERS: tuple[FormatParser, ...] = (
    parse_labelme,
    parse_cvat,
    parse_label_studio,
    parse_coco,
    parse_voc,
    parse_yolo,
    parse_box_table,
)


def parse_annotations(files: DatasetFiles) -> list[AnnotatedImage]:
    """Return one entry per image, from the format that annotates the most images."""
    candidates = [_exclude_unreviewed(parse(files)) for parse in PARSERS]
    images = max(_remove_predictions(candidates), key=_count_usable_images)
    _assign_directory_splits(files, images)
    return _merge_repeated_images(images)


def _exclude_unreviewed(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    for image in images:
        if UNREVIEWED_LABEL in image.categories:
            image.categories = tuple(name for name in image.categories if name != UNREVIEWED_LABEL)
        if UNREVIEWED_LABEL in (*image.tags, *(shape.label for shape in image.shapes)):
            image.shapes, image.tags = [], []
            image.error = UnlabeledImageError(
                f"{image.origin} marks the image `{UNREVIEWED_LABEL}`, so its annotation is a "
                "prediction. Excluded: check the annotation, and delete that marker."
            )
    return images


def _remove_predictions(candidates: list[list[AnnotatedImage]]) -> list[list[AnnotatedImage]]:
    """Remove each file with scores that describes an image with ground truth, in any format."""
    images = [image for each in candidates for image in each if image.path and not image.error]
    annotated = {image.path for image in images if not image.is_predicted}
    files = {image.file for image in images if image.is_predicted and image.path in annotated}
    return [[image for image in each if image.file not in files] for each in candidates]


def _count_usable_images(images: Sequence[AnnotatedImage]) -> tuple[int, bool]:
    usable = (image for image in images if (image.path or image.content) and not image.error)
    return len({image.path or image.file for image in usable}), bool(images)


def _assign_directory_splits(files: DatasetFiles, images: Sequence[AnnotatedImage]) -> None:
    """Default each split to that of the annotation's directory, or else the image's."""
    prefix = f"{files.root}/"
    names = [
        (image.file, path.removeprefix(prefix) if path.startswith(prefix) else "")
        for image in images
        for path in [image.path or ""]
    ]
    parts = [
        [part for name in each for part in posixpath.dirname(name).split("/")] for each in names
    ]
    splits = parse_split_names({part for each in parts for part in each})
    for image, each in zip(images, parts, strict=True):
        image.split = image.split or next((splits[p][0] for p in each if p in splits), None)


def _merge_repeated_images(images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
    """Keep one of equal entries, as in `trainval.json` and `val.json`: the held-out one."""
    ranks = {None: 0, "train": 1, "eval": 2, "test": 3}
    entries: dict[object, list[AnnotatedImage]] = defaultdict(list)
    for index, image in enumerate(images):
        entries[image.path or index].append(image)
    merged = []
    for repeated in entries.values():
        annotated = [each for each in repeated if not isinstance(each.error, UnlabeledImageError)]
        *others, image = sorted(annotated or repeated, key=lambda each: ranks[each.split])
        merged.append(image)
        for other in others:
            image.error = image.error or other.error
            if image.error or _describe_content(image) == _describe_content(other):
                continue
            name = escape_name(posixpath.basename(str(image.path)))
            if other.file != image.file:
                raise DataRejectedError(
                    f"{other.origin} and {escape_name(image.file)} annotate {name} differently. "
                    "Give one of them as the data, or add the other to data.exclude."
                )
            with image.record_errors():
                raise ValueError(f"it has two different entries for {name}")
    return merged


def _describe_content(image: AnnotatedImage) -> list[str]:
    return sorted(map(repr, [*image.shapes, *image.tags]))
