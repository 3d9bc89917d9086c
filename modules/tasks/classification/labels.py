"""Resolve the labels as rows spell them to classes."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.sources.label_rows import are_conflicts_common
from pixelrail.data.targets import LabeledImages
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_name_list
from pixelrail.runtime.index_ordering import group_indices
from pixelrail.schema.class_names import (
    build_vocabulary,
    clean_class_name,
    match_class_names,
)
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError

MIN_CASE_FRACTION = 0.2  # of a letter's images in each case; fewer are typing errors


def resolve_classes(
    images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
) -> LabeledImages:
    """Normalize class spellings, and exclude the classes that `data.classes` does not name."""
    occurrences = Counter((image.label, image.split) for image in images.values())
    names, classes = resolve_spellings(occurrences, data, findings)
    included, listed, manifest_rows = images.copy(), set(classes), array("i")
    for row, image in images.items():
        label = names[image.label]
        if classes and label not in listed:
            message = f"`{label}` is not in data.classes. Excluded: add it to train on it."
            findings.add_grouped_finding("unlisted_class", message, image)
            del included[row]
            continue
        if label != image.label:
            included[row] = replace(image, label=label)
        if image.line:
            manifest_rows.append(row)
    _reject_repeated_rows(included, manifest_rows)
    return LabeledImages.from_labels(included, classes)


def resolve_spellings(
    occurrences: Counter[tuple[str, str | None]], data: DataConfig, findings: FindingCollector
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the class of each label, and `data.classes`. An occurrence is a label and a split."""
    counts = Counter(label for label, _ in occurrences.elements())
    listed = match_class_names(data.classes or (), data.classes or (), data.class_map).values()
    classes = tuple(dict.fromkeys(map(clean_class_name, listed)))
    letters = _find_case_sensitive_letters(counts)
    spellings = build_vocabulary(
        data.class_map.values(),
        (label for label, split in occurrences.elements() if split in (None, "train")),
        counts.elements(),
    )
    names = match_class_names(counts, classes or [*letters, *spellings.values()], data.class_map)
    findings.report_merged_labels(names, counts)
    return names, classes


def _find_case_sensitive_letters(counts: Counter[str]) -> list[str]:
    """Return the one-letter labels if they are common in both cases, as in character datasets."""
    letters = [label for label in counts if len(label) == 1 and label.swapcase() != label]
    balanced = [
        letter
        for letter in filter(str.islower, letters)
        if min(sizes := (counts[letter], counts[letter.upper()])) >= MIN_CASE_FRACTION * sum(sizes)
    ]
    return letters if len(balanced) >= (1 if len(counts) == 2 else 2) else []


def _reject_repeated_rows(images: Mapping[int, ImageMetadata], rows: Sequence[int]) -> None:
    conflicts, image_count = [], len(rows)
    for repeated in group_indices(rows, lambda row: ((image := images[row]).name, image.id)):
        image_count -= len(repeated) - 1
        if len(labels := {images[row].label for row in repeated}) > 1:
            conflicts.append((images[repeated[0]].name, sorted(labels)))
    if are_conflicts_common(len(conflicts), image_count):
        name, names = min(conflicts)
        raise DataRejectedError(
            f"{len(conflicts):,} of {image_count:,} images have rows with different labels: "
            f"{name} has {format_name_list(names)}. Set `task: multilabel` "
            "to train on all of an image's labels. For `task: classify`, give each image one label."
        )
