"""Decide which images are copies of one source image, and which must share a split."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.audit.splits import SPLIT_FRACTIONS
from pixelrail.data.duplicates.disjoint_sets import DisjointSets
from pixelrail.data.duplicates.file_names import (
    ParsedName,
    find_sequences,
    pair_adjacent_names,
    parse_name,
)
from pixelrail.data.duplicates.search import MAX_TOLERANT_SET_SIZE, Matches, find_matches
from pixelrail.data.duplicates.thumbnails import Thumbnail
from pixelrail.data.storage.store import ShardStore
from pixelrail.runtime.index_ordering import group_indices
from pixelrail.runtime.lazy_sequences import FileBackedList, MappedSequence, store_records

# A view in more of the images than this is a fixed camera, whose images every split needs.
MAX_VIEW_FRACTION = 0.1
MAX_FRAME_DISTANCE = 4
MIN_NEARBY_FRACTION = 0.75  # of the matches of a video's frames


@dataclass(frozen=True)
class Grouping:
    """All values are indices of images. A set is named by its lowest index."""

    sources: Sequence[int]  # by image: the set of its near duplicates and augmented copies
    groups: Sequence[int]  # by image: the set that must share its split
    videos: list[Sequence[int]]  # each in frame order
    divided_videos: list[Sequence[int]]  # too few to fill the splits, so cut into consecutive parts


def group_images(
    images: Sequence[ImageMetadata],
    strata: Sequence[str | None],
    is_known: Callable[[int], bool],
    cache: ShardStore | None,
) -> Grouping:
    """Group `images`, which are sorted by id. `is_known` marks those that the champion has."""
    indices = range(len(images))
    names = store_records((parse_name(image.name) for image in images), ParsedName)
    matches, links = _match_images(images, names, cache)
    # A cropped copy may lack some of its original's objects, and so have another stratum.
    roboflow = array("i", (index for index, name in enumerate(names) if name.is_roboflow))
    links.merge_all(group_indices(roboflow, lambda i: (strata[i], names[i].stem)))
    links.merge_all(group_indices(roboflow, lambda i: (names[i].directory, names[i].stem)))
    links.merge_all(map(np.ndarray.tolist, matches.pairs[matches.is_copy]))
    sources = links.get_roots()

    views = np.array(DisjointSets(len(images), map(np.ndarray.tolist, matches.pairs)).get_roots())
    view_sizes = np.bincount(views)[views]
    is_linked = view_sizes <= max(MAX_VIEW_FRACTION * len(images), MAX_TOLERANT_SET_SIZE)
    links.merge_all(map(np.ndarray.tolist, matches.pairs[is_linked[matches.pairs[:, 0]]]))
    links.merge_all(group_indices(indices, lambda index: images[index].group))
    # The user's `group` column overrides what file names suggest.
    sequences = _find_videos(names, view_sizes > MAX_TOLERANT_SET_SIZE, matches.pairs)
    videos = [frames for frames in sequences if not images[frames[0]].group]
    groups = links.copy()
    groups.merge_all(videos)

    scarce = _find_scarce_strata(strata, groups.get_roots())
    divided, whole = list[Sequence[int]](), list[Sequence[int]]()
    for frames in videos:
        (divided if any(strata[index] in scarce for index in frames) else whole).append(frames)
    roots = links.get_roots()
    links.merge_all(whole)
    for frames in divided:
        links.merge_all(_divide_video(list(itertools.filterfalse(is_known, frames)), roots))
    return Grouping(sources, links.get_roots(), whole, divided)


def _match_images(
    images: Sequence[ImageMetadata], names: Sequence[ParsedName], cache: ShardStore | None
) -> tuple[Matches, DisjointSets]:
    """Return the matches among the distinct images, and the sets of identical ones."""
    distinct, digests, identical = array("i"), FileBackedList(), DisjointSets(len(images))
    previous_id = None
    for index, image in enumerate(images):
        if image.id == previous_id:
            identical.merge((distinct[-1], index))
        else:
            distinct.append(index)
            digests.append((image.digest or image.id).encode())
        previous_id = image.id
    thumbnails = MappedSequence(lambda index: _load_thumbnail(images[index]), distinct)
    hints = pair_adjacent_names(MappedSequence(names.__getitem__, distinct))
    pairs, is_copy = find_matches(thumbnails, MappedSequence(bytes.decode, digests), hints, cache)
    return Matches(np.array(distinct)[pairs], is_copy), identical


def _find_scarce_strata(strata: Sequence[str | None], groups: Sequence[int]) -> set[str | None]:
    """Return the strata that have fewer groups than there are splits."""
    roots = defaultdict[str | None, set[int]](set)
    for stratum, root in zip(strata, groups, strict=True):
        if len(roots[stratum]) < len(SPLIT_FRACTIONS):
            roots[stratum].add(root)
    return {stratum for stratum, each in roots.items() if len(each) < len(SPLIT_FRACTIONS)}


def _load_thumbnail(image: ImageMetadata) -> Thumbnail:
    quality = image.quality
    return Thumbnail(quality.thumbnail, quality.gray_thumbnail, min(image.height, image.width))


def _find_videos(
    names: Sequence[ParsedName], is_in_long_view: np.ndarray, pairs: np.ndarray
) -> Iterator[Sequence[int]]:
    """Yield the sequences that are named as frames, or whose images match in temporal order."""
    sequences = list(find_sequences(names))
    numbers, positions = np.full((2, len(names)), len(sequences), np.int32)
    for number, frames in enumerate(sequences):
        numbers[frames], positions[frames] = number, range(len(frames))
    # Under a fixed camera, an image is as likely to match a distant one as the next.
    first, second = pairs[is_in_long_view[pairs[:, 0]]].T
    is_nearby = numbers[first] == numbers[second]
    is_nearby &= abs(positions[first] - positions[second]) <= MAX_FRAME_DISTANCE
    totals, nearby = (
        np.bincount(numbers[each], minlength=len(sequences)) for each in (first, first[is_nearby])
    )
    for frames, total, count in zip(sequences, totals, nearby, strict=False):
        if names[frames[0]].is_frame or count >= max(len(frames) / 2, MIN_NEARBY_FRACTION * total):
            yield frames


def _divide_video(frames: Sequence[int], roots: Sequence[int]) -> list[list[int]]:
    """Cut a video into a consecutive part for each split, but separate no linked frames."""
    ends = [len(frames) * total for total in itertools.accumulate(SPLIT_FRACTIONS.values())]
    parts: dict[int, list[int]] = defaultdict(list)
    part_indices: dict[int, int] = {}
    for position, frame in enumerate(frames):
        part_index = sum(position + 0.5 > end for end in ends[:-1])
        parts[part_indices.setdefault(roots[frame], part_index)].append(frame)
    return list(parts.values())
