"""An approximate nearest neighbor index of thumbnails, at any orientation and a few zooms.

It is a forest of random projection trees. Splits are at the median, so a leaf stays small however
alike the images are, and a search costs n log n.
"""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixelrail.data.duplicates.thumbnails import (
    ORIENTATION_COUNT,
    extract_detail,
    get_pixel_centers,
    reorient,
    stack_gray,
)
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.lazy_sequences import FileBackedList

TREE_COUNT = 8
LEAF_SIZE = 400
DESCRIPTOR_SIZE = 10  # even, so that a descriptor has two halves
INVARIANT_COUNT = DESCRIPTOR_SIZE * (DESCRIPTOR_SIZE + 1)
ZOOMS = (1, 0.92, 0.84)  # an image is queried whole, and as if cropped
MIN_COSINE = 0.5
IDENTITY_MARGIN = 0.02
BATCH_SIZE = 256
KEYS_IN_MEMORY = 16 * BATCH_SIZE


class Neighbor(NamedTuple):
    """`query`, cropped by `zoom`, resembles `target` under `reorient(target, orientation)`."""

    query: int
    target: int
    orientation: int
    zoom: float


class _FileBackedArray:
    def __init__(self, dtype: type, row_shape: tuple[int, ...]) -> None:
        self._rows, self._dtype, self._row_shape = FileBackedList(), dtype, row_shape
        self._lock = threading.Lock()  # two readers would exchange the GIL at every row

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        with self._lock:
            content = b"".join(map(self._rows.__getitem__, indices.tolist()))
        return np.frombuffer(content, self._dtype).reshape(len(indices), *self._row_shape)

    def extend(self, rows: np.ndarray) -> None:
        for row in rows.astype(self._dtype):
            self._rows.append(row.tobytes())


class ThumbnailIndex:
    """The descriptors and keys, 1.4 KB per image, are in temporary files."""

    def __init__(self, grays: Sequence[bytes]) -> None:
        self._descriptors = _FileBackedArray(np.float32, (len(ZOOMS), *[DESCRIPTOR_SIZE] * 2))
        keys = _FileBackedArray(np.float16, (INVARIANT_COUNT,))
        batches = (
            stack_gray(batch) for batch in itertools.batched(grays, BATCH_SIZE, strict=False)
        )
        for descriptors in map_in_threads(_compute_descriptors, batches):
            self._descriptors.extend(descriptors)
            keys.extend(_compute_invariants(descriptors[:, 1]))
        members, rng = np.arange(len(grays), dtype=np.int32), np.random.default_rng(0)
        tree_count = TREE_COUNT if len(grays) > LEAF_SIZE else 1
        self.trees = [_partition_keys(keys, members, rng) for _ in range(tree_count)]  # of leaves

    def find_neighbors(
        self, is_query: np.ndarray, is_target: np.ndarray, components: np.ndarray, count: int
    ) -> np.ndarray:
        """Return [pairs, 2]: each query with its `count` nearest targets outside its component."""
        nearest = np.full((len(is_query), count), -1, np.int32)
        cosines = np.zeros(nearest.shape, np.float32)

        def search_leaf(leaf: np.ndarray) -> None:
            queries, targets = leaf[is_query[leaf]], leaf[is_target[leaf]]
            if not (len(queries) and len(targets)):
                return
            descriptors = self._descriptors[leaf]
            scores = _compute_cosines(descriptors[is_query[leaf]], descriptors[is_target[leaf]])
            scores[components[queries, None] == components[targets]] = 0
            best = np.argpartition(-scores, min(count, len(targets)) - 1, axis=1)[:, :count]
            found = targets[best], np.take_along_axis(scores, best, axis=1)
            merged = _merge_nearest(nearest[queries], cosines[queries], *found)
            nearest[queries], cosines[queries] = merged

        for leaves in self.trees:  # the leaves of one tree share no query
            list(map_in_threads(search_leaf, leaves))
        is_close = cosines >= MIN_COSINE
        queries = np.repeat(np.arange(len(nearest), dtype=np.int32), is_close.sum(axis=1))
        return np.stack([queries, nearest[is_close]], axis=1)

    def orient_pairs(self, pairs: Iterable[Sequence[int]]) -> Iterator[Neighbor]:
        """Choose each pair's orientation and zoom: the identity, unless another fits better."""
        for batch in itertools.batched(pairs, BATCH_SIZE, strict=False):
            queries, targets = np.array(batch).T
            zoomed = self._descriptors[queries].reshape(len(batch), len(ZOOMS), -1)
            cosines = zoomed @ _reorient_targets(self._descriptors[targets]).transpose(1, 2, 0)
            cosines[:, :, 0] += IDENTITY_MARGIN
            cosines[:, 0, 0] = np.maximum(cosines[:, 0, 0], MIN_COSINE)
            best = cosines.reshape(len(batch), -1).argmax(axis=1)
            for pair, index in zip(batch, best.tolist(), strict=True):
                zoom_index, orientation = divmod(index, ORIENTATION_COUNT)
                yield Neighbor(pair[0], pair[1], orientation, ZOOMS[zoom_index])


def _reorient_targets(descriptors: np.ndarray) -> np.ndarray:
    """Return [orientations, targets, features]."""
    oriented = np.stack([reorient(descriptors[:, 0], index) for index in range(ORIENTATION_COUNT)])
    return oriented.reshape(ORIENTATION_COUNT, -1, DESCRIPTOR_SIZE**2)


def _compute_cosines(queries: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return [queries, targets]: the best over all zooms and orientations of two descriptors.

    A mirror only negates the odd part of a product, so each pair of orientations costs one.
    """
    even, odd = _split_parities(queries.swapaxes(0, 1))
    cosines = np.zeros((len(even), len(targets)), np.float32)
    for orientation in range(0, ORIENTATION_COUNT, 2):
        target_even, target_odd = _split_parities(reorient(targets[:, 0], orientation))
        products = odd @ target_odd.T
        np.abs(products, out=products)
        products += even @ target_even.T
        np.maximum(cosines, products, out=cosines)
    return cosines.reshape(len(ZOOMS), len(queries), len(targets)).max(axis=0) / 2


def _split_parities(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the difference of each left half and its mirrored right half, as rows."""
    left, right = (
        each[..., : DESCRIPTOR_SIZE // 2] for each in (descriptors, descriptors[..., ::-1])
    )
    shape = -1, DESCRIPTOR_SIZE**2 // 2
    return (left + right).reshape(shape), (left - right).reshape(shape)


def _merge_nearest(
    targets: np.ndarray, cosines: np.ndarray, new_targets: np.ndarray, new_cosines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's best distinct targets and their cosines, in the shape of `targets`."""
    is_new = (new_targets[:, :, None] != targets[:, None]).all(axis=2)
    columns = np.hstack([targets, new_targets]), np.hstack([cosines, new_cosines * is_new])
    order = np.lexsort((columns[0], -columns[1]))[:, : targets.shape[1]]
    return np.take_along_axis(columns[0], order, 1), np.take_along_axis(columns[1], order, 1)


def _compute_descriptors(grays: np.ndarray) -> np.ndarray:
    details = np.stack([extract_detail(grays, DESCRIPTOR_SIZE, zoom) for zoom in ZOOMS], axis=1)
    # Rotation, overlays and padding change the border most, so it weighs least.
    window = 1 - 0.9 * get_pixel_centers(DESCRIPTOR_SIZE) ** 4
    details *= np.outer(window, window)
    # The floor keeps the rounding noise of a flat image from being scaled up.
    return details / np.maximum(np.linalg.norm(details, axis=(2, 3), keepdims=True), 1)


def _compute_invariants(descriptors: np.ndarray) -> np.ndarray:
    """Return vectors that no rotation or flip changes: folded magnitudes of the DCT."""
    steps = np.arange(DESCRIPTOR_SIZE, dtype=np.float32)
    basis = np.cos(np.outer(steps, steps + 0.5) * (np.pi / DESCRIPTOR_SIZE))
    magnitudes = abs(basis @ descriptors @ basis.T)
    rows, columns = np.triu_indices(DESCRIPTOR_SIZE)
    upper, lower = magnitudes[:, rows, columns], magnitudes[:, columns, rows]
    return np.hstack([upper + lower, abs(upper - lower)])


def _partition_keys(
    keys: np.ndarray | _FileBackedArray, members: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    if len(members) <= LEAF_SIZE:
        return [members]
    if len(members) <= KEYS_IN_MEMORY and isinstance(keys, _FileBackedArray):
        leaves = _partition_keys(keys[members].astype(np.float32), np.arange(len(members)), rng)
        return [members[leaf] for leaf in leaves]
    # The line between two members follows whatever varies among them, however little that is.
    first, second = keys[rng.choice(members, 2, replace=False)].astype(np.float32)
    batches = np.array_split(members, len(members) // KEYS_IN_MEMORY + 1)
    projections = np.concatenate([keys[batch] @ (first - second) for batch in batches])
    order = np.argsort(projections, kind="stable")
    halves = np.array_split(members[order], 2)
    return [leaf for half in halves for leaf in _partition_keys(keys, half, rng)]
