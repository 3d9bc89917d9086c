"""Bounding boxes, from the readers of annotation formats."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from pixelrail.data.annotations import boxes
from pixelrail.data.targets import Cropper, LabeledImages, Target, TargetFormat
from pixelrail.modules.tasks.detection.box_labels import decode_label, encode_label, to_label_part
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.config.sections import Config, DataConfig, Limits
from pixelrail.schema.errors import (
    InvalidImageError,
    UnlabeledImageError,
    UsageError,
)
from pixelrail.schema.feature_keys import BOX_CLASSES, BOXES
from pixelrail.schema.records.corrections import LabelPart
from pixelrail.schema.records.dataset import SPLITS, Audit, MaskEncoding, Row, Split
from pixelrail.schema.records.preprocessing import PreprocessingSpec

# Modules that need NumPy or Pillow are imported on use: a run without changes needs neither.
if TYPE_CHECKING:
    from pixelrail.data.audit.data_changes import DataComparison
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata
    from pixelrail.data.images.validation import ValidatedImage
    from pixelrail.data.rasters.sources import RasterSource

DEFAULT_RESIZE = 448
TILE_OVERLAP_DIVISOR = 4  # an object up to the size of the overlap is whole in some tile
MAX_LISTED_CLASSES = 30


class BoxTargets(TargetFormat):
    """A loaded label is a `BoxAnnotation` as JSON. A resolved one is that of `encode_label`."""

    task_name = "detect"
    annotation_name = boxes.BOXES
    is_file = False
    manifest_columns = ()
    feature_keys = ()
    supports_blocks = True

    @property
    def summary_type(self) -> type:
        return int

    def create_missing_error(self) -> InvalidImageError:
        return UnlabeledImageError(
            "The image is not annotated, so it is excluded. Annotate it or, if it shows no "
            "object, give it an annotation without boxes."
        )

    def load_target(self, annotation: str | bytes, image: ValidatedImage, limits: Limits) -> Target:
        return Target(str(annotation))

    def open_cropper(
        self, row: Row, source: RasterSource, config: Config
    ) -> AbstractContextManager[Cropper]:
        from pixelrail.modules.tasks.detection.box_cropping import create_box_cropper

        return nullcontext(create_box_cropper(row, source.size, source.orientation, config.data))

    def get_summary_key(self, target: Target, config: Config) -> str:
        return "orientation"

    def summarize_target(self, target: Target, image: ValidatedImage, config: Config) -> int:
        return image.orientation

    def resolve_labels(
        self, images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
    ) -> LabeledImages:
        from pixelrail.modules.tasks.detection.box_audit import resolve_boxes

        return resolve_boxes(images, data, findings)

    def infer_settings(self, rows: Iterable[Row], config: Config) -> DataConfig:
        from pixelrail.modules.tasks.detection.ground_truth import infer_orientation

        orientation = config.data.box_orientation or infer_orientation(rows, self, config.limits)
        return config.data.model_copy(update={"box_orientation": orientation})

    def resolve_target(self, target: Target, image: ValidatedImage, data: DataConfig) -> Target:
        from pixelrail.modules.tasks.detection.ground_truth import resolve_ground_truth

        return Target(encode_label(resolve_ground_truth(target.label, image, data)))

    def check_dataset(
        self,
        labeled: LabeledImages,
        class_counts: Mapping[Split, Counter[str]],
        config: Config,
        findings: FindingCollector,
    ) -> list[str]:
        from pixelrail.data.audit.requirements import RECOMMENDED_IMAGE_COUNT
        from pixelrail.modules.tasks.detection.box_audit import report_tiny_objects

        findings.report_untrained_classes(labeled.classes, class_counts["train"])
        if not config.preprocess.tile:
            report_tiny_objects(labeled.images.values(), _get_resize(config), findings)
        if labeled.images and (empty := [split for split in SPLITS if not class_counts[split]]):
            of_classes = " of a class in data.classes" if config.data.classes else ""
            return [
                f"Of {format_count(len(labeled.images), 'usable image')}, none in "
                f"{' or '.join(empty)} has a box{of_classes}. Each split needs some: annotate "
                f"about {RECOMMENDED_IMAGE_COUNT} distinct images with objects."
            ]
        return []

    def count_objects(self, images: Iterable[ImageMetadata]) -> dict[str, int]:
        objects = (box for image in images for box in decode_label(image.label))
        return dict(sorted(Counter(box.label for box in objects if not box.is_crowd).items()))

    def find_data_changes(self, comparison: DataComparison) -> Iterable[str]:
        from pixelrail.modules.tasks.detection.box_changes import find_box_changes

        return find_box_changes(comparison)

    def encode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, bytes]:
        from pixelrail.modules.tasks.detection.box_records import pack_boxes

        indices = {name: index for index, name in enumerate(target.classes)}
        rows = [(*box[1:5], indices[box.label], box.is_crowd) for box in decode_label(target.label)]
        return {BOXES: pack_boxes(rows)}

    def decode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, Any]:
        classes = tuple(sorted({box.label for box in decode_label(target.label)}))
        features = self.encode_target(target._replace(classes=classes), image, encoding, limits)
        return {**features, BOX_CLASSES: classes}

    def resolve_preprocessing(self, config: Config) -> PreprocessingSpec:
        settings = config.preprocess
        if settings.crop:
            raise UsageError("preprocess.crop would cut off objects, and this data has boxes.")
        default_overlap = (settings.tile or 0) // TILE_OVERLAP_DIVISOR
        return PreprocessingSpec(
            resize=_get_resize(config),
            tile=settings.tile,
            overlap=default_overlap if settings.overlap is None else settings.overlap,
            megapixels=config.limits.megapixels,
        )

    def split_label(self, label: str) -> tuple[LabelPart, ...]:
        return tuple(map(to_label_part, decode_label(label)))

    def join_label(self, parts: Sequence[LabelPart]) -> str:
        if not all(part.box for part in parts):
            raise ValueError("Each entry of `new` needs a `box`.")
        return encode_label(boxes.Box(p.label, *p.box, p.is_crowd) for p in parts if p.box)

    def format_label(self, label: str) -> str:
        box_count = format_count(len(decode_label(label)), "box", "boxes")
        return f"{box_count} ({hashlib.sha256(label.encode()).hexdigest()[:8]})"

    def describe_encoding(self, audit: Audit) -> list[str]:
        counts = Counter(audit.object_counts)
        cells = [
            f"{count:,} `{name if name.isprintable() else ascii(name)}`"
            for name, count in counts.most_common(MAX_LISTED_CLASSES)
        ] + ["..."] * (len(counts) > MAX_LISTED_CLASSES)
        total = format_count(counts.total(), "box", "boxes")
        return [f"{total}: {', '.join(cells)}"] if cells else []


def _get_resize(config: Config) -> int:
    return config.preprocess.resize or DEFAULT_RESIZE
