"""A multi-label model's outputs: every label and its score, those that are present first."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from pixelrail.modules.inference.json_outputs import decode_bytes
from pixelrail.modules.tasks.classification.predictions import LabelPredictions
from pixelrail.modules.tasks.definition import Outputs, get_class_probabilities
from pixelrail.modules.tasks.response_fields import InputPreview
from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import ModelCard

NO_LABELS = "no label"
SCORE_PREFIX = "score_"


class MultilabelResponse(Record):
    """A multi-label model's prediction."""

    labels: Annotated[
        tuple[str, ...], Field(description="Those at or above their thresholds, best first.")
    ]
    scores: Annotated[tuple[float, ...], Field(description="Their probabilities, from 0 to 1.")]
    probabilities: Annotated[dict[str, float], Field(description="Of every label, by name.")]
    version: int
    input_preview: InputPreview = None


class MultilabelPredictions(LabelPredictions):
    output_keys = ("labels", "scores", "count")
    response_type = MultilabelResponse
    has_threshold = True

    def decode_outputs(self, outputs: Outputs) -> dict[str, Any]:
        return {
            "labels": tuple(decode_bytes(label).decode() for label in outputs["labels"]),
            "scores": tuple(round(float(score), 6) for score in outputs["scores"]),
            "count": int(outputs["count"]),
        }

    def apply_threshold(
        self, outputs: Outputs, classes: Sequence[str], threshold: float
    ) -> dict[str, Any]:
        scores = get_class_probabilities(outputs, classes)
        labels = tuple(sorted(scores, key=scores.__getitem__, reverse=True))
        count = sum(score >= threshold for score in scores.values())
        return {"labels": labels, "scores": tuple(map(scores.get, labels)), "count": count}

    def get_prediction_fields(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, Any]:
        return {key: tuple(outputs[key][: outputs["count"]]) for key in ("labels", "scores")}

    def get_present_labels(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, float]:
        return dict(zip(*self.get_prediction_fields(outputs, classes).values(), strict=True))

    def find_class_mismatch(self, outputs: Outputs, card: ModelCard) -> str | None:
        is_complete = len(outputs.get("probabilities", ())) == len(card.classes)
        if not is_complete or sorted(outputs["labels"]) != sorted(card.classes):
            return "The server's model has other classes."
        expected = get_class_probabilities(outputs, card.classes)
        if tuple(expected[label] for label in outputs["labels"]) != tuple(outputs["scores"]):
            return "The server's model lists its classes in another order."
        return None

    def create_response(self, outputs: Outputs, classes: Sequence[str], version: int) -> Record:
        return MultilabelResponse(
            **self.get_prediction_fields(outputs, classes),
            probabilities=get_class_probabilities(outputs, classes),
            version=version,
        )

    def get_table_columns(self, classes: Sequence[str]) -> dict[str, type]:
        return {"labels": str} | {SCORE_PREFIX + name: float for name in classes}

    def get_table_cells(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, Any]:
        scores = get_class_probabilities(outputs, classes).values()
        cells = [self._format_cell(outputs), *scores]
        return dict(zip(self.get_table_columns(classes), cells, strict=True))

    def format_summary(self, outputs: Outputs, classes: Sequence[str]) -> str:
        present = self.get_present_labels(outputs, classes)
        return ", ".join(f"{name} {score:.1%}" for name, score in present.items()) or NO_LABELS

    def suggest_annotation(self, outputs: Outputs) -> dict[str, str]:
        return {"suggested": self._format_cell(outputs)}

    def _format_cell(self, outputs: Outputs) -> str:
        """A JSON list is read back correctly, whichever separators the names contain."""
        return json.dumps(list(self.get_present_labels(outputs, ())), ensure_ascii=False)
