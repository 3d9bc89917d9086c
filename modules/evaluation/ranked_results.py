"""The results of tasks that are scored by the ranking of their predictions."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pixelrail.modules.evaluation.accumulator import SampleResult
from pixelrail.modules.evaluation.bootstrap import (
    ClassRanking,
)
from pixelrail.modules.evaluation.ranking import (
    IGNORED,
    TRUE_POSITIVE,
)


class ImageRanking(NamedTuple):
    """One image's scored predictions."""

    labels: Sequence[str] | np.ndarray  # [n]
    scores: np.ndarray  # [n]
    # int8 [n, criteria], such as IoU thresholds. Precision, recall and F1 use the first criterion.
    outcomes: np.ndarray
    is_served: np.ndarray  # bool [n]: whether the score passes its class's threshold
    positive_counts: Mapping[str, int]  # the ground truth instances of each class that has any


@dataclass(frozen=True)
class RankedResult(SampleResult):
    @cached_property
    def ranking(self) -> ImageRanking:
        return self._compute_ranking()

    @abstractmethod
    def _compute_ranking(self) -> ImageRanking: ...

    def compute_image_scores(self) -> dict[str | None, float]:
        """Return the F1 of the served predictions, averaged over the criteria."""
        labels, _, outcomes, is_served, positive_counts = self.ranking
        served_labels, served = np.array(labels, object)[is_served], outcomes[is_served]
        members = [served_labels == name for name in positive_counts]
        selection = np.array([np.ones(len(served)), *members])  # [1 + classes, served]
        counts = np.array([sum(positive_counts.values()), *positive_counts.values()])
        totals = selection @ (served != IGNORED) + counts[:, None]
        errors = totals - 2 * selection @ (served == TRUE_POSITIVE)
        f1 = 1 - (errors / np.maximum(totals, 1)).mean(1)
        return dict(zip([None, *positive_counts], f1.tolist(), strict=True))


def group_by_class(results: Collection[RankedResult]) -> dict[str, ClassRanking]:
    """Return each class's predictions in order of image id. Sources are numbered in order."""
    ordered = sorted(results, key=lambda result: result.id)
    sources = {name: index for index, name in enumerate(sorted({r.source for r in results}))}
    rankings = [result.ranking for result in ordered]
    source_indices = [sources[result.source] for result in ordered]
    positive_sources = defaultdict[str, list[int]](list)
    for ranking, source in zip(rankings, source_indices, strict=True):
        for name, count in ranking.positive_counts.items():
            positive_sources[name] += [source] * count
    labels = [label for ranking in rankings for label in ranking.labels]
    if not (names := sorted({*labels, *positive_sources})):
        return {}
    class_indices = {name: index for index, name in enumerate(names)}
    indices = np.fromiter(map(class_indices.__getitem__, labels), int, len(labels))
    columns = (
        *(np.concatenate(arrays) for arrays in list(zip(*rankings, strict=True))[1:4]),
        np.repeat(source_indices, [len(ranking.scores) for ranking in rankings]),
    )
    ends = np.bincount(indices, minlength=len(names)).cumsum()
    groups = np.split(np.argsort(indices, kind="stable"), ends[:-1])
    return {
        name: ClassRanking._make(
            [*(column[rows] for column in columns), np.array(positive_sources[name], int)]
        )
        for name, rows in zip(names, groups, strict=True)
    }
