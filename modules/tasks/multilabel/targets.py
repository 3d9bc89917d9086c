"""A list of labels per image. `data/sources/label_rows.py` converts each layout to it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pixelrail.data.sources.label_lists import LABELS, decode_labels, encode_labels
from pixelrail.data.targets import LabeledImages
from pixelrail.modules.tasks.classification.targets import LabelTargets
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import InvalidImageError, UnlabeledImageError
from pixelrail.schema.records.corrections import LabelPart
from pixelrail.schema.records.dataset import Row

# Modules that need NumPy or Pillow are imported on use: a run without changes needs neither.
if TYPE_CHECKING:
    from pixelrail.data.audit.data_changes import DataComparison
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata


class MultilabelTargets(LabelTargets):
    """A row's annotation, and a record's label, are the JSON text of `encode_labels`."""

    task_name = "multilabel"
    annotation_name = LABELS
    manifest_columns = ("labels", "tags", *LabelTargets.manifest_columns)
    described_features = ()  # a combination that `train` lacks is no anomaly
    min_class_count = 1

    def check_rows(self, rows: Iterable[Row]) -> None:
        """Accept any rows: one label suffices, since its absence is the other outcome."""

    def create_missing_error(self) -> InvalidImageError:
        return UnlabeledImageError(
            "The image is not annotated, so it is excluded. Give it labels, or `[]` for none."
        )

    def resolve_labels(
        self, images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
    ) -> LabeledImages:
        from pixelrail.modules.tasks.multilabel.labels import resolve_label_sets

        return resolve_label_sets(images, data, findings)

    def find_data_changes(self, comparison: DataComparison) -> Iterable[str]:
        from pixelrail.modules.tasks.multilabel.labels import find_label_set_changes

        return find_label_set_changes(comparison)

    def split_label(self, label: str) -> tuple[LabelPart, ...]:
        return tuple(LabelPart(label=name) for name in decode_labels(label))

    def join_label(self, parts: Sequence[LabelPart]) -> str:
        return encode_labels(part.label for part in parts)

    def format_label(self, label: str) -> str:
        return f"[{format_name_list(decode_labels(label))}]"
