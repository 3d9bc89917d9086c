"""The record of what `pixelrail export` wrote in a directory."""

from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import VariantName

EXPORT_FILE = "pixelrail-export.json"


class ExportManifest(Record):
    digests: dict[str, str]  # by file name; a later export replaces only unchanged files
    variant: VariantName | None = None  # of `model.onnx`
