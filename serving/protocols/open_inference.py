"""The routes of the Open Inference Protocol (KServe V2). Any `name` selects the served model."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from pixelrail.schema.base import Record
from pixelrail.schema.errors import InvalidImageError
from pixelrail.serving.gateway.middleware import VERSION_HEADER
from pixelrail.serving.gateway.model_watcher import ServedModel
from pixelrail.serving.loaded_model import LoadedModel
from pixelrail.serving.output_tensors import TensorMetadata, describe_outputs, stack_outputs
from pixelrail.serving.predictions import Prediction
from pixelrail.serving.protocols import openapi
from pixelrail.serving.protocols.batch_requests import get_gateway_state, predict_body
from pixelrail.serving.protocols.inference_messages import (
    HEADER_LENGTH_HEADER,
    InferenceRequest,
    InferenceResponse,
    encode_outputs,
    parse_request,
)


class ServerMetadata(Record):
    name: str = "pixelrail"
    version: str
    extensions: tuple[str, ...] = ("binary_tensor_data",)


class ModelMetadata(Record):
    name: str
    versions: tuple[str, ...]
    platform: str = "pixelrail"
    inputs: tuple[TensorMetadata, ...]
    outputs: list[TensorMetadata]


class ModelReadiness(Record):
    name: str
    ready: bool = True


router = APIRouter()
_output_metadata: WeakKeyDictionary[LoadedModel, list[TensorMetadata]] = WeakKeyDictionary()


@router.get("/v2")
async def get_server_metadata() -> ServerMetadata:
    return ServerMetadata(version=metadata.version("pixelrail"))


@router.get("/v2/health/live")
@router.get("/v2/health/ready")
async def get_server_health() -> dict[str, bool]:
    """The server listens only once a version is verified."""
    return {"live": True, "ready": True}


@router.get("/v2/models/{name}/ready")
@router.get("/v2/models/{name}/versions/{version}/ready", openapi_extra=openapi.VERSIONED_ROUTE)
async def get_model_readiness(request: Request, name: str) -> ModelReadiness:
    _require_version(request, get_gateway_state(request)[1])
    return ModelReadiness(name=name)


@router.get("/v2/models/{name}")
@router.get("/v2/models/{name}/versions/{version}", openapi_extra=openapi.VERSIONED_ROUTE)
async def get_model_metadata(request: Request, name: str) -> ModelMetadata:
    _, served = get_gateway_state(request)
    version, model = _require_version(request, served), served.model
    if model not in _output_metadata:
        _output_metadata[model] = await asyncio.to_thread(_describe_model, served)
    image = TensorMetadata(name="image", datatype="BYTES", shape=(-1,))
    return ModelMetadata(
        name=name, versions=(version,), inputs=(image,), outputs=_output_metadata[model]
    )


@router.post(
    "/v2/models/{name}/infer", response_model=InferenceResponse, openapi_extra=openapi.INFER_ROUTE
)
@router.post(
    "/v2/models/{name}/versions/{version}/infer",
    response_model=InferenceResponse,
    openapi_extra=openapi.VERSIONED_INFER_ROUTE,
)
async def infer_tensors(request: Request, name: str) -> Response:
    """Predict on a batch of files, in base64 or with the binary tensor extension."""

    def parse_body(body: bytes) -> tuple[list[bytes], InferenceRequest]:
        with _report_bad_request():
            return parse_request(body, request.headers.get(HEADER_LENGTH_HEADER))

    _require_version(request, get_gateway_state(request)[1])
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "Content-Encoding is not supported. Send the body uncompressed.")
    served, results, parsed = await predict_body(request, parse_body)
    version = _require_version(request, served)  # it may have changed during the upload
    predictions: list[Prediction] = []
    for index, result in enumerate(results):
        if isinstance(result, InvalidImageError):  # a tensor cannot hold a per-image error
            raise HTTPException(result.http_status, f"Image {index}: {result}")
        predictions.append(result)
    tensors = stack_outputs(predictions)
    with _report_bad_request():
        outputs, chunks = encode_outputs(parsed, tensors)
    response = InferenceResponse(
        model_name=name,
        model_version=version,
        id=parsed.id,
        parameters={"variant": served.model.variant},
        outputs=outputs,
    )
    content = response.model_dump_json(exclude_none=True).encode()
    headers = {VERSION_HEADER: version}
    if not chunks:
        return Response(content, 200, headers, "application/json")
    headers[HEADER_LENGTH_HEADER] = str(len(content))
    return Response(b"".join([content, *chunks]), 200, headers, "application/octet-stream")


def _require_version(request: Request, served: ServedModel) -> str:
    """Return the served version, or raise a 404 if the path names another."""
    version = str(served.model.version.number)
    if request.path_params.get("version", version) != version:
        raise HTTPException(404, f"Only version {version} is served.")
    return version


def _describe_model(served: ServedModel) -> list[TensorMetadata]:
    image = served.model.backend.preprocess_image(served.probe_files[0])
    return describe_outputs(served.model.predict_batch([image], is_exclusive=True)[0])


@contextmanager
def _report_bad_request() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
