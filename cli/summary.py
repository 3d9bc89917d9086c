"""The summary printed at the end of a run."""

import shlex

from pixelrail.cli.class_metrics import METRIC_TITLES, format_flagged_images, format_metric_cells
from pixelrail.cli.terminal import Terminal
from pixelrail.modules.tasks.definition import MetricNames
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.formatting import format_count, format_name_list
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.evaluation import GateSummary
from pixelrail.schema.records.model_card import VariantCard, rank_variants
from pixelrail.schema.records.operating_points import format_thresholds
from pixelrail.schema.records.run import Run

MAX_LISTED_CLASSES = 5
LINE_BREAK = "\n" + " " * 12  # aligns with the values


def print_summary(terminal: Terminal, run: Run, out: str) -> None:
    color = "red" if run.exit_code else "yellow" if run.state == "held" else "green"
    terminal.print_line()
    terminal.print_line(_format_headline(run, out), f"bold {color}")
    for reason in run.reasons:
        terminal.print_line(f"  - {reason}", color)
    for name, value in (_format_commands(run, out) | _format_details(run, out)).items():
        if value:
            terminal.print_line(f"  {name:<10}{value}")
    for note in run.notes:
        terminal.print_line(f"  {note}", "yellow")


def _format_headline(run: Run, out: str) -> str:
    served = f"Version {run.version} is still served." if run.version else "Nothing is served."
    if run.state == "pushed":
        return f"Pushed version {run.version} to {out}/serving/{run.version}."
    if run.state == "unchanged":
        return f"Nothing changed. {served}"
    if run.state == "held":
        return f"The model is held. {served}"
    subject = "data" if run.exit_code == DataRejectedError.exit_code else "model"
    return f"The {subject} was refused. {served}"


def _format_commands(run: Run, out: str) -> dict[str, str]:
    """Return the commands that run a held or refused model, and promote a held one."""
    if run.state not in ("held", "refused") or not run.get_output(NodeId.EVALUATOR, "blessing"):
        return {}
    directory, run_id = shlex.quote(out), shlex.quote(run.run)
    commands = {
        "Predict": f"pixelrail predict {directory} IMAGE --run {run_id}",
        "Evaluate": f"pixelrail evaluate {directory} DATA --run {run_id}",
    }
    if run.state == "held":
        commands["Promote"] = f"pixelrail promote {directory} {run_id}"
    return commands


def _format_decision(decision: GateSummary, metric_names: MetricNames) -> dict[str, str]:
    metric, weakest = metric_names.metric_titles[decision.metric], decision.weakest_class
    images = format_count(decision.image_count, "image")
    if decision.source_count not in (None, decision.image_count):
        images += f", {decision.source_count:,} of them independent"
    lines = {
        "Test": f"{metric} {decision.value:.3f} "
        f"(95% confidence interval {decision.low:.3f} to {decision.high:.3f}) on {images}"
    }
    if champion := decision.champion:
        lines["Champion"] = (
            f"version {champion.version} has {champion.value:.3f} and this model "
            f"{champion.candidate_value:.3f}, on the same "
            f"{format_count(champion.image_count, 'image')}"
        )
    if flagged := decision.flagged_images:
        lines["Flagged"] = format_flagged_images(flagged, decision.image_count)
    if not weakest:
        return lines
    line = f"{weakest.name}, {metric_names.class_metric_title} {weakest.value:.3f}"
    if weakest.source_count:
        line += f" on {format_count(weakest.source_count, 'independent image')}"
    if weakest.champion_value is not None:
        line += f" (champion {weakest.champion_value:.3f})"
    return lines | {"Weakest": line}


def _format_class_metrics(decision: GateSummary) -> str:
    """Return one line for each of the classes with the lowest F1."""
    ranked = sorted(decision.class_metrics.items(), key=lambda item: item[1].f1)
    lines = []
    for name, metrics in ranked[:MAX_LISTED_CLASSES]:
        cells = zip(METRIC_TITLES, format_metric_cells(metrics), strict=True)
        lines.append("  ".join([*(f"{title} {cell:>5}" for title, cell in cells), name]))
    if omitted := ranked[MAX_LISTED_CLASSES:]:
        lines.append(f"and {len(omitted):,} more in the report")
    return LINE_BREAK.join(lines)


def _format_details(run: Run, out: str) -> dict[str, str]:
    details: dict[str, str] = {}
    if run.decision and run.task:
        metric_names = get_task(run.task).metric_names
        details |= _format_decision(run.decision, metric_names)
        details["Metrics"] = metric_names.format_other_metrics(run.metrics)
        details["By class"] = _format_class_metrics(run.decision)
    if run.decision and (results := run.decision.target_results):
        details["Targets"] = LINE_BREAK.join(result.describe_value() for result in results)
    if run.thresholds:
        details["Threshold"] = format_thresholds(run.thresholds)
    if run.classes:
        details["Classes"] = format_name_list(run.classes)
        details["Images"] = ", ".join(f"{count:,} {split}" for split, count in run.counts)
    if names := rank_variants(run.variants):
        # One line per variant that passed, the fastest first. The notes name the excluded ones.
        lines = (_format_variant(name, run.variants[name]) for name in names)
        details["Variants"] = LINE_BREAK.join(lines)
    if run.parity_max_diff == 0:
        details["Parity"] = "training and serving preprocessing are identical"
    details["Report"] = f"{out}/{_find_report(run, out)}"
    return details


def _format_variant(name: str, variant: VariantCard) -> str:
    size = f"{(variant.size_bytes or 0) / 1e6:6.1f} MB"
    return f"{name:<13} {variant.value:.3f} {size} {variant.latency_ms:7.1f} ms per image"


def _find_report(run: Run, out: str) -> str:
    """Return the report's path relative to `out`. `report.html` may be the user's own file."""
    directory, run_report = OutputDirectory.from_path(out), f"reports/{run.run}.html"
    original, copy = directory.root / run_report, directory.report
    if original.exists() and not (copy.is_file() and copy.read_bytes() == original.read_bytes()):
        return run_report
    return copy.name
