"""Split a predicted mask into the run-length masks that annotation tools import."""

from collections.abc import Iterator, Sequence

import numpy as np


def iterate_class_masks(
    mask: np.ndarray | None, classes: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the pixels of each class in `mask` but the first, the background."""
    for index in () if mask is None else np.unique(mask[mask > 0]):
        yield classes[index], mask == index


def count_runs(mask: np.ndarray) -> list[int]:
    """Return alternating counts of false and true pixels, row by row. The first may be 0."""
    starts = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff(starts, prepend=0, append=mask.size).tolist()
