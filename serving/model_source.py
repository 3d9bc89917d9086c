"""Resolve a MODEL argument: an output directory, a version directory or an exported model."""

from dataclasses import dataclass
from typing import Self

from pixelrail.modules.inference.model_files import EXPORTED_MODEL_FILE, get_asset_path, read_card
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import FORMAT_MARKER_FILE, OutputDirectory, PathOrUrl
from pixelrail.schema.records.model_card import CARD_FILE
from pixelrail.serving.model_version import CANDIDATE_NUMBER, ModelVersion


@dataclass(frozen=True)
class ModelSource:
    output: OutputDirectory  # holds the traffic; the model's own directory if none contains it
    pinned: ModelVersion | None = None  # None for an output directory, whose version can change

    @classmethod
    def from_path(cls, location: PathOrUrl) -> Self:
        output = OutputDirectory.from_path(location)
        path = output.root
        if path.name == EXPORTED_MODEL_FILE and path.is_file():
            output = OutputDirectory(path := path.parent)
        elif (path / FORMAT_MARKER_FILE).exists() or output.serving.exists():
            return cls(output)
        if not (card_path := get_asset_path(path, CARD_FILE)).exists():
            if card_path.parent == path:
                raise UsageError(f"{card_path} is missing. Copy the whole exported directory.")
            raise UsageError(
                f"{location} is not an output directory, a version directory or an exported "
                f"{EXPORTED_MODEL_FILE}. `pixelrail run` creates an output directory."
            )
        card, enclosing = read_card(path), OutputDirectory(path.parent.parent)
        if path.parent == enclosing.serving and path.name.isdecimal():
            return cls(enclosing, ModelVersion(int(path.name), path, card))
        return cls(output, ModelVersion(card.version or CANDIDATE_NUMBER, path, card))

    def get_version(self, number: int | None = None) -> ModelVersion:
        """Return version `number`, or else the pinned or served version."""
        if not self.pinned:
            return ModelVersion.from_number(self.output, number)
        if number not in (None, self.pinned.number):
            raise UsageError(
                f"{self.pinned.path} is version {self.pinned.number}, not {number}. "
                "Specify the output directory to select a version."
            )
        return self.pinned
