"""Read the records in a run's artifacts. Each is None if the run did not produce it."""

from dataclasses import dataclass

from upath import UPath

from pixelrail.schema.base import Record
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import (
    AUDIT_FILE,
    IMAGES_FILE,
    Audit,
    ImageRecord,
    read_image_list,
)
from pixelrail.schema.records.evaluation import VERDICT_FILE, Verdict
from pixelrail.schema.records.model_card import CARD_FILE, ModelCard
from pixelrail.schema.records.run import Run
from pixelrail.schema.records.training import TRAINING_FILE, TrainingLog


@dataclass(frozen=True)
class RunArtifacts:
    output_directory: OutputDirectory
    run: Run

    def read_audit(self) -> Audit | None:
        path = self.output_directory.get_rejected_audit_path(self.run.run)
        return _read_record(Audit, path if path.exists() else self._find_audit_file(AUDIT_FILE))

    def read_images(self) -> list[ImageRecord] | None:
        path = self._find_audit_file(IMAGES_FILE)
        return list(read_image_list(path)) if path else None

    def read_training_log(self) -> TrainingLog | None:
        return _read_record(TrainingLog, self._find_file(NodeId.TRAINER, "model", TRAINING_FILE))

    def read_verdict(self) -> Verdict | None:
        return _read_record(Verdict, self._find_file(NodeId.EVALUATOR, "blessing", VERDICT_FILE))

    def read_card(self) -> ModelCard | None:
        return _read_record(ModelCard, self._find_file(NodeId.EVALUATOR, "blessing", CARD_FILE))

    def _find_audit_file(self, name: str) -> UPath | None:
        """Prefer Transform's audit, which also lists the images that failed in the graph."""
        transformed = self._find_file(NodeId.TRANSFORM, "audit", name)
        return transformed or self._find_file(NodeId.IMAGE_INTAKE, "audit", name)

    def _find_file(self, node: NodeId, key: str, name: str) -> UPath | None:
        artifact = self.run.get_output(node, key)
        if artifact and (path := self.output_directory.root / artifact / name).exists():
            return path
        return None


def _read_record[R: Record](record_class: type[R], path: UPath | None) -> R | None:
    return record_class.read(path) if path else None
