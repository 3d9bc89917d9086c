"""Export a pushed version in one of the formats of `pixelrail export`."""

from dataclasses import dataclass
from typing import Literal

from upath import UPath

from pixelrail.modules.inference.model_files import EXPORTED_MODEL_FILE
from pixelrail.runtime.filesystem import is_local
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import FORMAT_MARKER_FILE, OutputDirectory
from pixelrail.schema.records.model_card import GRAPH_FILE, VariantCard, VariantName
from pixelrail.serving.export.directory_writer import write_export
from pixelrail.serving.export.onnx_model import list_model_files, open_with_onnx, select_variant
from pixelrail.serving.export.triton import write_repository
from pixelrail.serving.model_version import ModelVersion

ExportFormat = Literal["onnx", "triton"]


@dataclass(frozen=True)
class ExportResult:
    path: UPath  # of `model.onnx`
    variant: VariantName
    card: VariantCard


def export_version(
    version: ModelVersion,
    export_format: ExportFormat,
    directory: UPath,
    variant: VariantName | None = None,
) -> ExportResult:
    """Write `version` in `directory`. `variant` is the one in `model.onnx`, and Triton's only."""
    if version.card.version is None:
        raise UsageError(f"{version.path} has not been pushed. Specify the output directory.")
    _check_destination(directory)
    with open_with_onnx(version) as version:
        primary = select_variant(version, variant)
        files = list_model_files(version, primary)
        if export_format == "triton":
            directory = write_repository(directory, version, files, primary, variant)
        else:
            write_export(directory, files, primary)
    return ExportResult(directory / EXPORTED_MODEL_FILE, primary, version.card.variants[primary])


def _check_destination(directory: UPath) -> None:
    if not is_local(directory) or directory.is_file():
        raise UsageError(f"--output must be a local directory. Received: {directory}.")
    resolved = directory.resolve()
    serving_parents = [
        path.parent for path in (resolved, *resolved.parents) if path.name == "serving"
    ]
    # MODEL would resolve to the output directory, and an export in `serving` to a stored version.
    if (resolved / GRAPH_FILE).exists() or any(
        OutputDirectory(path).list_complete_versions() or (path / FORMAT_MARKER_FILE).exists()
        for path in (resolved, *serving_parents)
    ):
        raise UsageError(
            f"{directory} is reserved for stored versions. Export to another directory."
        )
