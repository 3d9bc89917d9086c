"""Store run records in ML Metadata, as one context per run."""

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import STRING, Context, ContextType

from pixelrail.schema.records.run import Run

RUN_TYPE = "pixelrail_run"


def save_run(store: MetadataStore, run: Run) -> None:
    type_id = store.put_context_type(ContextType(name=RUN_TYPE, properties={"record": STRING}))
    existing = store.get_context_by_type_and_name(RUN_TYPE, run.run)
    context = existing or Context(type_id=type_id, name=run.run)
    context.properties["record"].string_value = run.model_dump_json()
    store.put_contexts([context])


def find_run(store: MetadataStore, run_id: str) -> Run | None:
    context = store.get_context_by_type_and_name(RUN_TYPE, run_id)
    return _parse_run(context) if context else None


def list_runs(store: MetadataStore) -> list[Run]:
    """Return all runs, oldest first."""
    contexts = store.get_contexts_by_type(RUN_TYPE)
    return [_parse_run(context) for context in sorted(contexts, key=lambda context: context.id)]


def _parse_run(context: Context) -> Run:
    return Run.model_validate_json(context.properties["record"].string_value)
