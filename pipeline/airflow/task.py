"""The process of one Airflow task: `python -m` this module with the arguments of `run_task`."""

import gc
import sys

from pixelrail.pipeline.airflow.compiler import VERDICT
from pixelrail.pipeline.runners import lifecycle
from pixelrail.pipeline.runners.orchestrated import OrchestratedRun, exit_on_failure, report_errors
from pixelrail.schema.config.sections import Config
from pixelrail.schema.output_directory import OutputDirectory

KILLED_MESSAGE = "The task {node} was killed, or never started. See its log in Airflow."


def run_task(task_id: str, run_id: str, action: str, out: str, config_json: str) -> None:
    """Run a node, or else exit with the run's outcome. `action` is `push` or `hold`."""
    with report_errors():
        config, directory = Config.model_validate_json(config_json), OutputDirectory.from_path(out)
        lifecycle.disable_gce_metadata_check(config, directory)
        run = OrchestratedRun(config, directory, run_id)
        if task_id == VERDICT:
            exit_on_failure(run.finish(KILLED_MESSAGE))
        else:
            run.run_node(task_id, push=action == "push")


if __name__ == "__main__":
    gc.set_threshold(100_000, 20, 100)  # the frameworks allocate a million long-lived objects
    run_task(*sys.argv[1:])
    gc.freeze()
