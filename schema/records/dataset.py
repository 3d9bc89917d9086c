"""The records of a dataset: source rows, the audit, and the list of accepted images."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from upath import UPath

from pixelrail.runtime.filesystem import open_atomically
from pixelrail.runtime.lazy_sequences import store_records
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import MaskOrientation, MaskValue, TaskName, ValueRange
from pixelrail.schema.errors import InvalidImageError

Split = Literal["train", "eval", "test"]
SPLITS: tuple[Split, ...] = ("train", "eval", "test")

AUDIT_FILE = "audit.json"
IMAGES_FILE = "photos.jsonl"
NOTES_FILE = "notes.json"  # how the data differs from the served version's
NO_SLICES: Mapping[str, str] = {}  # one instance for all rows


@dataclass(frozen=True, slots=True)
class Row:
    """One image as read from a source. `image` is a path or a file's bytes."""

    name: str  # as messages show it: relative to the data, or a file and a position in it
    image: str | bytes
    annotation: str | bytes | None = None  # text, or a file like `image`, depending on the task
    split: str | None = None
    group: str | None = None
    slices: Mapping[str, str] = field(default_factory=lambda: NO_SLICES)
    line: int | None = None  # in a manifest
    error: InvalidImageError | None = None  # set if the source found the row to be invalid
    format: str | None = None  # of the original, if `image` is its validated copy


class MaskEncoding(Record):
    """How a dataset's masks encode classes: `values[i]` represents `classes[i]`."""

    kind: Literal["binary", "index", "colour"]
    classes: tuple[str, ...]
    values: tuple[MaskValue, ...]
    ignore: MaskValue | None = None
    # From `data.class_map`: a further value in the masks, and the one of `values` that it means.
    merged_values: tuple[tuple[MaskValue, MaskValue], ...] = ()
    threshold: int | None = None  # the lowest foreground value, from `data.mask_threshold`
    orientation: MaskOrientation = "displayed"  # of a mask whose size fits both
    # For masks rasterized from shapes: each label in the annotations, and the value that it gets.
    label_values: tuple[tuple[str, MaskValue], ...] = ()

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Omit newer fields at their defaults, because stored fingerprints hash the `repr`."""
        defaults = (("threshold", None), ("orientation", "displayed"), ("label_values", ()))
        return (pair for pair in super().__repr_args__() if pair not in defaults)

    def map_class_names(self, newer: "MaskEncoding") -> dict[str, str]:
        """Map each class to its name in `newer`: by name if it still exists, else by value."""
        pairs = zip(newer.values, newer.classes, strict=True)
        new_names = {value: name for value, name in pairs if name not in self.classes}
        return {
            name: name if name in newer.classes else new_names.get(value, name)
            for name, value in zip(self.classes, self.values, strict=True)
        }


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    files: tuple[str, ...]
    message: str


class SplitCounts(Record):
    train: int = 0
    eval: int = 0
    test: int = 0
    skipped: int = 0


class Audit(Record):
    """A dataset's summary, its findings, and any reasons to reject it."""

    task: TaskName
    classes: tuple[str, ...]
    counts: SplitCounts
    findings: tuple[Finding, ...] = ()
    rejections: Annotated[tuple[str, ...], Field(alias="refusals")] = ()
    mask_encoding: MaskEncoding | None = None
    value_range: ValueRange | None = None  # `data.value_range`, or the one fitted on `train`
    tile: int | None = None  # the default of `preprocess.tile`, if images were split into blocks
    untrained: tuple[str, ...] = ()  # the classes without an image in `train`
    object_counts: dict[str, int] = {}  # noqa: RUF012 - by class, if the task has objects
    eval_source_counts: dict[str, int] = {}  # noqa: RUF012 - independent images, by class
    slices: tuple[str, ...] = ()  # the names of the slice columns
    fingerprint: str = ""  # of the accepted images, their labels or masks, splits and slices
    # Base64 JPEGs of a few images per kind of finding, by file name.
    thumbnails: Annotated[dict[str, str], Field(alias="pictures")] = {}  # noqa: RUF012
    inputs: str = ""  # a digest of the rows and the settings that were audited
    baseline: str = ""  # the fingerprint of the champion's data, whose splits were kept
    data_changes: tuple[str, ...] = ()  # since `baseline`, which the test split cannot detect

    @property
    def ok(self) -> bool:
        return not self.rejections


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One line of IMAGES_FILE. A `Record` would take several times the memory."""

    id: str  # the SHA-256 of the validated bytes
    name: str
    label: str  # the class, the boxes, or a digest of the mask
    split: Split
    # Shared by the near duplicates and augmented copies of one image. None if it has none.
    source_id: str | None = None
    # The id that the champion's data had for this image, if it was re-encoded since.
    previous_id: str | None = None
    original_label: str | None = None  # if `data.corrections` replaced it


def write_image_list(path: UPath, images: Iterable[ImageRecord]) -> None:
    adapter = _get_image_adapter()
    with open_atomically(path, "") as file:
        file.writelines(adapter.dump_json(image, exclude_none=True) + b"\n" for image in images)


def read_image_list(path: UPath, substring: bytes = b"") -> Iterator[ImageRecord]:
    """Yield the images whose lines contain `substring`. The other lines are not parsed."""
    with path.open("rb") as lines:
        selected = (line for line in lines if substring in line)
        yield from map(_get_image_adapter().validate_json, selected)


def load_image_list(path: UPath) -> Sequence[ImageRecord]:
    """Return the images as a sequence that is in a temporary file."""
    return store_records(read_image_list(path), ImageRecord)


@functools.cache
def _get_image_adapter() -> TypeAdapter[ImageRecord]:
    return TypeAdapter(ImageRecord)
