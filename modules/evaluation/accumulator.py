"""What the gate and `evaluate` need from a task's results, however it is scored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from pixelrail.schema.records.evaluation import Scores


@dataclass(frozen=True)
class SampleResult(ABC):
    """One model's prediction for one image, with the ground truth. Classes are named."""

    id: str
    source_id: str | None = field(default=None, kw_only=True)  # shared by related images

    @property
    def source(self) -> str:
        return self.source_id or self.id

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to score. A negative image is not empty."""
        return False

    @property
    @abstractmethod
    def true_classes(self) -> Collection[str]:
        """The classes in the ground truth."""

    @abstractmethod
    def rename_classes(
        self, predicted_names: Mapping[str, str], true_names: Mapping[str, str] | None = None
    ) -> Self:
        """Return a copy with the classes renamed. Classes that share a new name are merged."""

    @abstractmethod
    def restrict_classes(self, classes: Collection[str]) -> Self:
        """Return a copy that is scored on `classes` only."""

    @abstractmethod
    def compute_image_scores(self) -> dict[str | None, float]:
        """Return a score from 0 to 1 for each true class, and for the whole image under None."""


class Accumulator[Result: SampleResult](ABC):
    """Aggregates results. The scores do not depend on the order of `add` and `merge`."""

    image_count: int = 0

    @abstractmethod
    def add(self, result: Result) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @abstractmethod
    def compute_scores(self) -> Scores: ...

    def compute_p_values(self, champion: Self) -> dict[str | None, float]:
        """Return the p-values that this model is worse than `champion`, on the same images.

        The keys are class names, and None for the gating metric. Where a key is missing, the gate
        applies a sign test to `SampleResult.compute_image_scores`.
        """
        return {}
