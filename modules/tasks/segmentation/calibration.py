"""Fit a segmenter's thresholds. An image is flagged for a class if any of its pixels is."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pixelrail.modules.evaluation.competing_thresholds import (
    HeldOutLogits,
    fit_competing_thresholds,
    select_columns,
)
from pixelrail.schema.records.operating_points import OperatingTarget

POINTS_PER_CLASS = 64  # the pixels of a sample that are kept: those nearest to being flagged


def fit_mask_thresholds(
    samples: Iterable[tuple[str, np.ndarray, np.ndarray]],
    sources: Mapping[str, str],
    classes: Sequence[str],
    targets: Mapping[str, OperatingTarget],
) -> dict[str, float]:
    """Return the threshold of each class in `targets`.

    Args:
        samples: An image id, the [pixels, classes] logits that are not ignored, and the class
            indices in the ground truth. An image has one sample per tile.
        sources: Each image's source, by image id.
    """
    class_indices = [classes.index(name) for name in targets]
    indices = {image_id: index for index, image_id in enumerate(sources)}
    is_positive = np.zeros((len(indices), len(targets)), bool)
    points, image_indices = [], []
    for image_id, logits, true_indices in samples:
        is_positive[indices[image_id]] |= np.isin(class_indices, true_indices)
        points.append(_select_points(select_columns(logits, class_indices)))
        image_indices += [indices[image_id]] * len(points[-1])
    held_out = HeldOutLogits(
        np.concatenate(points), np.array(image_indices), is_positive, list(sources.values())
    )
    return fit_competing_thresholds(held_out, targets)


def _select_points(logits: np.ndarray) -> np.ndarray:
    if len(logits) <= POINTS_PER_CLASS:
        return logits
    columns = range(logits.shape[1] - 1)
    deficits = (np.delete(logits, column, 1).max(1) - logits[:, column] for column in columns)
    kept = [np.argpartition(deficit, POINTS_PER_CLASS)[:POINTS_PER_CLASS] for deficit in deficits]
    return logits[np.unique(kept)]
