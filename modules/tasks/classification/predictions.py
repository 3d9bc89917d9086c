"""A classifier's outputs: the likeliest labels and their scores."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from pixelrail.modules.evaluation.competing_thresholds import compute_logit_offsets
from pixelrail.modules.inference.json_outputs import decode_bytes
from pixelrail.modules.tasks.definition import Outputs, PredictionFormat
from pixelrail.modules.tasks.response_fields import InputPreview
from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import ModelCard

TOP_K = 5
OUT_OF_DISTRIBUTION = "out_of_distribution"  # an output that not every model has
ROUNDING_FACTOR = 1.001  # probabilities that are this close may be ranked either way


class LabelResponse(Record):
    """A classifier's prediction."""

    labels: Annotated[tuple[str, ...], Field(description="The best five, the prediction first.")]
    scores: Annotated[tuple[float, ...], Field(description="Their probabilities, from 0 to 1.")]
    low_confidence: Annotated[bool, Field(alias="unsure")]
    out_of_distribution: Annotated[
        bool | None,
        Field(description="Whether the image is unlike the training data. Null if unknown."),
    ]
    version: int
    input_preview: InputPreview = None


class LabelPredictions(PredictionFormat):
    output_keys = ("labels", "scores", "unsure")
    response_type: ClassVar[type[Record]] = LabelResponse

    def decode_outputs(self, outputs: Outputs) -> dict[str, Any]:
        decoded = {
            "labels": tuple(decode_bytes(label).decode() for label in outputs["labels"]),
            "scores": tuple(round(float(score), 6) for score in outputs["scores"]),
            "unsure": bool(outputs["unsure"]),
        }
        if OUT_OF_DISTRIBUTION in outputs:
            decoded[OUT_OF_DISTRIBUTION] = bool(outputs[OUT_OF_DISTRIBUTION])
        return decoded

    def compute_distance(self, first: Outputs, second: Outputs) -> float:
        """Return the largest difference of any probability."""
        expected, actual = (np.asarray(outputs["probabilities"]) for outputs in (first, second))
        if expected.shape != actual.shape:
            return 1.0
        return float(np.nan_to_num(np.abs(expected - actual).max(), nan=1.0))

    def find_class_mismatch(self, outputs: Outputs, card: ModelCard) -> str | None:
        probabilities, labels = outputs.get("probabilities", ()), outputs["labels"]
        if not labels or len(probabilities) != len(card.classes) or labels[0] not in card.classes:
            return "The server's model has other classes."
        weighted = np.exp(compute_logit_offsets(card.classes, card.thresholds)) * probabilities
        if weighted[card.classes.index(labels[0])] * ROUNDING_FACTOR < weighted.max():
            return "The server's model lists its classes in another order, or has other thresholds."
        return None

    def create_response(self, outputs: Outputs, classes: Sequence[str], version: int) -> Record:
        fields = {key: outputs.get(key) for key in (*self.output_keys, OUT_OF_DISTRIBUTION)}
        return LabelResponse(**fields, version=version)

    def get_table_columns(self, classes: Sequence[str]) -> dict[str, type]:
        suffixes = ["", *(f"_{rank}" for rank in range(2, min(TOP_K, len(classes)) + 1))]
        types: dict[str, type] = {"label": str, "score": float}
        columns = {name + suffix: types[name] for suffix in suffixes for name in types}
        return columns | {"unsure": bool, OUT_OF_DISTRIBUTION: bool}

    def get_table_cells(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, Any]:
        pairs = zip(outputs["labels"], outputs["scores"], strict=True)
        cells = [*(cell for pair in pairs for cell in pair), bool(outputs["unsure"])]
        cells.append(outputs.get(OUT_OF_DISTRIBUTION))
        return dict(zip(self.get_table_columns(classes), cells, strict=True))

    def format_summary(self, outputs: Outputs, classes: Sequence[str]) -> str:
        pairs = zip(outputs["labels"], outputs["scores"], strict=True)
        return ", ".join(f"{label} {score:.1%}" for label, score in pairs)

    def get_present_labels(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, float]:
        return {outputs["labels"][0]: outputs["scores"][0]}

    def suggest_annotation(self, outputs: Outputs) -> dict[str, str]:
        return {"suggested": outputs["labels"][0]}
