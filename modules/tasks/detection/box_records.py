"""The BOXES feature of PhotoIntake's records, and the overlap of boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pixelrail.schema.feature_keys import BOX_CLASSES, BOXES

# x1, y1, x2 and y2 as fractions of the oriented image, the class index, and is_crowd.
COLUMN_COUNT = 6


def pack_boxes(rows: ArrayLike) -> bytes:
    """Encode [n, COLUMN_COUNT] rows. An image without objects gives no bytes."""
    return np.asarray(rows, "<f4").reshape(-1, COLUMN_COUNT).tobytes()


def unpack_boxes(content: bytes) -> np.ndarray:
    """Return the read-only [n, COLUMN_COUNT] float32 rows of `pack_boxes`."""
    return np.frombuffer(content, "<f4").reshape(-1, COLUMN_COUNT)


def read_boxes(
    record: Mapping[str, Any], classes: Sequence[str]
) -> tuple[np.ndarray, Sequence[str]]:
    """Return the rows of a stored or decoded record, and the names of their class indices."""
    return unpack_boxes(record[BOXES]), record.get(BOX_CLASSES, classes)


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [n, m] intersection areas of [n, 4] and [m, 4] boxes."""
    starts = np.maximum(first[:, None, :2], second[None, :, :2])
    ends = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return np.maximum(ends - starts, 0).prod(-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [n, m] intersection over union of [n, 4] and [m, 4] boxes."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return intersections / np.maximum(unions, 1e-12)
