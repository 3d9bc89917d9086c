"""`pixelrail verify`: detect skew in a deployed model."""

import click

from pixelrail.cli.inference.candidates import model_argument, select_version, version_option
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.errors import ModelRejectedError


@define_command
@model_argument
@click.option("--url", required=True, help="The server's base URL, or a full :predict URL.")
@version_option
@json_option
def verify_deployment(
    terminal: Terminal, out: str, url: str, model_version: int | None, as_json: bool
) -> int:
    """Check a deployed server for training-serving skew."""
    from pixelrail.serving import verification
    from pixelrail.serving.client import PredictionClient

    version = select_version(out, model_version, None)
    with PredictionClient(url, get_task(version.card.task).predictions) as client:
        result = verification.verify_server(version, client)
    reference = f"the reference predictions of version {result.version}"
    if as_json:
        terminal.print_json(result.model_dump(mode="json"))
    elif result.ok:
        terminal.print_line(f"No skew: the server matches {reference}.", "green")
        terminal.print_line(
            f"{result.probes} probe images; maximum difference {result.max_distance:.2g}."
        )
    else:
        terminal.print_line(f"Skew: the server does not match {reference}.", "bold red")
        for reason in result.reasons:
            terminal.print_line(f"  {reason}")
    return 0 if result.ok else ModelRejectedError.exit_code
