"""Detect a machine on which an ONNX variant computes other results than at the gate."""

import platform
from collections.abc import Sequence

import numpy as np
from upath import UPath

from pixelrail.modules.inference.backend import Backend
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.hardware import CPU_INFO, configure_frameworks
from pixelrail.schema.records.model_card import (
    PROBES_FILE,
    TOLERANCES,
    ProbeSet,
)

# The prefixes of the x86 and Arm flags by which ONNX Runtime selects its kernels.
KERNEL_FLAGS = ("sse4", "avx", "fma", "amx", "asimd", "i8mm", "bf16", "sve", "sme2")
type FeatureRows = Sequence[np.ndarray] | np.ndarray


def get_runtime_fingerprint() -> str | None:
    """Return the ONNX Runtime version and the CPU features, or None if those are unknown."""
    configure_frameworks()
    import onnxruntime

    if not CPU_INFO.exists():
        return None
    with CPU_INFO.open() as lines:
        flags = next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])
    features = sorted(flag for flag in flags if flag.startswith(KERNEL_FLAGS))
    prefix = f"onnxruntime {onnxruntime.__version__} {platform.machine()}"
    return " ".join((prefix, *features)) if features else None


def find_probe_mismatch(backend: Backend, probes_path: UPath) -> str | None:
    """Predict a few probes, and return why the ONNX `backend` must not serve here, or None.

    This is unnecessary where `VariantCard.runtime` equals `get_runtime_fingerprint()`.
    """
    variant, probe_set = backend.variant, ProbeSet.read(probes_path)
    if not (recorded := probe_set.variants.get(variant)):
        return f"{PROBES_FILE} has no predictions of {variant}"
    pairs = zip(probe_set.probes, recorded.predictions, strict=True)
    checked = {probe.content: prediction for probe, prediction in pairs if prediction.features}
    images = map(backend.preprocess_image, checked)
    outputs = list(map_in_threads(lambda image: backend.predict_batch([image])[0], images))
    # A saturated softmax hides errors in the probabilities, but not in the features.
    expected = [np.frombuffer(prediction.features or b"", "<f4") for prediction in checked.values()]
    feature_distance = compute_feature_distance(expected, [row["features"] for row in outputs])
    compute_distance = get_task(backend.card.task).predictions.compute_distance
    distances = list(map(compute_distance, map(dict, checked.values()), outputs))
    for subject, distance, tolerance in (
        ("features", feature_distance, recorded.feature_tolerance),
        ("predictions", np.mean(distances), TOLERANCES[variant]),
    ):
        if distance > tolerance:
            return (
                f"its {subject} on the probes differ from the gate's by {distance:.3f} "
                f"(tolerance {tolerance:.3f})"
            )
    return None


def compute_feature_distance(expected: FeatureRows, actual: FeatureRows) -> float:
    """Return the mean relative Euclidean distance, or infinity if a value is not finite."""
    first, second = (np.reshape(rows, (len(rows), -1)) for rows in (expected, actual))
    distances = np.linalg.norm(first - second, axis=1) / (np.linalg.norm(first, axis=1) + 1e-12)
    return float(np.nan_to_num(distances.mean(), nan=np.inf, posinf=np.inf))
