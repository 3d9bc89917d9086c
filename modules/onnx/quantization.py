"""Quantize a transformer's blocks to int8, with ONNX Runtime's own kernels.

Activations are quantized at run time, so the result needs no calibration and depends on the
backbone alone. The patch projection and the head stay in float32.
"""

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid

from pixelrail.modules.onnx.graph_editing import GraphIndex, iterate_graphs, normalize_graph

RUNTIME_DOMAIN = "com.microsoft"
# Without VNNI, x86 adds two uint8 x int8 products in 16 bits, and larger weights saturate the sum.
MAX_WEIGHT = 64
# Each dense layer of a block is recognized by the ancestors of its input, nearest first.
NORM_PATH = ("LayerNormalization",)
GELU_PATH = ("Mul", "Add", "Erf", "Div", "Gemm", *NORM_PATH)
QUERY_PATH = ("Transpose", "Mul", "Squeeze", "Split", "Reshape", "Gemm", *NORM_PATH)
ATTENTION_PATH = ("Reshape", "Transpose", "MatMul", "Softmax", "MatMul", *QUERY_PATH)


def quantize_model(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Return an int8 copy of a model from `convert_function`, or None if it has no transformer."""
    if not any(_find_dense_layers(GraphIndex(graph)) for graph in iterate_graphs(model.graph)):
        return None
    quantized = onnx.ModelProto()
    quantized.CopyFrom(model)
    quantized.opset_import.append(make_opsetid(RUNTIME_DOMAIN, 1))
    for graph in iterate_graphs(quantized.graph):
        index = GraphIndex(graph)
        dense_layers = _find_dense_layers(index)
        for node in dense_layers:
            _fuse_attention(index, node)
            _approximate_gelu(index, node)
        for node in dense_layers:
            _quantize_dense(index, node)
    names = [value.name for value in (*model.graph.input, *model.graph.output)]
    normalize_graph(quantized.graph, {name: name for name in names})
    return quantized


def _find_dense_layers(index: GraphIndex) -> list[onnx.NodeProto]:
    paths = NORM_PATH, GELU_PATH, ATTENTION_PATH
    return [
        node
        for node in index.graph.node
        if any(index.match_path(node.output[0], "Gemm", *path) for path in paths)
        and all(name in index.initializers for name in node.input[1:])
    ]


def _fuse_attention(index: GraphIndex, dense: onnx.NodeProto) -> None:
    if not (path := index.match_path(dense.input[0], *ATTENTION_PATH)):
        return
    _, merged, *_, scaling, _, split, heads, _, _ = path
    _, token_count, _, head_count, head_size = index.get_constant(heads.input[1]).tolist()
    shape = np.array([-1, token_count, head_count * head_size])
    shape_name = index.add_constant(f"{merged.output[0]}/shape", shape)
    reshapes = [make_node("Reshape", [name, shape_name], [f"{name}/flat"]) for name in split.output]
    attention = make_node(
        "MultiHeadAttention",
        [reshape.output[0] for reshape in reshapes],
        merged.output,
        domain=RUNTIME_DOMAIN,
        num_heads=head_count,
        scale=index.get_scalar(scaling.input[1]),
    )
    index.replace_node(merged, *reshapes, attention)


def _approximate_gelu(index: GraphIndex, dense: onnx.NodeProto) -> None:
    """The tanh form is twice as fast, and its error is far below the quantization step."""
    if path := index.match_path(dense.input[0], *GELU_PATH):
        gelu, *_, hidden, _ = path
        index.replace_node(
            gelu, make_node("FastGelu", hidden.output, gelu.output, domain=RUNTIME_DOMAIN)
        )


def _quantize_dense(index: GraphIndex, node: onnx.NodeProto) -> None:
    rows, kernel_name, bias_name = node.input
    kernel = index.get_constant(kernel_name)
    scale = np.maximum(np.abs(kernel).max(0), 1e-12) / MAX_WEIGHT  # per output channel
    integers = index.add_constant(f"{kernel_name}/int8", np.rint(kernel / scale).astype(np.int8))
    inputs = [rows, integers, index.add_constant(f"{kernel_name}/scale", scale), "", bias_name]
    index.replace_node(
        node, make_node("DynamicQuantizeMatMul", inputs, node.output, domain=RUNTIME_DOMAIN)
    )
