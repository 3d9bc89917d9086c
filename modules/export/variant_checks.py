"""Check each ONNX variant against the SavedModel, predict its probes, and measure every variant."""

import base64
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from upath import UPath

from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.modules.export.parity import SavedModelOutput, run_saved_model
from pixelrail.modules.export.probe_check import compute_feature_distance, get_runtime_fingerprint
from pixelrail.modules.inference.backend import Backend, ImageOutputs
from pixelrail.modules.inference.shared_backends import (
    load_backend,
    load_saved_model,
    predict_files,
)
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import (
    EXTRA_ASSETS_DIRECTORY,
    GRAPH_FILE,
    ONNX_ERROR_FILE,
    ONNX_FILES,
    PROBES_FILE,
    TOLERANCES,
    ModelCard,
    ProbePrediction,
    ProbeSet,
    VariantCard,
    VariantName,
    VariantProbes,
)

VARIANTS_FILE = "variants.json"
MAX_MEAN_PIXEL_DIFF = 2.0  # of 255, per image: Pillow and TensorFlow decode a JPEG differently
PREDICTION_QUANTILE = 0.9  # rounding can flip the prediction of an image near a class boundary
MAX_FEATURE_DISTANCES: dict[VariantName, float] = {"onnx-float32": 0.15, "onnx-int8": 0.7}
FEATURE_PROBE_COUNT = 4
PERTURBED_PIXEL_FRACTION = 0.01
NOISE_FACTOR = 1.2  # the distance that rounding causes in int8 DINOv2 varies by about 3%
MIN_FEATURE_TOLERANCE = 0.01
MIN_LATENCY_ROUNDS, MAX_LATENCY_ROUNDS, LATENCY_SECONDS = 3, 10, 1.0
MAX_REASON_LENGTH = 300


class VariantChecks(Record):
    """Each variant's card before it is scored on `test`."""

    variants: dict[VariantName, VariantCard]


def check_variants(
    directory: UPath,
    probes: ProbeSet,
    probe_outputs: Sequence[SavedModelOutput],
    image_outputs: Sequence[SavedModelOutput] = (),
) -> tuple[dict[VariantName, VariantCard], ProbeSet]:
    """Return a card per variant, and `probes` with the predictions of those that passed.

    Args:
        directory: The SavedModel, with its ONNX files.
        probe_outputs: The SavedModel's outputs for `probes`, in the same order.
        image_outputs: Its outputs for some of the user's images, which are compared too.
    """
    files = [directory / GRAPH_FILE, *(directory / "variables").iterdir()]
    card = VariantCard(passed=True, size_bytes=sum(file.stat().st_size for file in files))
    cards: dict[VariantName, VariantCard] = {
        name: card for name in load_saved_model(directory).precisions if name != "float16"
    }
    variant_probes, expected = {}, [*probe_outputs, *image_outputs]
    for variant, name in ONNX_FILES.items():
        if not (path := directory / name).exists():
            if (error_path := directory / ONNX_ERROR_FILE).exists():
                cause = _shorten_message(error_path.read_text())
                cards[variant] = VariantCard(passed=False, reason=f"It was not converted: {cause}")
            break  # the files are written in this order
        try:
            backend = load_backend(directory, variant)
            actual = list(predict_files(backend, (image.content for image in expected)))
            if not (reason := _find_parity_mismatch(backend, expected, actual, len(probe_outputs))):
                variant_probes[variant] = _build_probes(backend, probe_outputs, actual)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            reason = format_run_failure(error)
        cards[variant] = VariantCard(
            passed=not reason,
            reason=reason,
            size_bytes=path.stat().st_size,
            runtime=get_runtime_fingerprint(),
        )
    backends = {name: load_backend(directory, name) for name in cards if cards[name].passed}
    for variant, latency_ms in measure_latencies(backends).items():
        cards[variant] = cards[variant].model_copy(update={"latency_ms": latency_ms})
    return cards, probes.model_copy(update={"variants": variant_probes})


def add_onnx_variants(directory: UPath) -> tuple[ModelCard, ProbeSet]:
    """Return the card and probes of a version that was converted to ONNX after its gate.

    `directory` is a copy of the version with the ONNX files added. Nothing is written. int8 is
    excluded, because the probes cannot show that it keeps the accuracy.
    """
    model = load_saved_model(directory)
    probes = ProbeSet.read(directory / EXTRA_ASSETS_DIRECTORY / PROBES_FILE)
    outputs = run_saved_model(model, [(probe.name, probe.content) for probe in probes.probes])
    cards, probes = check_variants(directory, probes, outputs)
    for variant in {"bfloat16", "onnx-int8"}.difference(model.card.list_passed_variants()):
        if variant in cards and cards[variant].passed:
            reason = "It did not pass the gate. Run the pipeline again to score it on `test`."
            cards[variant] = cards[variant].exclude(reason)
    return model.card.model_copy(update={"variants": cards}), probes.select_variants(cards)


def measure_latencies(backends: Mapping[VariantName, Backend]) -> dict[VariantName, float]:
    """Return the milliseconds that one core takes to predict a probe image from its bytes.

    The minimum CPU time of alternating rounds, since other processes distort the wall time.
    """
    _, content = generate_probe_images()[0]
    seconds, deadline = dict.fromkeys(backends, math.inf), time.process_time() + LATENCY_SECONDS
    for round_index in range(MAX_LATENCY_ROUNDS):
        if round_index >= MIN_LATENCY_ROUNDS and time.process_time() > deadline:
            break
        for variant, backend in backends.items():
            start_time = time.process_time()
            list(predict_files(backend, [content]))
            seconds[variant] = min(seconds[variant], time.process_time() - start_time)
    return {variant: round(1000 * value, 2) for variant, value in seconds.items()}


def summarize_distances(
    distances: Sequence[float], probe_count: int, variant: VariantName
) -> float:
    """Return the distance that the tolerance bounds. `distances` starts with the probes'.

    The probes are outside the training distribution, so rounding changes many of their predictions
    in a correct int8 variant. Its distance is the larger median: of the probes, or of the others.
    """
    if variant != "onnx-int8":
        return float(np.quantile(distances, PREDICTION_QUANTILE))
    groups = distances[:probe_count], distances[probe_count:]
    return max(float(np.median(group)) for group in groups if group)


def format_run_failure(error: Exception) -> str:
    """Return the reason to exclude a variant that raised `error`."""
    return f"It could not be run: {_shorten_message(str(error) or type(error).__name__)}"


def _shorten_message(message: str) -> str:
    return " ".join(message.split())[:MAX_REASON_LENGTH].rstrip(".") + "."


def _find_parity_mismatch(
    backend: Backend,
    expected: Sequence[SavedModelOutput],
    actual: Sequence[ImageOutputs],
    probe_count: int,
) -> str | None:
    predictions, distances = get_task(backend.card.task).predictions, []
    for image, outputs in zip(expected, actual, strict=True):
        pixel_diff = 255.0
        if image.pixels.shape == outputs["pixels"].shape:
            pixel_diff = np.abs(image.pixels.astype(np.int16) - outputs["pixels"]).mean()
        if pixel_diff > MAX_MEAN_PIXEL_DIFF:
            return (
                f"Its pixels for {image.name} differ from the SavedModel's by {pixel_diff:.1f}/255 "
                f"on average (tolerance {MAX_MEAN_PIXEL_DIFF:g})."
            )
        decoded = outputs | predictions.decode_outputs(outputs)
        if predictions.find_class_mismatch(decoded, backend.card):
            return f"Its classes for {image.name} do not match the model card's."
        distances.append(predictions.compute_distance(image.outputs, outputs))
    feature_distance = compute_feature_distance(
        [image.outputs["features"] for image in expected], [row["features"] for row in actual]
    )
    prediction_distance = summarize_distances(distances, probe_count, backend.variant)
    for subject, distance, tolerance in (
        ("predictions", prediction_distance, TOLERANCES[backend.variant]),
        ("features", feature_distance, MAX_FEATURE_DISTANCES[backend.variant]),
    ):
        if distance > tolerance:
            return (
                f"Its {subject} differ from the SavedModel's by {distance:.3f} "
                f"(tolerance {tolerance:g})."
            )
    return None


def _build_probes(
    backend: Backend, probes: Sequence[SavedModelOutput], outputs: Sequence[ImageOutputs]
) -> VariantProbes:
    """Set the feature tolerance from the variant's own sensitivity to rounding.

    Quantization amplifies a difference in the last bit, by an amount that depends on the network.
    """

    def predict_perturbed(probe: SavedModelOutput) -> np.ndarray:
        image = backend.preprocess_image(probe.content)
        flips = np.random.default_rng(0).random(image.pixels.shape) < PERTURBED_PIXEL_FRACTION
        (row,) = backend.predict_batch([replace(image, pixels=image.pixels ^ flips)])
        return row["features"]

    features = [row["features"] for row in outputs[:FEATURE_PROBE_COUNT]]
    perturbed = list(map_in_threads(predict_perturbed, probes[:FEATURE_PROBE_COUNT]))
    tolerance = NOISE_FACTOR * compute_feature_distance(features, perturbed)
    get_fields = get_task(backend.card.task).predictions.get_reference_fields
    fields = [get_fields(row) for row in outputs[: len(probes)]]
    for index, values in enumerate(features):
        fields[index]["features"] = base64.b64encode(values.astype("<f4").tobytes())
    return VariantProbes(
        predictions=tuple(ProbePrediction(**entry) for entry in fields),
        feature_tolerance=max(tolerance, MIN_FEATURE_TOLERANCE),
    )
