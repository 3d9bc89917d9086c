"""`pixelrail drift`: detect data drift."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from pixelrail.cli.inference.candidates import model_argument, variant_option
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.runtime import progress
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.errors import DataRejectedError

if TYPE_CHECKING:
    from pixelrail.modules.evaluation.drift_profile import DriftFeatures
    from pixelrail.schema.records.model_card import VariantName
    from pixelrail.serving.model_version import ModelVersion


@define_command
@model_argument
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@variant_option
@json_option
def report_drift(
    terminal: Terminal,
    out: str,
    paths: tuple[str, ...],
    variant: "VariantName | None",
    as_json: bool,
) -> int:
    """Detect data drift in new images, or in recent server traffic."""
    from pixelrail.serving.model_source import ModelSource
    from pixelrail.serving.monitoring.drift import accumulate_moments, detect_drift
    from pixelrail.serving.monitoring.traffic import read_recent_traffic

    source = ModelSource.from_path(out)
    version = source.get_version()
    if paths:
        moments = accumulate_moments(_extract_features(out, version, variant, paths))
    elif traffic := read_recent_traffic(source.output, version):
        moments = accumulate_moments([traffic])
    else:
        moments = {}
        progress.log_message("No traffic is recorded for this model. Pass image paths instead.")
    report = detect_drift(version.read_drift_reference(), moments, version.card.classes)
    images = format_count(report.image_count, "image")
    scope = f"in {images}, compared with the dataset of version {version.number}"
    if as_json:
        terminal.print_json(report.model_dump(mode="json") | {"version": version.number})
    elif report.drifted:
        terminal.print_line(f"Drift {scope}:", "bold yellow")
        for reason in report.reasons:
            terminal.print_line(f"  {reason}")
    elif report.has_enough_images:
        terminal.print_line(f"No drift {scope}.", "green")
    else:
        terminal.print_line(report.reasons[0], "yellow")
    return 0 if report.has_enough_images else DataRejectedError.exit_code


def _extract_features(
    out: str, version: "ModelVersion", variant: "VariantName | None", paths: tuple[str, ...]
) -> Iterator["DriftFeatures"]:
    from pixelrail.data.sources.listing import find_image_paths
    from pixelrail.modules.evaluation.drift_profile import DriftFeatureExtractor
    from pixelrail.serving import Model
    from pixelrail.serving.monitoring.traffic import extract_drift_features

    extractor = DriftFeatureExtractor(version.read_drift_reference().space)
    with progress.show_bar("Extracting features", sum(1 for _ in find_image_paths(paths))) as bar:
        for result in Model(out, version, variant=variant).stream(paths):
            bar.advance()
            if result.prediction:
                yield extract_drift_features(extractor, result.prediction)
            else:
                progress.log_message(f"Skipped {result.path}: {result.error}", "yellow")
