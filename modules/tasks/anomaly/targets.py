"""Each image is good or anomalous. An anomalous one may have a mask, and is never trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pixelrail.data.sources.layouts.good_labels import (
    ANOMALOUS,
    GOOD,
    lists_only_good,
    match_verdict,
    resolve_verdicts,
)
from pixelrail.data.sources.readers.good_and_defective import ANNOTATION_NAME, parse_annotation
from pixelrail.data.targets import LabeledImages, Target, TargetFormat
from pixelrail.modules.tasks.classification.targets import LabelTargets
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import Config, DataConfig, Limits
from pixelrail.schema.errors import UsageError
from pixelrail.schema.feature_keys import LABEL
from pixelrail.schema.records.dataset import SPLITS, MaskEncoding, Split
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec

# Modules that need NumPy or Pillow are imported on use: a run without changes needs neither.
if TYPE_CHECKING:
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata
    from pixelrail.data.images.validation import ValidatedImage

CLASSES = (GOOD, ANOMALOUS)
DEFECT_MASK = "defect_mask"  # the feature of PhotoIntake's records, from `load_defect_mask`
DEFAULT_SIZE = 224
MIN_GOOD_COUNTS = {"train": 10, "eval": 3, "test": 3}
DEFAULT_FALSE_POSITIVE_RATE = 0.02


def get_false_positive_rate(config: Config) -> float:
    rate = config.train.false_positive_rate
    return DEFAULT_FALSE_POSITIVE_RATE if rate == "auto" else rate


class AnomalyTargets(TargetFormat):
    task_name = "anomaly"
    annotation_name = ANNOTATION_NAME
    is_file = False
    manifest_columns = (ANNOTATION_NAME, *LabelTargets.manifest_columns)
    feature_keys = LabelTargets.feature_keys

    def list_annotation_files(self, annotation: str) -> Sequence[str]:
        _, mask_path = parse_annotation(annotation)
        return [mask_path] if mask_path else []

    def load_target(self, annotation: str | bytes, image: ValidatedImage, limits: Limits) -> Target:
        from pixelrail.modules.tasks.anomaly.defect_masks import load_defect_mask

        label, mask_path = parse_annotation(str(annotation))
        mask = load_defect_mask(mask_path, image, limits) if mask_path else None
        return Target(ANOMALOUS if mask else label, mask)

    def resolve_labels(
        self, images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
    ) -> LabeledImages:
        verdicts = resolve_verdicts({image.label for image in images.values()}, data)
        for verdict in CLASSES:
            names = [n for n in sorted(verdicts) if verdicts[n] == verdict != match_verdict(n)]
            if unmapped := [name for name in names if name not in data.class_map]:
                findings.add_finding(
                    "merged_labels",
                    f"The images of {format_name_list(unmapped)} are `{verdict}`. If that is "
                    "wrong, correct it in data.class_map.",
                )
        included, is_good_only = images.copy(), lists_only_good(data)
        for row, image in images.items():
            if verdicts[image.label] == GOOD or not is_good_only:
                included[row] = replace(image, label=verdicts[image.label])
            else:
                message = f"`{ANOMALOUS}` is not in data.classes. Excluded: add it to test on it."
                findings.add_grouped_finding("unlisted_class", message, image)
                del included[row]
        return LabeledImages.from_labels(included, CLASSES, held_out_stratum=ANOMALOUS)

    def check_dataset(
        self,
        labeled: LabeledImages,
        class_counts: Mapping[Split, Counter[str]],
        config: Config,
        findings: FindingCollector,
    ) -> list[str]:
        counts = {split: class_counts[split][GOOD] for split in SPLITS}
        if all(counts[split] >= MIN_GOOD_COUNTS[split] for split in SPLITS):
            return []
        template = "{train} in train, {eval} in eval and {test} in test"
        return [
            f"There are too few good images: {template.format(**counts)}. At least "
            f"{template.format(**MIN_GOOD_COUNTS)} are needed. Add distinct good images, or map "
            f"their label to `{GOOD}` in data.class_map."
        ]

    def encode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, bytes]:
        mask = {DEFECT_MASK: target.content} if target.content else {}
        return {LABEL: target.label.encode(errors="surrogateescape"), **mask}

    def resolve_preprocessing(self, config: Config) -> PreprocessingSpec:
        settings = config.preprocess
        if key := "tile" if settings.tile else "crop" if settings.crop else None:
            raise UsageError(
                f"preprocess.{key}: `task: {self.task_name}` scores the whole frame. Remove it. "
                "For small defects, raise preprocess.resize."
            )
        resize = settings.resize or DEFAULT_SIZE
        return PreprocessingSpec(resize=resize, megapixels=config.limits.megapixels)

    def match_classes(
        self, champion: ModelCard, candidate: ModelCard, data: DataConfig
    ) -> dict[str, str]:
        return {name: name for name in CLASSES}
