"""Run a traced function with its weights folded into constants.

oneDNN reorders a variable on every call but a constant only once, so folding nearly halves
single-image latency. TensorFlow's own conversion copies the weights in each pass, which takes
seconds and gigabytes, so here the graph is optimized before the weights are inlined.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.compat import v1
from tensorflow.python.grappler import tf_optimizer

CPU_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"  # Grappler only fuses placed ops
MAX_FOLDED_BYTES = 400_000_000  # of weights; a session holds several copies


def wrap_for_numpy(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Wrap `function` to take NumPy arrays by keyword and to return NumPy arrays."""

    def call_with_arrays(**inputs: Any) -> Any:
        outputs = function(**{name: tf.constant(value) for name, value in inputs.items()})
        return tf.nest.map_structure(lambda output: output.numpy(), outputs)

    return call_with_arrays


def fold_constants(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Like `wrap_for_numpy`, but fold the weights if possible, which ignores later updates."""
    variables = {id(variable.handle): variable for variable in function.variables}
    weight_bytes = sum(var.shape.num_elements() * var.dtype.size for var in variables.values())
    captures = {inner.op.name: variables.get(id(outer)) for outer, inner in function.graph.captures}
    if weight_bytes > MAX_FOLDED_BYTES or tf.config.list_logical_devices("GPU"):
        return wrap_for_numpy(function)
    graph = _inline_variables(_optimize_graph(function), captures)
    if graph is None:
        return wrap_for_numpy(function)
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    rewrite = config.graph_options.rewrite_options
    rewrite.optimizers.append("remap")
    rewrite.meta_optimizer_iterations = rewrite.ONE
    session = v1.Session(graph=graph, config=config)
    names = [output.name for output in function.outputs]
    outputs = tf.nest.pack_sequence_as(function.structured_outputs, names)
    return lambda **inputs: session.run(outputs, {f"{key}:0": inputs[key] for key in inputs})


def _optimize_graph(function: tf.types.experimental.ConcreteFunction) -> v1.GraphDef:
    """Inline function calls without fusing ops: a fused bfloat16 convolution cannot be imported."""
    meta_graph = v1.MetaGraphDef(graph_def=function.graph.as_graph_def())
    for node in meta_graph.graph_def.node:
        node.device = CPU_DEVICE
    preserved_names = [tensor.name for tensor in (*function.inputs, *function.outputs)]
    meta_graph.collection_def["train_op"].node_list.value.extend(preserved_names)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def _inline_variables(
    graph_def: v1.GraphDef, captures: Mapping[str, tf.Variable | None]
) -> tf.Graph | None:
    """Return None if a capture has a use other than a direct read, as in the tile loop."""
    reads = {
        node.name: weight
        for node in graph_def.node
        if node.op == "ReadVariableOp" and (weight := captures.get(node.input[0])) is not None
    }
    nodes = [node for node in graph_def.node if node.name not in reads]
    if any(name in captures for node in nodes for name in node.input):
        return None
    folded = v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    control_inputs = {f"^{name}" for name in (*reads, *captures)}
    uncast_reads: set[str] = set()
    for node in nodes:
        if node.op == "Cast" and node.input[0] in reads:
            _add_constant(folded, node.name, tf.cast(reads[node.input[0]], node.attr["DstT"].type))
        else:
            node.input[:] = [name for name in node.input if name not in control_inputs]
            uncast_reads.update(reads.keys() & node.input)
            folded.node.append(node)
    for name in sorted(uncast_reads):
        _add_constant(folded, name, reads[name].read_value())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(folded, name="")
    return graph


def _add_constant(graph_def: v1.GraphDef, name: str, value: tf.Tensor) -> None:
    node = graph_def.node.add(name=name, op="Const", device=CPU_DEVICE)
    node.attr["dtype"].type = value.dtype.as_datatype_enum
    node.attr["value"].tensor.ParseFromString(tf.io.serialize_tensor(value).numpy())
