"""`pixelrail evaluate`: compute metrics on a labeled dataset."""

import json
from typing import TYPE_CHECKING

import click

from pixelrail.cli.inference.candidates import (
    model_argument,
    run_option,
    select_version,
    variant_option,
    version_option,
)
from pixelrail.cli.terminal import Terminal, define_command, json_option, set_option
from pixelrail.modules.tasks.registry import get_task, list_target_formats
from pixelrail.runtime import progress
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.errors import TaskMismatchError, UsageError

if TYPE_CHECKING:
    from pixelrail.data.sources.discovery import Source
    from pixelrail.modules.tasks.definition import TaskEvaluation
    from pixelrail.schema.records.model_card import VariantName
    from pixelrail.serving.evaluation import Evaluation

MAX_LISTED_SKIPPED = 10


@define_command
@model_argument
@click.argument("data")
@click.option("--url", help="Run inference on this server instead of locally.")
@version_option
@run_option
@variant_option
@set_option
@json_option
def evaluate_model(
    terminal: Terminal,
    out: str,
    data: str,
    url: str | None,
    model_version: int | None,
    run_name: str | None,
    variant: "VariantName | None",
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Compute precision, recall, F1 and the gating metric on a labeled dataset.

    DATA may have any layout that `run` accepts.
    """
    from pixelrail.data.rasters.blocks import plan_evaluation_blocks
    from pixelrail.data.rasters.rows import split_large_rows
    from pixelrail.data.video.rows import count_image_rows, read_image_rows
    from pixelrail.schema.config.loader import load_config
    from pixelrail.serving.evaluation import ModelEvaluator
    from pixelrail.serving.model_source import ModelSource

    if url and run_name:
        raise UsageError("Pass --run or --url, not both: a server has only pushed versions.")
    if url and variant:
        raise UsageError("Pass --variant or --url, not both: a server selects its own variant.")
    version = select_version(out, model_version, run_name)
    task = get_task(version.card.task)
    source = _open_dataset(data, task.name, version.card.classes, overrides)
    config = load_config(data, overrides)
    settings = task.targets.infer_settings(source.read_rows(), config)
    evaluator = ModelEvaluator(ModelSource.from_path(out).output, version, settings)
    layout = plan_evaluation_blocks(source, version.card.preprocessing, version.card.limits)
    config = config.model_copy(update={"limits": version.card.limits}) if layout else config
    rows = split_large_rows(read_image_rows(source, config), layout, task.targets, config)
    with progress.show_bar("Evaluating", None if layout else count_image_rows(source)):
        if url:
            from pixelrail.serving.client import PredictionClient

            with PredictionClient(url, task.predictions) as client:
                result = evaluator.evaluate_rows(rows, client.submit)
        else:
            from pixelrail.serving import Model

            model = Model(out, version, variant=variant)
            result = evaluator.evaluate_rows(rows, model.submit)
    if as_json:
        metrics = task.evaluation.get_metrics(result.scores)
        summary = {"photos": result.scores.image_count, "metrics": metrics}
        terminal.print_json(summary | result.model_dump(mode="json"))
    else:
        _print_evaluation(terminal, result, task.evaluation, version.display_name)


def _open_dataset(
    data: str, task: str, classes: tuple[str, ...], overrides: tuple[str, ...] = ()
) -> "Source":
    from pixelrail.data.sources.discovery import open_source
    from pixelrail.schema.config.loader import load_config

    # The model's classes decide which level of directories names them.
    class_list = json.dumps(classes, ensure_ascii=False)
    overrides = (f"data.classes={class_list}", *overrides, f"task={task}")
    try:
        return open_source(load_config(data, overrides), list_target_formats())
    except TaskMismatchError:
        annotation_name = get_task(task).targets.annotation_name
        raise UsageError(
            f"{data} has no {annotation_name.removesuffix('s')}s to evaluate this model on."
        ) from None


def _print_evaluation(
    terminal: Terminal, result: "Evaluation", evaluation: "TaskEvaluation", model_name: str
) -> None:
    from rich.table import Column, Table

    from pixelrail.cli.class_metrics import (
        METRIC_TITLES,
        format_flagged_images,
        format_metric_cells,
    )

    scores = result.scores
    terminal.print_line(
        f"{model_name} on {format_count(scores.image_count, 'image')}: "
        f"{evaluation.metric_titles[scores.metric]} {scores.value:.3f} "
        f"(95% confidence interval {scores.low:.3f} to {scores.high:.3f})",
        "bold",
    )
    if other_metrics := evaluation.format_other_metrics(evaluation.get_metrics(scores)):
        terminal.print_line(f"Other metrics: {other_metrics}")
    if flagged := scores.flagged_images:
        terminal.print_line(f"The model {format_flagged_images(flagged, scores.image_count)}")
    if count := scores.low_confidence_count:
        terminal.print_line(
            f"{format_count(count, 'low-confidence prediction')}, "
            f"{scores.low_confidence_errors} incorrect"
        )
    titles = dict.fromkeys([evaluation.support_unit, evaluation.class_metric_title, *METRIC_TITLES])
    table = Table("class", *(Column(title, justify="right") for title in titles), box=None)
    for name, metrics in scores.class_metrics.items():
        cells = dict(zip(METRIC_TITLES, format_metric_cells(metrics), strict=True))
        cells[evaluation.support_unit] = f"{scores.support.get(name, 0):,}"
        if name in scores.by_class:
            cells[evaluation.class_metric_title] = f"{scores.by_class[name]:.3f}"
        table.add_row(name, *(cells.get(title, "-") for title in titles))
    if table.rows:
        terminal.console.print(table)
    for note in result.notes:
        terminal.print_line(note, "yellow")
    for image in result.skipped[:MAX_LISTED_SKIPPED]:
        terminal.print_line(f"Skipped {image.name}: {image.error}", "yellow")
    if (omitted_count := len(result.skipped) - MAX_LISTED_SKIPPED) > 0:
        terminal.print_line(f"Skipped {omitted_count} more. --json lists them all.", "yellow")
