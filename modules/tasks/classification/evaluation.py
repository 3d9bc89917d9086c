"""Score predicted labels: accuracy, calibration, and the test against chance."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pixelrail.data.images.visualization import encode_thumbnail
from pixelrail.modules.evaluation.confusion import ConfusionAccumulator, ConfusionResult
from pixelrail.modules.evaluation.intervals import compute_wilson_interval
from pixelrail.modules.evaluation.metrics import METRICS, compute_recall
from pixelrail.modules.evaluation.significance import ALPHA, compute_permutation_p_value
from pixelrail.modules.tasks.classification.metric_names import LabelMetricNames
from pixelrail.modules.tasks.definition import Metrics, Outputs, TaskEvaluation
from pixelrail.schema.feature_keys import ID, IMAGE, LABEL, NAME
from pixelrail.schema.records.evaluation import CalibrationBin, ErrorExample, Scores
from pixelrail.schema.records.model_card import ModelCard

BIN_COUNT = 10


def evaluate_label(
    image_id: str, label: str, predicted_label: str, confidence: float, is_low_confidence: bool
) -> ConfusionResult:
    cells = {(label, predicted_label): 1}
    return ConfusionResult(image_id, cells, float(confidence), bool(is_low_confidence))


class LabelAccumulator(ConfusionAccumulator[ConfusionResult]):
    metric = "accuracy"
    score_classes = staticmethod(compute_recall)

    def __init__(self) -> None:
        super().__init__()
        self._bins = np.zeros((BIN_COUNT, 3))  # image count, summed confidence, correct count
        self._low_confidence = np.zeros(2, int)  # image count, error count
        self._source_samples: dict[str, tuple[str, str, str]] = {}  # id, label, predicted label

    def _add_sample(self, result: ConfusionResult) -> None:
        ((label, predicted),) = result.cells
        bin_index = min(int(result.confidence * BIN_COUNT), BIN_COUNT - 1)
        self._bins[bin_index] += 1, result.confidence, label == predicted
        if result.is_low_confidence:
            self._low_confidence += 1, label != predicted
        self._keep_lowest_id(result.source, (result.id, label, predicted))

    def _merge_samples(self, other: Self) -> None:
        self._bins += other._bins
        self._low_confidence += other._low_confidence
        for source, sample in other._source_samples.items():
            self._keep_lowest_id(source, sample)

    def _compute_fields(self, counts: np.ndarray, value: float) -> dict[str, Any]:
        low, high = compute_wilson_interval(value, self._source_sizes.values())
        cells = Counter(sample[1:] for sample in self._source_samples.values())
        return {
            "low": low,
            "high": high,
            "calibration": tuple(
                CalibrationBin(
                    image_count=int(count), confidence=confidence / count, accuracy=correct / count
                )
                for count, confidence, correct in self._bins
                if count
            ),
            "low_confidence_count": self._low_confidence[0],
            "low_confidence_errors": self._low_confidence[1],
            "balanced_accuracy": float(METRICS["balanced_accuracy"](counts)),
            "macro_f1": float(METRICS["macro_f1"](counts)),
            "source_confusion": tuple((*cell, count) for cell, count in sorted(cells.items())),
        }

    def _keep_lowest_id(self, source: str, sample: tuple[str, str, str]) -> None:
        """The choice depends on neither the prediction nor the order in which workers finish."""
        self._source_samples[source] = min(sample, self._source_samples.get(source, sample))


class ClassificationEvaluation(LabelMetricNames, TaskEvaluation[ConfusionResult]):
    def evaluate_sample(
        self, record: Mapping[str, bytes], classes: Sequence[str], outputs: Outputs, card: ModelCard
    ) -> ConfusionResult:
        prediction = outputs["labels"][0], outputs["confidence"], outputs["unsure"]
        result = evaluate_label(record[ID].decode(), record[LABEL].decode(), *prediction)
        class_scores = dict(zip(outputs["labels"], outputs["scores"], strict=True))
        return replace(result, class_scores=class_scores)

    def create_accumulator(self) -> LabelAccumulator:
        return LabelAccumulator()

    def get_metrics(self, scores: Scores) -> Metrics:
        return scores.model_dump(include=set(self.metric_titles), exclude_none=True)

    def check_against_chance(self, scores: Scores) -> str | None:
        if len(labels := {label for label, _, _ in scores.source_confusion}) == 1:
            return (
                f"Every test image is of class {min(labels)}, so the model is indistinguishable "
                "from a constant prediction. Add test images of the other classes."
            )
        if (p_value := compute_permutation_p_value(scores.source_confusion)) < ALPHA:
            return None
        return (
            f"Its balanced accuracy of {scores.balanced_accuracy:.3f} on {scores.source_count} "
            f"independent test images is not significantly above chance (p = {p_value:.2f}). "
            "Check the labels, or add images."
        )

    def compute_miss_p_value(self, scores: Scores, name: str) -> float:
        recalls = [value for other, value in scores.by_class.items() if other != name]
        return (1 - statistics.fmean(recalls or [0])) ** scores.source_support[name]

    def create_error_example(
        self,
        record: Mapping[str, bytes],
        outputs: Outputs,
        result: ConfusionResult,
        card: ModelCard,
    ) -> tuple[float, ErrorExample] | None:
        ((label, predicted),) = result.cells
        if label == predicted:
            return None
        return result.confidence, ErrorExample(
            name=record[NAME].decode(),
            ground_truth=label,
            prediction=predicted,
            score=result.confidence,
            thumbnail=encode_thumbnail(record[IMAGE], spec=card.preprocessing),
        )
