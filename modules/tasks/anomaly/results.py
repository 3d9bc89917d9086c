"""One image's result, and the scores of many: AUROC by image and by pixel, and the error rates."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pixelrail.data.sources.layouts.good_labels import ANOMALOUS, GOOD
from pixelrail.modules.evaluation import ranking
from pixelrail.modules.evaluation.label_ranking import LabelScoresResult, compute_rank_test_p_value
from pixelrail.modules.evaluation.ranking_accumulator import RankingAccumulator
from pixelrail.modules.tasks.anomaly.defect_masks import MASK_SIZE
from pixelrail.modules.tasks.anomaly.heatmaps import resize_logits
from pixelrail.schema.records.evaluation import ClassMetrics, Scores

SYNTHETIC = "synthetic"  # the label of a good image on which a defect was painted
METRICS = {ANOMALOUS: "auroc", SYNTHETIC: "synthetic_auroc"}
CHANCE_AUROC = 0.5
BIN_COUNT = 1024
MAX_LOGIT = 12


def count_pixels(heatmap: np.ndarray, mask: np.ndarray | bool) -> np.ndarray:
    """Return [2, BIN_COUNT] histograms of the good and the defective pixels' scores."""
    positions = (resize_logits(heatmap, MASK_SIZE) / MAX_LOGIT + 1) / 2 * BIN_COUNT
    bins = positions.astype(int).clip(0, BIN_COUNT - 1) + BIN_COUNT * np.asarray(mask)
    return np.bincount(bins.ravel(), minlength=2 * BIN_COUNT).reshape(2, -1).astype(np.int32)


@dataclass(frozen=True)
class AnomalyResult(LabelScoresResult):
    """Real and synthetic defects are ranked separately, each against the good images."""

    label: str
    score: float
    is_flagged: bool
    pixel_counts: np.ndarray | None  # from `count_pixels`; None for a defect without a mask

    @classmethod
    def from_score(
        cls,
        image_id: str,
        label: str,
        score: float,
        is_flagged: bool,
        pixel_counts: np.ndarray | None = None,
    ) -> Self:
        names = frozenset(METRICS if label == GOOD else [label])
        scores, predicted = (
            dict.fromkeys(sorted(names), score),
            names if is_flagged else frozenset(),
        )
        labels = names & {label}
        return cls(image_id, labels, scores, predicted, label, score, is_flagged, pixel_counts)

    @property
    def is_correct(self) -> bool:
        return self.is_flagged == (self.label != GOOD)

    def rename_classes(
        self, predicted_names: Mapping[str, str], true_names: Mapping[str, str] | None = None
    ) -> Self:
        return self

    def restrict_classes(self, classes: Collection[str]) -> Self:
        return self

    def compute_image_scores(self) -> dict[str | None, float]:
        return dict.fromkeys((None, self.label), float(self.is_correct))


class AnomalyAccumulator(RankingAccumulator[AnomalyResult]):
    metric = METRICS[ANOMALOUS]
    class_metric = ranking.AUROC

    def compute_p_values(self, champion: Self) -> dict[str | None, float]:
        """Test each class by the ranking: a new threshold only trades one error for the other."""
        p_values = super().compute_p_values(champion)
        return p_values | ({GOOD: p_values[None]} if p_values else {})

    def _compute_fields(self, scores: Scores) -> dict[str, Any]:
        support = Counter(result.label for result in self.results)
        correct = Counter(result.label for result in self.results if result.is_correct)
        errors = support - correct
        opposites = {GOOD: ANOMALOUS, ANOMALOUS: GOOD}
        cells = Counter(
            (result.label, result.label if result.is_correct else opposites[result.label])
            for result in self.results
            if result.label != SYNTHETIC
        )
        sources = Counter(label for label, _ in {(r.label, r.source) for r in self.results})
        passed_sources = {result.source for result in self.results if not result.is_flagged}
        return self._compute_metrics(errors[GOOD] / support[GOOD] if support[GOOD] else None) | {
            "image_count": cells.total(),
            "trivial": CHANCE_AUROC,
            "chance_p_value": self._compute_chance_p_value(),
            "by_class": {name: correct[name] / support[name] for name in sorted(support)},
            "support": dict(sorted(support.items())),
            "source_support": dict(sorted(sources.items())),
            "predicted_source_support": scores.predicted_source_support
            | {GOOD: len(passed_sources)},
            "confusion": tuple((*pair, count) for pair, count in sorted(cells.items())),
            "class_metrics": {
                name: ClassMetrics(
                    true_positives=correct[name],
                    false_positives=errors[opposites.get(name, GOOD)],
                    false_negatives=errors[name],
                )
                for name in sorted(support)
            },
        }

    def _compute_metrics(self, false_positive_rate: float | None) -> dict[str, Any]:
        """Real defects gate if there are any. Without any defect, nothing beats chance."""
        estimates = {METRICS[name]: each for name, each in sorted(self.estimates.items())}
        metrics = {key: float(each.values.mean()) for key, each in estimates.items()}
        if false_positive_rate is not None:
            metrics["false_positive_rate"] = false_positive_rate
        histograms = (r.pixel_counts for r in self.results if r.pixel_counts is not None)
        counts = sum(histograms, np.zeros((2, BIN_COUNT), np.int64))
        if counts.any(1).all():
            is_defect, bins = np.divmod(np.arange(counts.size), BIN_COUNT)
            metrics["pixel_auroc"] = ranking.compute_auroc(bins, is_defect, counts.ravel())
        if not estimates:
            return {"value": CHANCE_AUROC, "low": 0, "high": 1, "other_metrics": metrics}
        metric = next(iter(estimates))
        value, deviations = metrics.pop(metric), np.nan_to_num(estimates[metric].deviations)
        low, high = np.clip(value + np.quantile(deviations, [0.025, 0.975]), 0, 1).tolist()
        interval = {"low": min(low, value), "high": max(high, value)}
        return {"metric": metric, "value": value, "other_metrics": metrics, **interval}

    def _compute_chance_p_value(self) -> float:
        """Test real and synthetic defects together: a few real ones alone show nothing."""
        results = []
        for result in self.results:
            label, source = ANOMALOUS if result.labels else GOOD, f"{result.label} {result.source}"
            pooled = AnomalyResult.from_score(result.id, label, result.score, result.is_flagged)
            results.append(replace(pooled, source_id=source))
        return compute_rank_test_p_value(results)
