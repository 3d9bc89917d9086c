"""`pixelrail setup`: install TFX."""

import sys

import click

from pixelrail.cli.terminal import Terminal, define_command


@define_command
@click.option("--dev", is_flag=True, help="Also install the tools that test and lint Pixelrail.")
def set_up_environment(terminal: Terminal, dev: bool) -> None:
    """Install TFX in this Python environment."""
    from pixelrail.pipeline.setup.environment import install_dependencies

    if install_dependencies(["pipeline", "dev"] if dev else ["pipeline"]):
        terminal.print_line(f"Installed TFX in {sys.prefix}.", style="green")
    else:
        terminal.print_line(f"TFX is already installed in {sys.prefix}.")
