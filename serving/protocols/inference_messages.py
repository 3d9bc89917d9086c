"""Parse and encode the Open Inference Protocol's messages, with the binary tensor extension."""

import base64
import re
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, ValidationError, model_validator

from pixelrail.modules.inference.json_outputs import decode_bytes
from pixelrail.schema.base import Record
from pixelrail.serving.output_tensors import DATATYPES, TensorMetadata
from pixelrail.serving.protocols.tf_serving import INSTANCE_LIMITS, MAX_INSTANCES

HEADER_LENGTH_HEADER = "Inference-Header-Content-Length"
LENGTH_BYTES = 4  # the little-endian prefix of each element of a binary BYTES tensor


class InputParameters(Record):
    binary_data_size: int | None = None


class RequestInput(Record):
    name: Literal["image"]
    datatype: Literal["BYTES"]
    shape: Annotated[list[int], Field(min_length=1, max_length=2, description="[N] or [N, 1].")]
    parameters: InputParameters = InputParameters()
    data: Annotated[list[str | tuple[str]], INSTANCE_LIMITS] | None = Field(
        None, description="The files, in base64."
    )

    @model_validator(mode="after")
    def _require_consistent_fields(self) -> Self:
        if not 1 <= self.shape[0] <= MAX_INSTANCES or self.shape[1:] not in ([], [1]):
            raise ValueError(f"shape must be [N] or [N, 1], with N from 1 to {MAX_INSTANCES}")
        if (self.data is None) == (self.parameters.binary_data_size is None):
            raise ValueError("give either data or parameters.binary_data_size")
        if self.data and len(self.data) != self.shape[0]:
            raise ValueError(f"shape is {self.shape}, but data has {len(self.data)} elements")
        return self


class OutputParameters(Record):
    binary_data: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_extensions(cls, parameters: Any) -> Any:
        for name in ("classification", "shared_memory_region"):
            if isinstance(parameters, dict) and name in parameters:
                raise ValueError(f"the parameter {name} is not supported")
        return parameters


class RequestOutput(Record):
    name: str
    parameters: OutputParameters = OutputParameters()


class RequestParameters(Record):
    binary_data_output: bool = False


class InferenceRequest(Record):
    id: str | None = None
    parameters: RequestParameters = RequestParameters()
    inputs: tuple[RequestInput]
    outputs: Annotated[list[RequestOutput], Field(max_length=64)] | None = None


class ResponseOutput(TensorMetadata):
    parameters: dict[str, JsonValue] | None = None
    data: list[Any] | None = None  # flattened in row-major order


class InferenceResponse(Record):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str]
    outputs: list[ResponseOutput]


def parse_request(body: bytes, header_length: str | None) -> tuple[list[bytes], InferenceRequest]:
    """Return the files and the request, or raise `ValueError` with a message for the client."""
    if header_length is not None and not (
        re.fullmatch("[0-9]{1,18}", header_length) and int(header_length) <= len(body)
    ):
        raise ValueError(f"{HEADER_LENGTH_HEADER} must be from 0 to the body's size, {len(body)}.")
    if header_length is not None and int(header_length) == 0:  # a raw binary request: one file
        size = InputParameters(binary_data_size=len(body))
        image = RequestInput(name="image", datatype="BYTES", shape=[1], parameters=size)
        parameters = RequestParameters(binary_data_output=True)
        return [body], InferenceRequest(inputs=(image,), parameters=parameters)
    json_size = int(header_length or len(body))
    try:
        request = InferenceRequest.model_validate_json(body[:json_size])
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        location = ".".join(map(str, first["loc"])) or "request"
        cause = first["msg"].removeprefix("Value error, ")
        raise ValueError(f"`{location}`: {cause}. Send one BYTES input, `image`.") from None
    (image,), binary = request.inputs, memoryview(body)[json_size:]
    if (expected_size := image.parameters.binary_data_size or 0) != len(binary):
        raise ValueError(
            f"binary_data_size is {expected_size}, but {len(binary)} bytes follow the JSON."
        )
    if image.data is None:
        return _split_elements(binary, image.shape[0]), request
    try:
        texts = (item if isinstance(item, str) else item[0] for item in image.data)
        return [decode_bytes({"b64": text}) for text in texts], request
    except ValueError:
        raise ValueError("Each element of `data` must be a file in base64.") from None


def encode_outputs(
    request: InferenceRequest, tensors: dict[str, np.ndarray]
) -> tuple[list[ResponseOutput], list[bytes]]:
    """Return the requested outputs, or else all, and the binary data that follows the JSON."""
    outputs, chunks = [], []
    requested = request.outputs or [RequestOutput(name=name) for name in tensors]
    for name, output in {output.name: output for output in requested}.items():
        if (tensor := tensors.get(name)) is None:
            raise ValueError(f"The model has no output {name!r}. Available: {', '.join(tensors)}.")
        is_binary = output.parameters.binary_data
        fields: dict[str, Any] = {}
        if request.parameters.binary_data_output if is_binary is None else is_binary:
            chunks.append(_join_elements(tensor) if tensor.dtype == object else tensor.tobytes())
            fields["parameters"] = {"binary_data_size": len(chunks[-1])}
        elif isinstance(tensor.flat[0], bytes):
            fields["parameters"] = {"content_type": "base64"}
            fields["data"] = [base64.b64encode(file).decode() for file in tensor.flat]
        else:
            fields["data"] = tensor.ravel().tolist()
        datatype = DATATYPES[tensor.dtype.kind]
        outputs.append(ResponseOutput(name=name, datatype=datatype, shape=tensor.shape, **fields))
    return outputs, chunks


def _split_elements(binary: memoryview, count: int) -> list[bytes]:
    files, end = [], 0
    for index in range(count):
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(binary[end:start], "little")
        if end > len(binary):
            raise ValueError(f"Element {index} of `image` extends beyond binary_data_size.")
        files.append(bytes(binary[start:end]))
    if end < len(binary):
        raise ValueError(f"`image` has {len(binary) - end} bytes after its {count} elements.")
    return files


def _join_elements(tensor: np.ndarray) -> bytes:
    elements = (value.encode() if isinstance(value, str) else value for value in tensor.flat)
    return b"".join(len(value).to_bytes(LENGTH_BYTES, "little") + value for value in elements)
