"""Ranking results in which each image has one score per class."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pixelrail.modules.evaluation.ranked_results import (
    ImageRanking,
    RankedResult,
    group_by_class,
)
from pixelrail.modules.evaluation.ranking_accumulator import RankingAccumulator
from pixelrail.schema.records.evaluation import Scores


@dataclass(frozen=True)
class LabelScoresResult(RankedResult):
    labels: frozenset[str]  # the ground truth
    scores: Mapping[str, float]  # of each of the model's classes
    predicted: frozenset[str]  # the classes that pass their threshold

    @property
    def true_classes(self) -> Collection[str]:
        return self.labels

    def rename_classes(
        self, predicted_names: Mapping[str, str], true_names: Mapping[str, str] | None = None
    ) -> Self:
        ascending = sorted(self.scores.items(), key=lambda item: item[1])  # merged: the highest
        return replace(
            self,
            labels=frozenset((true_names or {}).get(name, name) for name in self.labels),
            scores={predicted_names.get(name, name): score for name, score in ascending},
            predicted=frozenset(predicted_names.get(name, name) for name in self.predicted),
        )

    def restrict_classes(self, classes: Collection[str]) -> Self:
        if all(name in classes for name in (*self.labels, *self.scores)):
            return self  # with its cached ranking
        return replace(
            self,
            labels=self.labels.intersection(classes),
            scores={name: score for name, score in self.scores.items() if name in classes},
            predicted=self.predicted.intersection(classes),
        )

    def _compute_ranking(self) -> ImageRanking:
        names = tuple(self.scores)
        return ImageRanking(
            names,
            np.fromiter(self.scores.values(), float),
            np.array([name in self.labels for name in names], np.int8)[:, None],
            np.array([name in self.predicted for name in names], bool),
            dict.fromkeys(self.labels, 1),
        )


class LabelScoresAccumulator[Result: LabelScoresResult](RankingAccumulator[Result]):
    """Adds the metric of a constant score, and the test against chance."""

    def _compute_fields(self, scores: Scores) -> dict[str, Any]:
        positives = np.array([[scores.support[name] for name in scores.by_class]])
        values = self.class_metric.integrate(positives, self.image_count - positives, positives[0])
        trivial = statistics.fmean(np.nan_to_num(values).tolist() or [0])
        return {"trivial": trivial, "chance_p_value": compute_rank_test_p_value(self.results)}


def compute_rank_test_p_value(results: Sequence[LabelScoresResult]) -> float:
    """Return the p-value that scores unrelated to the images reach this mean AUROC.

    It is the normal approximation of a permutation test, with one image per source.
    """
    by_source = {result.source: result for result in sorted(results, key=lambda r: r.id)[::-1]}
    ranks, weights = [], []
    for ranking in group_by_class(by_source.values()).values():
        is_positive = ranking.outcomes[:, 0]
        if 0 < is_positive.sum() < len(is_positive):
            ordered = np.sort(ranking.scores)
            rank = sum(ordered.searchsorted(ranking.scores, side) for side in ("left", "right"))
            ranks.append(rank - np.mean(rank))
            weights.append((is_positive - is_positive.mean()) / is_positive.var())
    if not np.any(ranks):
        return 1.0
    variance = np.sum(np.inner(ranks, ranks) * np.inner(weights, weights)) / (len(by_source) - 1)
    return math.erfc(np.vdot(ranks, weights) / math.sqrt(2 * max(variance, 1e-9))) / 2
