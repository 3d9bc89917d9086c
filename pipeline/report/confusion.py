"""A sparse confusion matrix, and the selection of classes to display."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from pixelrail.schema.records.evaluation import Scores

MAX_DISPLAYED_CLASSES = 12  # rows and columns


@dataclass(frozen=True)
class ConfusionMatrix:
    class_numbers: dict[str, int]  # each class's row and column, from 1
    counts: Counter[tuple[str, str]]  # by true and predicted class
    totals: Counter[str]  # by true class

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        counts = Counter({(actual, predicted): n for actual, predicted, n in scores.confusion})
        totals = Counter[str]()
        for (actual, _), count in counts.items():
            totals[actual] += count
        names = sorted({name for pair in counts for name in pair})
        numbers = {name: number for number, name in enumerate(names, 1)}
        return cls(numbers, counts, totals)

    def get_fraction(self, actual: str, predicted: str) -> float:
        """Return the fraction of class `actual`'s images or pixels predicted as `predicted`."""
        return self.counts[actual, predicted] / max(self.totals[actual], 1)

    def list_confused_pairs(self) -> list[tuple[str, str]]:
        """Return the off-diagonal (true, predicted) pairs, most frequent first."""
        return [pair for pair, _ in self.counts.most_common() if pair[0] != pair[1]]

    def select_classes(self) -> list[str]:
        """Return all classes if they fit, or else those of the most confused pairs, adjacent."""
        if len(self.class_numbers) <= MAX_DISPLAYED_CLASSES:
            return list(self.class_numbers)
        names = dict.fromkeys(name for pair in self.list_confused_pairs() for name in pair)
        return list(names)[:MAX_DISPLAYED_CLASSES]
