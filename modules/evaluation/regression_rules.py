"""The gate's rules that compare a candidate with the champion. docs/gate.md states them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.confusion import compute_metric
from pixelrail.modules.evaluation.finding import Finding
from pixelrail.modules.evaluation.significance import TOLERANCE, compute_sign_test_p_value
from pixelrail.modules.tasks.definition import TaskEvaluation
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import GateConfig
from pixelrail.schema.records.evaluation import ChangeCounts, Comparison

# Retrains may be refused 5% of the time in total. The remainder is for collapses by chance, and
# for the variance of training, which a test of two fixed models does not count.
OVERALL_ALPHA = 0.01
SUBSET_ALPHA = 0.0025  # divided among the classes and slices
MIN_SUBSET_CHANGES = 9  # fewer cannot reach SUBSET_ALPHA, so they do not count as a test
MIN_SUBSET_DROP = 0.02  # with many images, even a negligible drop is significant
MIN_F1_DROP = 0.1  # thresholds that are fitted on a small `eval` vary between retrains
COLLAPSE_FRACTION = 0.5
MIN_COLLAPSE_SOURCES = 3


@dataclass(frozen=True)
class _Subset:
    """A class or a gated slice, with both models' scores on it."""

    name: str
    champion_score: float
    candidate_score: float
    changes: ChangeCounts


def find_subset_drops(
    overall: Comparison, slices: Mapping[str, Comparison], gate: GateConfig
) -> list[str]:
    """Return the reasons to refuse a candidate that its classes and gated slices give."""
    findings = check_subsets(overall, slices, gate)
    return [finding.message for finding in findings if finding.action == "refuse"]


def check_overall_drop(
    overall: Comparison, evaluation: TaskEvaluation, accumulated_drop: float, gate: GateConfig
) -> Iterator[Finding]:
    """`accumulated_drop` includes this candidate's own drop."""
    candidate, champion, changes = overall.shared, overall.champion, overall.changes
    assert candidate and champion
    drop = champion.value - candidate.value
    if drop <= TOLERANCE or accumulated_drop <= gate.max_drop + TOLERANCE:
        return
    p_value = get_p_value(changes)
    is_significant = p_value < OVERALL_ALPHA
    title = evaluation.metric_titles[candidate.metric]
    message = (
        f"Its {title} is {candidate.value:.3f} where the served model has "
        f"{champion.value:.3f}, on the same {candidate.image_count} images. The drop is "
        f"{'' if is_significant else 'not '}significant ({format_changes(changes)})."
    )
    if gate.max_drop:
        message += (
            f" It brings the accumulated drop to {accumulated_drop:.3f}, "
            f"over gate.max_drop ({gate.max_drop:g})."
        )
    yield Finding("refuse" if is_significant else "hold", message)


def _list_subsets(
    overall: Comparison, slices: Mapping[str, Comparison], gate: GateConfig
) -> list[_Subset]:
    assert overall.champion and overall.shared
    before, after = overall.champion.by_class, overall.shared.by_class
    return [
        _Subset(f"The slice {name}", scores.champion.value, scores.shared.value, scores.changes)
        for name, scores in slices.items()
        if scores.champion and scores.shared and name.partition("=")[0] in gate.slices
    ] + [
        _Subset(f"The class {name}", before[name], after[name], changes)
        for name, changes in overall.class_changes.items()
    ]


def check_subsets(
    overall: Comparison, slices: Mapping[str, Comparison], gate: GateConfig
) -> Iterator[Finding]:
    """Find the classes and gated slices that collapsed, or dropped significantly."""
    subsets = _list_subsets(overall, slices, gate)
    test_count = sum(
        subset.changes.worse + subset.changes.better >= MIN_SUBSET_CHANGES for subset in subsets
    )
    for subset in subsets:
        changes, drop = subset.changes, subset.champion_score - subset.candidate_score
        if drop <= MIN_SUBSET_DROP:
            continue
        details = (
            f"from {subset.champion_score:.3f} to {subset.candidate_score:.3f} "
            f"({format_changes(changes)})"
        )
        p_value = get_p_value(changes)
        if drop >= COLLAPSE_FRACTION * subset.champion_score - TOLERANCE:
            net_loss = changes.worse - changes.better
            is_confirmed = net_loss >= MIN_COLLAPSE_SOURCES or p_value < SUBSET_ALPHA
            message = f"{subset.name} collapsed {details}."
            yield Finding("refuse" if is_confirmed else "hold", message)
        elif drop > gate.max_drop and p_value < SUBSET_ALPHA / max(test_count, 1):
            yield Finding("refuse", f"{subset.name} dropped {details}.")


def check_served_predictions(overall: Comparison, gate: GateConfig) -> Iterator[Finding]:
    """A ranking metric ignores the thresholds, so also compare the predictions that pass them."""
    assert overall.champion and overall.shared
    before, after = overall.champion.class_metrics, overall.shared.class_metrics

    def is_worse(changes: ChangeCounts, alpha: float) -> bool:
        return compute_sign_test_p_value(changes.worse, changes.better) < alpha

    # A class's changes omit its false positives on other images, which the overall ones include.
    is_worse_overall = is_worse(overall.changes, OVERALL_ALPHA)
    drops = {
        name: drop
        for name, changes in overall.class_changes.items()
        if (drop := before[name].f1 - after[name].f1) > max(MIN_F1_DROP, gate.max_drop)
        and (is_worse_overall or is_worse(changes, SUBSET_ALPHA))
    }
    if drops:
        yield Finding(
            "hold",
            f"At its thresholds, its F1 of {format_name_list(list(drops))} is up to "
            f"{max(drops.values()):.3f} below the served model's. Check the labels of `eval`, on "
            "which the thresholds are fitted.",
        )


def check_unmapped_classes(
    classes: Sequence[str], baseline: Baseline, overall: Comparison, gate: GateConfig
) -> Iterator[Finding]:
    """A rename or merge that `data.class_map` does not state understates the champion's score."""
    assert overall.champion and overall.shared
    champion_classes = set(baseline.class_names.values())
    if not (removed := sorted(champion_classes - set(classes))):
        return
    cells = [
        (truth, truth if prediction in removed else prediction, count)
        for truth, prediction, count in overall.champion.confusion
    ]
    best_case = compute_metric(overall.champion.metric, cells) if cells else 1
    allowed_drop = max(gate.max_drop - baseline.accumulated_drop, 0) + TOLERANCE
    could_be_below = best_case > max(overall.champion.value, overall.shared.value + allowed_drop)
    if could_be_below or set(classes) - champion_classes:
        yield Finding(
            "hold",
            "The comparison is incomplete: the served model predicts "
            f"{format_name_list(removed)}, which this data lacks. If that is a rename or merge, "
            "give it in data.class_map.",
        )


def get_p_value(changes: ChangeCounts) -> float:
    """Return the one-sided p-value that the candidate is worse."""
    if changes.p_value is None:
        return compute_sign_test_p_value(changes.worse, changes.better)
    return changes.p_value


def format_changes(changes: ChangeCounts) -> str:
    counts = f"independent images: {changes.worse} worse, {changes.better} better"
    return counts if changes.p_value is None else f"{counts}; p = {changes.p_value:.2g}"
