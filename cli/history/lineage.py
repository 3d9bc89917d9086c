"""`pixelrail lineage`: trace a model version to its inputs, or an image to its versions."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, format_local_time, json_option
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.errors import InvalidImageError, UsageError

if TYPE_CHECKING:
    from pixelrail.pipeline.metadata.history import History
    from pixelrail.pipeline.metadata.lineage import Lineage


@define_command
@click.argument("out")
@click.argument("version", type=int, required=False)
@click.option("--image", "--photo", metavar="FILE", help="List the versions trained on this image.")
@json_option
def show_lineage(
    terminal: Terminal, out: str, version: int | None, image: str | None, as_json: bool
) -> None:
    """Trace a model version to its config, artifacts and dataset."""
    history = open_history(out)
    from pixelrail.pipeline.metadata.lineage import trace_lineage

    if image is not None and version is not None:
        raise UsageError("Pass VERSION or --image, not both: --image searches every version.")
    if image is not None:
        _print_image_usages(terminal, history, image, as_json)
    elif as_json:
        terminal.print_json(trace_lineage(history, version).model_dump(mode="json"))
    else:
        _print_lineage(terminal, trace_lineage(history, version))


def _print_lineage(terminal: Terminal, lineage: "Lineage") -> None:
    from pixelrail.pipeline.metadata.diff import get_changed_settings

    for release in lineage.releases:
        suffix = " (served)" if lineage.served and release.version == lineage.version else ""
        released_at = format_local_time(release.released_at)
        terminal.print_line(f"Version {release.version}{suffix}, {released_at}: {release}.")
    terminal.print_line(f"Trained in run {lineage.trained_in}, with code {lineage.code}.")
    terminal.print_line("\nSettings that differ from the defaults", "bold")
    for key, value in get_changed_settings(lineage.config).items():
        terminal.print_line(f"  {key}: {value}")
    terminal.print_line()
    rows = [(f"  {step.node}", step.run, " ".join(step.outputs)) for step in lineage.steps]
    terminal.print_table(("Node", "Executed in run", "Outputs"), rows)
    counts = Counter(image.split for image in lineage.images)
    terminal.print_line(f"\nImages: {counts['train']} train, {counts['eval']} eval", "bold")
    terminal.print_line(f"  {lineage.image_list}")


def _print_image_usages(terminal: Terminal, history: "History", path: str, as_json: bool) -> None:
    from pixelrail.data.images.validation import read_image_file, validate_image
    from pixelrail.pipeline.metadata.lineage import find_image_usages
    from pixelrail.pipeline.metadata.releases import list_releases
    from pixelrail.schema.config.sections import Limits

    limits = Limits.model_validate(history.get_latest_run().config.get("limits", {}))
    try:
        image_id = validate_image(read_image_file(path, limits), limits).id
    except InvalidImageError as error:
        raise UsageError(f"{path}: {error}") from error
    usages = find_image_usages(history, image_id)
    if as_json:
        versions = [usage.version for usage in usages]
        records = [usage.model_dump() for usage in usages]
        terminal.print_json({"photo": path, "id": image_id, "versions": versions, "uses": records})
    elif usages:
        releases, rows = list_releases(history), []
        for usage in usages:
            task = history.find_run(releases[usage.version].run).task
            label = get_task(task).targets.format_label(usage.label) if task else usage.label
            rows.append((usage.version, usage.split, label, usage.name))
        terminal.print_table(("version", "split", "label", "name"), rows)
    else:
        terminal.print_line(f"No version was trained on {path}. `test` images are only evaluated.")
