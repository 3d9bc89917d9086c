"""The private APIs of TFX and Beam that the runners use, and their patches.

Review this file and `components/base.py` when upgrading either library.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator

from apache_beam.options.pipeline_options import StandardOptions
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig
from tfx.dsl.compiler import compiler, constants
from tfx.orchestration import metadata
from tfx.orchestration.beam import beam_dag_runner
from tfx.orchestration.local import runner_utils
from tfx.orchestration.pipeline import Pipeline
from tfx.orchestration.portable import launcher, runtime_parameter_utils
from tfx.proto.orchestration import pipeline_pb2

type NodeLauncher = Callable[[pipeline_pb2.Pipeline, str], object]

# TFX and TFMA warn of these dozens of times per run, and no user can act on them.
IGNORED_WARNINGS = (
    "ArtifactQuery.property_predicate is not supported",
    "Examples artifact does not have payload_format",
    "Failed to extract number of input bytes",
    "Fallback to non-ZetaSQL",
    "tf_record_iterator (from tensorflow",
)
# By run id. Beam pickles each node and rewrites its errors, so both are passed outside Beam.
_launchers: dict[str, NodeLauncher] = {}
_failures: dict[str, Exception] = {}


@contextlib.contextmanager
def patch_frameworks() -> Iterator[None]:
    """Filter `IGNORED_WARNINGS`, and replace Beam's default runner, which downloads Prism."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return not any(warning in record.getMessage() for warning in IGNORED_WARNINGS)

    with contextlib.ExitStack() as stack:
        stack.callback(setattr, StandardOptions, "DEFAULT_RUNNER", StandardOptions.DEFAULT_RUNNER)
        StandardOptions.DEFAULT_RUNNER = "FnApiRunner"  # a runner in `beam_args` overrides it
        for logger in map(logging.getLogger, ("absl", "tensorflow")):
            logger.addFilter(is_relevant)
            stack.callback(logger.removeFilter, is_relevant)
        yield


def initialize_interactive_beam() -> None:
    """Create Beam's notebook environment, which displays a script on its first use."""
    from apache_beam.runners.interactive import interactive_environment

    interactive_environment.current_env()


def compile_pipeline(pipeline: Pipeline, run_id: str) -> pipeline_pb2.Pipeline:
    """Return TFX's intermediate representation of `pipeline`, bound to `run_id`."""
    compiled = compiler.Compiler().compile(pipeline)
    runtime_parameter_utils.substitute_runtime_parameter(
        compiled, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id}
    )
    return compiled


def launch_node(
    compiled: pipeline_pb2.Pipeline, node: pipeline_pb2.PipelineNode, connection: ConnectionConfig
) -> int | None:
    """Run `node` on TFX's portable launcher, and return its ML Metadata execution id, if any."""
    deployment, node_id = runner_utils.extract_local_deployment_config(compiled), node.node_info.id
    node_launcher = launcher.Launcher(
        pipeline_node=node,
        mlmd_connection=metadata.Metadata(connection),
        pipeline_info=compiled.pipeline_info,
        pipeline_runtime_spec=compiled.runtime_spec,
        executor_spec=runner_utils.extract_executor_spec(deployment, node_id),
        custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, node_id),
    )
    return node_launcher.launch().execution_id


def run_on_beam(compiled: pipeline_pb2.Pipeline, launch: NodeLauncher) -> None:
    """Have BeamDagRunner call `launch` for each node. A node's error is raised unchanged."""
    run_id = compiled.runtime_spec.pipeline_run_id.field_value.string_value
    _launchers[run_id] = launch
    try:
        _Runner().run_with_ir(compiled)
    except Exception:
        if run_id in _failures:
            raise _failures.pop(run_id) from None
        raise
    finally:
        del _launchers[run_id]


class _Node(beam_dag_runner.PipelineNodeAsDoFn):
    def _run_node(self) -> None:
        run_id = self._pipeline_runtime_spec.pipeline_run_id.field_value.string_value
        try:
            _launchers[run_id](self._pipeline, self._node_id)
        except Exception as error:
            _failures[run_id] = error
            raise RuntimeError(f"{self._node_id} failed") from error


class _Runner(beam_dag_runner.BeamDagRunner):
    _PIPELINE_NODE_DO_FN_CLS = _Node
