"""Query the runs of an output directory. Imports neither TFX nor TensorFlow."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import Artifact

from pixelrail.pipeline.metadata.run_store import list_runs
from pixelrail.pipeline.metadata.store import get_connection_config, open_store
from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import METADATA_URL_VARIABLE, OutputDirectory, PathOrUrl
from pixelrail.schema.records.run import Run

TFX_RUN_TYPE = "pipeline_run"
STALE_RUN_TIMEOUT_SECONDS = 24 * 3600  # of inactivity, for a run that holds no lock


@dataclass(frozen=True)
class History:
    output_directory: OutputDirectory
    store: MetadataStore

    @classmethod
    def open(cls, location: PathOrUrl) -> Self:
        directory = OutputDirectory.from_existing(location)
        if get_connection_config(directory).HasField("sqlite") and not directory.metadata.exists():
            raise UsageError(
                f"{location} has no runs. Start one with `pixelrail run`. For runs on Kubeflow, "
                f"set {METADATA_URL_VARIABLE} to their ML Metadata database."
            )
        return cls(directory, open_store(directory))

    @cached_property
    def runs(self) -> list[Run]:
        """All runs, oldest first. A run whose process died before it finished is `killed`."""
        # Checked before and after the read, in case a run starts or ends in between.
        holder = lock.get_lock_holder(self.output_directory)
        runs = list_runs(self.store)
        holder = holder or lock.get_lock_holder(self.output_directory)
        return [
            run.model_copy(update={"state": "killed"}) if self._has_died(run, holder) else run
            for run in runs
        ]

    def find_run(self, name: str) -> Run:
        """Return the run whose id, row number in `pixelrail runs`, or id prefix is `name`."""
        runs_by_number = {str(number): run for number, run in enumerate(self.runs, 1)}
        if match := ({run.run: run for run in self.runs}.get(name) or runs_by_number.get(name)):
            return match
        matches = [run for run in self.runs if run.run.startswith(name)]
        if len(matches) != 1:
            problem = f"{len(matches)} runs whose ids start with" if matches else "no run"
            raise UsageError(
                f"{self.output_directory.root} has {problem} {name}. `pixelrail runs` lists them."
            )
        return matches[0]

    def get_latest_run(self) -> Run:
        if not self.runs:
            root = self.output_directory.root
            raise UsageError(f"{root} has no runs. Start one with `pixelrail run`.")
        return self.runs[-1]

    def list_artifacts(self, run_id: str) -> list[Artifact]:
        """Return the artifacts that a run produced or reused, even if it was killed."""
        context = self.store.get_context_by_type_and_name(TFX_RUN_TYPE, run_id)
        return self.store.get_artifacts_by_context(context.id) if context else []

    def _has_died(self, run: Run, holder: lock.LockHolder | None) -> bool:
        if run.state != "running":
            return False
        if run.locked:
            return holder is None or holder.since > run.started
        # On Kubeflow and in a notebook, no lock is held between nodes.
        context = self.store.get_context_by_type_and_name(TFX_RUN_TYPE, run.run)
        executions = self.store.get_executions_by_context(context.id) if context else []
        update_times = (execution.last_update_time_since_epoch / 1000 for execution in executions)
        return time.time() - max([run.started, *update_times]) > STALE_RUN_TIMEOUT_SECONDS


def get_relative_artifact_path(artifact: Artifact) -> str:
    """Return `artifacts/NODE/OUTPUT/N`. The URI is stale in a moved or copied directory."""
    return "/".join(artifact.uri.split("/")[-4:])
