"""Convert a traced TensorFlow function to an ONNX model of standard ops."""

import onnx
import tensorflow as tf
from onnx import helper

from pixelrail.modules.onnx.builder import OPSET, GraphBuilder
from pixelrail.modules.onnx.fusion import fuse_graph
from pixelrail.modules.onnx.graph_editing import normalize_graph
from pixelrail.modules.onnx.interpreter import Interpreter


def convert_function(function: tf.types.experimental.ConcreteFunction) -> onnx.ModelProto:
    """Convert `function` with the current values of its variables. The result is deterministic.

    Inputs keep their names. Outputs are named by their keys, or else `output_0`, `output_1`, ...
    """
    builder = GraphBuilder("main/")
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    inputs = [builder.add_placeholder(argument.dtype, argument.shape) for argument in arguments]
    outputs = Interpreter(function).call_function(
        builder, function.function_def.signature.name, [*inputs, *function.captured_inputs]
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(
        builder.build_graph(inputs, outputs), opset_imports=opsets, producer_name="pixelrail"
    )
    fuse_graph(model.graph)
    names = [argument.op.name for argument in arguments]
    if isinstance(function.structured_outputs, dict):
        names += sorted(function.structured_outputs)
    else:
        names += [f"output_{index}" for index in range(len(outputs))]
    generated_names = [value.name for value in (*model.graph.input, *model.graph.output)]
    normalize_graph(model.graph, dict(zip(generated_names, names, strict=True)))
    return model
