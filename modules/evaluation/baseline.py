"""The baseline of the comparison: the champion's classes, and the test images unseen by it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.model_card import ModelCard


@dataclass(frozen=True)
class Baseline:
    """The champion, with its classes mapped to those of the candidate's data."""

    class_names: dict[str, str] = field(default_factory=dict)  # champion's name -> candidate's
    accumulated_drop: float = 0
    incomparable_reason: str | None = None  # why it cannot be scored, if that is known in advance
    is_candidate: bool = False  # the candidate is the served model
    has_same_targets: bool = True  # gate.min_recall, min_precision and train.false_positive_rate
    has_same_weights: bool = False

    @classmethod
    def from_cards(cls, champion: ModelCard, candidate: ModelCard, data: DataConfig) -> "Baseline":
        """Match the champion's classes as the audit does: by spelling, then `data.class_map`."""
        if champion.task != candidate.task:
            return cls(incomparable_reason=f"its task is {champion.task}, not {candidate.task}")
        if champion.model_id == candidate.model_id:
            return cls(accumulated_drop=champion.accumulated_drop, is_candidate=True)
        names = get_task(candidate.task).targets.match_classes(champion, candidate, data)
        is_disjoint = set(names.values()).isdisjoint(candidate.classes)
        reason = "it has no class in common with this data" if is_disjoint else None
        targets = {names.get(name): target for name, target in champion.operating_targets.items()}
        is_same_training = (
            bool(champion.training_id) and champion.training_id == candidate.training_id
        )
        old_rate, new_rate = (
            card.settings.get("train", {}).get("false_positive_rate", "auto")
            for card in (champion, candidate)
        )
        return cls(
            names,
            champion.accumulated_drop,
            reason,
            has_same_targets=targets == candidate.operating_targets and old_rate == new_rate,
            has_same_weights=is_same_training,
        )

    @property
    def is_comparable(self) -> bool:
        return not (self.incomparable_reason or self.is_candidate)


def select_unseen_images(
    images: Sequence[ImageRecord], training_images: Iterable[ImageRecord]
) -> dict[str, str]:
    """Return the source id, by image id, of each test image whose source is not trained on."""
    sources = {image.id: image.source_id or image.id for image in images if image.split == "test"}
    tested_sources, sources_by_id = set(sources.values()), defaultdict(list)
    for image in images:
        if (source := image.source_id or image.id) in tested_sources:
            for id in filter(None, (image.id, image.previous_id)):
                sources_by_id[id].append(source)
    trained_ids = (id for image in training_images for id in (image.id, image.previous_id) if id)
    trained_sources = {source for id in trained_ids for source in sources_by_id.get(id, ())}
    return {id: source for id, source in sources.items() if source not in trained_sources}
