"""Run an ONNX variant with ONNX Runtime, one image per call."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from upath import UPath

from pixelrail.data.images.decoding import decode_pixels
from pixelrail.modules.inference.backend import ImageOutputs, PreprocessedImage
from pixelrail.modules.inference.model_files import get_onnx_path, read_card
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import count_cores
from pixelrail.runtime.filesystem import is_local
from pixelrail.runtime.hardware import configure_frameworks
from pixelrail.schema.records.model_card import VariantName

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_INTRA_OP_THREADS = 8  # one image's matrices are too small for more
FATAL_SEVERITY = 4  # an error is raised as well as logged


def create_session(model: str | bytes, thread_count: int = 1) -> "InferenceSession":
    """Load an ONNX file's path or content. The session logs nothing, and its threads never spin."""
    configure_frameworks()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(FATAL_SEVERITY)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = FATAL_SEVERITY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxBackend:
    """A call uses only the calling thread, which gives the most throughput, unless `is_exclusive`.

    A session's thread count is fixed, so each mode has its own session, created on first use.
    """

    is_batched = False

    def __init__(self, directory: UPath, variant: VariantName) -> None:
        self.card, self.variant = read_card(directory), variant
        self._path = get_onnx_path(directory, variant)
        self._predictions = get_task(self.card.task).predictions
        self._sessions: dict[int, InferenceSession] = {}
        self._session_lock = threading.Lock()

    def load(self, is_exclusive: bool) -> None:
        self._get_session(is_exclusive)

    def preprocess_pixels(self, rgb: np.ndarray) -> PreprocessedImage:
        return PreprocessedImage(rgb, (rgb.shape[0], rgb.shape[1]))

    def preprocess_image(self, content: bytes) -> PreprocessedImage:
        decoded = decode_pixels(content, self.card.preprocessing)
        return PreprocessedImage(decoded.rgb, decoded.size, decoded.mirrored)

    def predict_batch(
        self, batch: Sequence[PreprocessedImage], is_exclusive: bool = False
    ) -> list[ImageOutputs]:
        session = self._get_session(is_exclusive)
        outputs = (run_session(session, _build_inputs(image)) for image in batch)
        return [row | self._predictions.encode_onnx_outputs(row) for row in outputs]

    def _get_session(self, is_exclusive: bool) -> "InferenceSession":
        thread_count = min(count_cores(), MAX_INTRA_OP_THREADS) if is_exclusive else 1
        with self._session_lock:
            if thread_count not in self._sessions:
                model = str(self._path) if is_local(self._path) else self._path.read_bytes()
                self._sessions[thread_count] = create_session(model, thread_count)
            return self._sessions[thread_count]


def run_session(session: "InferenceSession", inputs: dict[str, np.ndarray]) -> ImageOutputs:
    """Return the outputs by name. Inputs that the graph does not use are ignored."""
    values = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})
    names = (node.name for node in session.get_outputs())
    return dict(zip(names, map(_convert_output, values), strict=True))


def _build_inputs(image: PreprocessedImage) -> dict[str, np.ndarray]:
    # A negative size tells the graph that a reduced-scale decode's partial row or column is first.
    size = np.where(image.mirrored, -1, 1) * image.size
    return {"image": image.pixels, "size": size.astype(np.int32)}


def _convert_output(value: np.ndarray) -> Any:
    """Return an output as TensorFlow does for one image: text as bytes, and a scalar unwrapped."""
    if value.dtype == object:
        value = np.array([text.encode() for text in value.flat], object).reshape(value.shape)
    return value[()]
