"""`pixelrail export`: write a version as an ONNX model or a Triton model repository."""

from typing import TYPE_CHECKING

import click

from pixelrail.cli.inference.candidates import model_argument, select_version, version_option
from pixelrail.cli.terminal import Terminal, define_command

if TYPE_CHECKING:
    from pixelrail.schema.records.model_card import VariantName
    from pixelrail.serving.export.exporter import ExportFormat


@define_command
@model_argument
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["onnx", "triton"]),
    default="onnx",
    show_default=True,
    help="model.onnx, or a Triton model repository.",
)
@click.option("-o", "--output", required=True, metavar="DIR", help="The directory to write.")
@click.option(
    "--variant",
    type=click.Choice(["onnx-float32", "onnx-int8"]),
    help="The variant in model.onnx, by default onnx-float32. Triton then serves only this one.",
)
@version_option
def export_model(
    terminal: Terminal,
    out: str,
    export_format: "ExportFormat",
    output: str,
    variant: "VariantName | None",
    model_version: int | None,
) -> None:
    """Export the served model for ONNX Runtime or Triton."""
    from upath import UPath

    from pixelrail.serving.export.exporter import export_version

    version = select_version(out, model_version, None)
    result = export_version(version, export_format, UPath(output), variant)
    terminal.print_line(f"Exported version {version.number} ({result.variant}): {result.path}")
    if result.card.value is None:
        terminal.print_line(
            "It matches the SavedModel on the probes, but was not scored on `test`."
        )
