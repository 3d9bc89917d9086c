"""The interface that data sources and the audit need from a task. See `modules/tasks`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pixelrail.runtime.compact_maps import IndexMap, create_category_map
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import Config, DataConfig, Limits
from pixelrail.schema.errors import InvalidImageError, MissingFileError
from pixelrail.schema.records.corrections import LabelPart
from pixelrail.schema.records.dataset import Audit, MaskEncoding, Row, Split
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec

if TYPE_CHECKING:
    from pixelrail.data.audit.data_changes import DataComparison
    from pixelrail.data.audit.findings import FindingCollector
    from pixelrail.data.audit.inspection import ImageMetadata
    from pixelrail.data.images.validation import ValidatedImage
    from pixelrail.data.rasters.sources import RasterSource
    from pixelrail.data.rasters.windows import Window

type Cropper = Callable[["Window"], str | bytes]
"""Returns the `Row.annotation` of a window of an image."""


class Target(NamedTuple):
    """One image's annotation."""

    label: str  # a class name, or a digest of `content`
    content: bytes | None = None  # an annotation file, without its metadata
    classes: tuple[str, ...] = ()  # the dataset's; set only for `encode_target`


@dataclass(frozen=True)
class LabeledImages:
    """The images whose targets are usable. All keys are row indices."""

    images: IndexMap["ImageMetadata"]
    image_classes: IndexMap[frozenset[str]]
    strata: Mapping[int, str | None]  # the class by which each image's split is balanced
    classes: tuple[str, ...] = ()  # empty if they follow from the images that are accepted
    encoding: MaskEncoding | None = None
    held_out_stratum: str | None = None  # its images are only in `eval` and `test`

    @classmethod
    def from_labels(
        cls,
        images: IndexMap["ImageMetadata"],
        classes: tuple[str, ...],
        held_out_stratum: str | None = None,
    ) -> Self:
        """Take each image's label as its only class."""
        labels = create_category_map((row, image.label) for row, image in images.items())
        image_classes = create_category_map((row, frozenset([labels[row]])) for row in labels)
        return cls(images, image_classes, labels, classes, held_out_stratum=held_out_stratum)


class TargetFormat(ABC):
    """How a task's annotations are validated and stored. Imports no framework."""

    task_name: ClassVar[str]
    annotation_name: ClassVar[str]  # as a manifest's column, and in messages
    is_file: ClassVar[bool]  # whether `Row.annotation` is a file's path or content, or text
    manifest_columns: ClassVar[tuple[str, ...]]  # normalized names, in order of precedence
    feature_keys: ClassVar[tuple[str, ...]]  # in a user's TFRecords, in order of precedence
    described_features: ClassVar[tuple[str, ...]] = ()  # which hold the label for StatisticsGen
    supports_blocks: ClassVar[bool] = False  # whether `open_cropper` is implemented

    @property
    def summary_type(self) -> type:
        return NoneType

    def list_annotation_files(self, annotation: str) -> Sequence[str]:
        """Return the paths of the files that `load_target` reads for `annotation`."""
        return [annotation] if self.is_file else []

    def check_rows(self, rows: Iterable[Row]) -> None:  # noqa: B027 - optional
        """Raise `DataRejectedError` for a problem that is detectable before any image is read."""

    def create_missing_error(self) -> InvalidImageError:
        """Return the error for a row without an annotation."""
        return MissingFileError(
            f"The image has no {self.annotation_name}. Add one, or remove the image."
        )

    @abstractmethod
    def load_target(
        self, annotation: str | bytes, image: "ValidatedImage", limits: Limits
    ) -> Target:
        """Read a row's annotation, or raise `InvalidImageError`."""

    def open_cropper(
        self, row: Row, source: "RasterSource", config: Config
    ) -> AbstractContextManager[Cropper]:
        """Read the annotation of an image to split into blocks, or raise `InvalidImageError`."""
        raise NotImplementedError

    def get_summary_key(self, target: Target, config: Config) -> str:
        """Return all that `summarize_target` depends on besides the image."""
        return ""

    def summarize_target(self, target: Target, image: "ValidatedImage", config: Config) -> Any:
        """Return the `summary_type` that `resolve_labels` needs, or raise `InvalidImageError`."""
        return None

    @abstractmethod
    def resolve_labels(
        self, images: IndexMap["ImageMetadata"], data: DataConfig, findings: "FindingCollector"
    ) -> LabeledImages:
        """Resolve each image's classes, or raise `DataRejectedError` if there are none."""

    def infer_settings(self, rows: Iterable[Row], config: Config) -> DataConfig:
        """Return `config.data` with what `resolve_target` needs to know of the whole dataset."""
        return config.data

    def resolve_target(self, target: Target, image: "ValidatedImage", data: DataConfig) -> Target:
        """Prepare a target for `decode_target` without an audit, or raise `InvalidImageError`."""
        return target

    def count_objects(self, images: Iterable["ImageMetadata"]) -> dict[str, int]:
        """Return the number of objects of each class, if the task has objects."""
        return {}

    def find_data_changes(self, comparison: "DataComparison") -> Iterable[str]:
        """Describe the changes to the champion's data that the test split cannot detect."""
        from pixelrail.data.audit.data_changes import find_label_changes

        return find_label_changes(comparison)

    @abstractmethod
    def check_dataset(
        self,
        labeled: LabeledImages,
        class_counts: Mapping[Split, Counter[str]],
        config: Config,
        findings: "FindingCollector",
    ) -> list[str]:
        """Add findings about the accepted images, and return the reasons to reject the dataset."""

    @abstractmethod
    def encode_target(
        self, target: Target, image: "ValidatedImage", encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, bytes]:
        """Return the features that hold `target` in PhotoIntake's records."""

    def decode_target(
        self, target: Target, image: "ValidatedImage", encoding: MaskEncoding | None, limits: Limits
    ) -> dict[str, Any]:
        """Return the same features for scoring in memory, without compressing them."""
        return self.encode_target(target, image, encoding, limits)

    @abstractmethod
    def resolve_preprocessing(self, config: Config) -> PreprocessingSpec:
        """Return the preprocessing spec, or raise `UsageError` if the task cannot use it."""

    def match_classes(
        self, champion: ModelCard, candidate: ModelCard, data: DataConfig
    ) -> dict[str, str]:
        """Map each of the champion's classes to its name in the candidate's data."""
        return match_class_names(champion.classes, candidate.classes, data.class_map)

    def check_champion(  # noqa: B027 - optional
        self, champion: ModelCard, version: int, audit: Audit, data: DataConfig
    ) -> None:
        """Raise `DataRejectedError` if the targets are incompatible with those of `champion`."""

    def split_label(self, label: str) -> tuple[LabelPart, ...]:
        """Return a resolved label as the parts that `data.corrections` adds and removes."""
        return (LabelPart(label=label),)

    def join_label(self, parts: Sequence[LabelPart]) -> str:
        """Return the resolved label of corrected `parts`, or raise `ValueError`."""
        if self.is_file:
            raise ValueError(f"A {self.annotation_name} can only be kept, or excluded with null.")
        if len(parts) != 1:
            raise ValueError(f"`new` must have one label, and has {len(parts)}.")
        return parts[0].label

    def format_label(self, label: str) -> str:
        """Return a `Target.label` as messages show it."""
        return label

    def describe_encoding(self, audit: Audit) -> list[str]:
        """Return the lines that `check` prints below the classes."""
        return []
