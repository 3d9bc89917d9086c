"""Resolve a dataset's boxes and classes, and report their problems."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from pixelrail.data.annotations.boxes import BoxAnnotation
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.audit.splits import find_rarest_classes
from pixelrail.data.targets import LabeledImages
from pixelrail.modules.tasks.detection.box_conventions import reject_other_convention
from pixelrail.modules.tasks.detection.box_frames import (
    ImageGeometry,
    collect_evidence,
    decide_frames,
)
from pixelrail.modules.tasks.detection.box_labels import decode_label, encode_label
from pixelrail.modules.tasks.detection.box_validation import ValidatedBoxes, validate_boxes
from pixelrail.runtime.compact_maps import IndexMap, create_category_map, create_file_backed_map
from pixelrail.runtime.formatting import format_count, format_name_list
from pixelrail.runtime.lazy_sequences import FileBackedSequence
from pixelrail.schema.class_names import build_vocabulary, clean_class_name, match_class_names
from pixelrail.schema.config.sections import DataConfig, MaskOrientation
from pixelrail.schema.errors import DataRejectedError, InvalidBoxesError

MAX_IMPLAUSIBLE_FRACTION = 0.2  # of the boxes
MIN_IMPLAUSIBLE_IMAGES = 6
MIN_OBJECT_SIZE = 12  # pixels of the model's input: the square root of a box's area
MAX_TINY_FRACTION = 1 / 3  # of a class's boxes
ORIENTATION_ADVICE = (
    "Set `data.box_orientation: displayed` if the annotation tool showed the images as a "
    "viewer does, or `stored` if it ignored their orientation."
)


def resolve_boxes(
    images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
) -> LabeledImages:
    """Replace each label, a `BoxAnnotation`, with the `encode_label` of its usable boxes."""
    annotations = create_file_backed_map(
        (row, BoxAnnotation.from_json(image.label)) for row, image in images.items()
    )
    names = _resolve_class_names(annotations.values(), data, findings)
    frames, included = _resolve_frames(images, annotations, data), images.copy()
    validated: IndexMap[ValidatedBoxes] = create_file_backed_map()
    image_classes: IndexMap[frozenset[str]] = create_category_map()
    for row, image in images.items():
        frame = frames.get(row, "displayed")
        try:
            result = validate_boxes(annotations[row], _get_geometry(image), frame, names)
        except InvalidBoxesError as error:
            findings.add_grouped_finding(error.kind, str(error), image)
            del included[row]
            continue
        validated[row] = result
        image_classes[row] = frozenset(box.label for box in result.boxes if not box.is_crowd)
        for kind, message in result.notes.items():
            findings.add_grouped_finding(kind, message, image)
    _reject_implausible_boxes(images, annotations, validated)
    unclipped = ((images[row].name, each.unclipped_boxes) for row, each in validated.items())
    reject_other_convention(FileBackedSequence(unclipped))
    present = frozenset[str]().union(*set(image_classes.values()))
    classes = tuple(list_configured_classes(data) or sorted(present))
    for row, each in validated.items():
        label = encode_label(box for box in each.boxes if box.label in present)
        included[row] = replace(images[row], label=label)
    return LabeledImages(included, image_classes, find_rarest_classes(image_classes), classes)


def list_configured_classes(data: DataConfig) -> list[str]:
    """Return `data.classes` after `data.class_map`."""
    listed = match_class_names(data.classes or (), data.classes or (), data.class_map)
    return list(dict.fromkeys(map(clean_class_name, listed.values())))


def report_tiny_objects(
    images: Iterable[ImageMetadata], resize: int, findings: FindingCollector
) -> None:
    """Recommend tiles for the classes whose boxes are too small only because of the resize."""
    totals, tiny = Counter[str](), Counter[str]()
    for image in images:
        is_reduced = image.width * image.height >= 2 * resize**2
        for box in decode_label(image.label):
            size = resize * math.sqrt((box.x2 - box.x1) * (box.y2 - box.y1))
            totals[box.label] += 1
            tiny[box.label] += is_reduced and size < MIN_OBJECT_SIZE
    if names := sorted(name for name in totals if tiny[name] > MAX_TINY_FRACTION * totals[name]):
        findings.add_finding(
            "tiny_objects",
            f"Resizing to {resize} pixels makes {sum(tiny[name] for name in names):,} boxes of "
            f"{format_name_list(names)} smaller than {MIN_OBJECT_SIZE} pixels. Set "
            f"`preprocess.tile: {resize}` for full resolution.",
        )


def _get_geometry(image: ImageMetadata) -> ImageGeometry:
    return ImageGeometry(image.width, image.height, image.summary)


def _resolve_class_names(
    annotations: Collection[BoxAnnotation], data: DataConfig, findings: FindingCollector
) -> dict[str, str]:
    """Map each label to its class, and omit those that `data.classes` does not list."""
    counts = Counter(box.label for annotation in annotations for box in annotation.boxes)
    classes = list_configured_classes(data)
    spellings = build_vocabulary(data.class_map.values(), counts.elements()).values()
    names = match_class_names(counts, classes or spellings, data.class_map)
    findings.report_merged_labels(names, counts)
    declared = {name for annotation in annotations for name in annotation.unused_categories}
    if unused := sorted(declared - counts.keys() - set(names.values())):
        message = f"No box has the category {format_name_list(unused)}, so it is never predicted."
        findings.add_finding("unused_category", message)
    if unlisted := sorted(label for label in names if classes and names[label] not in classes):
        findings.add_finding(
            "unlisted_boxes",
            f"data.classes does not list {format_name_list(unlisted)}. Treated as background: "
            f"{format_count(sum(counts[label] for label in unlisted), 'box', 'boxes')}.",
        )
    return {label: name for label, name in names.items() if not classes or name in classes}


def _resolve_frames(
    images: Mapping[int, ImageMetadata], annotations: Mapping[int, BoxAnnotation], data: DataConfig
) -> dict[int, MaskOrientation]:
    """Return the frame of each image that has both boxes and an EXIF orientation."""
    evidence = {
        row: collect_evidence(annotations[row], geometry)
        for row, image in images.items()
        if (geometry := _get_geometry(image)).orientation != 1 and annotations[row].boxes
    }
    frames = dict(
        zip(evidence, decide_frames(evidence.values(), data.box_orientation), strict=True)
    )
    if undecided := sorted(images[row].name for row, frame in frames.items() if not frame):
        raise DataRejectedError(
            f"The boxes of {format_count(len(undecided), 'image')} with an EXIF orientation, such "
            f"as {undecided[0]}, fit both the stored and the displayed pixels. {ORIENTATION_ADVICE}"
        )
    return {row: frame for row, frame in frames.items() if frame}


def _reject_implausible_boxes(
    images: Mapping[int, ImageMetadata],
    annotations: Mapping[int, BoxAnnotation],
    validated: Mapping[int, ValidatedBoxes],
) -> None:
    """Stop if the other boxes, which do fit their images, are probably wrong too."""
    names = sorted(images[row].name for row, each in validated.items() if each.implausible_count)
    count = sum(each.implausible_count for each in validated.values())
    total = sum(len(annotations[row].boxes) for row in validated)
    if len(names) >= MIN_IMPLAUSIBLE_IMAGES and count > MAX_IMPLAUSIBLE_FRACTION * total:
        raise DataRejectedError(
            f"{count:,} of {total:,} boxes are inverted or mostly outside their image, as in "
            f"{names[0]}. Check whether the images were resized after annotation, and whether the "
            "format expects corners or a width and height."
        )
