"""Options that select the model for inference: a pushed version, or a run's candidate."""

from typing import TYPE_CHECKING

import click

from pixelrail.cli.options import open_history
from pixelrail.schema.errors import UsageError

if TYPE_CHECKING:
    from pixelrail.serving.model_version import ModelVersion

version_option = click.option(
    "--model-version", type=int, metavar="N", help="Use this version, not the served one."
)
# The names are not read from `VariantName`, because importing the records would slow down --help.
variant_option = click.option(
    "--variant",
    type=click.Choice(["onnx-int8", "onnx-float32", "bfloat16", "float32"]),
    help="Use this variant, not the fastest one that passed the gate.",
)
model_argument = click.argument("out", metavar="MODEL")
run_option = click.option(
    "--run",
    "run_name",
    metavar="RUN",
    help="Use this run's held or refused model: its id, a unique prefix, or its number in `runs`.",
)


def select_version(out: str, number: int | None, run_name: str | None) -> "ModelVersion":
    """Return version `number`, the model of run `run_name`, or else the served version."""
    from pixelrail.serving.model_source import ModelSource
    from pixelrail.serving.model_version import ModelVersion

    if run_name is None:
        return ModelSource.from_path(out).get_version(number)
    if number is not None:
        raise UsageError("Pass --run or --model-version, not both.")
    history = open_history(out)
    return ModelVersion.from_run(history.output_directory, history.find_run(run_name))
