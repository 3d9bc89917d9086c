"""`pixelrail airflow compile`."""

import os
import sys

import click

from pixelrail.cli.terminal import Terminal, define_command, set_option


@click.group
def airflow() -> None:
    """Run the pipeline on Airflow 3."""


@define_command
@click.argument("source", metavar="CONFIG")
@click.option("-o", "--output", default="pixelrail_dag.py", show_default=True, metavar="FILE")
@click.option("--out", metavar="DIR", help="Output directory.  [default: pixelrail-out]")
@click.option("--python", metavar="PATH", help="The workers' Python that has Pixelrail and TFX.")
@click.option("--dag-id", default="pixelrail", show_default=True)
@click.option("--cron", metavar="LINE", help="Schedule runs, as in '0 3 * * *'.")
@click.option("--retries", type=click.IntRange(min=0), default=1, show_default=True)
@set_option
def compile_config(
    terminal: Terminal,
    source: str,
    output: str,
    out: str | None,
    python: str | None,
    dag_id: str,
    cron: str | None,
    retries: int,
    overrides: tuple[str, ...],
) -> None:
    """Compile the pipeline to a DAG file, with one task per node."""
    from upath import UPath

    from pixelrail.pipeline.airflow.compiler import compile_dag
    from pixelrail.schema.config.loader import load_config
    from pixelrail.schema.output_directory import DEFAULT_OUTPUT

    output_directory = _make_absolute(out or DEFAULT_OUTPUT)
    compile_dag(
        load_config(source, overrides),
        UPath(output),
        output_directory=output_directory,
        python=_make_absolute(python or sys.executable),
        dag_id=dag_id,
        cron=cron,
        retries=retries,
    )
    terminal.print_line(f"Wrote {output}. Its tasks write to {output_directory}.")


def _make_absolute(path: str) -> str:
    """Do not resolve symbolic links, because a virtual environment's Python is one."""
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


airflow.add_command(compile_config, "compile")
