"""A model's evaluation scores, and the gate's verdict."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, computed_field

from pixelrail.schema.base import Record
from pixelrail.schema.records.operating_points import TargetResult

VERDICT_FILE = "verdict.json"


class CalibrationBin(Record):
    """The predictions whose confidence is in one of ten equal-width bins."""

    image_count: Annotated[int, Field(alias="photos")]
    confidence: float
    accuracy: float


class ClassMetrics(Record):
    """One class's served predictions, counted against the ground truth."""

    true_positives: int
    false_positives: int
    false_negatives: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> float | None:
        total = self.true_positives + self.false_positives
        return self.true_positives / total if total else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recall(self) -> float | None:
        total = self.true_positives + self.false_negatives
        return self.true_positives / total if total else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def f1(self) -> float:
        error_count = self.false_positives + self.false_negatives
        return 2 * self.true_positives / max(2 * self.true_positives + error_count, 1)


class PrecisionRecallCurve(Record):
    """Operating points by descending threshold. A score passes if it is at least the threshold."""

    thresholds: tuple[float, ...]
    precision: tuple[float, ...]
    recall: tuple[float, ...]


def _derive_class_metrics(fields: dict[str, Any]) -> dict[str, ClassMetrics]:
    correct, actual, predicted = Counter[str](), Counter[str](), Counter[str]()
    for truth, prediction, count in fields["confusion"]:
        correct[truth] += count * (truth == prediction)
        actual[truth] += count
        predicted[prediction] += count
    return {
        name: ClassMetrics(
            true_positives=correct[name],
            false_positives=predicted[name] - correct[name],
            false_negatives=actual[name] - correct[name],
        )
        for name in sorted({*actual, *predicted})
    }


class Scores(Record):
    """One model on one set of images. Counts are in the task's `support_unit`."""

    image_count: Annotated[int, Field(alias="photos")]
    metric: str  # the key of the one that gates
    value: float
    low: float  # the 95% confidence interval of `value`
    high: float
    trivial: float  # the value of a prediction that ignores the image
    accuracy: float | None = None  # of `confusion`
    by_class: dict[str, float]  # the task's `class_metric`, for the classes with ground truth
    support: dict[str, int]
    confusion: tuple[tuple[str, str, int], ...] = ()  # ground truth, prediction, nonzero count
    calibration: tuple[CalibrationBin, ...] = ()
    low_confidence_count: Annotated[int, Field(alias="unsure")] = 0
    low_confidence_errors: Annotated[int, Field(alias="unsure_wrong")] = 0
    balanced_accuracy: float | None = None  # of a classifier, as is `macro_f1`
    macro_f1: float | None = None
    source_count: int | None = None  # independent images: related ones count once
    source_support: dict[str, int] = {}  # noqa: RUF012 - the sources that show each class
    # The confusion matrix with one image per source, where the test against chance needs it.
    source_confusion: tuple[tuple[str, str, int], ...] = ()
    chance_p_value: float | None = None  # of the test against chance, for ranked scores
    other_metrics: dict[str, float] = {}  # noqa: RUF012 - by key, those without a field
    # Of each class that is present or predicted. By default, it follows from `confusion`.
    class_metrics: dict[str, ClassMetrics] = Field(default_factory=_derive_class_metrics)
    predicted_source_support: dict[str, int] = {}  # noqa: RUF012 - the sources predicted to show it
    curves: dict[str, PrecisionRecallCurve] = {}  # noqa: RUF012
    # Where `class_metrics` counts pixels: the images that show each class, and any but the first.
    image_metrics: dict[str, ClassMetrics] = {}  # noqa: RUF012
    flagged_images: ClassMetrics | None = None

    def drop_curves(self) -> Self:
        return self.model_copy(update={"curves": {}})


class ChangeCounts(Record):
    """The number of sources on which the candidate scored worse, or better, than the champion."""

    worse: int = 0
    better: int = 0
    p_value: float | None = None  # of a paired bootstrap; None if the sign test applies


class Comparison(Record):
    """The candidate's scores, and both models' scores on the images of the champion's classes."""

    candidate: Scores
    shared: Scores | None = None  # the candidate, on the images that the champion is scored on
    champion: Scores | None = None
    changes: ChangeCounts = ChangeCounts()
    class_changes: dict[str, ChangeCounts] = {}  # noqa: RUF012


class ErrorExample(Record):
    name: str
    ground_truth: Annotated[str | None, Field(alias="truth")]  # None for a mask
    prediction: Annotated[str | None, Field(alias="answer")]
    score: float  # the confidence in the wrong prediction, or the image's mean IoU
    # Base64 JPEG: the image, or its ground truth and predicted masks side by side.
    thumbnail: Annotated[str, Field(alias="picture")]


class Verdict(Record):
    reasons: tuple[str, ...]  # why the model is refused
    hold_reasons: tuple[str, ...] = ()  # why it waits for `promote`, unless it is refused
    accumulated_drop: float = 0  # recorded in the model card if the model is pushed
    notes: tuple[str, ...] = ()
    champion_version: int | None  # the version that it was compared with
    overall: Comparison | None  # None when no test image could be scored
    target_results: tuple[TargetResult, ...] = ()
    slices: dict[str, Comparison] = {}  # noqa: RUF012 - by "column=value"
    error_examples: Annotated[tuple[ErrorExample, ...], Field(alias="mistakes")] = ()  # worst first

    @property
    def state(self) -> Literal["pushed", "held", "refused"]:
        return "refused" if self.reasons else "held" if self.hold_reasons else "pushed"

    @property
    def blessed(self) -> bool:
        """Whether the model may be pushed without manual approval."""
        return self.state == "pushed"


class ChampionScore(Record):
    """Both models on the images that they were compared on."""

    version: int
    image_count: int
    value: float
    candidate_value: float


class ClassScore(Record):
    name: str
    value: float  # the task's `class_metric`
    source_count: int | None
    champion_value: float | None


class GateSummary(Record):
    """The metrics of a verdict that a run's summary shows."""

    metric: str
    value: float
    low: float  # the 95% confidence interval of `value`
    high: float
    image_count: int
    source_count: int | None
    champion: ChampionScore | None
    weakest_class: ClassScore | None  # None if no class has ground truth
    class_metrics: dict[str, ClassMetrics] = {}  # noqa: RUF012
    flagged_images: ClassMetrics | None = None
    target_results: tuple[TargetResult, ...] = ()

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> Self | None:
        """Return None if no test image was scored."""
        if not (verdict.overall and verdict.overall.candidate.image_count):
            return None
        overall = verdict.overall
        scores, shared, champion = overall.candidate, overall.shared, overall.champion
        name = min(scores.by_class, key=scores.by_class.__getitem__, default=None)
        champion_score = champion_class_value = weakest_class = None
        if shared and champion and verdict.champion_version:
            champion_score = ChampionScore(
                version=verdict.champion_version,
                image_count=champion.image_count,
                value=champion.value,
                candidate_value=shared.value,
            )
            if name and champion.support.get(name) == scores.support[name]:
                champion_class_value = champion.by_class.get(name)
        if name:
            weakest_class = ClassScore(
                name=name,
                value=scores.by_class[name],
                source_count=scores.source_support.get(name),
                champion_value=champion_class_value,
            )
        return cls(
            metric=scores.metric,
            value=scores.value,
            low=scores.low,
            high=scores.high,
            image_count=scores.image_count,
            source_count=scores.source_count,
            champion=champion_score,
            weakest_class=weakest_class,
            target_results=verdict.target_results,
            class_metrics=scores.class_metrics,
            flagged_images=scores.flagged_images,
        )
