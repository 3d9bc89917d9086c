"""Assign labeled images to splits, keeping related images together and known ones in place."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pixelrail.data.audit.champion_data import ChampionData
from pixelrail.data.audit.data_changes import DataComparison
from pixelrail.data.audit.findings import FindingCollector, get_sort_key
from pixelrail.data.audit.held_out_classes import hold_out_stratum
from pixelrail.data.audit.image_table import AcceptedImages
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.audit.splits import SplitMember, assign_splits
from pixelrail.data.duplicates import filters
from pixelrail.data.duplicates.grouping import Grouping, group_images
from pixelrail.data.storage.store import ShardStore
from pixelrail.data.targets import LabeledImages, TargetFormat
from pixelrail.runtime import progress
from pixelrail.runtime.compact_maps import (
    IndexMap,
    SequenceMap,
    create_category_map,
    create_integer_map,
)
from pixelrail.runtime.index_ordering import group_indices, sort_indices
from pixelrail.runtime.lazy_sequences import MappedSequence, store_records
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.records.dataset import ImageRecord, Split


@dataclass(frozen=True)
class SplitAssignment:
    accepted: AcceptedImages
    data_changes: tuple[str, ...]  # changes since the baseline that the test split cannot detect


def assign_images(
    labeled: LabeledImages,
    targets: TargetFormat,
    class_map: Mapping[str, str],
    baseline: ChampionData | None,
    findings: FindingCollector,
    cache: ShardStore | None,
) -> SplitAssignment:
    """Assign splits, exclude conflicts, duplicates and leaks, and compare with `baseline`."""
    by_row = labeled.images
    rows = sort_indices(by_row, lambda row: ((image := by_row[row]).id, get_sort_key(image)))
    images = MappedSequence(by_row.__getitem__, rows)
    usable = filters.exclude_conflicts(by_row, targets, findings)
    known = baseline.read_images() if baseline else []
    with progress.show_bar("Finding near duplicates"):
        known_indices = baseline.identify_images(known, usable) if baseline else {}
        strata = MappedSequence(labeled.strata.__getitem__, rows)
        grouping = group_images(images, strata, lambda i: rows[i] in known_indices, cache)
    known_splits = create_category_map((row, known[i].split) for row, i in known_indices.items())
    splits = _assign_rows(labeled, rows, usable, grouping.groups, known_splits)
    splits = filters.exclude_duplicates(usable, splits, findings)
    sources = create_integer_map(zip(rows, grouping.sources, strict=True))
    splits = filters.exclude_leaks(labeled, splits, sources, findings)

    accepted = AcceptedImages(rows, usable.copy(), splits)
    for row in usable:
        if row not in splits:
            del accepted.images[row]
        elif row in known_indices and (known_id := known[known_indices[row]].id) != usable[row].id:
            accepted.previous_ids[row] = known_id
    for copies in group_indices(splits, sources.__getitem__):
        accepted.source_ids.update(dict.fromkeys(copies, images[sources[copies[0]]].id))
    _report_groups(grouping, accepted, findings)
    if not baseline:
        return SplitAssignment(accepted, ())

    current = _index_by_known_id(known, known_indices, usable)
    source_ids = MappedSequence(lambda root: images[root].id, grouping.sources)
    classes = {name for row_classes in labeled.image_classes.values() for name in row_classes}
    names = match_class_names(baseline.card.classes, classes, class_map)
    comparison = DataComparison(known, current, images, source_ids, names, classes)
    return SplitAssignment(accepted, tuple(targets.find_data_changes(comparison)))


def _assign_rows(
    labeled: LabeledImages,
    rows: Sequence[int],
    usable: Mapping[int, ImageMetadata],
    groups: Sequence[int],
    known_splits: Mapping[int, Split],
) -> IndexMap[Split]:
    """Return the split of each of `usable`. `groups` has an index into `rows` for each row."""
    images = labeled.images
    # The user's group name is the key, so the hash stays stable as images are added.
    named_rows = create_integer_map(
        (root, row) for root, row in zip(groups, rows, strict=True) if images[row].group
    )

    def create_member(row: int, root: int) -> SplitMember:
        key = f"group {images[named_rows[root]].group}" if root in named_rows else None
        key, image = key or images[rows[root]].id, images[row]
        return SplitMember(image.id, labeled.strata[row], image.split, key, known_splits.get(row))

    pairs = (pair for pair in zip(rows, groups, strict=True) if pair[0] in usable)
    members = store_records(itertools.starmap(create_member, pairs), SplitMember)
    splits = assign_splits(members)
    if labeled.held_out_stratum:
        splits = hold_out_stratum(members, splits, labeled.held_out_stratum)
    return create_category_map(zip(filter(usable.__contains__, rows), splits, strict=True))


def _index_by_known_id(
    known: Sequence[ImageRecord],
    known_indices: Mapping[int, int],
    images: Mapping[int, ImageMetadata],
) -> Mapping[str, ImageMetadata]:
    rows = create_integer_map((index, row) for row, index in known_indices.items())
    indices = array("i", rows)
    return SequenceMap(
        MappedSequence(lambda index: known[index].id, indices),
        MappedSequence(lambda index: images[rows[index]], indices),
    )


def _report_groups(
    grouping: Grouping, accepted: AcceptedImages, findings: FindingCollector
) -> None:
    images, splits = accepted.images, accepted.splits

    def select_rows(indices: Iterable[int]) -> Iterator[int]:
        return filter(images.__contains__, map(accepted.sorted_rows.__getitem__, indices))

    def report_if_divided(name: str, rows: Sequence[int]) -> bool:
        # Without given splits, only a held-out stratum divides a group, and by design.
        if len({splits[row] for row in rows}) < 2 or not any(images[row].split for row in rows):
            return False
        first_by_split: dict[Split, ImageMetadata] = {}
        for row in sort_indices(rows, lambda row: get_sort_key(images[row])):
            first_by_split.setdefault(splits[row], images[row])
        message = (
            f"The given splits put {name} in {' and '.join(first_by_split)}, which inflates "
            "the scores. Give all its images one split."
        )
        findings.add_finding("split_group", message, *first_by_split.values())
        return True

    for rows in group_indices(images, lambda row: images[row].group):
        report_if_divided(f"group `{images[rows[0]].group}`", rows)
    for frames in grouping.videos:
        if not report_if_divided("the frames of one video", list(select_rows(frames))):
            for row in select_rows(frames):
                message = "Numbered video frames. The frames of each video share a split."
                findings.add_grouped_finding("video_frames", message, images[row])
    for row in select_rows(itertools.chain(*grouping.divided_videos)):
        message = (
            "A class has under 3 videos, so each is cut into consecutive parts for train, eval "
            "and test, and the scores do not show how the model does on a new scene. Add videos, "
            "or name each image's video in a manifest's `group` column."
        )
        findings.add_grouped_finding("divided_video", message, images[row])
