"""Store the accepted images and targets that no earlier run has stored, and index them by split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from upath import UPath

from pixelrail.components.ingestion.row_shards import Shard
from pixelrail.components.sharding import PipelineFactory, map_tasks
from pixelrail.data.audit.auditor import AuditResult
from pixelrail.data.audit.inspection import ImageMetadata, compute_target_digest, validate_row
from pixelrail.data.sources.tfrecord import encode_example
from pixelrail.data.storage.records import IndexRecord, write_index
from pixelrail.data.storage.store import ShardStore
from pixelrail.data.targets import TargetFormat
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime import progress
from pixelrail.runtime.concurrency import map_adaptively
from pixelrail.runtime.hashing import compute_code_fingerprint, compute_digest, compute_key
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError, PixelrailError
from pixelrail.schema.feature_keys import DIGEST, ID, IMAGE, NAME, SLICE_PREFIX
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import SPLITS, MaskEncoding, Row


class _AuditedRow(NamedTuple):
    image_digest: str
    target_digest: str | None
    label: str  # as the audit resolved it


@dataclass(frozen=True)
class _ImageWriter:
    image_store: ShardStore
    target_store: ShardStore
    targets: TargetFormat
    classes: tuple[str, ...]
    encoding: MaskEncoding | None
    limits: Limits
    scope: str  # a digest of what every encoded target depends on

    def __call__(self, task: tuple[Shard, Mapping[int, _AuditedRow]]) -> None:
        """Store a shard's rows that have an `_AuditedRow`, by index within the shard."""
        shard, audited = task
        rows = enumerate(shard.read_rows())
        pairs = ((row, audited[index]) for index, row in rows if index in audited)
        for entries in map_adaptively(lambda pair: self._encode_row(*pair), pairs):
            for store, key, content in entries:
                if key not in store:
                    store.put(key, content)
            progress.advance_bar()

    def list_keys(self, row: _AuditedRow) -> list[tuple[ShardStore, bytes]]:
        return [
            (self.image_store, compute_key(row.image_digest)),
            (self.target_store, compute_key(self.scope, ascii(row))),
        ]

    def _encode_row(self, row: Row, audited: _AuditedRow) -> list[tuple[ShardStore, bytes, bytes]]:
        changed_error = PixelrailError(f"{row.name} changed while it was being read. Run again.")
        try:
            validated = validate_row(row, self.targets, self.limits)
        except InvalidImageError as error:
            raise changed_error from error
        image, target = validated.image, validated.target
        if (image.digest, compute_target_digest(target)) != audited[:2]:
            raise changed_error
        target = target._replace(label=audited.label, classes=self.classes)
        features = self.targets.encode_target(target, image, self.encoding, self.limits)
        contents = encode_example({IMAGE: image.content}), encode_example(features)
        return [(*key, each) for key, each in zip(self.list_keys(audited), contents, strict=True)]


def store_images(
    result: AuditResult,
    shards: Sequence[tuple[Shard, int]],
    limits: Limits,
    output_directory: OutputDirectory,
    make_pipeline: PipelineFactory,
    examples: UPath,
) -> None:
    """Write the `examples` artifact. `shards` has each shard with its row count."""
    audit, code = result.audit, compute_code_fingerprint(("data", "modules.tasks"))
    stores = ShardStore(output_directory.image_store), ShardStore(output_directory.target_store)
    settings = audit.classes, audit.mask_encoding, limits
    scope = compute_digest(audit.task, ascii(settings), code)
    writer = _ImageWriter(stores[0], stores[1], get_task(audit.task).targets, *settings, scope)
    images, splits = result.accepted.images, result.accepted.splits

    def plan_tasks() -> Iterator[tuple[Shard, Mapping[int, _AuditedRow]]]:
        offset = 0
        for shard, row_count in shards:
            indices = (index for index in range(row_count) if offset + index in images)
            rows = {index: _describe_row(images[offset + index]) for index in indices}
            missing = {
                index: row
                for index, row in rows.items()
                if not all(key in store for store, key in writer.list_keys(row))
            }
            progress.advance_bar(len(rows) - len(missing))
            offset += row_count
            if missing:
                yield shard, missing

    list(map_tasks(writer, plan_tasks(), make_pipeline, examples, *stores))
    for split in SPLITS:
        records = (_create_record(images[row], writer) for row in images if splits[row] == split)
        write_index(examples, split, records)


def prefix_slices(slices: Mapping[str, str]) -> dict[str, str]:
    return {SLICE_PREFIX + name: value for name, value in slices.items()}


def _describe_row(image: ImageMetadata) -> _AuditedRow:
    return _AuditedRow(image.digest or image.id, image.target_digest, image.label)


def _create_record(image: ImageMetadata, writer: _ImageWriter) -> IndexRecord:
    keys = writer.list_keys(_describe_row(image))
    texts = {ID: image.id, NAME: image.name, **prefix_slices(image.slices)}
    texts |= {DIGEST: image.digest} if image.digest else {}
    fields = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
    return IndexRecord(fields, {str(store.directory): key for store, key in keys})
