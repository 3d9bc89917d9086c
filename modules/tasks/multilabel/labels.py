"""Resolve each image's labels to classes, and compare them with the champion's data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pixelrail.data.audit import data_changes as changes
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.audit.splits import find_rarest_classes
from pixelrail.data.sources.label_lists import decode_labels, encode_labels
from pixelrail.data.targets import LabeledImages
from pixelrail.modules.tasks.classification.labels import resolve_spellings
from pixelrail.runtime.compact_maps import IndexMap, create_category_map
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError


def resolve_label_sets(
    images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
) -> LabeledImages:
    """Normalize spellings, and drop the labels that `data.classes` lacks, but not their images."""
    occurrences = Counter(
        (label, image.split) for image in images.values() for label in decode_labels(image.label)
    )
    names, classes = resolve_spellings(occurrences, data, findings)
    counts = Counter(names[label] for label, _ in occurrences.elements())
    unlisted = counts.keys() - classes if classes else set()
    for name in unlisted:
        findings.add_finding(
            "unlisted_label",
            f"`{name}`, on {format_count(counts[name], 'image')}, is not in data.classes. The "
            "label is ignored: add it to train on it.",
        )
    resolved = images.copy()
    image_classes: IndexMap[frozenset[str]] = create_category_map()
    for row, image in images.items():
        image_classes[row] = frozenset(names[n] for n in decode_labels(image.label)) - unlisted
        resolved[row] = replace(image, label=encode_labels(image_classes[row]))
    if images and not any(image_classes.values()):
        in_classes = " that data.classes lists" if classes else ""
        raise DataRejectedError(f"No image has a label{in_classes}. Label the images.")
    return LabeledImages(resolved, image_classes, find_rarest_classes(image_classes), classes)


def find_label_set_changes(comparison: changes.DataComparison) -> Iterator[str]:
    """Report missing images, and known labels that were added to or removed from known images."""
    names = comparison.class_names
    # The gate handles a label that is entirely absent, since `data.classes` may drop it.
    retained = comparison.classes.intersection(names.values())
    totals, changed, changed_names = Counter[str](), Counter[str](), list[str]()
    for entry in comparison.known:
        if image := comparison.current.get(entry.id):
            old = retained.intersection(names.get(n, n) for n in decode_labels(entry.label))
            new = retained.intersection(decode_labels(image.label))
            totals.update(old | new)
            changed.update(old ^ new)
            changed_names += [image.name] * (old != new)
    yield from changes.find_missing_images(comparison.known, comparison.current)
    extent = changes.describe_excess(changed, totals, changes.MAX_RELABELED_FRACTION, "labels")
    if extent and len(changed_names) >= changes.MIN_CHANGE_COUNT:
        yield (
            f"{extent} were added or removed, such as in {changes.format_examples(changed_names)}. "
            "Restore them or, if labels were renamed or merged, set data.class_map."
        )
    yield from changes.find_misspelled_classes(comparison)
