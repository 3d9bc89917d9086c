"""The state of a run whose nodes are launched one at a time, by a notebook or an orchestrator."""

from collections.abc import Callable

from pixelrail.pipeline.metadata.run_store import find_run, save_run
from pixelrail.pipeline.metadata.store import open_store
from pixelrail.pipeline.runners import lifecycle
from pixelrail.schema.config.sections import Config
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import Run


def run_node(
    config: Config,
    output_directory: OutputDirectory,
    run_id: str,
    node_id: str,
    launch: Callable[[], object],
    recorded_errors: type[BaseException] = Exception,
) -> Run:
    """Call `launch`, unless the node has completed or the run has its outcome. Safe to retry.

    The first node begins the run. Pusher finishes it, as does an error in `recorded_errors`, which
    is raised again. Returns the finished run, or else the run as it was before `launch`.
    """
    run = find_run(open_store(output_directory), run_id)
    run = run or lifecycle.begin_run(config, output_directory, run_id)
    if run.state == "failed":
        run = _reopen_run(output_directory, run)
    if run.state != "running":
        return run
    try:
        # A second launch in one run would give downstream nodes duplicate input artifacts.
        if node_id not in get_completed_nodes(run):
            launch()
    except recorded_errors as error:
        lifecycle.finish_run(output_directory, run_id, error)
        raise
    return lifecycle.finish_run(output_directory, run_id) if node_id == NodeId.PUSHER else run


def get_completed_nodes(run: Run) -> set[str]:
    """Return the ids of the nodes that succeeded or were cached in `run`."""
    return {node.id for node in run.nodes if node.state != "failed"}


def _reopen_run(output_directory: OutputDirectory, run: Run) -> Run:
    """Remove the failure that an earlier attempt recorded."""
    nodes = tuple(node for node in run.nodes if node.state != "failed")
    resumed = {"state": "running", "ended": None, "reasons": (), "exit_code": 0, "nodes": nodes}
    run = run.model_copy(update=resumed)
    save_run(open_store(output_directory), run)
    return run
