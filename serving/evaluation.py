"""Evaluate a local or remote model on a labeled dataset."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from pixelrail.data.audit.image_table import create_image_table
from pixelrail.data.audit.inspection import (
    ImageMetadata,
    ValidatedRow,
    inspect_validated_row,
    validate_row,
)
from pixelrail.data.duplicates.grouping import group_images
from pixelrail.modules.evaluation.accumulator import SampleResult
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime import progress
from pixelrail.runtime.concurrency import map_ordered
from pixelrail.runtime.index_ordering import sort_indices
from pixelrail.runtime.lazy_sequences import FileBackedSequence, MappedSequence
from pixelrail.schema.base import Record
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError, InvalidImageError, UsageError
from pixelrail.schema.feature_keys import ID, IMAGE
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import IMAGES_FILE, Row, read_image_list
from pixelrail.schema.records.evaluation import Scores
from pixelrail.serving.model_version import ModelVersion

MAX_PENDING = 32  # each pending request holds its image's bytes


class SkippedImage(Record):
    name: str
    error: str


class Evaluation(Record):
    version: int
    scores: Scores
    skipped: tuple[SkippedImage, ...]
    notes: tuple[str, ...]


class ModelEvaluator:
    def __init__(
        self,
        output: OutputDirectory,
        version: ModelVersion,
        data: DataConfig,
    ) -> None:
        """`data` describes the dataset. Its `class_map` applies after the model's."""
        self._number, self._card = version.number, version.card
        self._task = get_task(version.card.task)
        self._data, self._class_map = data, data.class_map
        classes = self._card.classes
        self._class_names = match_class_names(classes, classes, self._class_map)
        list_path = output.root / self._card.artifact / IMAGES_FILE  # a serving-only copy lacks it
        images = read_image_list(list_path) if list_path.exists() else ()
        self._trained_ids = {image.id for image in images}

    def evaluate_rows(
        self, rows: Iterable[Row], submit: Callable[[bytes], Future[Any]]
    ) -> Evaluation:
        """Score `rows`. `submit` returns a future of a `Prediction` or a `RemotePrediction`."""
        accumulator, skipped = self._task.evaluation.create_accumulator(), list[SkippedImage]()
        label_counts, trained_count, versions = Counter[str](), 0, set()
        samples, images = FileBackedSequence[SampleResult](), create_image_table()

        def validate_rows() -> Iterator[tuple[Row, ValidatedRow]]:
            for row in rows:
                progress.advance_bar()
                try:
                    yield row, validate_row(row, self._task.targets, self._card.limits)
                except InvalidImageError as error:
                    skipped.append(SkippedImage(name=row.name, error=str(error)))

        results = map_ordered(
            validate_rows(), lambda p: submit(p[1].image.content), MAX_PENDING, (InvalidImageError,)
        )
        for (row, validated), prediction in results:
            try:
                if isinstance(prediction, InvalidImageError):
                    raise prediction
                result = self._evaluate_row(validated, prediction.to_outputs())
                metadata = inspect_validated_row(row, validated)
            except InvalidImageError as error:
                skipped.append(SkippedImage(name=row.name, error=str(error)))
                continue
            images[samples.append(result)] = metadata
            label_counts.update(result.true_classes)
            trained_count += validated.image.id in self._trained_ids
            versions.add(prediction.version)
        if not versions:
            causes = (f"{image.name}: {image.error}" for image in skipped[:3])
            raise DataRejectedError("No image could be evaluated.", *causes)
        for index, source_id in _find_sources(images):
            accumulator.add(replace(samples[index], source_id=source_id))
        return Evaluation(
            version=self._number,
            scores=accumulator.compute_scores(),
            skipped=tuple(skipped),
            notes=tuple(self._generate_notes(label_counts, trained_count, versions)),
        )

    def _evaluate_row(self, validated: ValidatedRow, outputs: Outputs) -> SampleResult:
        card, task = self._card, self._task
        if not outputs.keys() >= set(task.predictions.output_keys):
            raise UsageError(f"The server's model has a different task than {card.task}.")
        target = task.targets.resolve_target(validated.target, validated.image, self._data)
        record = task.targets.decode_target(
            target, validated.image, card.mask_encoding, card.limits
        )
        record |= {ID: validated.image.id.encode(), IMAGE: validated.image.content}
        result = task.evaluation.evaluate_sample(record, card.classes, outputs, card)
        true_names = {name: self._match_label(name) for name in result.true_classes}
        return result.rename_classes(self._class_names, true_names)

    def _match_label(self, label: str) -> str:
        label = match_class_names([label], self._card.classes, self._card.class_map)[label]
        return match_class_names([label], self._class_names.values(), self._class_map)[label]

    def _generate_notes(
        self, label_counts: Counter[str], trained_count: int, versions: set[int | None]
    ) -> Iterator[str]:
        if trained_count:
            yield f"Scores are inflated: the model was trained on {trained_count} of these images."
        if unknown := sorted(label_counts.keys() - self._class_names.values()):
            error_count = sum(label_counts[label] for label in unknown)
            yield f"The model has no class {', '.join(unknown)}. Counted as errors: {error_count}."
        for other in sorted(filter(None, versions - {self._number})):
            yield f"The server used version {other}, not {self._number}."


def _find_sources(images: Mapping[int, ImageMetadata]) -> Iterator[tuple[int, str]]:
    """Yield each index with a source id. Images that would share a split are one observation."""
    indices = sort_indices(images, lambda index: images[index].id)
    ordered = MappedSequence(images.__getitem__, indices)
    roots = group_images(ordered, [None] * len(indices), lambda _: False, None).groups
    return ((index, ordered[root].id) for index, root in zip(indices, roots, strict=True))
