"""Export a network and the Transform graph as a SavedModel that does not depend on Pixelrail."""

import functools
from collections.abc import Callable

import tensorflow as tf
import tensorflow_transform as tft
from upath import UPath

from pixelrail.modules.networks.models import Network, PretrainedNetwork
from pixelrail.modules.onnx.export import write_onnx_files
from pixelrail.modules.tasks.model import Calibration, TaskModel
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.feature_keys import IMAGE, PIXELS, SIZE
from pixelrail.schema.records.model_card import FEATURE_SIGNATURE, PIXEL_SIGNATURES

Tensors = dict[str, tf.Tensor]
REST_SIGNATURE = "serving_rest"


def export_saved_model(
    network: Network,
    task: TaskModel,
    calibration: Calibration,
    transform_graph: str,
    path: str,
    is_frozen: bool = False,
) -> None:
    """Write the SavedModel and its ONNX files. `is_frozen`: the backbone is not fine-tuned."""
    module = tf.Module()
    module.transform = tft.TFTransformOutput(transform_graph).transform_features_layer()
    module.state = [variable.value for variable in network.variables]
    input_size = None if task.preprocessing.tile else task.preprocessing.input_size
    # TFMA and TF Serving feed an input by its name.
    bytes_specs = [tf.TensorSpec([None], tf.string, IMAGE)]
    pixel_specs = [
        tf.TensorSpec([None, input_size, input_size, 3], tf.uint8, PIXELS),
        tf.TensorSpec([None, 2], tf.int32, SIZE),
    ]

    def trace_from_pixels(precision: Precision) -> tf.types.experimental.PolymorphicFunction:
        infer = functools.partial(network.infer, precision=precision)
        return _trace_with(pixel_specs)(
            lambda pixels, size: task.compute_outputs(infer, pixels, size, calibration)
        )

    predict = trace_from_pixels("float32")

    @_trace_with(bytes_specs)
    def preprocess(image: tf.Tensor) -> Tensors:
        with tf.device("/CPU:0"):  # as in Transform: a GPU may round pixels differently
            outputs = module.transform({IMAGE: image})
            return {spec.name: _parse_batch(outputs[spec.name], spec) for spec in pixel_specs}

    @_trace_with(bytes_specs)
    def serve(image: tf.Tensor) -> Tensors:
        if not task.preprocessing.tile:
            return predict(**preprocess(image))
        # Tiled images differ in size, so they cannot be batched.
        output_specs = predict.get_concrete_function().structured_outputs
        dtypes = {key: spec.dtype for key, spec in output_specs.items()}

        def predict_one(file: tf.Tensor) -> Tensors:
            return {key: value[0] for key, value in predict(**preprocess(file[None])).items()}

        return tf.map_fn(predict_one, image, fn_output_signature=dtypes, parallel_iterations=1)

    signatures = {
        "serving_default": serve,
        "preprocess": preprocess,
        PIXEL_SIGNATURES["float32"]: predict,
    }
    if task.binary_outputs:
        # TF Serving's REST API base64-encodes only the outputs that are named `*_bytes`.
        json_keys = {key: f"{key}_bytes" for key in task.binary_outputs}
        signatures[REST_SIGNATURE] = _trace_with(bytes_specs)(
            lambda image: {json_keys.get(key, key): value for key, value in serve(image).items()}
        )
    if network.precision == "bfloat16":
        signatures[PIXEL_SIGNATURES["bfloat16"]] = trace_from_pixels("bfloat16")
    if is_frozen and isinstance(network, PretrainedNetwork) and task.predicts_from_features:
        pooled = predict.get_concrete_function().structured_outputs["features"]
        infer_head = lambda features: network.infer_from_features([features])  # noqa: E731
        signatures[FEATURE_SIGNATURE] = _trace_with([tf.TensorSpec(pooled.shape, name="features")])(
            lambda features: task.compute_outputs(infer_head, features, None, calibration)
        )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, path, signatures, options)
    from_pixels = predict.get_concrete_function()
    write_onnx_files(from_pixels, task.preprocessing, UPath(path), task.supports_int8)


def _trace_with(inputs: list[tf.TensorSpec]) -> Callable[..., Callable[..., Tensors]]:
    return tf.function(input_signature=inputs, autograph=False)


def _parse_batch(serialized: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    def parse_item(item: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.io.parse_tensor(item, spec.dtype), spec.shape[1:])

    return tf.map_fn(parse_item, serialized, fn_output_signature=spec.dtype)
