"""Find the changes to the champion's boxes that the test split cannot detect."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pixelrail.data.annotations.boxes import Box
from pixelrail.data.audit import data_changes as changes
from pixelrail.modules.tasks.detection.box_labels import decode_label
from pixelrail.modules.tasks.detection.box_records import compute_iou

MIN_IOU = 0.5  # a box that was only tightened is the same box
MAX_CHANGED_FRACTION = 0.1


def find_box_changes(comparison: changes.DataComparison) -> Iterator[str]:
    """Report missing images, and removed, moved or relabeled boxes. Added boxes are harmless."""
    names, classes = comparison.class_names, comparison.classes
    totals, missing, changed = Counter[str](), Counter[str](), Counter[str]()
    moves, missing_names, changed_names = Counter[tuple[str, str]](), list[str](), list[str]()
    for entry in comparison.known:
        boxes = [b._replace(label=names.get(b.label, b.label)) for b in decode_label(entry.label)]
        # The gate handles a class that is entirely absent, since `data.classes` may drop it.
        retained = [box.label for box in boxes if box.label in classes]
        totals.update(box.label for box in boxes)
        if not (image := comparison.current.get(entry.id)):
            missing.update(retained)
            missing_names += [entry.name] * bool(retained or not boxes)
        elif image.label != entry.label:
            pairs = _list_changed_labels(boxes, decode_label(image.label))
            pairs = [(old, new) for old, new in pairs if new or old in classes]
            changed.update(old for old, _ in pairs)
            moves.update((old, new) for old, new in pairs if new)
            changed_names += [image.name] * bool(pairs)

    image_totals = Counter({"": len(comparison.known)})
    fraction = changes.MAX_MISSING_FRACTION
    if len(missing_names) >= changes.MIN_CHANGE_COUNT and (
        extent := changes.describe_excess(Counter({"": len(missing_names)}), image_totals, fraction)
        or changes.describe_excess(missing, totals, 1, "boxes")
    ):
        yield changes.describe_missing(extent, missing_names)
    if len(changed_names) >= changes.MIN_CHANGE_COUNT and (
        extent := changes.describe_excess(changed, totals - missing, MAX_CHANGED_FRACTION, "boxes")
    ):
        yield (
            f"{extent} were removed, moved or relabeled, such as in "
            f"{changes.format_examples(changed_names)}.{changes.describe_moves(moves, classes)}"
        )
    yield from changes.find_misspelled_classes(comparison)


def _list_changed_labels(known: Sequence[Box], current: Sequence[Box]) -> list[tuple[str, str]]:
    """Return the old and new label of each changed box. The new one is empty if it is gone."""
    if not (known and current):
        return [(box.label, "") for box in known]
    corners, labels = np.array([b[1:5] for b in current]), np.array([b.label for b in current])
    pairs = []
    for box in known:
        overlaps = compute_iou(np.array([box[1:5]]), corners)[0]
        if box.label not in labels[overlaps >= MIN_IOU]:
            best = int(overlaps.argmax())
            pairs.append((box.label, current[best].label if overlaps[best] >= MIN_IOU else ""))
    return pairs
