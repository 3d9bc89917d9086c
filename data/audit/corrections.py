"""Apply `data.corrections` to the accepted images, after their splits are assigned.

`test` is never corrected. A review shows only the labels that a model disagrees with, so correcting
or excluding them there would remove that model's errors from the gate, and no other model's.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.image_table import AcceptedImages
from pixelrail.data.targets import LabeledImages, TargetFormat
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.corrections import Correction, LabelPart, read_corrections

MESSAGES = {
    "corrected": "data.corrections replaces the annotation.",
    "excluded_by_review": "data.corrections excludes the image from training.",
    "test_correction": "The image is in test, where a correction from a review would bias the gate "
    "toward the reviewed model. It keeps its original annotation.",
    "stale_correction": "The annotation or the classes changed after the review, so the entry in "
    "data.corrections is ignored.",
}

type _Parts = tuple[LabelPart, ...]


def apply_corrections(
    accepted: AcceptedImages,
    labeled: LabeledImages,
    targets: TargetFormat,
    data: DataConfig,
    findings: FindingCollector,
) -> None:
    """Update `accepted` and `labeled.image_classes` in place."""
    if not (corrections := read_corrections(data.correction_paths, targets.task_name)):
        return
    classes = set(labeled.classes).union(*set(labeled.image_classes.values()))
    entries_by_id = defaultdict(list)
    for entry in _rename_classes(corrections, classes, data.class_map):
        entries_by_id[entry.id].append(entry)
    for row, each in accepted.items():
        if not (entries := entries_by_id.pop(each.image.id, None)):
            continue
        original = targets.split_label(each.image.label)
        parts = _replay_entries(original, entries, classes)
        if _are_equal(parts, original):
            if not _are_equal(original, entries[-1].new):
                kind = "stale_correction"
                findings.add_grouped_finding(kind, MESSAGES[kind], each.image)
            continue
        names = frozenset(part.label for part in parts or () if not part.is_crowd)
        # An excluded image is new to the next run, which could otherwise restore it in test.
        if each.split == "test" and (parts is not None or entries[-1].split == "test"):
            kind = "test_correction"
        elif parts is None or (each.split == "train" and labeled.held_out_stratum in names):
            kind = "excluded_by_review"
            del accepted.images[row]
        else:
            kind, labeled.image_classes[row] = "corrected", names
            label = _join_parts(parts, targets, each.image.name)
            accepted.images[row] = replace(each.image, label=label)
            accepted.original_labels[row] = each.image.label
        findings.add_grouped_finding(kind, MESSAGES[kind], each.image)
    if entries_by_id:
        findings.add_finding(
            "unmatched_correction",
            f"data.corrections has {len(entries_by_id):,} images that are absent or were modified, "
            f"such as {min(each[0].name for each in entries_by_id.values())}. They are ignored.",
        )


def _rename_classes(
    corrections: Sequence[Correction], classes: set[str], class_map: Mapping[str, str]
) -> list[Correction]:
    labels = {part.label for each in corrections for part in (*each.old, *(each.new or ()))}
    names = match_class_names(labels, classes, class_map)
    renamed = {old: new for old, new in names.items() if new in classes}

    def rename_parts(parts: _Parts | None) -> _Parts | None:
        return parts and tuple(
            part.model_copy(update={"label": renamed.get(part.label, part.label)}) for part in parts
        )

    return [
        each.model_copy(update={"old": rename_parts(each.old), "new": rename_parts(each.new)})
        for each in corrections
    ]


def _replay_entries(
    original: _Parts, entries: Sequence[Correction], classes: set[str]
) -> _Parts | None:
    parts: _Parts | None = original
    for entry in entries:
        added = set(entry.new or ()).difference(entry.old)
        if _are_equal(parts, entry.old) and classes.issuperset(part.label for part in added):
            parts = entry.new
    return parts


def _are_equal(first: _Parts | None, second: _Parts | None) -> bool:
    if first is None or second is None:
        return first is second
    return Counter(first) == Counter(second)


def _join_parts(parts: _Parts, targets: TargetFormat, image_name: str) -> str:
    try:
        return targets.join_label(parts)
    except ValueError as error:
        raise UsageError(f"data.corrections, {image_name}: {error} Correct the entry.") from None
