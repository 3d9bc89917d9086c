"""Copy an output directory and clone its run as cached runs in ML Metadata: SOURCE TARGET N."""

import shutil
import sys

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import Context, Event, Execution

from pixelrail.pipeline.metadata.history import TFX_RUN_TYPE, History
from pixelrail.pipeline.metadata.run_store import save_run


def clone_run(store: MetadataStore, run: Context, names: list[str]) -> None:
    """Create one run per name, with the executions, artifacts and other contexts of `run`."""
    copies = [Context(type_id=run.type_id, name=name) for name in names]
    for copy, context_id in zip(copies, store.put_contexts(copies), strict=True):
        copy.id = context_id
    for node in store.get_executions_by_context(run.id):
        shared = [item for item in store.get_contexts_by_execution(node.id) if item.id != run.id]
        events = [
            (None, Event(artifact_id=event.artifact_id, type=event.type, path=event.path))
            for event in store.get_events_by_execution_ids([node.id])
        ]
        cached = Execution(
            type_id=node.type_id,
            last_known_state=Execution.CACHED,
            custom_properties=node.custom_properties,
        )
        for copy in copies:
            store.put_execution(cached, events, [*shared, copy])


if __name__ == "__main__":
    source, target, run_count = sys.argv[1:]
    history = History.open(shutil.copytree(source, target))
    (first,) = history.runs
    names = [f"{first.run}-{number}" for number in range(1, int(run_count))]
    run_context = history.store.get_context_by_type_and_name(TFX_RUN_TYPE, first.run)
    clone_run(history.store, run_context, names)
    for name in names:
        save_run(history.store, first.model_copy(update={"run": name, "state": "unchanged"}))
