"""Exclude and report the images that occur more than once: conflicts, duplicates and leaks."""

from collections.abc import Mapping

from pixelrail.data.audit.findings import FindingCollector, get_sort_key
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.targets import LabeledImages, TargetFormat
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.index_ordering import group_indices
from pixelrail.schema.records.dataset import SPLITS, Split

# Both by row index.
type Images = IndexMap[ImageMetadata]
type Splits = IndexMap[Split]


def exclude_conflicts(images: Images, targets: TargetFormat, findings: FindingCollector) -> Images:
    """Return `images` without those whose copies have different labels."""
    consistent = images.copy()
    for rows in group_indices(images, lambda row: images[row].id):
        copies = sorted((images[row] for row in rows), key=get_sort_key)
        if len(labels := sorted({image.label for image in copies})) == 1:
            continue
        conflict = " and ".join(map(targets.format_label, labels))
        message = f"The same image is labeled {conflict}. All are skipped: keep the correct one."
        findings.add_finding("conflicting_labels", message, *copies)
        for row in rows:
            del consistent[row]
    return consistent


def exclude_duplicates(images: Images, splits: Splits, findings: FindingCollector) -> Splits:
    """Keep the copy in the earliest split: a model is fitted on `train`, selected on `eval`."""

    def get_precedence(row: int) -> tuple[object, ...]:
        return (
            SPLITS.index(splits[row]),
            sorted(images[row].slices.items()),
            get_sort_key(images[row]),
        )

    retained = splits.copy()
    for rows in group_indices(splits, lambda row: images[row].id):
        first, *others = sorted(rows, key=get_precedence)
        if same_split := [images[row] for row in others if splits[row] == splits[first]]:
            message = "The same image more than once. The first is kept: delete the others."
            findings.add_finding("duplicate", message, images[first], *same_split)
        for row in others:
            if splits[row] != splits[first]:
                message = _describe_leak("copy", splits[row], splits[first])
                findings.add_finding("leak", message, images[row], images[first])
            del retained[row]
    return retained


def exclude_leaks(
    labeled: LabeledImages,
    splits: Splits,
    sources: Mapping[int, int],
    findings: FindingCollector,
) -> Splits:
    """Exclude the near duplicates that the user's own splits separate, and report the others."""
    images, retained = labeled.images, splits.copy()
    for rows in group_indices(splits, sources.__getitem__):
        # By label: a copy with another label inflates no score, and may show a fine defect.
        originals: dict[frozenset[str], int] = {}
        for row in sorted(
            rows, key=lambda row: (SPLITS.index(splits[row]), get_sort_key(images[row]))
        ):
            original = originals.setdefault(labeled.image_classes[row], row)
            if splits[row] != splits[original]:
                message = _describe_leak("near duplicate", retained.pop(row), splits[original])
                findings.add_finding("leak", message, images[row], images[original])
        if len(remaining := [images[row] for row in rows if row in retained]) > 1:
            advice = "They share a split." if len(originals) == 1 else "Their labels differ."
            message = f"Near duplicates, or augmented copies of one image. {advice}"
            findings.add_finding("near_duplicate", message, *sorted(remaining, key=get_sort_key))
    return retained


def _describe_leak(relation: str, split: Split, original_split: Split) -> str:
    return (
        f"The first, in {split}, is a {relation} of the second, in {original_split}. "
        f"It is excluded from {split}: delete it, or give both one split."
    )
