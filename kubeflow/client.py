"""A Kubeflow Pipelines client: upload a compiled pipeline, and start, schedule or poll a run."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import kfp
from kfp_server_api import ApiException, V2beta1Run
from upath import UPath
from urllib3.exceptions import HTTPError, MaxRetryError

from pixelrail.runtime.hashing import compute_file_digest
from pixelrail.schema.errors import PixelrailError, UsageError

TOKEN_VARIABLE = "PIXELRAIL_KFP_TOKEN"
TERMINAL_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")
POLL_SECONDS = 3
MAX_FAILED_POLLS = 200  # in a row


@dataclass(frozen=True)
class UploadedPipeline:
    """A pipeline version on the server, and the experiment that contains its runs."""

    name: str
    pipeline_id: str
    version_id: str
    experiment_id: str


@dataclass(frozen=True)
class Submission:
    id: str
    link: str


@dataclass(frozen=True)
class RunStatus:
    state: str
    failed_tasks: frozenset[str]  # the failed tasks' names, in lower case


class KubeflowClient:
    def __init__(self, host: str, namespace: str | None) -> None:
        self._host, self._namespace = host.rstrip("/"), namespace
        self._client = kfp.Client(self._host, existing_token=os.environ.get(TOKEN_VARIABLE))

    @classmethod
    @contextmanager
    def connect(cls, host: str, namespace: str | None = None) -> Iterator[Self]:
        """Connect to `host`. Within the block, a failed request raises a `PixelrailError`."""
        if not host.startswith(("http://", "https://")):
            raise UsageError(f"--host {host}: expected a URL, such as http://localhost:8080.")
        try:
            yield cls(host, namespace)
        except MaxRetryError as error:
            raise PixelrailError(f"Cannot reach {host}: {error.reason}") from None
        except TimeoutError:
            raise PixelrailError(
                f"{host} did not respond as a Kubeflow Pipelines 2 server. In a full Kubeflow, "
                f"the URL ends in /pipeline and {TOKEN_VARIABLE} contains a token."
            ) from None
        except ApiException as error:
            auth_hint = f"\nSet {TOKEN_VARIABLE} to a valid token, and pass --namespace."
            raise PixelrailError(
                f"{host} returned HTTP {error.status}: {str(error.body or error.reason)[:500]}"
                + (auth_hint if error.status in (401, 403) else "")
            ) from None

    def upload_pipeline(self, file: Path, name: str) -> UploadedPipeline:
        """Upload `file` as a version named by its hash, unless that version already exists."""
        client, namespace, path = self._client, self._namespace, str(file)
        response = client.list_pipelines(filter=_filter_by_name(name), namespace=namespace)
        pipelines = response.pipelines or [client.upload_pipeline(path, name, namespace=namespace)]
        pipeline_id = pipelines[0].pipeline_id

        tag = f"{name}-{compute_file_digest(UPath(file))[:12]}"
        response = client.list_pipeline_versions(pipeline_id, filter=_filter_by_name(tag))
        versions = response.pipeline_versions
        version, *_ = versions or [client.upload_pipeline_version(path, tag, pipeline_id)]
        experiment_id = client.create_experiment(name, namespace=namespace).experiment_id
        return UploadedPipeline(name, pipeline_id, version.pipeline_version_id, experiment_id)

    def start_run(
        self, upload: UploadedPipeline, *, push: bool, service_account: str | None = None
    ) -> Submission:
        run = self._client.run_pipeline(
            upload.experiment_id,
            upload.name,
            pipeline_id=upload.pipeline_id,
            version_id=upload.version_id,
            params={"push": push},
            service_account=service_account,
        )
        return Submission(run.run_id, f"{self._host}/#/runs/details/{run.run_id}")

    def schedule_run(
        self, upload: UploadedPipeline, cron: str, *, push: bool, service_account: str | None = None
    ) -> Submission:
        """Create a schedule and disable earlier ones, which would share its output directory."""
        previous_schedules = self._client.list_recurring_runs(
            experiment_id=upload.experiment_id,
            filter=_filter_by_name(upload.name),
            sort_by="created_at desc",
        ).recurring_runs
        schedule_id = self._client.create_recurring_run(
            upload.experiment_id,
            upload.name,
            pipeline_id=upload.pipeline_id,
            version_id=upload.version_id,
            params={"push": push},
            service_account=service_account,
            cron_expression=cron,
            max_concurrency=1,
            no_catchup=True,
        ).recurring_run_id
        for schedule in previous_schedules or ():
            if schedule.status == "ENABLED":
                self._client.disable_recurring_run(schedule.recurring_run_id)
        return Submission(schedule_id, f"{self._host}/#/recurringrun/details/{schedule_id}")

    def wait_for_run(self, run_id: str) -> RunStatus:
        # kfp's wait_for_run_completion never returns for a canceled run.
        while (run := self._fetch_run(run_id)).state not in TERMINAL_STATES:
            time.sleep(POLL_SECONDS)
        tasks = (run.run_details and run.run_details.task_details) or ()
        failed = frozenset(task.display_name.lower() for task in tasks if task.state == "FAILED")
        return RunStatus(run.state, failed)

    def _fetch_run(self, run_id: str) -> V2beta1Run:
        """Retry dropped connections and server errors, which do not affect the run."""
        for _ in range(MAX_FAILED_POLLS):
            try:
                return self._client.get_run(run_id)
            except ApiException as error:
                if 400 <= error.status < 500 and error.status != 429:
                    raise
            except (HTTPError, OSError):
                pass
            time.sleep(POLL_SECONDS)
        raise PixelrailError(
            f"{self._host} failed {MAX_FAILED_POLLS} requests in a row. "
            f"Run {run_id} may still be running: check it in KFP."
        )


def convert_cron(expression: str) -> str:
    """Prepend KFP's seconds field. Without it, KFP reads the daily `0 3 * * *` as hourly."""
    fields = expression.split()
    if len(fields) == 5:
        return " ".join(["0", *fields])
    if expression in ("@hourly", "@daily", "@weekly", "@monthly"):
        return expression
    raise UsageError(f"--cron {expression}: expected five fields, as in '0 3 * * *', or @daily.")


def _filter_by_name(name: str) -> str:
    predicate = {"operation": "EQUALS", "key": "display_name", "stringValue": name}
    return json.dumps({"predicates": [predicate]})
