"""PinnedSchema and DataGate: check the image statistics against a schema before training."""

from tfx.types import standard_artifacts

from pixelrail.components import base
from pixelrail.components.artifacts import ImageAudit
from pixelrail.components.validation import schemas
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import AUDIT_FILE, Audit

Schema, Statistics = standard_artifacts.Schema, standard_artifacts.ExampleStatistics


class PinnedSchemaDriver(base.CacheKeyDriver):
    def compute_cache_key(self, config: Config, output_directory: OutputDirectory) -> str:
        return compute_digest(schemas.load_pinned_schema(config.data))


class PinnedSchema(base.Component):
    """Replaces SchemaGen, with the same input, so that the DAG's structure is unchanged.

    TFX's ImportSchemaGen is cached by the file's path, and would miss an edit.
    """

    NODE_ID = NodeId.SCHEMA_GEN
    SPEC_CLASS = base.make_spec_class({"statistics": Statistics}, {"schema": Schema})
    DRIVER_CLASS = PinnedSchemaDriver

    @staticmethod
    def execute(execution: base.Execution) -> None:
        schema = schemas.load_pinned_schema(execution.config.data)
        schemas.write_schema(schema, execution.outputs["schema"])


class DataGate(base.Component):
    """Fails the run on a schema violation, which ExampleValidator only records."""

    NODE_ID = NodeId.DATA_GATE
    SPEC_CLASS = base.make_spec_class(
        {
            "audit": ImageAudit,
            "statistics": Statistics,
            "anomalies": standard_artifacts.ExampleAnomalies,
        },
        {"schema": Schema},
    )

    @staticmethod
    def execute(execution: base.Execution) -> None:
        if reasons := schemas.list_schema_violations(
            execution.inputs["statistics"],
            execution.inputs["anomalies"],
            Audit.read(execution.inputs["audit"] / AUDIT_FILE).task,
            execution.config.data.pinned_schema,
        ):
            raise DataRejectedError(*reasons)
        schemas.write_schema(schemas.build_image_schema(), execution.outputs["schema"])
