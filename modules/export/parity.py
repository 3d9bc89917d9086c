"""Check that an exported model reproduces the pixels and predictions of training."""

import base64
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Annotated

import numpy as np
from pydantic import Field
from upath import UPath

from pixelrail.data.images.decoding import prepare_for_graph
from pixelrail.data.storage.records import Fields, read_index, read_split
from pixelrail.modules.inference.backend import ImageOutputs, limit_batch_size
from pixelrail.modules.inference.tensorflow_backend import (
    Arrays,
    TensorFlowBackend,
    hash_pixels,
    unbatch_outputs,
)
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.feature_keys import ID, IMAGE, NAME, PIXELS
from pixelrail.schema.records.model_card import (
    FEATURE_SIGNATURE,
    PIXEL_SIGNATURES,
    TOLERANCES,
    ModelCard,
    ParityResult,
    Probe,
    ProbeSet,
    StoredPrediction,
)

IMAGE_COUNT = 20
BATCH_SIZE = 5
VARIANT_IMAGE_COUNT = 5
MAX_VARIANT_IMAGE_PIXELS = 300_000
PARITY_FILE = "parity.json"
REFERENCE_PREDICTIONS_FILE = "witnesses.json"


class ReferencePrediction(StoredPrediction):
    id: str


class ReferencePredictions(Record):
    """The trained network's predictions on a sample of its images, taken before the export."""

    precision: Precision
    predictions: Annotated[tuple[ReferencePrediction, ...], Field(alias="answers")]


@dataclass(frozen=True)
class ParityCase:
    name: str
    content: bytes
    pixels: np.ndarray  # Transform's output
    reference: ReferencePrediction | None = None


@dataclass(frozen=True)
class SavedModelOutput:
    name: str
    content: bytes
    pixels: np.ndarray
    outputs: ImageOutputs


def select_parity_rows(transformed: UPath) -> Iterator[Fields]:
    splits = (read_split(transformed, split) for split in ("train", "eval"))
    return itertools.islice(itertools.chain.from_iterable(splits), IMAGE_COUNT)


def load_parity_cases(
    examples: UPath, transformed: UPath, references: ReferencePredictions
) -> Iterator[ParityCase]:
    image_ids = {row[ID] for row in select_parity_rows(transformed)}
    records = itertools.chain(read_index(examples, "train"), read_index(examples, "eval"))
    rows = (record.load_fields() for record in records if record.fields[ID] in image_ids)
    id_file_pairs = ((row[ID], row[IMAGE]) for row in rows)
    files = dict(itertools.islice(id_file_pairs, len(image_ids)))
    by_id = {reference.id.encode(): reference for reference in references.predictions}
    for row in select_parity_rows(transformed):
        pixels = parse_tensor(row[PIXELS], np.uint8)
        yield ParityCase(row[NAME].decode(), files[row[ID]], pixels, by_id.get(row[ID]))


def check_parity(
    model: TensorFlowBackend, cases: Iterator[ParityCase], training_precision: Precision
) -> ParityResult:
    """Raise `ModelRejectedError` unless pixels are identical and predictions within tolerance."""
    spec = model.card.preprocessing
    is_tiled = bool(spec.tile)

    def compare_batch(
        entry: tuple[int, Sequence[ParityCase]],
    ) -> list[tuple[int, dict[str, float]]]:
        index, batch = entry
        batch = [replace(case, content=prepare_for_graph(case.content, spec)) for case in batch]
        pixels, size = model.preprocess([case.content for case in batch])
        pixel_diffs = list(map(_check_pixels, batch, pixels))
        distances = {}
        if all(case.reference for case in batch):
            # `serving_default` calls the float32 function, so one batch checks its own signature.
            precisions = [name for name in model.precisions if name != "float32" or not index]
            arguments = model, batch, pixels, size, precisions
            distances = _check_predictions(*arguments, training_precision)
        return [(pixel_diff, distances) for pixel_diff in pixel_diffs]

    batches = batched(cases, limit_batch_size(model.card, BATCH_SIZE))
    results = map_in_threads(compare_batch, enumerate(batches), is_large=is_tiled)
    pixel_diffs, distances = zip(*itertools.chain.from_iterable(results), strict=True)
    max_diffs = {name: max(entry.get(name, 0) for entry in distances) for name in distances[0]}
    return ParityResult(
        image_count=len(pixel_diffs), max_pixel_diff=max(pixel_diffs), max_prediction_diff=max_diffs
    )


def run_saved_model(
    model: TensorFlowBackend, files: Iterable[tuple[str, bytes]]
) -> list[SavedModelOutput]:
    """Run `preprocess` and `serving_default` on (name, validated content) pairs."""
    spec = model.card.preprocessing

    def run_batch(batch: Sequence[tuple[str, bytes]]) -> list[SavedModelOutput]:
        contents = [prepare_for_graph(content, spec) for _, content in batch]
        outputs = unbatch_outputs(model.predict_bytes(contents))
        return [
            SavedModelOutput(*file, model.preprocess([content])[0][0], row)
            for file, content, row in zip(batch, contents, outputs, strict=True)
        ]

    batches = batched(files, limit_batch_size(model.card, BATCH_SIZE))
    return list(itertools.chain(*map_in_threads(run_batch, batches)))


def build_probes(
    card: ModelCard, images: Sequence[SavedModelOutput], transform: Callable[[bytes], np.ndarray]
) -> ProbeSet:
    """Check the probe images' pixels too: a dataset may hold only JPEGs without EXIF rotation."""

    def build_probe(image: SavedModelOutput) -> Probe:
        case = ParityCase(f"probe image {image.name}", image.content, transform(image.content))
        _check_pixels(case, image.pixels)
        return Probe(
            name=image.name,
            content=base64.b64encode(image.content),
            pixels_sha256=hash_pixels(case.pixels),
            **get_task(card.task).predictions.get_reference_fields(image.outputs),
        )

    return ProbeSet(probes=tuple(map_in_threads(build_probe, images)))


def select_variant_files(cases: Iterable[ParityCase]) -> Iterator[tuple[str, bytes]]:
    """Yield a few files to compare the variants on. Large tiled images would take minutes."""
    small_cases = (case for case in cases if case.pixels.size <= 3 * MAX_VARIANT_IMAGE_PIXELS)
    return itertools.islice(
        ((case.name, case.content) for case in small_cases), VARIANT_IMAGE_COUNT
    )


def _check_pixels(case: ParityCase, pixels: np.ndarray) -> int:
    difference = 255
    if pixels.shape == case.pixels.shape:
        difference = int((np.maximum(pixels, case.pixels) - np.minimum(pixels, case.pixels)).max())
    if difference:
        raise ModelRejectedError(
            f"Parity check failed for {case.name}: the exported model's pixels differ from "
            f"training's by up to {difference}/255. Nothing was pushed."
        )
    return difference


def _check_predictions(
    model: TensorFlowBackend,
    cases: Sequence[ParityCase],
    pixels: np.ndarray,
    size: np.ndarray,
    precisions: Sequence[Precision],
    training_precision: Precision,
) -> dict[str, float]:
    """Return each signature's maximum distance from the references, or raise if it is too large."""
    bytes_outputs = model.predict_bytes([case.content for case in cases])
    results: list[tuple[str, Precision, Arrays]] = [("serving_default", "float32", bytes_outputs)]
    results += [
        (PIXEL_SIGNATURES[precision], precision, model.predict_pixels(pixels, size, precision))
        for precision in precisions
    ]
    if model.accepts_features:
        feature_outputs = model.predict_features(bytes_outputs["features"])
        results.append((FEATURE_SIGNATURE, "float32", feature_outputs))
    distances, compute_distance = {}, get_task(model.card.task).predictions.compute_distance
    for signature, precision, batch in results:
        distances[signature], name = max(
            (compute_distance(dict(case.reference or {}), outputs), case.name)
            for case, outputs in zip(cases, unbatch_outputs(batch), strict=True)
        )
        tolerance = max(TOLERANCES[precision], TOLERANCES[training_precision])
        if distances[signature] > tolerance:
            raise ModelRejectedError(
                f"Parity check failed for {name}: `{signature}` differs from the trained model "
                f"by {distances[signature]:.3f} (tolerance {tolerance}). Nothing was pushed. "
                "If the output directory's cache/ was modified, delete it and run again."
            )
    return distances
