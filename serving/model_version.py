"""Locate a model version and read its metadata files, without loading its graph."""

from dataclasses import dataclass
from typing import Self

from upath import UPath

from pixelrail.modules.inference.model_files import get_asset_path
from pixelrail.schema.errors import UsageError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.drift import DriftReference
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    GRAPH_FILE,
    PROBES_FILE,
    REFERENCE_FILE,
    ModelCard,
    Probe,
    ProbeSet,
    VariantName,
)
from pixelrail.schema.records.run import Run

CANDIDATE_NUMBER = 0  # of a model that is read from a run's artifacts; pushed versions start at 1
SAVED_MODEL_DIRECTORY = "Format-Serving"  # inside TFX's model artifact


@dataclass(frozen=True)
class ModelVersion:
    number: int
    path: UPath
    card: ModelCard
    blessing: UPath | None = None  # of a candidate: has the card and the probes from the gate

    @classmethod
    def from_number(cls, output: OutputDirectory, number: int | None = None) -> Self:
        """Return version `number`, or else the served version."""
        if number is None:
            number = output.require_served_version()
        elif number not in (versions := output.list_complete_versions()):
            available = ", ".join(map(str, versions)) or "none"
            raise UsageError(f"{output.root} has no version {number}. Available: {available}.")
        path = output.get_version_path(number)
        return cls(number, path, ModelCard.from_saved_model(path))

    @classmethod
    def from_run(cls, output: OutputDirectory, run: Run) -> Self:
        """Return the run's model: the version that it became, or else its candidate."""
        model = run.get_output(NodeId.TRAINER, "model")
        blessing = run.get_output(NodeId.EVALUATOR, "blessing")
        if not (model and blessing):
            raise UsageError(f"Run {run.run} has no evaluated model: its state is {run.state}.")
        for number in output.list_complete_versions():
            if (card := ModelCard.from_saved_model(output.get_version_path(number))).run == run.run:
                return cls(number, output.get_version_path(number), card)
        path = output.root / model / SAVED_MODEL_DIRECTORY
        card_path = output.root / blessing / CARD_FILE
        if not ((path / GRAPH_FILE).exists() and card_path.exists()):
            raise UsageError(
                f"The model of run {run.run} was pruned or deleted. Run the pipeline again."
            )
        card = ModelCard.read(card_path).model_copy(update={"run": run.run})
        return cls(CANDIDATE_NUMBER, path, card, card_path.parent)

    @property
    def display_name(self) -> str:
        """The capitalized name for the start of a message."""
        if self.number == CANDIDATE_NUMBER:
            return f"The candidate of run {self.card.run}"
        return f"Version {self.number}"

    @property
    def probes_path(self) -> UPath:
        if self.blessing:
            return self.blessing / PROBES_FILE
        return get_asset_path(self.path, PROBES_FILE)

    def read_probes(self, variant: VariantName = "float32") -> tuple[Probe, ...]:
        return ProbeSet.read(self.probes_path).get_probes(variant)

    def read_drift_reference(self) -> DriftReference:
        return DriftReference.read(get_asset_path(self.path, REFERENCE_FILE))
