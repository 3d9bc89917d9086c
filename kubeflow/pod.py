"""The entry point of a pod on Kubeflow Pipelines or Vertex AI."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pixelrail.kubeflow import parameters
from pixelrail.pipeline.report.renderer import render_report
from pixelrail.pipeline.runners import lifecycle
from pixelrail.pipeline.runners.orchestrated import (
    OrchestratedRun,
    exit_on_failure,
    print_status,
    report_errors,
)
from pixelrail.runtime import google_cloud
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import (
    METADATA_PASSWORD_VARIABLE,
    METADATA_URL_VARIABLE,
    OutputDirectory,
)
from pixelrail.schema.records.run import Run

RETRY_DELAY_SECONDS = 30
KILLED_MESSAGE = (
    "The pod of {node} was killed, or never started. Check its events in KFP; "
    "if it ran out of memory, increase kubeflow.nodes.{node}.memory."
)


def run_task(kind: str, arguments: Mapping[str, Any]) -> None:
    """Run a `node`, `verdict` or `report` task, given its KFP arguments by name.

    Compiled pipelines embed a call of this function: keep its import path and signature, and
    accept the arguments of an older compiled file.
    """
    with report_errors():
        if kind not in ("node", "verdict", "report"):
            raise PixelrailError(f"Unknown task kind {kind!r}. Recompile the pipeline.")
        overrides = {name: arguments[name] for name in parameters.CONFIG_KEYS if name in arguments}
        config = parameters.unpack_config(arguments["config"], overrides)
        # Every run would have this id, and so would find the first one's outcome and do nothing.
        if "{{" in (run_id := arguments["run_id"]):
            raise PixelrailError(
                f"The server did not replace {run_id} with the run's id. "
                "Upgrade Kubeflow Pipelines to 2.5.0 or later."
            )
        if kind == "node":
            retries = arguments.get("retries", 0)
            run_node(config, arguments["node_id"], run_id, push=arguments["push"], retries=retries)
            return
        if kind == "verdict":  # a refused model fails the KFP run, but no node
            exit_on_failure(_open_run(config, run_id).load_record())
        if "page" in arguments:
            metrics = export_report(config, run_id, Path(arguments["page"].path))
            arguments["metrics"].metadata.update(metrics)


def run_node(config: Config, node_id: str, run_id: str, *, push: bool, retries: int = 0) -> None:
    """Run one node, and retry any error except a usage error or a rejection."""
    for remaining_count in reversed(range(retries + 1)):
        try:
            _open_run(config, run_id).run_node(node_id, push=push)
            return
        except Exception as error:
            is_final = isinstance(error, PixelrailError) and error.exit_code != 1
            if is_final or not remaining_count:
                raise
            print(f"{node_id} failed: {error!r}. Retrying in {RETRY_DELAY_SECONDS} s.", flush=True)
        time.sleep(RETRY_DELAY_SECONDS)


def export_report(config: Config, run_id: str, report_path: Path) -> dict[str, float]:
    """Write the run's report to `report_path`, and return its metrics."""
    orchestrated_run = _open_run(config, run_id)
    run = orchestrated_run.finish(KILLED_MESSAGE)
    report_path.parent.mkdir(parents=True, exist_ok=True)
    report_path.write_bytes(render_report(orchestrated_run.directory, run).encode())
    print_status(run)
    return _collect_metrics(run)


def _open_run(config: Config, run_id: str) -> OrchestratedRun:
    if mysql := config.kubeflow.mysql:
        os.environ[METADATA_URL_VARIABLE] = mysql.url
        if mysql.uses_secret_manager:
            os.environ[METADATA_PASSWORD_VARIABLE] = _read_secret(mysql.secret)
    directory = OutputDirectory.from_path(config.kubeflow.root)
    lifecycle.disable_gce_metadata_check(config, directory)
    return OrchestratedRun(config, directory, run_id)


def _read_secret(name: str) -> str:
    """Return the latest version of a secret in Google's Secret Manager."""
    google_cloud.restore_metadata_check()
    from google.api_core.exceptions import GoogleAPIError
    from google.cloud.secretmanager import SecretManagerServiceClient

    try:
        version = SecretManagerServiceClient().access_secret_version(name=f"{name}/versions/latest")
    except GoogleAPIError as error:
        raise PixelrailError(
            f"kubeflow.mysql.secret: cannot read {name} ({error}). Check that it exists, and that "
            "the service account has roles/secretmanager.secretAccessor."
        ) from None
    return version.payload.data.decode().rstrip("\r\n")  # `echo` appends a newline


def _collect_metrics(run: Run) -> dict[str, float]:
    metrics = {f"photos/{split}": count for split, count in run.counts}
    for name, value in run.metrics.items():
        by_class = value.items() if isinstance(value, dict) else ()
        metrics |= {f"{name}/{label}": score for label, score in by_class} or {name: value}
    return metrics | {"pushed": int(run.pushed), "version": run.version or 0}
