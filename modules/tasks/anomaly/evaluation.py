"""Score an anomaly detector, on synthetic defects too if `test` has few real ones."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.images.visualization import decode_oriented, encode_thumbnail
from pixelrail.data.sources.layouts.good_labels import ANOMALOUS, GOOD, match_verdict
from pixelrail.modules.evaluation.significance import ALPHA
from pixelrail.modules.tasks.anomaly.defect_masks import decode_defect_mask
from pixelrail.modules.tasks.anomaly.heatmaps import render_heatmap
from pixelrail.modules.tasks.anomaly.metric_names import AnomalyMetricNames
from pixelrail.modules.tasks.anomaly.predictions import get_verdict
from pixelrail.modules.tasks.anomaly.results import (
    METRICS,
    SYNTHETIC,
    AnomalyAccumulator,
    AnomalyResult,
    count_pixels,
)
from pixelrail.modules.tasks.anomaly.synthetic_defects import paint_defect
from pixelrail.modules.tasks.anomaly.targets import DEFECT_MASK, get_false_positive_rate
from pixelrail.modules.tasks.definition import Metrics, Outputs, TaskEvaluation
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import Config
from pixelrail.schema.feature_keys import DIGEST, ID, IMAGE, LABEL, NAME
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.evaluation import ErrorExample, Scores
from pixelrail.schema.records.model_card import ModelCard

MIN_REAL_DEFECTS = 10  # independent ones in `test`; with fewer, synthetic defects are added
MAX_EXCESS_RATE = 0.05  # of false positives on `test`, above train.false_positive_rate
SYNTHETIC_IMAGE_SIZE = 512
IS_SYNTHETIC = "is_synthetic"  # a feature of the records that `synthesize_record` returns
THUMBNAIL_SIZE = 240


class AnomalyEvaluation(AnomalyMetricNames, TaskEvaluation[AnomalyResult]):
    def needs_synthetic_records(self, test_images: Sequence[ImageRecord]) -> bool:
        defects = {image.source_id or image.id for image in test_images if image.label != GOOD}
        return len(defects) < MIN_REAL_DEFECTS

    def synthesize_record(
        self, record: Mapping[str, bytes], card: ModelCard
    ) -> dict[str, bytes] | None:
        if record[LABEL].decode() != GOOD:
            return None
        min_size = max(SYNTHETIC_IMAGE_SIZE, card.preprocessing.resize)
        image = decode_oriented(record[IMAGE], min_size, card.preprocessing)
        content = encode_png(paint_defect(image, zlib.crc32(record[ID])))
        digest = compute_digest(content).encode()
        return {**record, IMAGE: content, DIGEST: digest, IS_SYNTHETIC: b""}

    def evaluate_sample(
        self, record: Mapping[str, Any], classes: Sequence[str], outputs: Outputs, card: ModelCard
    ) -> AnomalyResult:
        name = record[LABEL].decode(errors="surrogateescape")
        if name not in classes:  # `evaluate` passes a manifest's own labels
            name = match_class_names([name], (), card.class_map)[name]
        label = SYNTHETIC if IS_SYNTHETIC in record else match_verdict(name) or ANOMALOUS
        pixel_counts = None
        if label == GOOD or DEFECT_MASK in record:
            mask = label != GOOD and decode_defect_mask(record[DEFECT_MASK])
            pixel_counts = count_pixels(outputs["heatmap"], mask)
        score, is_flagged = outputs["score"], outputs["anomalous"]
        return AnomalyResult.from_score(record[ID].decode(), label, score, is_flagged, pixel_counts)

    def create_accumulator(self) -> AnomalyAccumulator:
        return AnomalyAccumulator()

    def get_metrics(self, scores: Scores) -> Metrics:
        is_ranked = GOOD in scores.support and len(scores.support) > 1
        metrics = super().get_metrics(scores) if is_ranked else dict(scores.other_metrics)
        return {**metrics, self.class_metric: scores.by_class}

    def check_against_chance(self, scores: Scores) -> str | None:
        if scores.chance_p_value is None or scores.chance_p_value >= ALPHA:
            return (
                f"Its {self.metric_titles[scores.metric]} is {scores.value:.3f}, which chance "
                f"explains on {scores.image_count} test images. Add good images, or raise "
                "preprocess.resize if the defects are small."
            )
        names = [name for name in METRICS if name in scores.support]
        found_count = sum(scores.class_metrics[name].true_positives for name in names)
        recall = found_count / sum(scores.support[name] for name in names)
        if recall <= (rate := scores.other_metrics["false_positive_rate"]):
            return (
                f"Its threshold flags {recall:.0%} of the defects and {rate:.0%} of the good test "
                "images. Check that the good images of `eval` and `test` are alike and are good."
            )
        return None

    def find_hold_reason(self, scores: Scores, config: Config) -> str | None:
        from scipy.special import bdtrc  # the plain install lacks it

        if config.gate.min_recall or config.gate.min_precision or GOOD not in scores.support:
            return None
        rate, expected = (
            scores.other_metrics["false_positive_rate"],
            get_false_positive_rate(config),
        )
        source_count, limit = scores.source_support[GOOD], min(expected + MAX_EXCESS_RATE, 1)
        if bdtrc(round(rate * source_count) - 1, source_count, limit) >= ALPHA:
            return None
        return (
            f"It flags {rate:.0%} of the good test images, and train.false_positive_rate is "
            f"{expected:g}. Check that the good images of `eval` and `test` are alike and are good."
        )

    def create_error_example(
        self, record: Mapping[str, bytes], outputs: Outputs, result: AnomalyResult, card: ModelCard
    ) -> tuple[float, ErrorExample] | None:
        if result.is_correct:
            return None
        image = decode_oriented(record[IMAGE], THUMBNAIL_SIZE, card.preprocessing)
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        overlay = render_heatmap(image, outputs["heatmap"], outputs["threshold"])
        severity = abs(result.score - outputs["threshold"]) - (result.label == SYNTHETIC)
        return severity, ErrorExample(
            name=record[NAME].decode(),
            ground_truth=result.label,
            prediction=get_verdict(outputs),
            score=result.score,
            thumbnail=encode_thumbnail(overlay, THUMBNAIL_SIZE),
        )
