"""The parts of the OpenAPI document that FastAPI cannot infer: request bodies and errors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from pixelrail.serving.gateway.errors import ErrorResponse
from pixelrail.serving.gateway.middleware import PUBLIC_PATHS
from pixelrail.serving.protocols.inference_messages import HEADER_LENGTH_HEADER, InferenceRequest
from pixelrail.serving.protocols.tf_serving import PredictRequest

REFERENCE_TEMPLATE = "#/components/schemas/{model}"
FILE_SCHEMA = {"type": "string", "format": "binary"}
BINARY_CONTENT = {"application/octet-stream": {"schema": FILE_SCHEMA}}
FORM_SCHEMA = {"type": "object", "properties": {"image": FILE_SCHEMA}, "required": ["image"]}


def _describe_json(model: type) -> dict[str, Any]:
    reference = REFERENCE_TEMPLATE.format(model=model.__name__)
    return {"application/json": {"schema": {"$ref": reference}}}


def _describe_error(description: str) -> dict[str, Any]:
    return {"description": description, "content": _describe_json(ErrorResponse)}


def _describe_upload(content: dict[str, Any]) -> dict[str, Any]:
    retry_header = {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}
    return {
        "requestBody": {"required": True, "content": content},
        "responses": {
            "400": _describe_error("A corrupt image or a malformed request."),
            "408": _describe_error("The upload timed out."),
            "413": _describe_error("Too many bytes or pixels."),
            "415": _describe_error("Not an image."),
            "503": _describe_error("At capacity.") | {"headers": retry_header},
        },
    }


FILE_ROUTE = _describe_upload(BINARY_CONTENT | {"multipart/form-data": {"schema": FORM_SCHEMA}})
JSON_ROUTE = _describe_upload(_describe_json(PredictRequest))
VERSION_PARAMETER = {
    "name": "version",
    "in": "path",
    "required": True,
    "schema": {"type": "string"},
}
HEADER_LENGTH_PARAMETER = {
    "name": HEADER_LENGTH_HEADER,
    "in": "header",
    "description": "The size of the JSON that precedes the binary tensors.",
    "schema": {"type": "integer"},
}
VERSIONED_ROUTE: dict[str, Any] = {
    "parameters": [VERSION_PARAMETER],
    "responses": {"404": _describe_error("That version is not served.")},
}
INFER_ROUTE = _describe_upload(_describe_json(InferenceRequest) | BINARY_CONTENT)
INFER_ROUTE["responses"]["200"] = {"content": BINARY_CONTENT}
INFER_ROUTE["parameters"] = [HEADER_LENGTH_PARAMETER]
VERSIONED_INFER_ROUTE = INFER_ROUTE | {
    "parameters": [VERSION_PARAMETER, HEADER_LENGTH_PARAMETER],
    "responses": INFER_ROUTE["responses"] | VERSIONED_ROUTE["responses"],
}
TEXT_ROUTE = {"responses": {"200": {"content": {"text/plain": {"schema": {"type": "string"}}}}}}


def complete_document(document: dict[str, Any], has_token: bool) -> dict[str, Any]:
    components = document["components"]
    _, schemas = models_json_schema(
        [
            (PredictRequest, "validation"),
            (InferenceRequest, "validation"),
            (ErrorResponse, "serialization"),
        ],
        ref_template=REFERENCE_TEMPLATE,
    )
    components["schemas"] |= schemas["$defs"]
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    if has_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)  # a bad parameter is a 400 here
            if has_token and path not in PUBLIC_PATHS:
                operation["security"] = [{"token": []}]
                operation["responses"]["401"] = _describe_error("The token is missing or invalid.")
    return document
