"""The JSON schemas of TF Serving's REST API and KServe's V1 protocol, for image file inputs."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pixelrail.modules.inference.json_outputs import decode_bytes
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import Precision
from pixelrail.schema.records.model_card import VariantName

MAX_INSTANCES = 64
INSTANCE_LIMITS = Field(min_length=1, max_length=MAX_INSTANCES)


class EncodedBytes(Record):
    b64: str

    def to_bytes(self) -> bytes:
        return decode_bytes({"b64": self.b64})


class NamedInstance(Record):
    image: EncodedBytes


class NamedInputs(Record):
    image: Annotated[list[EncodedBytes], INSTANCE_LIMITS]


class PredictRequest(Record):
    """Either `instances`, the row format, or `inputs`, the columnar format."""

    signature_name: Literal["serving_default", ""] = "serving_default"
    instances: Annotated[list[EncodedBytes | NamedInstance], INSTANCE_LIMITS] | None = None
    inputs: Annotated[list[EncodedBytes], INSTANCE_LIMITS] | NamedInputs | None = None

    @model_validator(mode="after")
    def _require_one_format(self) -> Self:
        if (self.instances is None) == (self.inputs is None):
            raise ValueError("give either instances or inputs")
        return self

    def decode_files(self) -> list[bytes]:
        inputs = self.inputs.image if isinstance(self.inputs, NamedInputs) else self.inputs
        return [
            (item.image if isinstance(item, NamedInstance) else item).to_bytes()
            for item in inputs or self.instances or ()
        ]


class PredictResponse(Record):
    """The outputs of `serving_default`: `predictions` for `instances`, `outputs` for `inputs`."""

    predictions: list[dict[str, Any]] | None = None
    outputs: dict[str, list[Any]] | None = None
    model_version: str
    precision: Literal[Precision, "int8"]
    variant: VariantName


class VersionStatus(Record):
    version: str
    state: Literal["AVAILABLE"] = "AVAILABLE"
    status: dict[str, str] = {"error_code": "OK", "error_message": ""}  # noqa: RUF012


class ModelStatus(Record):
    """KServe reads `ready`, and TF Serving's clients `model_version_status`."""

    name: str
    ready: bool = True
    model_version_status: list[VersionStatus]


def encode_columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in rows[0]}
