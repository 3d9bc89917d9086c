"""An anomaly detector's outputs: a score, a verdict and a heatmap."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field

from pixelrail.data.images.visualization import decode_preview
from pixelrail.data.sources.layouts.good_labels import ANOMALOUS, GOOD
from pixelrail.modules.tasks.anomaly.heatmaps import render_heatmap
from pixelrail.modules.tasks.definition import Outputs, PredictionFormat
from pixelrail.modules.tasks.response_fields import InputPreview, Overlay
from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import ModelCard

MAX_OVERLAY_SIZE = 2048
COLUMNS: dict[str, type] = {"score": float, "threshold": float, "anomalous": bool}


class AnomalyResponse(Record):
    """An anomaly detector's prediction."""

    score: Annotated[float, Field(description="From 0 to 1. It is not a probability.")]
    threshold: float
    anomalous: Annotated[bool, Field(description="Whether `score` is at least `threshold`.")]
    heatmap: Annotated[
        tuple[tuple[float, ...], ...],
        Field(description="Rows of patch scores, which together span the oriented image."),
    ]
    version: int
    input_preview: InputPreview = None
    overlay: Overlay = None


def get_verdict(outputs: Outputs) -> str:
    return ANOMALOUS if outputs["anomalous"] else GOOD


class AnomalyPredictions(PredictionFormat):
    output_keys = (*COLUMNS, "heatmap")
    response_type = AnomalyResponse
    file_kinds = ("overlay",)
    has_threshold = True

    def decode_outputs(self, outputs: Outputs) -> dict[str, Any]:
        return {
            "score": round(float(outputs["score"]), 6),
            "threshold": round(float(outputs["threshold"]), 6),
            "anomalous": bool(outputs["anomalous"]),
            "heatmap": np.array(outputs["heatmap"], np.float32),
        }

    def apply_threshold(
        self, outputs: Outputs, classes: Sequence[str], threshold: float
    ) -> dict[str, Any]:
        decision = {"threshold": threshold, "anomalous": outputs["score"] >= threshold}
        return self.decode_outputs({**outputs, **decision})

    def compute_distance(self, first: Outputs, second: Outputs) -> float:
        """Return the largest of the mean differences of the score, threshold and heatmap."""
        if np.shape(first["heatmap"]) != np.shape(second["heatmap"]):
            return 1.0
        fields = [self.get_reference_fields(outputs) for outputs in (first, second)]
        differences = [np.abs(np.subtract(fields[0][k], fields[1][k])).mean() for k in fields[0]]
        return float(np.nan_to_num(np.max(differences), nan=1.0))

    def get_reference_fields(self, outputs: Outputs) -> dict[str, Any]:
        return {key: _round_values(outputs[key], 6) for key in ("score", "threshold", "heatmap")}

    def create_response(self, outputs: Outputs, classes: Sequence[str], version: int) -> Record:
        heatmap = _round_values(outputs["heatmap"], 3)
        cells = self.get_table_cells(outputs, classes)
        return AnomalyResponse(**cells, heatmap=heatmap, version=version)

    def get_table_columns(self, classes: Sequence[str]) -> dict[str, type]:
        return COLUMNS | dict.fromkeys(self.file_kinds, str)

    def get_table_cells(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, Any]:
        return {key: outputs[key] for key in COLUMNS}

    def format_summary(self, outputs: Outputs, classes: Sequence[str]) -> str:
        score, threshold = outputs["score"], outputs["threshold"]
        return f"{get_verdict(outputs)}, score {score:.3f} (threshold {threshold:.3f})"

    def get_present_labels(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, float]:
        return {ANOMALOUS: float(outputs["score"])} if outputs["anomalous"] else {}

    def list_reportable_labels(self, classes: Sequence[str]) -> Sequence[str]:
        return (ANOMALOUS,)

    def suggest_annotation(self, outputs: Outputs) -> dict[str, str]:
        return {"suggested": get_verdict(outputs)}

    def render_overlay(self, content: bytes, outputs: Outputs, card: ModelCard) -> Image.Image:
        image = decode_preview(content, MAX_OVERLAY_SIZE, card.preprocessing)
        return render_heatmap(image, outputs["heatmap"], outputs["threshold"])


def _round_values(values: Any, decimals: int) -> Any:
    return np.asarray(values, float).round(decimals).tolist()
