"""The recall and precision that the config requires of a class."""

import math
from collections.abc import Mapping

from pixelrail.runtime.formatting import format_count
from pixelrail.schema.base import Record

MIN_CONFIDENCE = 0.9  # that a target holds on unseen images; below it, the target is not shown
MAX_LISTED_THRESHOLDS = 8


class OperatingTarget(Record):
    """One class's entries of `gate.min_recall` and `gate.min_precision`."""

    min_recall: float | None = None
    min_precision: float | None = None

    def get_minimums(self) -> dict[str, float]:
        """Return the minimums that are set, keyed by "recall" and "precision"."""
        minimums = {"recall": self.min_recall, "precision": self.min_precision}
        return {metric: value for metric, value in minimums.items() if value}


def count_required_sources(minimum: float) -> int:
    """Return how many independent images show a rate of `minimum`, if none is an error."""
    return math.ceil(math.log(1 - MIN_CONFIDENCE) / math.log(minimum) - 1e-9)


class TargetResult(Record):
    """One minimum, and the served predictions' value on `test`."""

    name: str
    metric: str  # "recall" or "precision"
    minimum: float
    value: float | None  # None if `source_count` is 0
    source_count: int  # the independent images that have the class, or are predicted to

    @property
    def is_met(self) -> bool:
        return self.value is not None and self.value >= self.minimum

    def describe_value(self) -> str:
        value = "not measured" if self.value is None else f"{self.value:.3f}"
        images = format_count(self.source_count, "independent image")
        return f"{self.name}, {self.metric} {value} on {images} (minimum {self.minimum:g})"


def format_thresholds(thresholds: Mapping[str, float]) -> str:
    entries = [f"{name} {value:.4g}" for name, value in thresholds.items()]
    if omitted := entries[MAX_LISTED_THRESHOLDS:]:
        entries[MAX_LISTED_THRESHOLDS:] = [f"and {len(omitted):,} more"]
    return ", ".join(entries)
