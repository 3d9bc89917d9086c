"""Delete the large outputs of old runs, and keep the records that the history commands read."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ml_metadata.proto.metadata_store_pb2 import Artifact
from upath import UPath

from pixelrail.data.storage.shards import INDEX_FILE
from pixelrail.data.storage.store import ShardStore
from pixelrail.modules.caching.eviction import is_cache_entry
from pixelrail.modules.caching.stores import AUDIT_CACHE_NAME
from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY
from pixelrail.modules.review.stored_data import REVIEW_DIRECTORY
from pixelrail.modules.training.checkpoints import delete_checkpoint_files, list_checkpoint_files
from pixelrail.pipeline.metadata.history import History, get_relative_artifact_path
from pixelrail.pipeline.metadata.releases import list_releases
from pixelrail.pipeline.operations import lock
from pixelrail.pipeline.operations.file_trees import (
    count_freed_bytes,
    delete_tree,
    is_unused,
    iterate_children,
    iterate_files,
)
from pixelrail.pipeline.operations.store_pruning import collect_live_keys, iterate_dead_shards
from pixelrail.schema.base import Record
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import Run

PRUNABLE_OUTPUTS = {
    **dict.fromkeys(("examples", "descriptions", "statistics", "transformed_examples"), ("",)),
    **dict.fromkeys(("transform_graph", "features", "model_run", "evaluation"), ("",)),
    "pushed_model": ("",),
    "model": (SAVED_MODEL_DIRECTORY, REVIEW_DIRECTORY),  # the image list and statistics are kept
}
"""The subdirectories to delete ("" for all) by output key. Other outputs are never deleted."""


PruneKind = Literal["artifact", "cache", "checkpoint"]


class PruneItem(Record):
    kind: PruneKind
    path: str  # relative to the output directory
    bytes: int  # freed by deleting it after the preceding items


@dataclass(frozen=True)
class PrunePlan:
    history: History
    items: list[PruneItem]
    live_keys: Mapping[str, Set[bytes]]  # by store directory: a shard keeps these entries

    def delete_items(self) -> None:
        # Mark them first, so that a partly deleted artifact is never a TFX cache hit.
        paths = {item.path.removesuffix(f"/{SAVED_MODEL_DIRECTORY}") for item in self.items}
        store, directory = self.history.store, self.history.output_directory
        artifacts = [a for a in store.get_artifacts() if get_relative_artifact_path(a) in paths]
        for artifact in artifacts:
            artifact.state = Artifact.DELETED
        store.put_artifacts(artifacts)
        for item in self.items:
            path = directory.root / item.path
            if item.kind == "checkpoint":
                files = _list_own_files(directory, item.kind, path)
                delete_checkpoint_files(directory.checkpoints, files)
            elif keys := self.live_keys.get(str(path.parent)):
                ShardStore(path.parent).compact_shard(path.name, keys)
            else:
                delete_tree(path)


@contextmanager
def plan_pruning(history: History, keep: int) -> Iterator[PrunePlan]:
    """Yield what the last `keep` runs do not need. The lock is held, so the plan stays valid."""
    with lock.lock_directory(history.output_directory, "a prune"):
        yield _create_plan(history, keep)


def _create_plan(history: History, keep: int) -> PrunePlan:
    if running_ids := [run.run for run in history.runs if run.state == "running"]:
        raise lock.DirectoryLockedError(
            f"Run {running_ids[-1]} is still running and may need these files. "
            "Prune after it ends, or after 24 hours without activity."
        )
    recent_runs = _select_recent_runs(history.runs, keep)
    kept_paths = {
        path for run in recent_runs for node in run.nodes for path in node.outputs.values()
    }
    cutoff_time = _find_cutoff_time(history.runs, recent_runs, kept_paths)
    directory, link_counts = history.output_directory, Counter[int]()
    live_keys = collect_live_keys(directory.root / path for path in kept_paths)
    shard_items = list(_iterate_shard_items(directory, live_keys, cutoff_time))
    # The audit's cache has a thumbnail of each image, and no record of which.
    drops_images = any(
        (directory.root / i.path).parent == directory.image_store for i in shard_items
    )
    kept_paths |= _list_held_models(history)
    if version := directory.get_served_version():  # `review` and `explain` read it
        kept_paths.add(f"{directory.read_card(version).artifact}/{REVIEW_DIRECTORY}")
    paths_by_kind: dict[PruneKind, Iterator[UPath]] = {
        "artifact": _iterate_old_artifacts(history, kept_paths),
        "cache": (
            file
            for file in _list_cache_entries(directory)
            if str(file.parent) not in live_keys
            and (
                is_unused(_list_usage_files(file), cutoff_time)
                or (drops_images and file.parents[1].name == AUDIT_CACHE_NAME)
            )
        ),
        "checkpoint": (
            path
            for path in iterate_children(directory.checkpoints)
            if is_unused(_list_own_files(directory, "checkpoint", path), cutoff_time)
        ),
    }
    items = [
        PruneItem(
            kind=kind,
            path=directory.get_relative_path(str(path)),
            bytes=count_freed_bytes(_list_own_files(directory, kind, path), link_counts),
        )
        for kind, paths in paths_by_kind.items()
        for path in paths
    ]
    return PrunePlan(history, items + shard_items, live_keys)


def _iterate_shard_items(
    directory: OutputDirectory, live_keys: Mapping[str, Set[bytes]], cutoff_time: float
) -> Iterator[PruneItem]:
    """Yield the shards to delete or compact: the artifacts', and the kept runs' in the cache."""
    stores: dict[UPath, PruneKind] = dict.fromkeys(iterate_children(directory.stores), "artifact")
    cache_stores = (
        path for each in iterate_children(directory.cache) for path in iterate_children(each)
    )
    stores |= {path: "cache" for path in cache_stores if str(path) in live_keys}
    for store, kind in stores.items():
        for shard, byte_count in iterate_dead_shards(live_keys, store, cutoff_time):
            yield PruneItem(
                kind=kind, path=directory.get_relative_path(str(shard)), bytes=byte_count
            )


def _list_usage_files(file: UPath) -> list[UPath]:
    """Return the files whose mtime shows the last use of a cache file."""
    return [file, index] if (index := file.with_name(INDEX_FILE)).exists() else [file]


def _select_recent_runs(runs: list[Run], keep: int) -> list[Run]:
    """Return the last `keep` runs that have a model, and later runs, which may be resumed."""
    if keep == 0:
        return []
    indices = [index for index, run in enumerate(runs) if run.get_output(NodeId.TRAINER, "model")]
    return runs[indices[-keep] :] if len(indices) >= keep else runs


def _find_cutoff_time(runs: list[Run], recent_runs: list[Run], kept_paths: set[str]) -> float:
    """Return when the earliest kept output was started. A cache hit updates no file's mtime."""
    producers = [
        run
        for run in runs
        if any(node.state == "done" and kept_paths & {*node.outputs.values()} for node in run.nodes)
    ]
    return min((run.started for run in recent_runs + producers), default=math.inf)


def _list_held_models(history: History) -> set[str]:
    served_version = history.output_directory.get_served_version()
    released = {release.model for release in list_releases(history).values()}
    # A model that was evaluated against an earlier version can no longer be promoted.
    held_runs = (r for r in history.runs if (r.state, r.version) == ("held", served_version))
    models = (run.get_output(NodeId.TRAINER, "model") for run in held_runs)
    return set(filter(None, models)) - released


def _iterate_old_artifacts(history: History, kept_paths: set[str]) -> Iterator[UPath]:
    """Scan the filesystem, since the recorded URIs are stale in a copied directory."""
    directory = history.output_directory
    recorded_paths = set(map(get_relative_artifact_path, history.store.get_artifacts()))
    executions, nodes = _list_executions(history), iterate_children(directory.artifacts)
    outputs = (output for node in nodes for output in iterate_children(node))
    for output in (output for output in outputs if output.name in PRUNABLE_OUTPUTS):
        for artifact in iterate_children(output):
            path = directory.get_relative_path(str(artifact))
            # A killed node has an execution in ML Metadata, but no artifact.
            has_execution = (output.parent.name, artifact.name) in executions
            if (has_execution or path in recorded_paths) and path not in kept_paths:
                for prunable_path in map(artifact.joinpath, PRUNABLE_OUTPUTS[output.name]):
                    is_kept = directory.get_relative_path(str(prunable_path)) in kept_paths
                    if not is_kept and any(f.stat().st_size for f in iterate_files(prunable_path)):
                        yield prunable_path


def _list_executions(history: History) -> set[tuple[str, str]]:
    """Return each execution's node id and execution id, which name its output directories."""
    return {
        (context.name.rpartition(".")[2], str(execution.id))
        for context in history.store.get_contexts_by_type("node")
        for execution in history.store.get_executions_by_context(context.id)
    }


def _list_cache_entries(directory: OutputDirectory) -> Iterator[UPath]:
    prefix, files = f"{directory.cache.path}/", iterate_files(directory.cache)
    return (file for file in files if is_cache_entry(file.path.removeprefix(prefix)))


def _list_own_files(directory: OutputDirectory, kind: PruneKind, path: UPath) -> list[UPath]:
    """Return the files that deleting the item at `path` removes."""
    if kind != "checkpoint":
        return list(iterate_files(path))
    files = list_checkpoint_files(directory.checkpoints)
    return [file for file in files if file.path.startswith(f"{path.path}/")]
