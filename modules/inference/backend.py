"""The interface of a runtime that predicts with one variant of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from upath import UPath

from pixelrail.schema.records.model_card import ONNX_FILES, ModelCard, VariantName

type ImageOutputs = dict[str, Any]
"""The SavedModel's outputs for one image, and `pixels`: the uint8 input of the network."""


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    pixels: np.ndarray  # [height, width, 3] uint8: resized by TensorFlow, only decoded for ONNX
    size: tuple[int, int]  # the oriented image's full height and width
    mirrored: tuple[bool, bool] = (False, False)  # as in `DecodedPixels`


class Backend(Protocol):
    """Thread-safe."""

    card: ModelCard
    variant: VariantName
    is_batched: bool  # whether a batch is faster than concurrent calls with one image each

    def load(self, is_exclusive: bool) -> None:
        """Load now what the first prediction would load, so that a corrupt file raises here."""

    def preprocess_pixels(self, rgb: np.ndarray) -> PreprocessedImage:
        """Preprocess oriented [height, width, 3] uint8 as `preprocess_image` would its PNG file."""

    def preprocess_image(self, content: bytes) -> PreprocessedImage:
        """Decode a `ValidatedImage.content`, or raise `InvalidImageError`."""

    def predict_batch(
        self, batch: Sequence[PreprocessedImage], is_exclusive: bool = False
    ) -> list[ImageOutputs]:
        """With `is_exclusive`, no other call is running, so this one may use every core."""


def limit_batch_size(card: ModelCard, max_size: int) -> int:
    """Return how many images of this model take the memory of `max_size` at 224 pixels."""
    spec = card.preprocessing
    return 1 if spec.tile else max(min(max_size * 224**2 // spec.input_size**2, max_size), 1)


def open_backend(directory: UPath, variant: VariantName) -> Backend:
    """Load `variant` from a SavedModel's directory or an exported model, gated or not."""
    if variant in ONNX_FILES:
        from pixelrail.modules.inference.onnx_backend import OnnxBackend

        return OnnxBackend(directory, variant)
    from pixelrail.modules.inference.tensorflow_backend import SavedModelBackend, TensorFlowBackend

    return SavedModelBackend(TensorFlowBackend(directory, ["float32", "bfloat16"]), variant)
