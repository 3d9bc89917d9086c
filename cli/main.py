"""The `pixelrail` command."""

import importlib

import click

from pixelrail.cli.terminal import verbose_option

COMMAND_GROUPS = {
    "training": ("setup", "demo", "init", "check", "run", "kubeflow", "airflow"),
    "inference": (
        "predict",
        "explain",
        "watch",
        "inspect",
        "serve",
        "verify",
        "evaluate",
        "drift",
        "export",
    ),
    "history": ("runs", "review", "diff", "lineage", "report", "rollback", "promote", "prune"),
}
COMMANDS = {
    name: f"pixelrail.cli.{group}.{name}"
    for group, names in COMMAND_GROUPS.items()
    for name in names
}


class _LazyGroup(click.Group):
    """Imports only the invoked command. A command is named after its module, not its function."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(importlib.import_module(COMMANDS[cmd_name])).values()
        commands = [member for member in members if isinstance(member, click.Command)]
        # A module defines one command, or one group and its subcommands.
        (command,) = [group for group in commands if isinstance(group, click.Group)] or commands
        command.name = cmd_name
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pixelrail")
@verbose_option
def main(verbose: bool) -> None:
    """Train, gate and serve image models: classification, segmentation, detection and anomalies."""
