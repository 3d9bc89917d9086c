"""Find the images that show the same view: resized, exposed, cropped, rotated or mirrored.

The index proposes a few neighbors for each image. Each pair is aligned from coarse to fine, and
matches if its fine detail then correlates.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pixelrail.data.duplicates.alignment import align_pairs, estimate_transforms
from pixelrail.data.duplicates.ann_index import Neighbor, ThumbnailIndex
from pixelrail.data.duplicates.comparison import is_pixel_match
from pixelrail.data.duplicates.disjoint_sets import DisjointSets
from pixelrail.data.duplicates.thumbnails import Thumbnail, extract_detail, reorient, stack_gray
from pixelrail.data.storage.store import ShardStore
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.lazy_sequences import FileBackedList, FileBackedSequence, MappedSequence

NEIGHBOR_COUNT = 3
MAX_ROUNDS = 5
BATCH_SIZE = 64
# More matching images than this suggest a fixed camera, where one scratch makes another image.
MAX_TOLERANT_SET_SIZE = 16
MIN_COPY_CORRELATION = 0.8  # below it, look-alikes match too, so the pixels decide
MIN_IDENTITY_CORRELATION = 0.9  # at the last of COARSE_LEVELS
NO_PAIRS = np.empty((0, 2), np.int32)
PAIR_PARTITION_COUNT = 8  # the pairs are deduplicated one partition at a time
# A matching pair's result, which is cached as bytes.
FIT_TYPE = np.dtype([("orientation", "u1"), ("transform", "<f4", (2, 3)), ("correlation", "<f4")])
PAIRED_FIT_TYPE = np.dtype([("pair", "<i4", 2), ("fit", FIT_TYPE)])

type Pair = tuple[int, int]  # the indices of a query and a target


class PyramidLevel(NamedTuple):
    size: int
    step_count: int
    min_correlation: float


COARSE_LEVELS = (PyramidLevel(16, 4, 0.6), PyramidLevel(32, 3, 0.55))
FINE_LEVEL = PyramidLevel(64, 2, 0.6)


class Matches(NamedTuple):
    pairs: np.ndarray  # [matches, 2] indices of images
    is_copy: np.ndarray  # False: only the same view, such as two parts under a fixed camera


class Alignment(NamedTuple):
    neighbor: Neighbor
    transform: np.ndarray
    correlation: float


def find_matches(
    thumbnails: Sequence[Thumbnail],
    digests: Sequence[str],
    hints: np.ndarray = NO_PAIRS,
    cache: ShardStore | None = None,
) -> Matches:
    """Return enough matching pairs of indices to connect each set of matching images.

    `digests` identify the images in `cache`. `hints` is [pairs, 2] to test besides the index's.
    """
    if len(thumbnails) < 2:
        return Matches(NO_PAIRS, np.empty(0, bool))
    grays = MappedSequence(operator.attrgetter("gray"), thumbnails)

    def get_key(name: str, pair: Sequence[int]) -> str:
        return f"{name} {digests[pair[0]]} {digests[pair[1]]}"

    def align_batch(pairs: Sequence[Pair]) -> list[bytes]:
        survivors = _align_coarsely(list(index.orient_pairs(pairs)), grays)
        aligned = _align_level(survivors, FINE_LEVEL, lambda index: thumbnails[index].decode("L"))
        found = {
            neighbor[:2]: np.array((neighbor.orientation, *fit), FIT_TYPE).tobytes()
            for neighbor, *fit in aligned
        }
        return [found.get(pair, b"") for pair in pairs]

    def align_pairs_cached(pairs: Iterable[Pair]) -> np.ndarray:
        results = _map_cached(align_batch, pairs, partial(get_key, "align"), cache)
        entries = ((pair, np.frombuffer(fit, FIT_TYPE)[0]) for pair, fit in results if fit)
        return np.fromiter(entries, PAIRED_FIT_TYPE)

    def compare_match(match: int) -> bytes:
        (first, second), fit = map(thumbnails.__getitem__, pairs[match]), fits[match]
        is_match = is_pixel_match(first, second, int(fit["orientation"]), fit["transform"])
        return b"match" if is_match else b""

    # The products are small, so BLAS's own threads would only spin against ours.
    with threadpool_limits(1, "blas"):
        index = ThumbnailIndex(grays)
        matched, roots = _find_components(index, len(grays), hints, align_pairs_cached)
        pairs, fits = matched["pair"], matched["fit"]
        is_copy = np.bincount(roots)[roots[pairs[:, 0]]] <= MAX_TOLERANT_SET_SIZE
        is_copy &= fits["correlation"] >= MIN_COPY_CORRELATION
        for match, result in _map_cached(
            lambda matches: list(map(compare_match, matches)),
            map(int, np.flatnonzero(~is_copy)),
            lambda match: get_key("compare", pairs[match]),
            cache,
        ):
            is_copy[match] = bool(result)
    return Matches(pairs.copy(), is_copy)


def find_nearest_matches(
    queries: Sequence[bytes], targets: Sequence[bytes], hints: Sequence[int | None]
) -> dict[int, int]:
    """Match gray thumbnails one to one, and return the index of each matched query's target.

    `hints[i]` is the likeliest target of query `i`, and is preferred if the two match.
    """
    grays, offset = FileBackedList(itertools.chain(queries, targets)), len(queries)
    is_query = np.arange(len(grays)) < offset
    hinted = {(query, offset + target) for query, target in enumerate(hints) if target is not None}
    with threadpool_limits(1, "blas"):
        index = ThumbnailIndex(grays)
        pairs = index.find_neighbors(is_query, ~is_query, np.arange(len(grays)), NEIGHBOR_COUNT)
        neighbors = index.orient_pairs(sorted(hinted.union(map(tuple, pairs.tolist()))))
        batches = itertools.batched(neighbors, BATCH_SIZE, strict=False)
        aligned = list(
            itertools.chain(*map_in_threads(partial(_align_coarsely, grays=grays), batches))
        )
    aligned.sort(key=lambda each: (each.neighbor[:2] not in hinted, -each.correlation))
    matched: dict[int, int] = {}
    taken: set[int] = set()
    for (query, target, *_), _, correlation in aligned:
        if correlation >= MIN_IDENTITY_CORRELATION and taken.isdisjoint((query, target)):
            matched[query] = target - offset
            taken.update((query, target))
    return matched


def _align_coarsely(neighbors: Sequence[Neighbor], grays: Sequence[bytes]) -> list[Alignment]:
    """Return the pairs that still correlate at the size of `grays`."""
    load = functools.cache(lambda index: stack_gray([grays[index]])[0])
    details = _load_details(neighbors, COARSE_LEVELS[0].size, load)
    transforms = estimate_transforms(*details, np.array([each.zoom for each in neighbors]) ** -1.0)
    alignments = [Alignment(*pair, 0) for pair in zip(neighbors, transforms, strict=True)]
    for level in COARSE_LEVELS:
        alignments = _align_level(alignments, level, load)
    return alignments


def _align_level(
    alignments: Sequence[Alignment], level: PyramidLevel, load: Callable[[int], np.ndarray]
) -> list[Alignment]:
    if not alignments:
        return []
    neighbors = [each.neighbor for each in alignments]
    transforms, correlations = align_pairs(
        *_load_details(neighbors, level.size, load),
        np.stack([each.transform for each in alignments]),
        level.step_count,
    )
    refined = map(Alignment, neighbors, transforms, correlations.tolist())
    return [each for each in refined if each.correlation >= level.min_correlation]


def _load_details(
    neighbors: Sequence[Neighbor], size: int, load: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    first = np.stack([load(each.query) for each in neighbors])
    second = np.stack([reorient(load(each.target), each.orientation) for each in neighbors])
    return extract_detail(first, size), extract_detail(second, size)


def _find_components(
    index: ThumbnailIndex,
    image_count: int,
    hints: np.ndarray,
    align: Callable[[Iterable[Pair]], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matches, as PAIRED_FIT_TYPE, and each image's component.

    The nearest neighbors of an image with many copies are all in one cluster of them, so each
    further round searches outside the components that the last one extended.
    """
    matches, pair_filter = [], _PairFilter()
    components, roots = DisjointSets(image_count), np.arange(image_count, dtype=np.int32)
    is_query = is_target = np.ones(image_count, bool)
    for _ in range(MAX_ROUNDS):
        neighbors = index.find_neighbors(is_query, is_target, roots, NEIGHBOR_COUNT)
        matches.append(align(pair_filter.select_new_pairs(neighbors, hints)))
        if not len(pairs := matches[-1]["pair"]):
            break
        components.merge_all(map(np.ndarray.tolist, pairs))
        roots = np.array(components.get_roots())
        is_query = np.isin(roots, roots[pairs[:, 0]])
    return np.concatenate(matches), roots


class _PairFilter:
    """Passes each unordered pair once, in the direction in which it first occurs."""

    def __init__(self) -> None:
        self._seen_keys = [np.empty(0, np.int64)] * PAIR_PARTITION_COUNT

    def select_new_pairs(self, *arrays: np.ndarray) -> Iterator[Pair]:
        for partition, seen in enumerate(self._seen_keys):
            pairs = np.concatenate(
                [
                    each[(each[:, 0] + each[:, 1]) % PAIR_PARTITION_COUNT == partition]
                    for each in arrays
                ]
            )
            keys = np.concatenate([seen, pairs.min(1).astype(np.int64) << 32 | pairs.max(1)])
            self._seen_keys[partition], positions = np.unique(keys, return_index=True)
            pairs = pairs[positions[positions >= len(seen)] - len(seen)]
            yield from ((query, target) for query, target in map(np.ndarray.tolist, pairs))


def _map_cached[Item](
    compute: Callable[[Sequence[Item]], list[bytes]],
    items: Iterable[Item],
    get_key: Callable[[Item], str],
    cache: ShardStore | None,
) -> Iterator[tuple[Item, bytes]]:
    """Yield each item with its result, the cached ones first."""
    missing = FileBackedSequence[Item]()
    for item in items:
        if (content := cache.get(get_key(item)) if cache else None) is None:
            missing.append(item)
        else:
            yield item, content
    batches = itertools.batched(missing, BATCH_SIZE, strict=False)
    for batch, contents in map_in_threads(lambda batch: (batch, compute(batch)), batches):
        for item, content in zip(batch, contents, strict=True):
            if cache:
                cache.put(get_key(item), content)
            yield item, content
