"""Record the drift features of a server's recent images, for `pixelrail drift`."""

import io
import logging
import re
import time
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from upath import UPath

from pixelrail.modules.evaluation.drift_profile import (
    DriftFeatureExtractor,
    DriftFeatures,
    Observations,
)
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.predictions import Prediction

WINDOW_SIZE = 1000
MAX_FILES = 32  # each server writes one for each version that it loads
FILE_SUFFIX = ".pixelrail.npz"
# The second form, MODEL_ID-SERVER_ID.npz, is in existing output directories.
FILE_PATTERN = re.compile(r".+-[0-9a-f]{8}\.pixelrail\.npz|[0-9a-f]{32}-[0-9a-f]{8}\.npz")

logger = logging.getLogger(__name__)


def extract_drift_features(
    extractor: DriftFeatureExtractor, prediction: Prediction
) -> DriftFeatures:
    values = {f.name: np.array([getattr(prediction, f.name)]) for f in fields(Observations)}
    return extractor.extract_features(Observations(**values))


class TrafficRecorder:
    """`add` and `save` may be called from different threads."""

    def __init__(self, output: OutputDirectory, version: ModelVersion) -> None:
        self._extractor = DriftFeatureExtractor(version.read_drift_reference().space)
        file_name = f"{version.card.model_id}-{uuid.uuid4().hex[:8]}{FILE_SUFFIX}"
        self._file = _get_traffic_directory(output) / file_name
        self._recent: deque[tuple[float, DriftFeatures]] = deque(maxlen=WINDOW_SIZE)
        self._last_saved_time, self._has_warned = 0.0, False

    def add(self, prediction: Prediction) -> None:
        self._recent.append((time.time(), extract_drift_features(self._extractor, prediction)))

    def save(self) -> None:
        recent = self._recent.copy()
        if not recent or recent[-1][0] == self._last_saved_time:
            return
        times, features = zip(*recent, strict=True)
        arrays = {"time": np.array(times)} | _concatenate_arrays(features)
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        try:
            write_atomically(self._file, content.getvalue())
            delete_old_files(self._file.parent)
        except OSError as error:
            if not self._has_warned:
                logger.warning("Failed to save traffic for `pixelrail drift`: %s", error)
            self._has_warned = True
        self._last_saved_time = times[-1]


def read_recent_traffic(output: OutputDirectory, version: ModelVersion) -> DriftFeatures | None:
    """Return the features of the model's latest images, from all servers that share `output`."""
    directory = _get_traffic_directory(output)
    files = directory.iterdir() if directory.exists() else ()
    parts = [
        np.load(io.BytesIO(file.read_bytes()))
        for file in files
        if file.name.startswith(f"{version.card.model_id}-") and FILE_PATTERN.fullmatch(file.name)
    ]
    if not parts:
        return None
    arrays = _concatenate_arrays(parts)
    recent = np.argsort(arrays.pop("time"))[-WINDOW_SIZE:]
    return {feature: values[recent] for feature, values in arrays.items()}


def _get_traffic_directory(output: OutputDirectory) -> UPath:
    return output.root / "traffic"


def _concatenate_arrays(parts: Sequence[dict]) -> dict:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def delete_old_files(directory: UPath) -> None:
    files = [file for file in directory.iterdir() if FILE_PATTERN.fullmatch(file.name)]
    if len(files) > MAX_FILES:
        for file in sorted(files, key=lambda file: file.stat().st_mtime)[:-MAX_FILES]:
            file.unlink(missing_ok=True)
