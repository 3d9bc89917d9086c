"""Inspect, sort and prune ONNX graphs, and the bodies of their loops."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import numpy_helper


class GraphIndex:
    """Looks up the tensors of one graph by name. Replaced nodes stay until `normalize_graph`."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.producers = {name: node for node in graph.node for name in node.output}
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}

    def get_constant(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.initializers[name])

    def get_scalar(self, name: str) -> float | None:
        """Return the value of a constant that has one element, and otherwise None."""
        is_scalar = name in self.initializers and math.prod(self.initializers[name].dims) == 1
        return self.get_constant(name).item() if is_scalar else None

    def add_constant(self, name: str, value: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        self.initializers[name] = self.graph.initializer[-1]
        return name

    def match_path(self, name: str, *op_types: str) -> list[onnx.NodeProto]:
        """Return the producer of `name` and a chain of its ancestors with `op_types`, or []."""
        node = self.producers.get(name)
        if node is None or node.op_type != op_types[0]:
            return []
        if len(op_types) == 1:
            return [node]
        paths = (self.match_path(source, *op_types[1:]) for source in node.input)
        return next(([node, *path] for path in paths if path), [])

    def replace_node(self, node: onnx.NodeProto, *replacements: onnx.NodeProto) -> None:
        """Overwrite `node` with the last of `replacements`, and add the others."""
        for replacement in replacements[:-1]:
            self.graph.node.append(replacement)
            self.producers.update(dict.fromkeys(replacement.output, self.graph.node[-1]))
        node.CopyFrom(replacements[-1])


def iterate_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in _get_subgraphs(node):
            yield from iterate_graphs(subgraph)


def normalize_graph(graph: onnx.GraphProto, public_names: Mapping[str, str]) -> None:
    """Prune, sort and number the nodes and tensors, so that equal graphs serialize equally."""
    _sort_and_prune(graph)
    names, numbers = {"": "", **public_names}, itertools.count()

    def rename(name: str) -> str:
        if name not in names:
            names[name] = f"t{next(numbers)}"
        return names[name]

    for scope in iterate_graphs(graph):
        for node in scope.node:
            node.input[:], node.output[:] = map(rename, node.input), map(rename, node.output)
            node.name = f"{node.op_type}_{node.output[0]}"
        for value in (*scope.input, *scope.output, *scope.initializer):
            value.name = rename(value.name)
        scope.initializer.sort(key=lambda tensor: tensor.name)


def _sort_and_prune(graph: onnx.GraphProto) -> list[str]:
    """Order the nodes depth first from the outputs. Return the names read from outer graphs."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    stack = [(output.name, False) for output in reversed(graph.output)]
    visited, order, leaves = set[int](), list[int](), dict[str, None]()
    while stack:
        name, is_expanded = stack.pop()
        if (index := producers.get(name)) is None:
            leaves[name] = None
        elif is_expanded:
            order.append(index)
        elif index not in visited:
            visited.add(index)
            node = graph.node[index]
            captures = itertools.chain.from_iterable(map(_sort_and_prune, _get_subgraphs(node)))
            stack += [(name, True), *((source, False) for source in [*node.input, *captures][::-1])]
    ranks = {graph.node[index].output[0]: rank for rank, index in enumerate(order)}
    graph.node.sort(key=lambda node: ranks.get(node.output[0], len(ranks)))
    del graph.node[len(ranks) :]
    graph.initializer.sort(key=lambda tensor: tensor.name not in leaves)
    del graph.initializer[sum(tensor.name in leaves for tensor in graph.initializer) :]
    local_names = {value.name for value in (*graph.input, *graph.initializer)}
    return [name for name in leaves if name not in local_names]


def _get_subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
