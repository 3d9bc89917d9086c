"""Find the uniform bars that pad an image to another aspect ratio."""

import numpy as np

LEVEL_TOLERANCE = 5
MIN_BAR_FRACTION = 0.02
MAX_BAR_FRACTION = 0.45
RINGING_ROWS = 8  # JPEG ringing extends up to one block into a bar
MIN_EDGE_COVERAGE = 0.7  # an object on a plain background has no such straight edge


def find_content_box(gray: np.ndarray) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of [height, width] uint8 without its bars."""
    height, width = gray.shape
    top, bottom = _measure_bar(gray), height - _measure_bar(gray[::-1])
    columns = gray[top:bottom].T
    return _measure_bar(columns), top, width - _measure_bar(columns[::-1]), bottom


def _measure_bar(gray: np.ndarray) -> int:
    """Return the number of leading rows that form a bar."""
    if np.ptp(gray[0]) > LEVEL_TOLERANCE:
        return 0
    rows = gray[: int(MAX_BAR_FRACTION * len(gray)) + 1].astype(np.int16)
    coverage = (abs(rows - int(gray[0].mean())) > LEVEL_TOLERANCE).mean(axis=1)
    edge = int(np.argmax(coverage >= MIN_EDGE_COVERAGE))
    is_uniform = not coverage[: max(edge - RINGING_ROWS, 1)].any()
    return edge if is_uniform and MIN_BAR_FRACTION * len(gray) <= edge else 0
