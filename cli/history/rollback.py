"""`pixelrail rollback`: redeploy an earlier version."""

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option


@define_command
@click.argument("out")
@click.argument("version", type=int, required=False)
@json_option
def roll_back_model(terminal: Terminal, out: str, version: int | None, as_json: bool) -> None:
    """Redeploy VERSION (default: the model before the served one)."""
    history = open_history(out)
    from pixelrail.pipeline.operations.rollback import roll_back_version

    release = roll_back_version(history, version)
    if as_json:
        terminal.print_json(release.model_dump(mode="json"))
        return
    terminal.print_line(f"Version {release.version} is served: {release}.", "green")
    terminal.print_line("Later runs are compared with it and held until `pixelrail promote`.")
