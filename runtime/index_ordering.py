"""Sort and group indices by keys that do not all fit in memory, and so are computed twice."""

import heapq
import itertools
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

KEYS_IN_MEMORY = 8192


def sort_indices(indices: Iterable[int], get_key: Callable[[int], Any]) -> Sequence[int]:
    """Like `sorted`."""
    batches = itertools.batched(indices, KEYS_IN_MEMORY, strict=False)
    runs = [array("i", sorted(batch, key=get_key)) for batch in batches]
    return array("i", heapq.merge(*runs, key=get_key))


def group_indices(
    indices: Iterable[int], get_key: Callable[[int], Hashable | None], min_size: int = 2
) -> Iterator[list[int]]:
    """Yield the indices of each key, other than None, that at least `min_size` of them have."""
    import numpy as np  # a run without changes imports this module, but needs no NumPy

    keyed = ((hash(key), index) for index in indices if (key := get_key(index)) is not None)
    entries = np.fromiter(keyed, [("hash", "i8"), ("index", "i4")])
    entries = entries[np.argsort(entries["hash"], kind="stable")]
    is_boundary = np.r_[True, entries["hash"][1:] != entries["hash"][:-1], True]
    members, bounds = entries["index"].copy(), np.flatnonzero(is_boundary).astype(np.int32)
    del entries
    runs = np.flatnonzero(np.diff(bounds) >= min_size) if len(members) else bounds[:0]
    # By first index, since the hashes of strings differ between processes.
    for run in runs[np.argsort(members[bounds[runs]])]:
        if len(candidates := members[bounds[run] : bounds[run + 1]].tolist()) == 1:
            yield candidates
            continue
        groups: dict[Hashable, list[int]] = {}
        for index in candidates:
            groups.setdefault(get_key(index), []).append(index)
        yield from (group for group in groups.values() if len(group) >= min_size)
