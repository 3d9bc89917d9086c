"""Masks: files in a directory or in a column, or an annotation tool's shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from pixelrail.data.annotations.shapes import RegionAnnotation
from pixelrail.data.audit.splits import find_rarest_classes
from pixelrail.data.sources.mask_layers import parse_mask_layers
from pixelrail.data.targets import Cropper, LabeledImages, Target, TargetFormat
from pixelrail.runtime.compact_maps import IndexMap, create_category_map
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import DEFAULT_RESIZE, Config, DataConfig, Limits
from pixelrail.schema.errors import InvalidMaskError
from pixelrail.schema.feature_keys import MASK
from pixelrail.schema.records.dataset import Audit, MaskEncoding, Row, Split
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec

# Modules that need NumPy or Pillow are imported on use: a run without changes needs neither.
if TYPE_CHECKING:
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata
    from pixelrail.data.images.validation import ValidatedImage
    from pixelrail.data.masks.statistics import MaskStatistics
    from pixelrail.data.rasters.sources import RasterSource

DEFAULT_OVERLAP = 64


class MaskTargets(TargetFormat):
    task_name = "segment"
    annotation_name = "mask"
    is_file = True
    manifest_columns = ("mask", "maskpath", "maskfile")
    feature_keys = ("mask", "image/segmentation/class/encoded")
    supports_blocks = True

    @property
    def summary_type(self) -> type:
        from pixelrail.data.masks.statistics import MaskStatistics

        return MaskStatistics

    def list_annotation_files(self, annotation: str) -> Sequence[str]:
        if RegionAnnotation.matches_text(annotation):
            return []
        layers = parse_mask_layers(annotation)
        return [annotation] if layers is None else [path for path in layers.values() if path]

    def load_target(self, annotation: str | bytes, image: ValidatedImage, limits: Limits) -> Target:
        from pixelrail.modules.tasks.segmentation.mask_loading import load_mask

        return load_mask(annotation, image, limits)

    def open_cropper(
        self, row: Row, source: RasterSource, config: Config
    ) -> AbstractContextManager[Cropper]:
        from pixelrail.modules.tasks.segmentation.mask_cropping import open_mask_cropper

        return open_mask_cropper(row.annotation or "", source, config)

    def get_summary_key(self, target: Target, config: Config) -> str:
        return f"{target.label} {_get_resize(config)}"

    def summarize_target(
        self, target: Target, image: ValidatedImage, config: Config
    ) -> MaskStatistics:
        from pixelrail.data.masks import class_indices

        assert target.content
        resize = _get_resize(config)
        return class_indices.inspect_mask(target.content, image, config.limits, resize)

    def resolve_labels(
        self, images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
    ) -> LabeledImages:
        """Infer one encoding for all masks, and skip the few that do not fit it."""
        from pixelrail.data.masks import class_indices, named_regions
        from pixelrail.data.masks.audit import resolve_encoding
        from pixelrail.modules.tasks.segmentation import mask_loading

        if any(named_regions.parse_region_label(i.label) is not None for i in images.values()):
            images, encoding = named_regions.resolve_region_encoding(images, data, findings)
        else:
            mask_loading.report_empty_masks(images.values(), findings)
            data = mask_loading.name_layer_classes(images.values(), data)
            encoding = resolve_encoding(images, data, findings)
        included = images.copy()
        image_classes: IndexMap[frozenset[str]] = create_category_map()
        for row, image in images.items():
            try:
                pixel_counts = class_indices.count_class_pixels(image.summary, encoding)
                image_classes[row] = frozenset(pixel_counts)
            except InvalidMaskError as error:
                findings.add_grouped_finding(error.kind, str(error), image)
                del included[row]
        strata = find_rarest_classes(image_classes)
        return LabeledImages(included, image_classes, strata, encoding.classes, encoding)

    def check_dataset(
        self,
        labeled: LabeledImages,
        class_counts: Mapping[Split, Counter[str]],
        config: Config,
        findings: FindingCollector,
    ) -> list[str]:
        from pixelrail.data.masks import class_indices

        findings.report_untrained_classes(labeled.classes, class_counts["train"])
        summaries = (image.summary for image in labeled.images.values())
        if config.preprocess.tile or not labeled.encoding:
            return []
        if erased := class_indices.find_erased_classes(summaries, labeled.encoding):
            findings.add_finding(
                "thin_structures",
                f"Resizing to {_get_resize(config)} pixels erases much of "
                f"{format_name_list(erased)}. Set `preprocess.tile: 512` for full resolution.",
            )
        return []

    def encode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, bytes]:
        from pixelrail.data.masks import class_indices

        indices = self.decode_target(target, image, encoding, limits)[MASK]
        return {MASK: class_indices.pack_mask(indices)}

    def decode_target(
        self, target: Target, image: ValidatedImage, encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, Any]:
        from pixelrail.data.masks import class_indices, named_regions

        assert target.content and encoding
        if (names := named_regions.parse_region_label(target.label)) is not None:
            mask = named_regions.read_region_mask(target.content, names, image, encoding, limits)
            return {MASK: mask}
        return {MASK: class_indices.read_mask(target.content, image, encoding, limits)}

    def resolve_preprocessing(self, config: Config) -> PreprocessingSpec:
        settings = config.preprocess
        default_overlap = min(DEFAULT_OVERLAP, (settings.tile or 0) // 4)
        return PreprocessingSpec(
            resize=_get_resize(config),
            tile=settings.tile,
            overlap=default_overlap if settings.overlap is None else settings.overlap,
            megapixels=config.limits.megapixels,
        )

    def match_classes(
        self, champion: ModelCard, candidate: ModelCard, data: DataConfig
    ) -> dict[str, str]:
        names = super().match_classes(champion, candidate, data)
        if not (data.classes and champion.mask_encoding and candidate.mask_encoding):
            return names
        # Naming the values of the same masks must not exempt a model from the comparison.
        by_value = champion.mask_encoding.map_class_names(candidate.mask_encoding)
        return {
            old: new if new in candidate.classes else by_value[old] for old, new in names.items()
        }

    def check_champion(
        self, champion: ModelCard, version: int, audit: Audit, data: DataConfig
    ) -> None:
        from pixelrail.modules.tasks.segmentation.champion_masks import check_champion_masks

        check_champion_masks(champion, version, audit, data)

    def format_label(self, label: str) -> str:
        return f"mask {label[:8]}"

    def describe_encoding(self, audit: Audit) -> list[str]:
        from pixelrail.data.masks.encoding import format_mask_values

        if not (encoding := audit.mask_encoding):
            return []
        ignored = "" if encoding.ignore is None else f"; {encoding.ignore} is ignored"
        return [f"Their values in the masks: {format_mask_values(encoding.values)}{ignored}"]


def _get_resize(config: Config) -> int:
    return config.preprocess.resize or DEFAULT_RESIZE
