"""Test new images for drift from a model's dataset. docs/drift.md explains the test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from pixelrail.modules.evaluation.drift_profile import DriftFeatures
from pixelrail.schema.base import Record
from pixelrail.schema.records.drift import DriftFeature, DriftReference, Moments

MIN_IMAGE_COUNT = 20
FALSE_ALARM_RATE = 0.02  # Bonferroni-corrected across all features and their columns
QUADRATURE_NODES = 128
MIN_EFFECT = 0.5  # in the reference's standard deviations
# Minimum absolute change, for a reference with little variance (such as from one camera).
MIN_CHANGE: dict[DriftFeature, float] = {
    "confidence": 0.02,
    "classes": 0.02,
    "size": 0.5,
    "shape": 0.15,
    "brightness": 0.04,
}
# One-sided features: lower novelty or higher confidence is not drift.
ALARM_DIRECTIONS: dict[DriftFeature, int] = {"novelty": 1, "confidence": -1}


class Shift(Record):
    """The change in a feature's mean, in the column that shifted most."""

    feature: Annotated[DriftFeature, Field(alias="measure")]
    column: int
    before: float
    now: float
    effect: float
    p_value: float  # corrected for every comparison made
    drifted: Annotated[bool, Field(alias="moved")]


class DriftReport(Record):
    drifted: bool
    has_enough_images: Annotated[bool, Field(alias="enough")]
    reasons: tuple[str, ...]
    image_count: Annotated[int, Field(alias="photos")]
    shifts: tuple[Shift, ...] = ()


def accumulate_moments(batches: Iterable[DriftFeatures]) -> dict[DriftFeature, Moments]:
    """Return each feature's means and variances over `batches`, in constant memory."""
    image_count = 0
    sums: dict[DriftFeature, np.ndarray] = {}  # [2, columns]: of the values, and of their squares
    for features in batches:
        image_count += len(features["confidence"])
        for feature, values in features.items():
            powers = np.stack([values, values.astype(np.float64) ** 2])
            sums[feature] = sums.get(feature, 0) + powers.sum(axis=1)
    moments = {}
    for feature, (total, squares) in sums.items():
        means = (total / image_count).tolist()
        variances = ((squares - total**2 / image_count).clip(0) / max(image_count - 1, 1)).tolist()
        moments[feature] = Moments(image_count=image_count, means=means, variances=variances)
    return moments


def detect_drift(
    reference: DriftReference, new: Mapping[DriftFeature, Moments], classes: Sequence[str]
) -> DriftReport:
    image_count = new["confidence"].image_count if new else 0
    if image_count < MIN_IMAGE_COUNT:
        reason = f"Too few images to test for drift: {image_count} (minimum {MIN_IMAGE_COUNT})."
        return DriftReport(
            drifted=False, has_enough_images=False, reasons=(reason,), image_count=image_count
        )
    shifts = tuple(
        _compute_shift(feature, before, new[feature], len(reference.moments))
        for feature, before in reference.moments.items()
    )
    drifted = sorted((shift for shift in shifts if shift.drifted), key=lambda shift: -shift.effect)
    reasons = tuple(_describe_shift(shift, classes) for shift in drifted)
    return DriftReport(
        drifted=bool(drifted),
        has_enough_images=True,
        reasons=reasons,
        image_count=image_count,
        shifts=shifts,
    )


def _compute_shift(
    feature: DriftFeature, before: Moments, now: Moments, feature_count: int
) -> Shift:
    change = np.subtract(now.means, before.means)
    p_values = np.minimum(_compute_p_values(change, before, now) * feature_count * len(change), 1)
    effects = np.abs(change) / np.sqrt(np.maximum(before.variances, 1e-12))
    is_drifted = (
        (p_values < FALSE_ALARM_RATE)
        & (effects >= MIN_EFFECT)
        & (np.abs(change) >= MIN_CHANGE.get(feature, 0))
        & (change * ALARM_DIRECTIONS.get(feature, 0) >= 0)
    )
    column = int(np.lexsort((effects, is_drifted))[-1])
    return Shift(
        feature=feature,
        column=column,
        before=before.means[column],
        now=now.means[column],
        effect=effects[column],
        p_value=p_values[column],
        drifted=bool(is_drifted[column]),
    )


def _compute_p_values(change: np.ndarray, before: Moments, now: Moments) -> np.ndarray:
    """Run a two-sided t test, with the larger of Student's and Welch's standard errors.

    Welch's is too small if a small sample misses a rare class; Student's, if it has one outlier.
    """
    old, new = np.array(before.variances), np.array(now.variances)
    m, n = before.image_count, now.image_count
    student = ((m - 1) * old + (n - 1) * new) / (m + n - 2) * (1 / m + 1 / n)
    standard_error = np.sqrt(np.maximum(student, old / m + new / n).clip(1e-18))
    return compute_t_tail(np.abs(change) / standard_error, min(m, n) - 1)


def compute_t_tail(t_values: np.ndarray, degrees_of_freedom: int) -> np.ndarray:
    """Return P(|T| > t) of Student's t distribution. SciPy would add 140 MB to a plain install.

    With t = sqrt(degrees_of_freedom) / tan(angle), the density is proportional to a power of sine.
    """
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
    limits = np.arctan2(math.sqrt(degrees_of_freedom), np.append(t_values, 0))
    areas = limits * (np.sin(np.outer(limits, nodes + 1) / 2) ** (degrees_of_freedom - 1) @ weights)
    return areas[:-1] / areas[-1]


def _describe_shift(shift: Shift, classes: Sequence[str]) -> str:
    before, now = shift.before, shift.now
    direction = "rose" if now > before else "fell"
    match shift.feature:
        case "novelty":
            return (
                "Features: the images differ from the training images. "
                f"The embedding distance rose from {before:.3g} to {now:.3g}."
            )
        case "position":
            return f"Features: the content shifted by {shift.effect:.1f} standard deviations."
        case "classes":
            return f"Class mix: {classes[shift.column]} {direction} from {before:.0%} to {now:.0%}."
        case "size":
            sides = [round(math.sqrt(2**area)) for area in (before, now)]
            return f"Size: the typical image side {direction} from {sides[0]} to {sides[1]} pixels."
        case "shape":
            return f"Shape: the aspect ratio {direction} from {2**before:.2f} to {2**now:.2f}."
        case "confidence" | "brightness":
            return f"{shift.feature.capitalize()} {direction} from {before:.0%} to {now:.0%}."
