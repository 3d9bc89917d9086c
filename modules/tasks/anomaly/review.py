"""Find the defects among the good images. Screening keeps those of `train` out of the memory."""

import json
from collections.abc import Mapping

import numpy as np
from PIL import Image

from pixelrail.data.sources.layouts.good_labels import ANOMALOUS, GOOD
from pixelrail.modules.evaluation.operating_points import to_probability
from pixelrail.modules.review.task_review import (
    LabelEdit,
    LabelIssue,
    Preannotation,
    PredictedImage,
    TaskReview,
)
from pixelrail.modules.review.uncertainty import compute_threshold_uncertainty
from pixelrail.modules.tasks.anomaly.heatmaps import render_heatmap
from pixelrail.modules.tasks.anomaly.predictions import get_verdict
from pixelrail.modules.tasks.anomaly.scoring import pool_distances
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.schema.records.corrections import LabelPart
from pixelrail.schema.records.model_card import ModelCard

MIN_SCORE = 0.4  # few good images reach 0.5, but defects in `eval` may have raised that limit


class AnomalyReview(TaskReview):
    annotation_kind = "choice"
    legend = "Right: the regions that differ most from the good images."
    report_score = MIN_SCORE

    def inspect_image(self, image: PredictedImage, card: ModelCard) -> LabelIssue | None:
        ((distances, _),) = image.samples
        score = float(to_probability(2 * np.log(pool_distances(distances))))
        if image.record.label != GOOD or score <= MIN_SCORE:
            return None
        old, new = LabelPart(label=GOOD), LabelPart(label=ANOMALOUS)
        return LabelIssue(
            id=image.record.id,
            score=score,
            kind="unlabeled_defect",
            label=GOOD,
            suggested=ANOMALOUS,
            edits=(LabelEdit(text=ANOMALOUS, score=score, remove=old, add=new),),
            evidence=json.dumps(
                to_probability(2 * np.log(distances.astype(float))).round(3).tolist()
            ),
        )

    def render_issue(
        self, image: Image.Image, record: Mapping[str, bytes], issue: LabelIssue, card: ModelCard
    ) -> Image.Image:
        heatmap = np.array(json.loads(issue.evidence))
        tinted = render_heatmap(image, heatmap, issue.score)
        return Image.fromarray(np.hstack([np.asarray(image), np.asarray(tinted)]))

    def compute_uncertainty(self, outputs: Outputs, card: ModelCard) -> float:
        return compute_threshold_uncertainty(np.array([outputs["score"]]), outputs["threshold"])

    def create_preannotation(self, outputs: Outputs, card: ModelCard) -> Preannotation:
        return Preannotation(tags=[get_verdict(outputs)])


REVIEW = AnomalyReview()
