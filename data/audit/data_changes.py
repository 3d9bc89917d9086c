"""Find the changes to the champion's data that the test split cannot detect.

`test` changes with the rest of the data, so a candidate that is trained on swapped labels scores
as well on it as the champion once did.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.runtime.lazy_sequences import MappedSequence
from pixelrail.schema.class_names import normalize_class_name
from pixelrail.schema.records.dataset import ImageRecord

MIN_CHANGE_COUNT = 6  # fewer changed images are corrections, however small the dataset
MAX_RELABELED_FRACTION = 0.1
MAX_MISSING_FRACTION = 0.25
MAX_CLASS_FRACTION = 0.5  # of one class: relabeled, missing, or copied from another
MIN_TYPO_LENGTH = 5  # `cat` and `bat` are different words
EXAMPLE_COUNT = 3
COPY_AFFIX = re.compile(r"^copy of |(\s*\(\d+\)|[\W_]+\(?(copy|bak|backup)[\W_\d]*)$")


class DataComparison(NamedTuple):
    """The champion's data and the current data."""

    known: Sequence[ImageRecord]  # the champion's images
    current: Mapping[str, ImageMetadata]  # those of `known` that are still usable, by known id
    images: Sequence[ImageMetadata]  # all current images
    source_ids: Sequence[str]  # of `images`; near duplicates share one
    class_names: Mapping[str, str]  # the current name of each of the champion's classes
    classes: set[str]  # the classes that the current images have


def find_label_changes(comparison: DataComparison) -> Iterator[str]:
    """Report missing images, changed labels and duplicate classes, for one label per image."""
    known, current, images, source_ids, names, classes = comparison

    def read_known() -> Iterator[ImageRecord]:
        for entry in known:
            label = names.get(entry.label, entry.label)
            yield entry if label == entry.label else replace(entry, label=label)

    # The gate handles a class that is entirely absent, since `data.classes` may drop it.
    dropped = set(names.values()) - classes
    yield from find_missing_images((e for e in read_known() if e.label not in dropped), current)
    yield from find_changed_labels(read_known(), current, classes)
    yield from find_duplicate_classes(images, source_ids, set(names.values()))


def find_missing_images(
    known: Iterable[ImageRecord], current: Mapping[str, ImageMetadata]
) -> Iterator[str]:
    """Report if too many of `known` are missing. `current` has the usable ones, by known id."""
    missing, totals = [], Counter[str]()
    for entry in known:
        totals[entry.label] += 1
        if entry.id not in current:
            missing.append(entry)
    if extent := describe_excess(_count_labels(missing), totals, MAX_MISSING_FRACTION):
        yield describe_missing(extent, (entry.name for entry in missing))


def describe_missing(extent: str, names: Iterable[str]) -> str:
    return f"{extent} are missing or invalid, such as {format_examples(names)}. Restore them."


def find_changed_labels(
    known: Iterable[ImageRecord], current: Mapping[str, ImageMetadata], classes: Collection[str]
) -> Iterator[str]:
    """Report if too many labels changed. `known` is spelled as in `classes`."""
    changed, totals = [], Counter[str]()
    for entry in known:
        if image := current.get(entry.id):
            totals[entry.label] += 1
            changed += [entry] * (image.label != entry.label)
    if extent := describe_excess(_count_labels(changed), totals, MAX_RELABELED_FRACTION):
        examples = format_examples(current[entry.id].name for entry in changed)
        moves = Counter((entry.label, current[entry.id].label) for entry in changed)
        yield f"{extent} changed label, such as {examples}.{describe_moves(moves, classes)}"


def describe_moves(counts: Counter[tuple[str, str]], classes: Collection[str]) -> str:
    """Return the most common pairs of an old and a new label, and the remedy."""
    moves = [(pair, count) for pair, count in counts.most_common() if pair[1] in classes]
    details = "".join(f" {n:,} went from `{a}` to `{b}`." for (a, b), n in moves[:EXAMPLE_COUNT])
    advice = "Restore their labels."
    if renames := {old: new for (old, new), _ in reversed(moves) if old not in classes}:
        class_map = json.dumps(renames, ensure_ascii=False)
        advice = f"If classes were renamed or merged, set `data.class_map: {class_map}`."
    return f"{details} {advice}"


def find_duplicate_classes(
    images: Sequence[ImageMetadata], source_ids: Sequence[str], known_classes: Collection[str]
) -> Iterator[str]:
    """Report each new class whose name or images repeat those of one of `known_classes`."""
    sizes = Counter(image.label for image in images)
    old_classes = sorted(sizes.keys() & known_classes)
    if sizes.keys() <= set(known_classes) or not old_classes:
        return
    pairs = MappedSequence(lambda i: (images[i].label, source_ids[i]), range(len(images)))
    new_pairs = [pair for pair in pairs if pair[0] not in known_classes]
    sources = {source for _, source in new_pairs}
    old_labels = {s: label for label, s in pairs if label in known_classes and s in sources}
    overlaps = Counter((label, old_labels.get(source)) for label, source in new_pairs)
    for new in sorted(sizes.keys() - known_classes):
        for old in old_classes:
            if overlaps[new, old] > MAX_CLASS_FRACTION * sizes[new]:
                evidence = f"has {overlaps[new, old]:,} copies of the images of"
            elif is_misspelling(new, old):
                evidence = "looks like a misspelling or a copy of"
            else:
                continue
            class_map = json.dumps({new: old}, ensure_ascii=False)
            yield (
                f"The new class `{new}` ({sizes[new]:,} images) {evidence} `{old}` "
                f"({sizes[old]:,}). If they are one class, set `data.class_map: {class_map}`."
            )


def find_misspelled_classes(comparison: DataComparison) -> Iterator[str]:
    """Report each new class whose name resembles that of one of the champion's."""
    known = set(comparison.class_names.values())
    for new in sorted(comparison.classes - known):
        for old in sorted(comparison.classes & known):
            if is_misspelling(new, old):
                class_map = json.dumps({new: old}, ensure_ascii=False)
                yield (
                    f"The new class `{new}` looks like a misspelling or a copy of `{old}`. If "
                    f"they are one class, set `data.class_map: {class_map}`."
                )


def is_misspelling(first: str, second: str) -> bool:
    """Return whether two class names differ only by separators, a copy's affix or one typo."""
    names = [
        re.findall(r"[^\W\d_]+|\d+|[+#]", COPY_AFFIX.sub("", normalize_class_name(n)))
        for n in (first, second)
    ]
    if not all(names):
        return False
    if "".join(names[0]) == "".join(names[1]):
        return list(filter(str.isdecimal, names[0])) == list(filter(str.isdecimal, names[1]))
    differing = [(a, b) for a, b in zip(*names, strict=False) if a != b]
    return len(names[0]) == len(names[1]) and len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(first: str, second: str) -> bool:
    """Return whether one word is the other's plural, or one edit away from it."""
    short, long = sorted((first, second), key=len)
    if long.isdecimal() or len(long) < MIN_TYPO_LENGTH:
        return len(short) > 2 and long == f"{short}s"
    start = next((index for index, letter in enumerate(short) if letter != long[index]), len(short))
    short, long = short[start:], long[start:]
    is_transposition = short == long[1::-1] + long[2:]
    return is_transposition or long[1:] in (short, short[1:]) or (not short and long == "es")


def describe_excess(
    changed: Counter[str], totals: Counter[str], max_fraction: float, unit: str = "images"
) -> str | None:
    """Return the counts if too many changed, overall or in one class. Both are by class."""
    if changed.total() >= MIN_CHANGE_COUNT and changed.total() > max_fraction * totals.total():
        return f"{changed.total():,} of {totals.total():,} known {unit}"
    for label, count in changed.most_common():
        if count >= MIN_CHANGE_COUNT and count > MAX_CLASS_FRACTION * totals[label]:
            return f"{count:,} of {totals[label]:,} known {unit} of `{label}`"
    return None


def format_examples(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)[:EXAMPLE_COUNT])


def _count_labels(entries: Iterable[ImageRecord]) -> Counter[str]:
    return Counter(entry.label for entry in entries)
