"""The gate's rules for operating targets. docs/operating-points.md states them."""

from collections.abc import Iterator, Mapping, Sequence

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.finding import Finding
from pixelrail.modules.evaluation.operating_points import compute_lower_bound
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.records.evaluation import Comparison, Scores
from pixelrail.schema.records.operating_points import OperatingTarget, TargetResult

TARGET_ALPHA = 0.01  # divided among the targets
MAX_COLLAPSED_FRACTION = 0.5  # of the champion's score


def measure_targets(targets: Mapping[str, OperatingTarget], scores: Scores) -> list[TargetResult]:
    """Return each target with its value, in images where the task's own unit is finer."""
    counts = scores.image_metrics or scores.class_metrics
    supports = {"recall": scores.source_support, "precision": scores.predicted_source_support}
    return [
        TargetResult(
            name=name,
            metric=metric,
            minimum=minimum,
            value=getattr(counts[name], metric) if name in counts else None,
            source_count=supports[metric].get(name, 0),
        )
        for name, target in targets.items()
        for metric, minimum in target.get_minimums().items()
    ]


def check_targets(results: Sequence[TargetResult]) -> Iterator[Finding]:
    """Refuse a significant shortfall. Hold any other, and a target that `test` cannot measure."""
    for result in results:
        name, metric, value = result.name, result.metric, result.value
        setting = f"gate.min_{metric} ({result.minimum:g})"
        if value is None:
            cause = "has the class" if metric == "recall" else "is predicted as"
            yield Finding("hold", f"{setting} could not be checked: no test image {cause} {name}.")
        elif not result.is_met:
            confidence = 1 - TARGET_ALPHA / len(results)
            min_error_rate = compute_lower_bound(1 - value, result.source_count, confidence)
            is_significant = min_error_rate > 1 - result.minimum
            message = (
                f"Its {metric} of {name} is {value:.3f} on {result.source_count:,} independent "
                f"test images, under {setting}. The shortfall is "
                f"{'' if is_significant else 'not '}significant."
            )
            yield Finding("refuse" if is_significant else "hold", message)


def check_changed_targets(baseline: Baseline, overall: Comparison) -> Iterator[Finding]:
    """Judge a candidate whose thresholds trade off the classes differently from the champion's."""
    assert overall.champion and overall.shared
    if not baseline.has_same_weights:
        yield Finding("hold", "The weights and the targets both differ from the served model's.")
        yield Finding(
            "note",
            "Models with different gate.min_recall or gate.min_precision are not comparable. Run "
            "with the served model's targets first, then change only the targets.",
        )
        return
    yield Finding(
        "note",
        "Only the targets changed: this is the served model with other thresholds. Its score "
        f"goes from {overall.champion.value:.3f} to {overall.shared.value:.3f}.",
    )
    before, after = overall.champion.by_class, overall.shared.by_class
    if names := [name for name in before if after[name] < MAX_COLLAPSED_FRACTION * before[name]]:
        yield Finding(
            "hold", f"The new thresholds more than halve the score of {format_name_list(names)}."
        )
