"""Render the report's Jinja templates from a run's records."""

import re
from datetime import UTC, datetime
from itertools import chain

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pixelrail.data.images.visualization import get_class_colors
from pixelrail.modules.tasks.registry import get_task
from pixelrail.pipeline.metadata.diff import get_changed_settings
from pixelrail.pipeline.metadata.run_artifacts import RunArtifacts
from pixelrail.pipeline.report import charts
from pixelrail.pipeline.report.confusion import ConfusionMatrix
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import Run

MAX_CURVE_COUNT = 12


def render_report(output_directory: OutputDirectory, run: Run) -> str:
    """Return the run's report as one HTML document."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        percent="{:.1%}".format,
        thousands="{:,}".format,
        capitalize_first=lambda text: re.sub(r"^[a-z](?![A-Z])", lambda m: m[0].upper(), text),
        percentage_points=_format_percentage_points,
        duration=_format_duration,
        code_spans=_format_code_spans,
        flatten=chain.from_iterable,
    )
    artifacts = RunArtifacts(output_directory, run)
    verdict = artifacts.read_verdict()
    overall = verdict.overall if verdict else None
    audit = artifacts.read_audit()
    task_name = audit.task if audit else run.task  # `run.task` is set only when the run ends
    task = get_task(task_name) if task_name else None
    templates.globals["get_class_colors"] = get_class_colors
    return templates.get_template("page.html").render(
        evaluation=task and task.evaluation,
        task=task and templates.from_string(task.read_resource("report.html")).module,
        run=run,
        started=datetime.fromtimestamp(run.started, UTC),
        settings=get_changed_settings(run.config),
        audit=audit,
        training=artifacts.read_training_log(),
        card=artifacts.read_card(),
        verdict=verdict,
        overall=overall,
        confusion=ConfusionMatrix.from_scores(overall.candidate) if overall else None,
        charts=charts,
        max_curve_count=MAX_CURVE_COUNT,
    )


def _format_code_spans(text: str) -> Markup:
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def _format_percentage_points(change: float) -> str:
    points = round(100 * change, 1)
    return f"{points:+.1f}".replace("-", "\N{MINUS SIGN}") if points else "0.0"


def _format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, remainder = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {remainder} s"
    return f"{minutes // 60} h {minutes % 60} min"
