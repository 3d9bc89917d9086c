"""The rules that a candidate must meet on `test`. docs/gate.md states them."""

from collections.abc import Iterator, Mapping, Sequence

from pixelrail.modules.evaluation import target_rules
from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.finding import Finding
from pixelrail.modules.evaluation.operating_targets import resolve_targets
from pixelrail.modules.evaluation.regression_rules import (
    check_overall_drop,
    check_served_predictions,
    check_subsets,
    check_unmapped_classes,
)
from pixelrail.modules.evaluation.significance import ALPHA
from pixelrail.modules.tasks.definition import TaskEvaluation
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import Config, GateConfig
from pixelrail.schema.records.evaluation import Comparison, Scores, Verdict
from pixelrail.schema.records.operating_points import TargetResult

MIN_MISSED_CLASS_SOURCES = 2
MIN_MISSED_CLASS_FRACTION = 0.05
CONCLUSIVE_MISSED_SOURCES = 10  # however small its fraction of the pixels or boxes


def evaluate_gate(
    config: Config,
    evaluation: TaskEvaluation,
    classes: Sequence[str],
    baseline: Baseline | None,
    overall: Comparison | None,
    slices: Mapping[str, Comparison],
) -> Verdict:
    """Decide whether the candidate is pushed, held or refused.

    Args:
        classes: The candidate's classes.
        baseline: The champion, or None if no model is served.
        overall: The scores on `test`, or None if no image could be scored.
        slices: The scores of each slice, by `column=value`.
    """
    findings: list[Finding] = []
    target_results: list[TargetResult] = []
    accumulated_drop = baseline.accumulated_drop if baseline else 0
    if baseline and not config.data.classes:
        findings += _check_removed_classes(classes, baseline)
    if overall is None or not overall.candidate.image_count:
        message = "No image in `test` is independent of the training images. Add test images."
        findings.append(Finding("refuse", message))
    else:
        findings += _check_absolute_rules(overall.candidate, evaluation, config.gate)
        if reason := evaluation.find_hold_reason(overall.candidate, config):
            findings.append(Finding("hold", reason))
        targets = resolve_targets(config, classes)
        target_results = target_rules.measure_targets(targets, overall.candidate)
        findings += target_rules.check_targets(target_results)
        findings += _check_coverage(classes, baseline, overall)
        if not (baseline and baseline.is_candidate):
            findings += _check_missed_classes(overall.candidate, evaluation, overall.champion)
        if baseline and overall.shared and overall.champion:
            is_trade_off = evaluation.depends_on_thresholds and not baseline.has_same_targets
            if is_trade_off:
                findings += target_rules.check_changed_targets(baseline, overall)
            if not (is_trade_off and baseline.has_same_weights):
                gate, drop = config.gate, overall.champion.value - overall.shared.value
                accumulated_drop = max(accumulated_drop + drop, 0)
                findings += check_overall_drop(overall, evaluation, accumulated_drop, gate)
                findings += check_subsets(overall, slices, gate)
            if baseline.has_same_targets and not evaluation.depends_on_thresholds:
                findings += check_served_predictions(overall, config.gate)
            findings += check_unmapped_classes(classes, baseline, overall, config.gate)
        elif baseline and not baseline.is_candidate:
            cause = baseline.incomparable_reason or (
                "no test image is of its classes, within its limits and new to it"
            )
            findings.append(Finding("hold", f"The served model could not be compared: {cause}."))

    def get_messages(action: str) -> tuple[str, ...]:
        return tuple(finding.message for finding in findings if finding.action == action)

    return Verdict(
        reasons=get_messages("refuse"),
        hold_reasons=get_messages("hold"),
        notes=get_messages("note"),
        accumulated_drop=accumulated_drop,
        champion_version=None,
        overall=overall,
        target_results=tuple(target_results),
        slices={
            name: comparison.model_copy(update={"candidate": comparison.candidate.drop_curves()})
            for name, comparison in slices.items()
        },
    )


def _check_removed_classes(classes: Sequence[str], baseline: Baseline) -> Iterator[Finding]:
    if removed := sorted(set(baseline.class_names.values()) - set(classes)):
        yield Finding(
            "refuse",
            f"The served model has classes that this data lacks: {format_name_list(removed)}. "
            "Give a rename or merge in data.class_map, or list the remaining classes in "
            "data.classes.",
        )


def _check_absolute_rules(
    scores: Scores, evaluation: TaskEvaluation, gate: GateConfig
) -> Iterator[Finding]:
    if reason := evaluation.check_against_chance(scores):
        yield Finding("refuse", reason)
    if gate.min is not None and scores.value < gate.min:
        title = evaluation.metric_titles[scores.metric]
        message = f"Its {title} is {scores.value:.3f}, under gate.min ({gate.min:g})."
        yield Finding("refuse", message)


def _check_coverage(
    classes: Sequence[str], baseline: Baseline | None, overall: Comparison
) -> Iterator[Finding]:
    tested = set(overall.candidate.by_class)
    if untested := sorted(set(classes) - tested):
        yield Finding("note", f"Not scored, with no test image: {format_name_list(untested)}.")
    if baseline and overall.champion:
        known = tested.intersection(baseline.class_names.values())
        if uncompared := sorted(known - set(overall.champion.by_class)):
            yield Finding(
                "note",
                "Not compared, with no test image that the served model can be scored on: "
                f"{format_name_list(uncompared)}.",
            )


def _check_missed_classes(
    scores: Scores, evaluation: TaskEvaluation, champion: Scores | None
) -> Iterator[Finding]:
    """Find the classes with no correct prediction, unless the comparison accounts for that."""
    missed = {name for name in scores.by_class if not scores.class_metrics[name].true_positives}
    compared = set(champion.by_class if champion else ())
    # A threshold that no score passes leaves a ranking metric unchanged.
    compared -= {
        name
        for name in missed & compared
        if scores.by_class[name] and champion and champion.class_metrics[name].true_positives
    }
    names = [name for name in scores.by_class if name not in compared]
    tolerated = []
    for name in (name for name in names if name in missed):
        source_count = scores.source_support[name]
        fraction = scores.support[name] / sum(scores.support.values())
        p_value = evaluation.compute_miss_p_value(scores, name)
        if source_count >= CONCLUSIVE_MISSED_SOURCES or (
            source_count >= MIN_MISSED_CLASS_SOURCES
            and (fraction >= MIN_MISSED_CLASS_FRACTION or p_value < ALPHA / len(names))
        ):
            yield Finding(
                "refuse",
                f"The class {name} has no correct prediction on its {source_count} independent "
                "test images. Check its labels, or add images of it.",
            )
        else:
            tolerated.append(name)
    if tolerated:
        listed = format_name_list(sorted(tolerated))
        yield Finding("note", f"No correct prediction, but too few test images to gate: {listed}.")
