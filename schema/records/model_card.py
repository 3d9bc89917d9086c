"""The records in a pushed version's `assets.extra`. They contain no user image or file name."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Base64Bytes, ConfigDict, Field, JsonValue
from upath import UPath

from pixelrail.schema.base import FORMAT_VERSION, Record
from pixelrail.schema.config.sections import Limits, Precision, TaskName
from pixelrail.schema.records.dataset import MaskEncoding, SplitCounts
from pixelrail.schema.records.operating_points import OperatingTarget
from pixelrail.schema.records.preprocessing import PreprocessingSpec

GRAPH_FILE = "saved_model.pb"
EXTRA_ASSETS_DIRECTORY = "assets.extra"
CARD_FILE = "card.json"
PROBES_FILE = "probes.json"
REFERENCE_FILE = "reference.json"

VariantName = Literal["float32", "bfloat16", "onnx-float32", "onnx-int8"]
"""A way to run a model: a precision of the SavedModel, or an ONNX file."""
ONNX_DIRECTORY = f"{EXTRA_ASSETS_DIRECTORY}/onnx"  # relative to the SavedModel or version directory
ONNX_FILES: dict[VariantName, str] = {
    "onnx-float32": f"{ONNX_DIRECTORY}/float32.onnx",
    "onnx-int8": f"{ONNX_DIRECTORY}/int8.onnx",
}
ONNX_ERROR_FILE = f"{ONNX_DIRECTORY}/error.txt"  # why the conversion failed
# Rankings multiply latencies by these: TensorFlow takes seconds to load, and int8 is less exact.
LATENCY_WEIGHTS = {"float32": 1.5, "bfloat16": 1.5, "onnx-float32": 1.0, "onnx-int8": 1.2}

PIXEL_SIGNATURES: dict[Precision, str] = {
    "float32": "from_pixels",
    "bfloat16": "from_pixels_bfloat16",
}
FEATURE_SIGNATURE = "from_features"  # of a head on a frozen backbone's pooled features
TOLERANCES: dict[Precision | VariantName, float] = {
    "float32": 0.005,
    "bfloat16": 0.2,
    "float16": 0.05,
    "onnx-float32": 0.05,  # its JPEG decoder and resize round differently
    "onnx-int8": 0.3,
}
"""The allowed difference between two predictions: in any probability, or as a mask fraction."""


class BackboneCard(Record):
    name: str
    source: str
    license: Annotated[str | None, Field(alias="licence")]
    digest: str


class ParityResult(Record):
    image_count: Annotated[int, Field(alias="photos")]
    max_pixel_diff: int
    max_prediction_diff: Annotated[dict[str, float], Field(alias="max_answer_diff")]  # by signature


class VariantCard(Record):
    """A variant's result at the gate. A field is None if it was not measured."""

    passed: bool
    reason: str | None = None  # why it is excluded
    value: float | None = None  # the gate's metric on `test`
    size_bytes: int | None = None
    latency_ms: float | None = None  # CPU time per image, on the machine that ran the gate
    # The ONNX Runtime version and CPU features with which its probes were predicted.
    runtime: str | None = None

    def exclude(self, reason: str) -> Self:
        return self.model_copy(update={"passed": False, "reason": reason})


class ModelCard(Record):
    format: int = FORMAT_VERSION
    model_id: str  # a digest of the weights and of everything else that affects predictions
    task: TaskName
    classes: tuple[str, ...]
    mask_encoding: MaskEncoding | None = None
    preprocessing: Annotated[PreprocessingSpec, Field(alias="recipe")]
    limits: Limits = Limits()
    backbone: BackboneCard
    temperature: float = 1
    confidence_threshold: Annotated[float, Field(alias="unsure_below")] = 0
    out_of_distribution_threshold: float | None = None  # None if the model lacks that output
    thresholds: dict[str, float] = {}  # noqa: RUF012 - by class; the model applies them
    operating_targets: dict[str, OperatingTarget] = {}  # noqa: RUF012 - what they were fitted to
    training_id: str | None = None  # shared by models that differ only in their thresholds
    data_fingerprint: str
    counts: SplitCounts
    settings: dict[str, Any]  # `model` and `train`, with each `auto` resolved
    tuned: dict[str, JsonValue] = {}  # noqa: RUF012 - what the Tuner chose
    libraries: dict[str, str]
    code: str
    artifact: str  # the Trainer's model, relative to the output directory

    # Added at the gate.
    metrics: dict[str, float | dict[str, float]] = {}  # noqa: RUF012
    parity: ParityResult | None = None
    precisions: tuple[Precision, ...] = ()  # float32, and the others that passed the gate
    variants: dict[VariantName, VariantCard] = {}  # noqa: RUF012 - with the excluded ones
    class_map: dict[str, str] = {}  # noqa: RUF012 - the `data.class_map` of its training data
    # The sum of the drops from each champion to the next, less later gains, and at least 0.
    accumulated_drop: float = 0

    # Added by the push.
    version: int | None = None
    run: str | None = None
    pushed_at: str | None = None
    rollback_of: int | None = None  # while such a version is served, pushes are held

    @classmethod
    def from_saved_model(cls, saved_model: UPath) -> Self:
        return cls.read(saved_model / EXTRA_ASSETS_DIRECTORY / CARD_FILE)

    def list_passed_variants(self) -> list[VariantName]:
        """Return the variants that may be served, the fastest first. Never empty."""
        if not self.variants:
            return ["bfloat16", "float32"] if "bfloat16" in self.precisions else ["float32"]
        return rank_variants(self.variants) or ["float32"]  # a refused model can still be tested


def rank_variants(variants: Mapping[VariantName, VariantCard]) -> list[VariantName]:
    """Return those that passed, by ascending weighted latency and the unmeasured last."""
    costs = {
        name: (variant.latency_ms or math.inf) * LATENCY_WEIGHTS[name]
        for name, variant in variants.items()
        if variant.passed
    }
    return sorted(costs, key=costs.__getitem__)


class StoredPrediction(Record):
    """A task's `get_reference_fields`. `dict()` of it is an argument of `compute_distance`."""

    model_config = ConfigDict(extra="allow")

    probabilities: tuple[float, ...] | None = None
    mask: Base64Bytes | None = None  # format 1 stores it as bare base64


class Probe(StoredPrediction):
    """A generated image, and the model's prediction for it at the gate."""

    name: str
    content: Base64Bytes
    pixels_sha256: str  # of the bytes of `preprocess`'s [height, width, 3] uint8


class ProbePrediction(StoredPrediction):
    """An ONNX variant's own prediction for a probe."""

    features: Base64Bytes | None = None  # little-endian float32, for the first few probes only


class VariantProbes(Record):
    predictions: tuple[ProbePrediction, ...]  # in the order of `ProbeSet.probes`
    feature_tolerance: float  # the allowed relative difference of the features


class ProbeSet(Record):
    probes: tuple[Probe, ...]
    variants: dict[VariantName, VariantProbes] = {}  # noqa: RUF012 - ONNX variants only

    def select_variants(self, cards: Mapping[VariantName, VariantCard]) -> Self:
        """Return a copy without the predictions of the variants that are excluded in `cards`."""
        variants = {name: own for name, own in self.variants.items() if cards[name].passed}
        return self.model_copy(update={"variants": variants})

    def get_probes(self, variant: VariantName) -> tuple[Probe, ...]:
        """Return the probes with `variant`'s own predictions, or else with the SavedModel's."""
        if variant not in self.variants:
            return self.probes
        return tuple(
            probe.model_copy(update={key: value for key, value in own if key != "features"})
            for probe, own in zip(self.probes, self.variants[variant].predictions, strict=True)
        )
