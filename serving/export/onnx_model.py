"""Collect the files of an exported ONNX model, converting a version that has no ONNX variant."""

import dataclasses
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from upath import UPath

from pixelrail.modules.inference.model_files import get_asset_path, get_exported_name, get_onnx_path
from pixelrail.runtime import progress
from pixelrail.runtime.hardware import configure_frameworks
from pixelrail.schema.errors import ModelRejectedError, UsageError
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    ONNX_FILES,
    PROBES_FILE,
    REFERENCE_FILE,
    VariantName,
)
from pixelrail.serving.export.directory_writer import ExportFiles
from pixelrail.serving.model_version import ModelVersion

CONVERSION_MODULES = ("tensorflow", "tf2onnx")


@contextmanager
def open_with_onnx(version: ModelVersion) -> Iterator[ModelVersion]:
    """Yield `version`, or a converted temporary copy if its gate had no ONNX variants to check."""
    if ONNX_FILES.keys() & version.card.variants.keys():
        yield version
        return
    if not all(map(find_spec, CONVERSION_MODULES)):
        raise UsageError(
            f"{version.display_name} has no ONNX variant, and converting it needs TensorFlow and "
            "tf2onnx. Export it on the training machine, or run `pixelrail setup` first."
        )
    progress.log_message(f"Converting version {version.number} to ONNX.")
    configure_frameworks()
    from pixelrail.modules.export.variant_checks import add_onnx_variants
    from pixelrail.modules.onnx.export import convert_saved_model

    with tempfile.TemporaryDirectory(prefix="pixelrail-") as temporary_directory:
        copy = UPath(temporary_directory) / "model"
        version.path.fs.get(version.path.path, copy.path, recursive=True)
        convert_saved_model(copy)  # `add_onnx_variants` puts a failure's reason in the card
        card, probes = add_onnx_variants(copy)
        card.write(get_asset_path(copy, CARD_FILE))
        probes.write(get_asset_path(copy, PROBES_FILE))
        yield dataclasses.replace(version, path=copy, card=card)


def select_variant(version: ModelVersion, requested: VariantName | None) -> VariantName:
    """Return the variant for `model.onnx`: `requested`, or else float32, which is portable."""
    name, cards = requested or "onnx-float32", version.card.variants
    if name in cards and cards[name].passed:
        return name
    reason = cards[name].reason if name in cards else "The model has no such variant."
    passed = [other for other in ONNX_FILES if other in cards and cards[other].passed]
    remedy = f"Pass --variant {passed[0]}." if passed else "Serve its SavedModel instead."
    raise ModelRejectedError(
        f"{version.display_name} cannot be exported as {name}. {reason} {remedy}"
    )


def list_model_files(version: ModelVersion, primary: VariantName) -> ExportFiles:
    """Return the metadata and the ONNX variants that passed, with `primary` last."""
    passed = version.card.list_passed_variants()
    others = [name for name in ONNX_FILES if name in passed and name != primary]
    names = (CARD_FILE, PROBES_FILE, REFERENCE_FILE)
    return {name: get_asset_path(version.path, name) for name in names} | {
        get_exported_name(name, primary): get_onnx_path(version.path, name)
        for name in (*others, primary)
    }
