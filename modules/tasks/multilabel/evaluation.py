"""Score a multi-label model: average precision of its scores, and F1 at its thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixelrail.data.images.visualization import encode_thumbnail
from pixelrail.data.sources.label_lists import decode_labels
from pixelrail.modules.evaluation.label_ranking import LabelScoresAccumulator, LabelScoresResult
from pixelrail.modules.evaluation.metrics import METRICS, compute_f1
from pixelrail.modules.evaluation.ranking import AVERAGE_PRECISION
from pixelrail.modules.evaluation.significance import ALPHA
from pixelrail.modules.tasks.definition import Outputs, TaskEvaluation
from pixelrail.modules.tasks.multilabel.metric_names import MultilabelMetricNames
from pixelrail.modules.tasks.multilabel.predictions import NO_LABELS
from pixelrail.schema.feature_keys import ID, IMAGE, LABEL, NAME
from pixelrail.schema.records.evaluation import ErrorExample, Scores
from pixelrail.schema.records.model_card import ModelCard


class MultilabelAccumulator(LabelScoresAccumulator[LabelScoresResult]):
    metric = "map"
    class_metric = AVERAGE_PRECISION

    def _compute_fields(self, scores: Scores) -> dict[str, Any]:
        rows = [
            [
                each.true_positives + extra
                for extra in (0, each.false_negatives, each.false_positives)
            ]
            for each in scores.class_metrics.values()
        ]
        counts = np.reshape(rows, (-1, 3)).T
        other_metrics = {
            "macro_f1": float(METRICS["macro_f1"](counts)),
            "micro_f1": float(compute_f1(counts.sum(1))),
        }
        return super()._compute_fields(scores) | {"other_metrics": other_metrics}


class MultilabelEvaluation(MultilabelMetricNames, TaskEvaluation[LabelScoresResult]):
    def evaluate_sample(
        self, record: Mapping[str, bytes], classes: Sequence[str], outputs: Outputs, card: ModelCard
    ) -> LabelScoresResult:
        return LabelScoresResult(
            record[ID].decode(),
            labels=frozenset(decode_labels(record[LABEL])),
            scores=dict(zip(card.classes, map(float, outputs["probabilities"]), strict=True)),
            predicted=frozenset(outputs["labels"][: outputs["count"]]),
        )

    def create_accumulator(self) -> MultilabelAccumulator:
        return MultilabelAccumulator()

    def check_against_chance(self, scores: Scores) -> str | None:
        p_value = 1 if scores.chance_p_value is None else scores.chance_p_value
        if p_value < ALPHA:
            return None
        return (
            f"Its mAP of {scores.value:.3f} on {scores.source_count} independent test images is "
            f"not significantly above chance (p = {p_value:.2f}). Check the labels, or add images."
        )

    def create_error_example(
        self,
        record: Mapping[str, bytes],
        outputs: Outputs,
        result: LabelScoresResult,
        card: ModelCard,
    ) -> tuple[float, ErrorExample] | None:
        """The severity is the confidence in the worst of the missed and the false labels."""
        missed, false = result.labels - result.predicted, result.predicted - result.labels
        if not (missed or false):
            return None
        severity = max(abs((n in missed) - result.scores.get(n, 0)) for n in missed | false)
        return severity, ErrorExample(
            name=record[NAME].decode(),
            ground_truth=", ".join(sorted(result.labels)) or NO_LABELS,
            prediction=", ".join(sorted(result.predicted)) or NO_LABELS,
            score=severity,
            thumbnail=encode_thumbnail(record[IMAGE], spec=card.preprocessing),
        )
