"""Record and list how each version was released: by a push, a promotion or a rollback."""

import time
from datetime import datetime
from typing import Annotated, Literal

from ml_metadata.proto.metadata_store_pb2 import STRING, Event, Execution, ExecutionType
from pydantic import Field

from pixelrail.pipeline.metadata.history import History, get_relative_artifact_path
from pixelrail.schema.base import Record
from pixelrail.schema.node_ids import NodeId

RELEASE_TYPE = "pixelrail_release"

ReleaseAction = Literal["push", "promote", "rollback", "keep"]


class Release(Record):
    version: int
    action: ReleaseAction
    released_at: Annotated[float, Field(alias="at")]  # Unix time
    run: str  # the run whose gate the model passed
    model: str  # the Trainer's artifact, relative to the output directory
    copy_of: int | None = None  # the version that a "rollback" or "keep" republished

    def __str__(self) -> str:
        return {
            "push": f"pushed by run {self.run}",
            "promote": f"promoted from run {self.run}",
            "rollback": f"a rollback to version {self.copy_of}",
            "keep": f"version {self.copy_of} kept, with its hold ended",
        }[self.action]


def list_releases(history: History) -> dict[int, Release]:
    """Return every release by version number, in ascending order."""
    pushes = [
        Release(
            version=run.version,
            action="push",
            released_at=run.ended or run.started,
            run=run.run,
            model=model,
        )
        for run in history.runs
        if run.pushed and run.version and (model := run.get_output(NodeId.TRAINER, "model"))
    ]
    releases = [
        Release.model_validate_json(execution.properties["record"].string_value)
        for execution in history.store.get_executions_by_type(RELEASE_TYPE)
    ]
    # The later record wins, since a number is reused after the highest version is deleted.
    ordered = sorted(pushes + releases, key=lambda release: release.released_at)
    by_version = {release.version: release for release in ordered}
    # If a process was killed between a push and its record, only the model card has it.
    directory = history.output_directory
    if unrecorded := set(directory.list_version_numbers()) - by_version.keys():
        for number in unrecorded.intersection(directory.list_complete_versions()):
            by_version[number] = _read_release_from_card(history, number)
    return dict(sorted(by_version.items()))


def record_release(
    history: History, number: int, action: ReleaseAction, copy_of: int | None
) -> Release:
    """Record a release without a Pusher, as an execution whose input is the model."""
    fields = {"action": action, "copy_of": copy_of, "released_at": time.time()}
    release = _read_release_from_card(history, number).model_copy(update=fields)
    store = history.store
    release_type = ExecutionType(name=RELEASE_TYPE, properties={"record": STRING})
    type_id = store.put_execution_type(release_type)
    execution = Execution(type_id=type_id, last_known_state=Execution.COMPLETE)
    execution.properties["record"].string_value = release.model_dump_json()
    # Only the event is written: TFX keys its cache on the stored artifact, update time included.
    inputs = [
        (None, Event(type=Event.INPUT, artifact_id=artifact.id))
        for artifact in history.list_artifacts(release.run)
        if get_relative_artifact_path(artifact) == release.model
    ]
    store.put_execution(execution, inputs, contexts=[])
    return release


def _read_release_from_card(history: History, number: int) -> Release:
    card = history.output_directory.read_card(number)
    return Release(
        version=number,
        action="rollback" if card.rollback_of else "push",
        released_at=datetime.fromisoformat(card.pushed_at).timestamp() if card.pushed_at else 0,
        run=card.run or "",
        model=card.artifact,
        copy_of=card.rollback_of,
    )
