"""Class labels, from a directory per class or from a column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar

from pixelrail.data.targets import LabeledImages, Target, TargetFormat
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import build_vocabulary, clean_class_name
from pixelrail.schema.config.sections import DEFAULT_RESIZE, Config, DataConfig, Limits
from pixelrail.schema.errors import DataRejectedError, UsageError
from pixelrail.schema.feature_keys import LABEL
from pixelrail.schema.records.dataset import MaskEncoding, Row, Split
from pixelrail.schema.records.preprocessing import PreprocessingSpec

# Modules that need NumPy or Pillow are imported on use: a run without changes needs neither.
if TYPE_CHECKING:
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata
    from pixelrail.data.images.validation import ValidatedImage

IMBALANCE_RATIO = 5  # of the largest class to the smallest
WHOLE_FRAME_SIZE = 224


class LabelTargets(TargetFormat):
    task_name = "classify"
    annotation_name = "label"
    is_file = False
    manifest_columns: ClassVar[tuple[str, ...]] = ("label", "class", "classname", "category")
    feature_keys = ("label", "image/class/label", "image/class/text")
    described_features: ClassVar[tuple[str, ...]] = (LABEL,)
    min_class_count: ClassVar[int] = 2

    def check_rows(self, rows: Iterable[Row]) -> None:
        names = [clean_class_name(str(row.annotation)) for row in rows if row.annotation]
        classes = build_vocabulary(names).values()
        is_letter = all(len(name) == 1 for name in names)  # `a` and `A` may be two classes
        if len(set(names) if is_letter else classes) == 1:
            raise DataRejectedError(_describe_too_few_classes(classes))

    def load_target(self, annotation: str | bytes, image: ValidatedImage, limits: Limits) -> Target:
        return Target(str(annotation))

    def resolve_labels(
        self, images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
    ) -> LabeledImages:
        from pixelrail.modules.tasks.classification.labels import resolve_classes

        return resolve_classes(images, data, findings)

    def check_dataset(
        self,
        labeled: LabeledImages,
        class_counts: Mapping[Split, Counter[str]],
        config: Config,
        findings: FindingCollector,
    ) -> list[str]:
        if sizes := sum(class_counts.values(), Counter[str]()):
            largest, smallest = (
                select(sorted(sizes), key=sizes.__getitem__) for select in (max, min)
            )
            if sizes[largest] >= IMBALANCE_RATIO * sizes[smallest]:
                findings.add_finding(
                    "imbalance",
                    f"`{largest}` has {sizes[largest]} images and `{smallest}` has "
                    f"{sizes[smallest]}. Add images to the small classes, and check their recall.",
                )
        if len(labeled.classes) < self.min_class_count:
            return [_describe_too_few_classes(labeled.classes)]
        if untrained := [name for name in labeled.classes if not class_counts["train"][name]]:
            return [
                f"No training image is labeled {format_name_list(untrained)}. Add some to train, "
                "correct the spelling, or list the classes to train on in data.classes."
            ]
        return []

    def encode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, bytes]:
        return {LABEL: target.label.encode(errors="surrogateescape")}

    def resolve_preprocessing(self, config: Config) -> PreprocessingSpec:
        settings = config.preprocess
        if settings.tile:
            raise UsageError("preprocess.tile is for masks, and this data has labels.")
        resize = settings.resize or (DEFAULT_RESIZE if settings.crop else WHOLE_FRAME_SIZE)
        return PreprocessingSpec(
            resize=resize, crop=settings.crop, megapixels=config.limits.megapixels
        )


def _describe_too_few_classes(classes: Collection[str]) -> str:
    found = f"one class, `{min(classes)}`" if classes else "no usable image"
    return (
        f"The data has {found}. At least 2 classes are needed: a directory for each, "
        "directly in the data directory, or a `label` for each row. To learn from good images "
        "alone, use --set task=anomaly."
    )
