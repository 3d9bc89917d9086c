"""Call an exported SavedModel's signatures with bytes and NumPy arrays."""

import hashlib
import io
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from PIL import Image
from upath import UPath

from pixelrail.data.images.decoding import prepare_for_graph
from pixelrail.modules.inference.backend import ImageOutputs, PreprocessedImage
from pixelrail.runtime.native_logs import discard_native_logs, import_quietly
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.model_card import (
    FEATURE_SIGNATURE,
    PIXEL_SIGNATURES,
    ModelCard,
    VariantName,
)

Arrays = dict[str, np.ndarray]


class TensorFlowBackend:
    """Folds constants for `folded_precisions` on first use: a second and some memory, for speed."""

    def __init__(self, saved_model: UPath, folded_precisions: Collection[Precision] = ()) -> None:
        tf = import_quietly("tensorflow")
        from pixelrail.modules.inference.devices import disable_tf32

        disable_tf32()
        self.card = ModelCard.from_saved_model(saved_model)
        with discard_native_logs():
            self._model = tf.saved_model.load(str(saved_model))
        self._folded_signatures = {PIXEL_SIGNATURES[precision] for precision in folded_precisions}
        self._functions: dict[str, Callable[..., Arrays]] = {}
        self._wrap_lock = threading.Lock()

    @property
    def precisions(self) -> list[Precision]:
        """The exported precisions, whether or not they passed the gate."""
        return [key for key, name in PIXEL_SIGNATURES.items() if name in self._model.signatures]

    @property
    def accepts_features(self) -> bool:
        return FEATURE_SIGNATURE in self._model.signatures

    def preprocess(self, contents: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return [batch, height, width, 3] uint8 pixels, and each image's oriented size."""
        outputs = self._call_signature("preprocess", image=contents)
        return outputs["pixels"], outputs["size"]

    def predict_pixels(
        self, pixels: np.ndarray, size: np.ndarray, precision: Precision = "float32"
    ) -> Arrays:
        size = np.asarray(size, np.int32)
        return self._call_signature(PIXEL_SIGNATURES[precision], pixels=pixels, size=size)

    def predict_features(self, features: np.ndarray) -> Arrays:
        return self._call_signature(FEATURE_SIGNATURE, features=features)

    def predict_bytes(self, contents: Sequence[bytes]) -> Arrays:
        return self._call_signature("serving_default", image=contents)

    def _call_signature(self, signature: str, **inputs: Any) -> Arrays:
        from pixelrail.modules.inference.constant_folding import fold_constants, wrap_for_numpy

        with self._wrap_lock:
            if signature not in self._functions:
                wrap = fold_constants if signature in self._folded_signatures else wrap_for_numpy
                self._functions[signature] = wrap(self._model.signatures[signature])
        return self._functions[signature](**inputs)


class SavedModelBackend:
    """The `Backend` of a TensorFlow variant. Variants may share one `model`."""

    def __init__(self, model: TensorFlowBackend, variant: VariantName) -> None:
        self.card, self.variant, self.model = model.card, variant, model
        self.is_batched = True
        self._precision: Precision = "bfloat16" if variant == "bfloat16" else "float32"

    def load(self, is_exclusive: bool) -> None:
        with discard_native_logs():  # oneDNN logs while a graph is optimized for its first call
            self.predict_batch([self.preprocess_pixels(np.zeros((1, 1, 3), np.uint8))])

    def preprocess_pixels(self, rgb: np.ndarray) -> PreprocessedImage:
        file = io.BytesIO()  # the graph takes only files
        Image.fromarray(rgb).save(file, "PNG", compress_level=0)
        return self.preprocess_image(file.getvalue())

    def preprocess_image(self, content: bytes) -> PreprocessedImage:
        """Preprocess a single image, because a corrupt one would fail a whole batch."""
        import tensorflow as tf

        prepared = prepare_for_graph(content, self.card.preprocessing)
        try:
            (pixels,), ((height, width),) = self.model.preprocess([prepared])
        except tf.errors.InvalidArgumentError:
            raise InvalidImageError("The image is corrupt or truncated. Replace it.") from None
        return PreprocessedImage(pixels, (int(height), int(width)))

    def predict_batch(
        self, batch: Sequence[PreprocessedImage], is_exclusive: bool = False
    ) -> list[ImageOutputs]:
        if self.card.preprocessing.tile and len(batch) > 1:  # the images differ in size
            return [self.predict_batch([image])[0] for image in batch]
        # Avoid copying a single image, which may be at full resolution.
        arrays = [image.pixels for image in batch]
        pixels = np.stack(arrays) if len(arrays) > 1 else arrays[0][None]
        sizes = np.array([image.size for image in batch])
        outputs = self.model.predict_pixels(pixels, sizes, self._precision)
        return unbatch_outputs(outputs | {"pixels": pixels})


def unbatch_outputs(batch: Arrays) -> list[dict[str, Any]]:
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


def hash_pixels(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()
