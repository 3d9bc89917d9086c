"""Rewrite converted graphs with fewer standard ops, in the forms that runtimes have kernels for."""

import math

import numpy as np
import onnx
from onnx.helper import get_node_attr_value, make_node, tensor_dtype_to_np_dtype

from pixelrail.modules.onnx.graph_editing import GraphIndex, iterate_graphs


def fuse_graph(graph: onnx.GraphProto) -> None:
    """Rewrite `graph` and its subgraphs in place. `normalize_graph` must follow."""
    _bypass_identities([node for scope in iterate_graphs(graph) for node in scope.node])
    for index in map(GraphIndex, iterate_graphs(graph)):
        for node in index.graph.node:
            node.input[:] = [_fold_input(index, name) for name in node.input]
        for node in list(index.graph.node):
            _fuse_layer_norm(index, node)
            _rewrite_gelu(index, node)
            _round_scales_up(index, node)


def _bypass_identities(nodes: list[onnx.NodeProto]) -> None:
    """Skip Identity nodes, and the inverse transposes that tf2onnx leaves between convolutions."""
    aliases = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity"}
    transposes = {n.output[0]: n for n in nodes if n.op_type == "Transpose" and n.attribute}
    for name, second in transposes.items():
        if first := transposes.get(second.input[0]):
            inverse = np.argsort(get_node_attr_value(first, "perm")).tolist()
            if get_node_attr_value(second, "perm") == inverse:
                aliases[name] = first.input[0]
    for node in nodes:
        while aliases.keys() & node.input:
            node.input[:] = [aliases.get(name, name) for name in node.input]


def _fold_input(index: GraphIndex, name: str) -> str:
    """Precompute what tf2onnx does to constants, such as the transpose of a kernel."""
    node = index.producers.get(name)
    if node is None or node.op_type not in ("Cast", "Reshape", "Transpose"):
        return name
    sources = [_fold_input(index, source) for source in node.input]
    if not all(source in index.initializers for source in sources):
        return name
    if (folded_name := f"{name}/folded") in index.initializers:
        return folded_name
    value, *operands = map(index.get_constant, sources)
    if node.op_type == "Cast":
        value = value.astype(tensor_dtype_to_np_dtype(get_node_attr_value(node, "to")))
    elif node.op_type == "Reshape":
        value = value.reshape(operands[0])
    else:
        value = value.transpose(node.attribute[0].ints if node.attribute else None)
    return index.add_constant(folded_name, value)


def _round_scales_up(index: GraphIndex, node: onnx.NodeProto) -> None:
    """Resize floors `length * scale`, so tf2onnx's float32 scale of 5 / 3 resizes 3 rows to 4."""
    if node.op_type == "Resize" and node.input[2] in index.initializers:
        scales = index.get_constant(node.input[2])
        scales = np.where(scales % 1, np.nextafter(scales, np.inf), scales)
        node.input[2] = index.add_constant(f"{node.output[0]}/scales", scales)


def _fuse_layer_norm(index: GraphIndex, node: onnx.NodeProto) -> None:
    """Match `centered * rsqrt(mean(centered ** 2, -1) + epsilon)`."""
    op_types = "Mul", "Reciprocal", "Sqrt", "Add", "ReduceMean", "Mul", "Sub", "ReduceMean"
    if not (path := index.match_path(node.output[0], *op_types)):
        return
    *_, add, variance, square, center, mean = path
    rows, centered = mean.input[0], center.output[0]
    if (
        center.input[0] == rows
        and {node.input[0], *square.input} == {centered}
        and all(index.get_scalar(reduction.input[1]) == -1 for reduction in (mean, variance))
        and (epsilon := index.get_scalar(add.input[1]))
    ):
        # The ones have the shape of the last axis, which a runtime's constant folding finds.
        width, ones = f"{centered}/width", f"{centered}/ones"
        one = onnx.numpy_helper.from_array(np.ones(1, np.float32))
        index.replace_node(
            node,
            make_node("Shape", [rows], [width], start=-1),
            make_node("ConstantOfShape", [width], [ones], value=one),
            make_node("LayerNormalization", [rows, ones], node.output, epsilon=epsilon),
        )


def _rewrite_gelu(index: GraphIndex, node: onnx.NodeProto) -> None:
    """Replace `x / 2 * (1 - erf(-x * sqrt(0.5)))` by the form that runtimes recognize."""
    if not (path := index.match_path(node.output[0], "Mul", "Sub", "Erf", "Mul", "Neg")):
        return
    _, complement, erf, scaling, negation = path
    values, one, root = negation.input[0], complement.input[0], math.sqrt(2)
    if index.get_scalar(one) == 1 and index.get_scalar(scaling.input[1]) == np.float32(1 / root):
        divisor = index.add_constant(f"{erf.output[0]}/divisor", np.array(root, np.float32))
        index.replace_node(scaling, make_node("Div", [values, divisor], scaling.output))
        index.replace_node(complement, make_node("Add", [erf.output[0], one], complement.output))
