"""Locate the files of a model directory: a SavedModel, or an exported ONNX model.

An exported model is flat: `model.onnx`, beside any other ONNX variant that passed the gate and the
JSON files that a SavedModel has in `assets.extra`.
"""

from pathlib import PurePosixPath

from upath import UPath

from pixelrail.schema.records.export import EXPORT_FILE, ExportManifest
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    EXTRA_ASSETS_DIRECTORY,
    ONNX_FILES,
    ModelCard,
    VariantName,
)

EXPORTED_MODEL_FILE = "model.onnx"


def is_exported_model(directory: UPath) -> bool:
    return (directory / EXPORTED_MODEL_FILE).is_file()


def get_asset_path(directory: UPath, file_name: str) -> UPath:
    """Return the path of the model card, the probes or the drift reference."""
    assets = directory if is_exported_model(directory) else directory / EXTRA_ASSETS_DIRECTORY
    return assets / file_name


def read_card(directory: UPath) -> ModelCard:
    return ModelCard.read(get_asset_path(directory, CARD_FILE))


def get_exported_name(variant: VariantName, primary: VariantName | None) -> str:
    """Return the file name of an ONNX variant, in an export whose `model.onnx` is `primary`."""
    return EXPORTED_MODEL_FILE if variant == primary else PurePosixPath(ONNX_FILES[variant]).name


def get_onnx_path(directory: UPath, variant: VariantName) -> UPath:
    if not is_exported_model(directory):
        return directory / ONNX_FILES[variant]
    manifest = directory / EXPORT_FILE
    primary = ExportManifest.read(manifest).variant if manifest.exists() else "onnx-float32"
    return directory / get_exported_name(variant, primary)
