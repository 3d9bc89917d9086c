"""`pixelrail promote`: deploy a held model."""

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.schema.errors import UsageError


@define_command
@click.argument("out")
@click.argument("run", required=False)
@click.option("--keep", is_flag=True, help="Keep the served rollback, and only end its hold.")
@json_option
def promote_model(terminal: Terminal, out: str, run: str | None, keep: bool, as_json: bool) -> None:
    """Deploy a held model, and end any hold.

    RUN defaults to the latest held run. If no model is held, this acts as --keep.
    """
    history = open_history(out)
    from pixelrail.pipeline.operations.promote import keep_served_model, promote_held_model

    if keep and run:
        raise UsageError("Pass RUN to push its model, or --keep to keep the served one, not both.")
    release = keep_served_model(history) if keep else promote_held_model(history, run)
    if as_json:
        terminal.print_json(release.model_dump(mode="json"))
    else:
        terminal.print_line(f"Version {release.version} is served: {release}.", "green")
