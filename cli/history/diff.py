"""`pixelrail diff`: compare two runs."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.modules.tasks.registry import get_task

if TYPE_CHECKING:
    from pixelrail.pipeline.metadata.diff import Change, ImageChanges

MAX_LISTED_CHANGES = 10


@define_command
@click.argument("out")
@click.argument("a")
@click.argument("b")
@json_option
def diff_runs(terminal: Terminal, out: str, a: str, b: str, as_json: bool) -> None:
    """Compare the config, code, dataset and metrics of runs A and B."""
    history = open_history(out)
    from pixelrail.pipeline.metadata.diff import compare_runs

    run_a, run_b = history.find_run(a), history.find_run(b)
    diff = compare_runs(history.output_directory, run_a, run_b)
    if as_json:
        terminal.print_json(diff.model_dump(mode="json"))
        return
    terminal.print_line(f"A: {run_a.run} ({run_a.state})\nB: {run_b.run} ({run_b.state})")
    _print_value_changes(terminal, "Settings", diff.settings)
    code_changes = [*filter(None, [diff.code]), *diff.libraries]
    _print_value_changes(terminal, "Code and libraries", code_changes)
    task_name = run_b.task if run_a.task == run_b.task else None
    format_label = get_task(task_name).targets.format_label if task_name else str
    _print_image_changes(terminal, diff.images, format_label)
    _print_metric_changes(terminal, "Metrics", diff.metrics)
    _print_metric_changes(terminal, "By class", diff.by_class)


def _print_value_changes(terminal: Terminal, title: str, changes: Sequence["Change"]) -> None:
    terminal.print_line(f"\n{title}" if changes else f"\n{title}: unchanged", "bold")
    for change in changes:
        a, b = (json.dumps(value, ensure_ascii=False) for value in (change.a, change.b))
        terminal.print_line(f"  {change.name}: {a} -> {b}")


def _print_image_changes(
    terminal: Terminal, images: "ImageChanges | None", format_label: Callable[[str], str]
) -> None:
    if images is None:
        terminal.print_line("\nImages: unknown; a run stopped before listing them", "bold")
        return

    def format_change(change: "Change", format_value: Callable[[str], str] = str) -> str:
        return f"{change.name} ({format_value(change.a)} -> {format_value(change.b)})"

    names_by_kind = {
        "added": images.added,
        "removed": images.removed,
        "relabeled": [format_change(change, format_label) for change in images.relabeled],
        "moved": [format_change(change) for change in images.moved],
    }
    counts = ", ".join(f"{len(names)} {kind}" for kind, names in names_by_kind.items() if names)
    terminal.print_line(f"\nImages: {counts or 'unchanged'}", "bold")
    for kind, names in names_by_kind.items():
        for name in names[:MAX_LISTED_CHANGES]:
            terminal.print_line(f"  {kind}: {name}")
        if (omitted_count := len(names) - MAX_LISTED_CHANGES) > 0:
            terminal.print_line(f"  {kind}: {omitted_count} more; --json lists all", "dim")


def _print_metric_changes(terminal: Terminal, title: str, scores: Sequence["Change"]) -> None:
    if not scores:
        return
    rows = [
        (
            f"  {score.name}",
            *("-" if value is None else f"{value:.1%}" for value in (score.a, score.b)),
            "" if None in (score.a, score.b) else f"{100 * (score.b - score.a):+.1f}",
        )
        for score in scores
    ]
    terminal.print_line()
    terminal.print_table((title, "A", "B", "points"), rows)
