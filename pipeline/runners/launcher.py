"""Run the DAG's nodes and record each: all of them on BeamDagRunner, or one at a time."""

import time

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import Event, Execution
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.orchestration import pipeline_pb2
from upath import UPath

from pixelrail.pipeline.metadata.run_store import find_run, save_run
from pixelrail.pipeline.metadata.store import get_connection_config, open_store
from pixelrail.pipeline.runners import tfx_compat
from pixelrail.runtime import progress
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import NodeRun

NODE_STATES = {Execution.COMPLETE: "done", Execution.CACHED: "cached"}


def launch_node(pipeline: Pipeline, node_id: str, run_id: str) -> NodeRun:
    """Run one node of a started run. Other processes may have run its upstream nodes."""
    with tfx_compat.patch_frameworks():
        return _launch_and_record(tfx_compat.compile_pipeline(pipeline, run_id), node_id)


def launch_all_nodes(pipeline: Pipeline, run_id: str) -> None:
    """Run every node of a started run."""
    with tfx_compat.patch_frameworks():
        tfx_compat.run_on_beam(tfx_compat.compile_pipeline(pipeline, run_id), _launch_and_record)


def _launch_and_record(compiled: pipeline_pb2.Pipeline, node_id: str) -> NodeRun:
    runtime = compiled.runtime_spec
    artifacts_path = UPath(runtime.pipeline_root.field_value.string_value)
    directory = OutputDirectory.from_path(artifacts_path.parent)
    nodes = (entry.pipeline_node for entry in compiled.nodes)
    (node,) = (node for node in nodes if node.node_info.id == node_id)
    started = time.monotonic()
    result = NodeRun(id=node_id, state="failed", seconds=0, upstream=tuple(node.upstream_nodes))
    try:
        with progress.show_bar(node_id):
            execution_id = tfx_compat.launch_node(compiled, node, get_connection_config(directory))
        # Connect only now: MySQL closes a connection that is idle for `wait_timeout`.
        result = _add_execution_result(result, open_store(directory), execution_id, directory)
    finally:
        result = result.model_copy(update={"seconds": round(time.monotonic() - started, 2)})
        run_id = runtime.pipeline_run_id.field_value.string_value
        _save_node_run(open_store(directory), run_id, result)
    # The launcher returns normally when it could not find a node's inputs.
    if result.state == "failed":
        raise PixelrailError(f"{node_id} could not start: an upstream node has not completed.")
    duration = "cached" if result.state == "cached" else f"{result.seconds:.1f} s"
    progress.log_message(f"✓ {node_id:<17}{duration:>9}", "dim")
    return result


def _add_execution_result(
    result: NodeRun, store: MetadataStore, execution_id: int | None, directory: OutputDirectory
) -> NodeRun:
    if execution_id is None:
        return result
    (execution,) = store.get_executions_by_id([execution_id])
    events = store.get_events_by_execution_ids([execution_id])
    keys = {e.artifact_id: e.path.steps[0].key for e in events if e.type == Event.OUTPUT}
    outputs = {
        keys[artifact.id]: directory.get_relative_path(artifact.uri)
        for artifact in store.get_artifacts_by_id(list(keys))
    }
    state = NODE_STATES.get(execution.last_known_state, "failed")
    return result.model_copy(update={"state": state, "outputs": outputs})


def _save_node_run(store: MetadataStore, run_id: str, result: NodeRun) -> None:
    if run := find_run(store, run_id):
        nodes = {node.id: node for node in (*run.nodes, result)}
        save_run(store, run.model_copy(update={"nodes": tuple(nodes.values())}))
