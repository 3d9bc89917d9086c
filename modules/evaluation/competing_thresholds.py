"""Thresholds of classes that compete for one prediction: an image's label, or a pixel's.

A threshold `t` adds `-logit(t)` to its class's logit before the argmax. The class then wins over
one without a threshold if it has at least the fraction `t` of their two probabilities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pixelrail.modules.evaluation.operating_points import (
    CONFIDENCE_LEVELS,
    OperatingCurve,
    to_logit,
    to_probability,
)
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.records.operating_points import OperatingTarget

MAX_ROUNDS = 50
CONVERGED_CHANGE = 1e-4  # in logits


@dataclass(frozen=True)
class HeldOutLogits:
    """An image is predicted as a class if that class wins at any of its points."""

    logits: np.ndarray  # [points, targets + 1], from `select_columns`
    image_indices: np.ndarray  # [points]
    is_positive: np.ndarray  # [images, targets]
    sources: Sequence[str]  # [images]

    def compute_curve(self, column: int, cutoffs: np.ndarray) -> OperatingCurve:
        """Return one class's curve, over its lead on the others at their logit `cutoffs`."""
        others = np.delete(self.logits - np.append(cutoffs, 0), column, 1).max(1)
        scores = np.full(len(self.sources), -np.inf)
        np.maximum.at(scores, self.image_indices, self.logits[:, column] - others)
        return OperatingCurve.from_scores(scores, self.is_positive[:, column], self.sources)


def compute_logit_offsets(classes: Sequence[str], thresholds: Mapping[str, float]) -> np.ndarray:
    """Return the [classes] float32 values to add to the logits before the argmax."""
    return -to_logit(np.array([thresholds.get(name, 0.5) for name in classes])).astype(np.float32)


def select_columns(logits: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    """Return the columns at `indices` of [points, classes] logits, and the maximum of the rest."""
    rest = np.delete(logits, indices, 1).max(1, initial=-np.inf)
    return np.column_stack([logits[:, indices], rest])


def fit_competing_thresholds(
    held_out: HeldOutLogits, targets: Mapping[str, OperatingTarget]
) -> dict[str, float]:
    """Move each threshold from 0.5, in turns, until every target is shown at once.

    Raises:
        ModelRejectedError: No thresholds show the targets.
    """
    for confidence in CONFIDENCE_LEVELS:
        if (cutoffs := _fit_cutoffs(held_out, list(targets.values()), confidence)) is not None:
            return dict(zip(targets, to_probability(cutoffs).tolist(), strict=True))
    for column, (name, target) in enumerate(targets.items()):
        curve = held_out.compute_curve(column, np.zeros(len(targets)))
        if curve.find_threshold(target, 0, CONFIDENCE_LEVELS[-1]) is None:
            raise ModelRejectedError(curve.describe_shortfall(name, target))
    raise ModelRejectedError(
        f"The targets of {format_name_list(list(targets))} in gate.min_recall and "
        "gate.min_precision contradict each other: on `eval`, this model meets each class's alone, "
        "but no thresholds meet them all. Nothing was pushed. Lower or remove a target, add "
        "images, or improve the model."
    )


def _fit_cutoffs(
    held_out: HeldOutLogits, targets: Sequence[OperatingTarget], confidence: float
) -> np.ndarray | None:
    cutoffs = np.zeros(len(targets))
    for _ in range(MAX_ROUNDS):
        previous = cutoffs.copy()
        for column, target in enumerate(targets):
            curve = held_out.compute_curve(column, cutoffs)
            if (cutoff := curve.find_threshold(target, cutoffs[column], confidence)) is None:
                return None
            cutoffs[column] = cutoff
        if np.abs(cutoffs - previous).max() < CONVERGED_CHANGE:
            return cutoffs
    return None
