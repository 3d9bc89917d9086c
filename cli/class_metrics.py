"""Per-class precision, recall and F1, as `run` and `evaluate` print them."""

from pixelrail.runtime.formatting import format_count
from pixelrail.schema.records.evaluation import ClassMetrics

METRIC_TITLES = ("precision", "recall", "F1")


def format_metric_cells(metrics: ClassMetrics) -> list[str]:
    """Return one cell for each of METRIC_TITLES."""
    values = metrics.precision, metrics.recall, metrics.f1
    return ["-" if value is None else f"{value:.3f}" for value in values]


def format_flagged_images(flagged: ClassMetrics, image_count: int) -> str:
    positive_count = flagged.true_positives + flagged.false_negatives
    return (
        f"missed {flagged.false_negatives:,} of {format_count(positive_count, 'image')} with a "
        f"foreground class, falsely flagged {flagged.false_positives:,} of "
        f"{image_count - positive_count:,} without"
    )
