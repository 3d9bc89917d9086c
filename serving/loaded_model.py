"""A model version loaded in memory, as the variant that was selected for this machine."""

import math
import sys
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pixelrail.modules.inference.backend import PreprocessedImage
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.records.model_card import ONNX_FILES, VariantName
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.predictions import Prediction
from pixelrail.serving.probe_checks import check_runtime
from pixelrail.serving.variant_selection import ProbeCheck, allows_exclusive_calls, select_backend

PRECISIONS: dict[VariantName, Literal[Precision, "int8"]] = {
    "bfloat16": "bfloat16",
    "onnx-int8": "int8",
}


class LoadedModel:
    """The arguments are those of `select_backend`."""

    def __init__(
        self,
        version: ModelVersion,
        variant: VariantName | None = None,
        image_count: float = math.inf,
        find_mismatch: ProbeCheck = check_runtime,
    ) -> None:
        self.version, self.card = version, version.card
        self.backend, self.warnings = select_backend(version, find_mismatch, variant, image_count)
        self._allows_exclusive = allows_exclusive_calls(version, image_count)
        self.variant = self.backend.variant
        self.precision = PRECISIONS.get(self.variant, "float32")
        if self.variant not in ONNX_FILES:
            installed = sys.modules["tensorflow"].__version__
            if (gated := self.card.libraries.get("tensorflow", installed)) != installed:
                name = version.display_name
                self.warnings.append(f"{name} was gated on TensorFlow {gated}, not {installed}.")

    def predict_batch(
        self, batch: Sequence[PreprocessedImage], is_exclusive: bool = False
    ) -> list[Prediction]:
        rows = self.backend.predict_batch(batch, is_exclusive and self._allows_exclusive)
        return [
            Prediction.from_outputs(row, self.version.number, self.card, image.size)
            for row, image in zip(rows, batch, strict=True)
        ]

    def compute_input_pixels(self, content: bytes) -> np.ndarray:
        """Return the network's [height, width, 3] uint8 input for a validated file."""
        image = self.backend.preprocess_image(content)
        if self.variant in ONNX_FILES and not self.card.preprocessing.tile:  # resizes in its graph
            return self.backend.predict_batch([image], is_exclusive=True)[0]["pixels"]
        return image.pixels
