"""The audit's images by row index, in temporary files."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pixelrail.data.audit.inspection import ImageMetadata, StoredMetrics
from pixelrail.runtime.compact_maps import IndexMap, create_file_backed_map
from pixelrail.runtime.lazy_sequences import FileBackedList, FileBackedSequence
from pixelrail.schema.records.dataset import ImageRecord, Split

FIELD_NAMES = ImageMetadata.__match_args__
METRICS_INDEX = FIELD_NAMES.index("metrics")


def create_image_table(items: Iterable[tuple[int, ImageMetadata]] = ()) -> IndexMap[ImageMetadata]:
    """The metrics are in a file of their own, because most passes need none of them."""
    records, metrics_file = FileBackedSequence[list](), FileBackedList()
    get_values = operator.attrgetter(*FIELD_NAMES)

    def encode(image: ImageMetadata) -> int:
        values, metrics = list(get_values(image)), image.metrics
        if not (isinstance(metrics, StoredMetrics) and metrics.file is metrics_file):
            metrics = StoredMetrics.from_metrics(image.quality, metrics_file)
        values[METRICS_INDEX] = metrics.position
        return records.append(values)

    def decode(position: int) -> ImageMetadata:
        values = records[position]
        values[METRICS_INDEX] = StoredMetrics(metrics_file, values[METRICS_INDEX])
        return ImageMetadata(*values)

    return IndexMap(encode, decode, items)


@dataclass(frozen=True, slots=True)
class AcceptedImage:
    image: ImageMetadata  # its label has the vocabulary's spelling
    split: Split
    source_id: str | None = None
    previous_id: str | None = None
    original_label: str | None = None

    def to_record(self) -> ImageRecord:
        return ImageRecord(
            id=self.image.id,
            name=self.image.name,
            label=self.image.label,
            split=self.split,
            source_id=self.source_id,
            previous_id=self.previous_id,
            original_label=self.original_label,
        )


@dataclass(frozen=True, eq=False)
class AcceptedImages(Mapping[int, AcceptedImage]):
    """A column per field, by row index. It has the rows of `images`, in the order of their ids."""

    sorted_rows: Sequence[int]  # may include others
    images: IndexMap[ImageMetadata]
    splits: IndexMap[Split]
    source_ids: IndexMap[str] = field(default_factory=create_file_backed_map)
    previous_ids: IndexMap[str] = field(default_factory=create_file_backed_map)
    original_labels: IndexMap[str] = field(default_factory=create_file_backed_map)

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[int]:
        return filter(self.images.__contains__, self.sorted_rows)

    def __getitem__(self, row: int) -> AcceptedImage:
        columns = self.source_ids, self.previous_ids, self.original_labels
        optional = [column.get(row) for column in columns]
        return AcceptedImage(self.images[row], self.splits[row], *optional)
