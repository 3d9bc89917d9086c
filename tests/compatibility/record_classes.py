"""The only imports of undocumented names in this directory. Update them on a move or rename."""

from pixelrail.components.ingestion.row_shards import RowsSummary
from pixelrail.modules.export.parity import ReferencePredictions
from pixelrail.pipeline.metadata.diff import RunDiff
from pixelrail.pipeline.metadata.lineage import ImageUsage, Lineage
from pixelrail.pipeline.metadata.releases import Release
from pixelrail.pipeline.operations.prune import PruneItem
from pixelrail.schema.config.sections import Config
from pixelrail.schema.output_directory import FormatMarker
from pixelrail.schema.records.dataset import Audit, ImageRecord
from pixelrail.schema.records.drift import DriftReference
from pixelrail.schema.records.evaluation import Verdict
from pixelrail.schema.records.model_card import ModelCard, ParityResult, ProbeSet
from pixelrail.schema.records.run import Run
from pixelrail.schema.records.training import TrainingLog
from pixelrail.serving.evaluation import Evaluation
from pixelrail.serving.monitoring.drift import DriftReport
from pixelrail.serving.verification import SkewReport

CONFIG_CLASS = Config

# By file name in an output directory.
FILE_RECORDS = {
    "audit.json": Audit,
    "card.json": ModelCard,
    "parity.json": ParityResult,
    "photos.jsonl": ImageRecord,
    "pixelrail.json": FormatMarker,
    "probes.json": ProbeSet,
    "reference.json": DriftReference,
    "rows.json": RowsSummary,
    "training.json": TrainingLog,
    "verdict.json": Verdict,
    "witnesses.json": ReferencePredictions,
}

# By ML Metadata type name.
METADATA_RECORDS = {"pixelrail_release": Release, "pixelrail_run": Run}

# By the command whose `--json` output contains the whole record.
OUTPUT_RECORDS = {
    "diff": RunDiff,
    "drift": DriftReport,
    "evaluate": Evaluation,
    "lineage": Lineage,
    "lineage --photo": ImageUsage,
    "prune": PruneItem,
    "verify": SkewReport,
}
