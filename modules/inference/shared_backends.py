"""Load each variant once per process, and predict on many files with every core."""

import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence

from upath import UPath

from pixelrail.modules.inference.backend import (
    Backend,
    ImageOutputs,
    limit_batch_size,
    open_backend,
)
from pixelrail.modules.inference.model_files import get_onnx_path
from pixelrail.modules.inference.tensorflow_backend import SavedModelBackend, TensorFlowBackend
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.hashing import compute_digest, compute_file_digest
from pixelrail.schema.records.model_card import GRAPH_FILE, ONNX_FILES, VariantName

BATCH_SIZE = 16
_load_lock = threading.Lock()


def load_saved_model(directory: UPath) -> TensorFlowBackend:
    """Return a cached model. Loading takes seconds, so ParityCheck and Evaluator share it."""
    with _load_lock:
        return _load_saved_model(directory, compute_model_digest(directory, "float32"))


def load_backend(directory: UPath, variant: VariantName) -> Backend:
    """Like `open_backend`, but cached."""
    if variant not in ONNX_FILES:
        return SavedModelBackend(load_saved_model(directory), variant)
    with _load_lock:
        return _load_onnx(directory, variant, compute_model_digest(directory, variant))


def compute_model_digest(directory: UPath, variant: VariantName) -> str:
    """Digest the ONNX file, or the graph and the variables index, which checksums every weight."""
    if variant in ONNX_FILES:
        return compute_file_digest(get_onnx_path(directory, variant))
    files = (GRAPH_FILE, "variables/variables.index")
    return compute_digest(*(compute_file_digest(directory / name) for name in files))


def predict_files(backend: Backend, contents: Iterable[bytes]) -> Iterator[ImageOutputs]:
    """Yield the outputs for each validated file, in order."""
    is_tiled = bool(backend.card.preprocessing.tile)

    def predict_batch(batch: Sequence[bytes]) -> list[ImageOutputs]:
        return backend.predict_batch(list(map(backend.preprocess_image, batch)), is_tiled)

    batch_size = limit_batch_size(backend.card, BATCH_SIZE) if backend.is_batched else 1
    batches = itertools.batched(contents, batch_size)
    return itertools.chain.from_iterable(map_in_threads(predict_batch, batches, is_large=is_tiled))


@functools.lru_cache(maxsize=2)  # the candidate and the champion
def _load_saved_model(directory: UPath, model_digest: str) -> TensorFlowBackend:
    return TensorFlowBackend(directory, folded_precisions=["float32", "bfloat16"])


@functools.lru_cache(maxsize=len(ONNX_FILES) + 1)
def _load_onnx(directory: UPath, variant: VariantName, model_digest: str) -> Backend:
    return open_backend(directory, variant)
