"""Sparse confusion matrices keyed by class name, and their mergeable accumulator."""

import math
import statistics
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from pixelrail.modules.evaluation.accumulator import Accumulator, SampleResult
from pixelrail.modules.evaluation.metrics import METRICS, compute_iou
from pixelrail.modules.evaluation.ranking import compute_curve
from pixelrail.schema.config.sections import MetricName
from pixelrail.schema.records.evaluation import PrecisionRecallCurve, Scores

ConfusionCounts = dict[tuple[str, str], int]
BINS_PER_LOGIT = 16  # of the score histograms, which bound the memory of the curves
MIN_SCORE = 1e-9


@dataclass(frozen=True)
class ConfusionResult(SampleResult):
    """One image's confusion matrix: a count for each (ground truth, prediction) pair in it."""

    cells: ConfusionCounts
    confidence: float = 0
    is_low_confidence: bool = False
    # The image's scores for the precision-recall curves, from 0 to 1. Other classes rank last.
    class_scores: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not self.cells

    @property
    def true_classes(self) -> Collection[str]:
        return {truth for truth, _ in self.cells}

    def rename_classes(
        self, predicted_names: Mapping[str, str], true_names: Mapping[str, str] | None = None
    ) -> Self:
        cells: Counter[tuple[str, str]] = Counter()
        for (true, predicted), count in self.cells.items():
            new_true = true_names[true] if true_names else true
            cells[new_true, predicted_names.get(predicted, predicted)] += count
        class_scores = defaultdict[str, float](float)
        for name, score in self.class_scores.items():
            class_scores[predicted_names.get(name, name)] += score
        return replace(self, cells=dict(cells), class_scores=dict(class_scores))

    def restrict_classes(self, classes: Collection[str]) -> Self:
        """Return a copy with only the cells whose ground truth is in `classes`."""
        cells = {pair: count for pair, count in self.cells.items() if pair[0] in classes}
        return replace(self, cells=cells)

    def compute_image_scores(self) -> dict[str | None, float]:
        class_iou = self.compute_class_iou()
        return {None: statistics.fmean(class_iou.values()), **class_iou}  # type: ignore[dict-item]

    def compute_class_iou(self) -> dict[str, float]:
        """Return the IoU of each ground truth class. For a single label it is 1 or 0."""
        if len(self.cells) == 1:
            ((truth, prediction),) = self.cells
            return {truth: float(truth == prediction)}
        names, counts = count_by_class(self.cells)
        per_class = zip(names, compute_iou(counts), counts[1], strict=True)
        return {name: float(iou) for name, iou, support in per_class if support}


class ConfusionAccumulator[Result: ConfusionResult](Accumulator[Result]):
    """Sums confusion matrices. Each task's subclass adds its interval and its own metrics."""

    metric: ClassVar[MetricName]
    score_classes: ClassVar[Callable[..., np.ndarray]]  # static; takes `count_by_class` counts

    def __init__(self) -> None:
        self._cells: Counter[tuple[str, str]] = Counter()
        self._source_sizes: Counter[str] = Counter()  # image counts
        self._class_sources: set[tuple[str, str]] = set()  # (class name, source id)
        self._predicted_sources: set[tuple[str, str]] = set()
        self._class_images: Counter[str] = Counter()
        self._score_bins: Counter[tuple[str, float, bool]] = Counter()  # class, edge, is positive

    def add(self, result: Result) -> None:
        if result.is_empty:
            return
        self.image_count += 1
        self._cells.update(result.cells)
        self._source_sizes[result.source] += 1
        self._class_sources.update((truth, result.source) for truth, _ in result.cells)
        self._predicted_sources.update((name, result.source) for _, name in result.cells)
        self._class_images.update(true_classes := result.true_classes)
        for name, score in result.class_scores.items():
            self._score_bins[name, _floor_score(score), name in true_classes] += 1
        self._add_sample(result)

    def merge(self, other: Self) -> None:
        self.image_count += other.image_count
        self._cells.update(other._cells)
        self._source_sizes.update(other._source_sizes)
        self._class_sources |= other._class_sources
        self._predicted_sources |= other._predicted_sources
        self._class_images.update(other._class_images)
        self._score_bins.update(other._score_bins)
        self._merge_samples(other)

    def compute_scores(self) -> Scores:
        names, counts = count_by_class(self._cells)
        metric = METRICS[self.metric]
        value, by_class = float(metric(counts)), type(self).score_classes(counts)
        present = [index for index, support in enumerate(counts[1]) if support]
        return Scores(
            image_count=self.image_count,
            metric=self.metric,
            value=value,
            trivial=float(metric(_compute_majority_counts(counts))),
            accuracy=float(METRICS["accuracy"](counts)),
            by_class={names[index]: by_class[index] for index in present},
            support={names[index]: counts[1, index] for index in present},
            confusion=tuple((*pair, count) for pair, count in sorted(self._cells.items())),
            source_count=len(self._source_sizes),
            source_support=Counter(sorted(name for name, _ in self._class_sources)),
            predicted_source_support=Counter(sorted(name for name, _ in self._predicted_sources)),
            curves=self._compute_curves(),
            **self._compute_fields(counts, value),
        )

    def _compute_curves(self) -> dict[str, PrecisionRecallCurve]:
        histograms, curves = defaultdict(list), {}
        for (name, score, is_positive), count in self._score_bins.items():
            histograms[name].append((score, is_positive, count))
        for name in sorted(histograms.keys() & self._class_images.keys()):
            scores, labels, weights = np.array(histograms[name]).T
            curves[name] = compute_curve(scores, labels, self._class_images[name], weights)
        return curves

    @abstractmethod
    def _add_sample(self, result: Result) -> None: ...

    @abstractmethod
    def _merge_samples(self, other: Self) -> None: ...

    @abstractmethod
    def _compute_fields(self, counts: np.ndarray, value: float) -> dict[str, Any]:
        """Return `low`, `high` and the task's other fields of `Scores`."""


def compute_metric(metric: str, confusion: Iterable[tuple[str, str, int]]) -> float:
    """Return a metric of ground truth, prediction and count triples. A pair may repeat."""
    cells: Counter[tuple[str, str]] = Counter()
    for truth, prediction, count in confusion:
        cells[truth, prediction] += count
    return float(METRICS[cast(MetricName, metric)](count_by_class(cells)[1]))


def count_by_class(cells: ConfusionCounts) -> tuple[list[str], np.ndarray]:
    """Return the class names, and [3, classes] counts as `metrics` takes them."""
    names = sorted({name for pair in cells for name in pair})
    indices = {name: index for index, name in enumerate(names)}
    counts = np.zeros((3, len(names)), np.int64)
    for (truth, prediction), count in cells.items():
        counts[:2, indices[truth]] += count * (truth == prediction), count
        counts[2, indices[prediction]] += count
    return names, counts


def _compute_majority_counts(counts: np.ndarray) -> np.ndarray:
    """Return the counts of a model that always predicts the most frequent class."""
    support = counts[1]
    is_majority = np.arange(len(support)) == (support.argmax() if len(support) else 0)
    return np.stack([support * is_majority, support, support.sum() * is_majority])


def _floor_score(score: float) -> float:
    """Return the lower edge of the score's bin. Bins are narrowest near 0 and 1."""
    if not score > MIN_SCORE:
        return 0
    logit = math.log(score / max(1 - score, MIN_SCORE))
    return 1 / (1 + math.exp(-math.floor(logit * BINS_PER_LOGIT) / BINS_PER_LOGIT))
