"""Write the Transform graph, and apply it to ingested records."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_transform import impl_helper
from tensorflow_transform.tf_metadata import metadata_io, schema_utils

from pixelrail.data.images.decoding import prepare_for_graph
from pixelrail.data.storage.records import Fields
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.preprocessing.graph import preprocess_frame
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.feature_keys import FRAME, IMAGE, PIXELS
from pixelrail.schema.records.preprocessing import PreprocessingSpec

type BytesFunction = Callable[[bytes], Any]


def write_graph(preprocessing_fn: Callable[..., object], schema: Schema, path: str) -> None:
    """Write the graph without a pass over the data, since preprocessing has no analyzers."""
    metadata_path = f"{path}/{tft.TFTransformOutput.RAW_METADATA_DIR}"
    metadata_io.write_metadata(tft.DatasetMetadata(schema), metadata_path)
    features = schema_utils.schema_as_feature_spec(schema).feature_spec
    tensor_specs = {name: tf.TensorSpec([None], spec.dtype) for name, spec in features.items()}
    impl_helper.analyze_in_place(preprocessing_fn, False, features, tensor_specs, path)


class Transformer:
    def __init__(
        self, graph_path: str, task_name: str, spec: PreprocessingSpec, include_frames: bool = False
    ) -> None:
        layer = tft.TFTransformOutput(graph_path).transform_features_layer()
        self._spec = spec
        self._has_frames = include_frames and bool(spec.crop)
        self._transform_image = _trace_on_bytes(
            lambda content: {key: batch[0] for key, batch in layer({IMAGE: content[None]}).items()}
        )
        self._transform_frame = _trace_serialized(preprocess_frame, spec)
        transforms = get_task(task_name).load_model_class().target_transforms
        self._target_transforms = {
            key: (output_key, _trace_serialized(function, spec))
            for key, (output_key, function) in transforms.items()
        }

    def preprocess_image(self, content: bytes) -> np.ndarray:
        content = prepare_for_graph(content, self._spec)
        return parse_tensor(self._apply_graph(content)[PIXELS], np.uint8)

    def transform_row(self, row: Fields) -> Fields:
        """Replace the row's encoded files with tensors. Raise `InvalidImageError` on failure."""
        file_keys = (IMAGE, *self._target_transforms)
        result = {key: value for key, value in row.items() if key not in file_keys}
        content = prepare_for_graph(row[IMAGE], self._spec)
        result |= self._apply_graph(content)
        if self._has_frames:
            result[FRAME] = self._transform_frame(content).numpy()
        for key, (output_key, transform) in self._target_transforms.items():
            result[output_key] = transform(row[key]).numpy()
        return result

    def _apply_graph(self, content: bytes) -> Fields:
        try:
            return {key: value.numpy() for key, value in self._transform_image(content).items()}
        except tf.errors.InvalidArgumentError:
            message = "TensorFlow cannot decode the image. Re-encode it as JPEG or PNG."
            raise InvalidImageError(message) from None


_create_cached_transformer = functools.lru_cache(maxsize=1)(Transformer)


def load_transformer(
    graph_path: str, task_name: str, spec: PreprocessingSpec, include_frames: bool
) -> Transformer:
    """Return a cached transformer. Loading takes a second, so a process's callers share it."""
    # Always positional: lru_cache keys a keyword argument differently.
    return _create_cached_transformer(graph_path, task_name, spec, include_frames)


def _trace_serialized(function: Callable[..., tf.Tensor], spec: PreprocessingSpec) -> BytesFunction:
    return _trace_on_bytes(lambda content: tf.io.serialize_tensor(function(content, spec)))


def _trace_on_bytes(function: Callable[[tf.Tensor], Any]) -> BytesFunction:
    @tf.function(input_signature=[tf.TensorSpec([1], tf.string)], autograph=False)
    def traced(files: tf.Tensor) -> Any:
        with tf.device("/CPU:0"):  # as in the SavedModel: a GPU may round pixels differently
            return function(files[0])

    # Passing `bytes` directly would convert through NumPy: 5 ms for a camera image.
    return lambda content: traced(tf.constant([content]))
