"""Trace a version back through the DAG to its images, and an image to its versions."""

from functools import cache
from typing import Annotated, Any

from ml_metadata.proto.metadata_store_pb2 import Artifact, Event
from pydantic import Field
from upath import UPath

from pixelrail.pipeline.metadata.history import TFX_RUN_TYPE, History, get_relative_artifact_path
from pixelrail.pipeline.metadata.releases import Release, list_releases
from pixelrail.schema.base import Record
from pixelrail.schema.errors import PixelrailError, UsageError
from pixelrail.schema.records.dataset import IMAGES_FILE, ImageRecord, Split, read_image_list


class LineageStep(Record):
    """One execution of a node."""

    node: str
    execution: int
    run: str  # the run that executed it; later runs may have reused its outputs
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Lineage(Record):
    version: int
    served: bool
    releases: tuple[Release, ...]  # this version, then each one that it is a copy of
    run: str  # the run whose gate the model passed
    trained_in: str
    config: dict[str, Any]
    code: str
    libraries: dict[str, str]
    steps: tuple[LineageStep, ...]  # latest first
    image_list: Annotated[str, Field(alias="photo_list")]
    images: Annotated[tuple[ImageRecord, ...], Field(alias="photos")]  # the train and eval splits


class ImageUsage(Record):
    """The use of an image by a version: for fitting (`train`) or model selection (`eval`)."""

    version: int
    name: str
    label: str
    split: Split


def trace_lineage(history: History, number: int | None = None) -> Lineage:
    """Return the lineage of version `number`, by default the served version."""
    directory = history.output_directory
    releases, served_version = list_releases(history), directory.get_served_version()
    number = served_version if number is None else number
    if number is None or number not in releases:
        available = ", ".join(map(str, releases)) or "none"
        requested = "served version" if number is None else f"version {number}"
        raise UsageError(f"{directory.root} has no {requested}. Recorded versions: {available}.")
    chain = [release := releases[number]]
    while (source := chain[-1].copy_of) in releases and source < chain[-1].version:
        chain.append(releases[source])
    run = history.find_run(release.run)
    steps = _trace_steps(history, release)
    image_list = _get_image_list_path(history, release.model)
    return Lineage(
        version=number,
        served=number == served_version,
        releases=tuple(chain),
        run=run.run,
        trained_in=next((step.run for step in steps if release.model in step.outputs), run.run),
        config=run.config,
        code=run.code,
        libraries=run.libraries,
        steps=tuple(steps),
        image_list=str(image_list),
        images=tuple(read_image_list(image_list)),
    )


def find_image_usages(history: History, image_id: str) -> list[ImageUsage]:
    """Return the versions that were trained on the image `image_id`, in ascending order."""

    @cache
    def find_image(model: str) -> ImageRecord | None:
        # There may be hundreds of long lists, so only lines that contain the id are parsed.
        images = read_image_list(_get_image_list_path(history, model), image_id.encode())
        return next((image for image in images if image.id == image_id), None)

    return [
        ImageUsage(version=number, name=image.name, label=image.label, split=image.split)
        for number, release in list_releases(history).items()
        if (image := find_image(release.model))
    ]


def _get_image_list_path(history: History, model: str) -> UPath:
    path = history.output_directory.root / model / IMAGES_FILE
    if not path.exists():
        raise PixelrailError(
            f"{path}, the model's image list, is missing. Restore it from a backup. "
            "`pixelrail prune` frees disk space without deleting image lists."
        )
    return path


def _trace_steps(history: History, release: Release) -> list[LineageStep]:
    """Follow ML Metadata's events upstream from the model and its blessing."""
    store = history.store
    frontier = {
        artifact.id
        for artifact in history.list_artifacts(release.run)
        if get_relative_artifact_path(artifact) == release.model
        or "/blessing/" in get_relative_artifact_path(artifact)
    }
    visited: set[int] = set()
    events: dict[int, list[Event]] = {}
    while frontier:
        visited |= frontier
        for execution in _find_producers(history, frontier) - events.keys():
            events[execution] = store.get_events_by_execution_ids([execution])
        all_events = (event for group in events.values() for event in group)
        frontier = {e.artifact_id for e in all_events if e.type == Event.INPUT} - visited
    return [_build_step(history, *item) for item in sorted(events.items(), reverse=True)]


def _find_producers(history: History, artifact_ids: set[int]) -> set[int]:
    """A cache hit has an output event too, so the producer is the earliest execution."""
    events = history.store.get_events_by_artifact_ids(artifact_ids)
    latest_first = sorted(events, key=lambda event: -event.execution_id)
    outputs = (event for event in latest_first if event.type == Event.OUTPUT)
    return set({event.artifact_id: event.execution_id for event in outputs}.values())


def _build_step(history: History, execution: int, events: list[Event]) -> LineageStep:
    store = history.store
    artifacts: list[Artifact] = store.get_artifacts_by_id({event.artifact_id for event in events})
    paths = {artifact.id: get_relative_artifact_path(artifact) for artifact in artifacts}
    contexts = store.get_contexts_by_execution(execution)
    context_names = {context.type: context.name for context in contexts}

    def list_paths(event_type: int) -> tuple[str, ...]:
        return tuple(sorted(paths[e.artifact_id] for e in events if e.type == event_type))

    return LineageStep(
        node=context_names["node"].rpartition(".")[2],  # TFX names that context PIPELINE.NODE
        execution=execution,
        run=context_names[TFX_RUN_TYPE],
        inputs=list_paths(Event.INPUT),
        outputs=list_paths(Event.OUTPUT),
    )
