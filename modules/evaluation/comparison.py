"""Accumulate the candidate's and the champion's results, paired by image."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from pixelrail.modules.evaluation.accumulator import SampleResult
from pixelrail.modules.evaluation.significance import TOLERANCE
from pixelrail.modules.tasks.definition import TaskEvaluation
from pixelrail.schema.records.evaluation import ChangeCounts, Comparison


@dataclass(frozen=True)
class PairedResult:
    """One image's results. `shared` and `champion` cover only the champion's true classes."""

    candidate: SampleResult
    shared: SampleResult | None = None
    champion: SampleResult | None = None

    @classmethod
    def from_results(
        cls, candidate: SampleResult, champion: SampleResult, class_names: Mapping[str, str]
    ) -> "PairedResult":
        """`class_names` maps each of the champion's classes to its name in the candidate's data."""
        classes = set(class_names.values())
        if any(old != new for old, new in class_names.items()):  # otherwise the variants share it
            champion = champion.rename_classes(class_names)
        return cls(
            candidate, candidate.restrict_classes(classes), champion.restrict_classes(classes)
        )


class PairedAccumulator:
    def __init__(self, evaluation: TaskEvaluation) -> None:
        self.candidate = evaluation.create_accumulator()
        self.shared = evaluation.create_accumulator()
        self.champion = evaluation.create_accumulator()
        # The candidate's summed gain over the champion, by class (None for all) and source.
        self.gains: defaultdict[tuple[str | None, str], float] = defaultdict(float)

    def add(self, pair: PairedResult) -> None:
        self.candidate.add(pair.candidate)
        if not (pair.shared and pair.champion) or pair.shared.is_empty:
            return
        self.shared.add(pair.shared)
        self.champion.add(pair.champion)
        old_scores = pair.champion.compute_image_scores()
        for name, score in pair.shared.compute_image_scores().items():
            if gain := score - old_scores[name]:
                self.gains[name, pair.candidate.source] += gain

    def merge(self, other: "PairedAccumulator") -> None:
        self.candidate.merge(other.candidate)
        self.shared.merge(other.shared)
        self.champion.merge(other.champion)
        for key, gain in other.gains.items():
            self.gains[key] += gain

    def compute_comparison(self) -> Comparison:
        candidate = self.candidate.compute_scores()
        if not self.champion.image_count:
            return Comparison(candidate=candidate)
        champion = self.champion.compute_scores().drop_curves()
        p_values = self.shared.compute_p_values(self.champion)
        signs = Counter(
            (name, gain < 0) for (name, _), gain in self.gains.items() if abs(gain) > TOLERANCE
        )

        def count_changes(name: str | None) -> ChangeCounts:
            worse, better = signs[name, True], signs[name, False]
            return ChangeCounts(worse=worse, better=better, p_value=p_values.get(name))

        return Comparison(
            candidate=candidate,
            shared=self.shared.compute_scores().drop_curves(),
            champion=champion,
            changes=count_changes(None),
            class_changes={name: count_changes(name) for name in champion.by_class},
        )
