"""Build one ONNX graph from TensorFlow ops, and evaluate those with constant inputs at once."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import compose, helper, numpy_helper
from tf2onnx import optimizer, tfonnx

OPSET = 18
MAX_INLINE_ELEMENTS = 64  # tf2onnx copies constants in each pass, so larger ones bypass it

_tf2onnx_lock = threading.Lock()  # it generates names from a global counter


class ConversionError(Exception):
    """The function has no ONNX equivalent. The message is the reason."""


def is_constant(value: Any) -> bool:
    return not any(map(tf.is_symbolic_tensor, tf.nest.flatten(value)))


class GraphBuilder:
    """Collects TensorFlow ops for tf2onnx, which sees weights and `add_node` as placeholders."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._graph = prefix, tf.Graph()
        self._placeholders: list[str] = []
        self._exported: list[str] = []
        self._nodes: list[onnx.NodeProto] = []
        self._weights: dict[str, tf.Tensor] = {}

    def apply_function(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Call `function` eagerly if all `inputs` are constant, and otherwise in the graph."""
        if is_constant(inputs):
            return function(*inputs)
        inputs = tf.nest.map_structure(self._import_tensor, inputs)
        with self._graph.as_default():
            return function(*inputs)

    def add_placeholder(self, dtype: tf.DType, shape: Any) -> tf.Tensor:
        with self._graph.as_default():
            placeholder = tf.compat.v1.placeholder(dtype, shape)
        self._placeholders.append(placeholder.name)
        return placeholder

    def add_node(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[tf.Tensor], **attributes: Any
    ) -> None:
        """Add an ONNX node that computes the placeholders `outputs`."""
        names = [self._prefix + output.name for output in outputs]
        self._nodes.append(helper.make_node(op_type, inputs, names, **attributes))

    def export_tensor(self, tensor: tf.Tensor) -> str:
        """Return an ONNX name for `tensor`, which is also valid in subgraphs."""
        tensor = self._import_tensor(tensor)
        with self._graph.as_default():
            self._exported.append(tf.identity(tensor).name)
        return self._prefix + self._exported[-1]

    def build_graph(
        self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]
    ) -> onnx.GraphProto:
        """Return the graph between `inputs` and `outputs`, with its nodes not yet sorted."""
        output_infos = [_describe_tensor(self.export_tensor(tensor), tensor) for tensor in outputs]
        input_infos = [_describe_tensor(self._prefix + tensor.name, tensor) for tensor in inputs]
        converted = compose.add_prefix_graph(self._run_tf2onnx(), self._prefix)
        nodes = [*converted.node, *self._nodes]
        graph = helper.make_graph(nodes, "graph", input_infos, output_infos, converted.initializer)
        for name, weight in self._weights.items():
            graph.initializer.append(numpy_helper.from_array(weight.numpy(), name))
        return graph

    def _import_tensor(self, tensor: tf.Tensor) -> tf.Tensor:
        if tf.is_symbolic_tensor(tensor):
            return tensor
        if tensor.dtype.is_floating and tensor.shape.num_elements() > MAX_INLINE_ELEMENTS:
            placeholder = self.add_placeholder(tensor.dtype, tensor.shape)
            self._weights[self._prefix + placeholder.name] = tensor
            return placeholder
        value = tensor.numpy()
        with self._graph.as_default():
            return tf.constant(value, tensor.dtype)

    def _run_tf2onnx(self) -> onnx.GraphProto:
        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # failures are raised instead
        with _tf2onnx_lock:
            graph = tfonnx.process_tf_graph(
                self._graph,
                opset=OPSET,
                input_names=self._placeholders,
                output_names=self._exported,
            )
            # The other passes take seconds, and runtimes repeat them when they load a model.
            passes = {
                "transposes": optimizer.TransposeOptimizer,
                "identities": optimizer.IdentityOptimizer,
            }
            graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=passes)
            unsupported = {node.type for node in graph.get_nodes() if not _is_supported(node)}
            if unsupported:
                raise ConversionError(f"ONNX has no equivalent of {', '.join(sorted(unsupported))}")
            return graph.make_graph("")


def _is_supported(node: Any) -> bool:
    return node.is_const() or node.is_graph_input() or onnx.defs.has(node.type)


def _describe_tensor(name: str, tensor: tf.Tensor) -> onnx.ValueInfoProto:
    numpy_type = np.dtype(tensor.dtype.as_numpy_dtype)
    shape = None if tensor.shape.rank is None else tensor.shape.as_list()
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(numpy_type), shape)
