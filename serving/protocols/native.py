"""The gateway's HTTP routes, and their OpenAPI description."""

import asyncio
import functools
import operator
from importlib import metadata, resources
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field
from starlette.exceptions import HTTPException

from pixelrail.modules.inference.json_outputs import encode_outputs
from pixelrail.modules.tasks.registry import TASK_PACKAGES, get_task, list_tasks
from pixelrail.schema.base import Record
from pixelrail.schema.errors import InvalidImageError
from pixelrail.serving.gateway.errors import make_error_response
from pixelrail.serving.gateway.middleware import VERSION_HEADER, RequestMiddleware
from pixelrail.serving.gateway.model_watcher import ServedModel
from pixelrail.serving.gateway.service import Gateway
from pixelrail.serving.predictions import Prediction
from pixelrail.serving.protocols import explanations, open_inference, openapi, tf_serving
from pixelrail.serving.protocols.batch_requests import (
    get_gateway_state,
    predict_body,
    read_file_body,
)

PAGE_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
RESPONSE_TYPE = functools.reduce(
    operator.or_, (task.predictions.response_type for task in list_tasks())
)


class ModelInfo(Record):
    version: int
    task: Annotated[str, Field(json_schema_extra={"enum": [*sorted(TASK_PACKAGES)]})]
    classes: tuple[str, ...]
    colors: Annotated[
        list[tuple[int, int, int]], Field(alias="colours", description="By class, in overlays.")
    ]
    backbone: str
    precision: str
    variant: str
    upload_mb: float


class HealthStatus(Record):
    version: int


router = APIRouter()


def build_app(gateway: Gateway) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(
        title="Pixelrail",
        version=metadata.version("pixelrail"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        routes=[*router.routes, *explanations.router.routes, *open_inference.router.routes],
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, InvalidImageError), _handle_error
        ),
    )
    app.state.gateway = gateway
    app.add_middleware(RequestMiddleware, gateway.config.token, gateway.metrics)
    app.openapi_schema = openapi.complete_document(app.openapi(), bool(gateway.config.token))
    return app


@router.post(
    "/v1/predict", name="predict", response_model=RESPONSE_TYPE, openapi_extra=openapi.FILE_ROUTE
)
async def predict_image(
    request: Request,
    include_previews: Annotated[
        bool, Query(alias="pictures", description="Add the model input and an overlay.")
    ] = False,
) -> Response:
    """Predict on one image: the request body, or the only file of a multipart form."""
    async with read_file_body(request) as content:
        gateway, served = get_gateway_state(request)
        (prediction,) = await gateway.predict_files(served, [content])
        if isinstance(prediction, InvalidImageError):
            raise HTTPException(prediction.http_status, str(prediction))
        fields = dict(prediction.to_summary())
        if include_previews:
            fields |= await asyncio.to_thread(
                gateway.render_previews, served.model, content, prediction
            )
    return _make_json_response(prediction.format.response_type(**fields), served)


@router.post(
    "/v1/models/{name}:predict",
    response_model=tf_serving.PredictResponse,
    openapi_extra=openapi.JSON_ROUTE,
)
async def predict_instances(request: Request, name: str) -> Response:
    """Predict in the TF Serving and KServe V1 formats. Any `name` selects the served model."""
    served, predictions, is_row_format = await predict_body(request, _parse_instances)
    errors = [(index, p) for index, p in enumerate(predictions) if isinstance(p, InvalidImageError)]
    # The columnar format cannot hold a per-instance error.
    if errors and (not is_row_format or len(errors) == len(predictions)):
        index, error = errors[0]
        raise HTTPException(error.http_status, f"Instance {index}: {error}")
    rows = [
        encode_outputs(p.to_outputs()) if isinstance(p, Prediction) else {"error": str(p)}
        for p in predictions
    ]
    response = tf_serving.PredictResponse(
        predictions=rows if is_row_format else None,
        outputs=None if is_row_format else tf_serving.encode_columns(rows),
        model_version=str(served.model.version.number),
        precision=served.model.precision,
        variant=served.model.variant,
    )
    return _make_json_response(response, served)


@router.get("/v1/models/{name}", name="model_status")
async def get_model_status(request: Request, name: str) -> tf_serving.ModelStatus:
    """Return the model's status, for TF Serving and KServe V1 clients."""
    _, served = get_gateway_state(request)
    status = tf_serving.VersionStatus(version=str(served.model.version.number))
    return tf_serving.ModelStatus(name=name, model_version_status=[status])


@router.get("/v1/about", name="about")
async def get_model_info(request: Request) -> ModelInfo:
    """Describe the served model version."""
    gateway, served = get_gateway_state(request)
    model, card = served.model, served.model.card
    return ModelInfo(
        version=model.version.number,
        task=card.task,
        classes=card.classes,
        colors=get_task(card.task).predictions.get_overlay_colors(len(card.classes)),
        backbone=card.backbone.name,
        precision=model.precision,
        variant=model.variant,
        upload_mb=gateway.get_upload_mb(card),
    )


@router.get("/readyz", name="health")
@router.get("/healthz", name="health")
async def get_health(request: Request) -> HealthStatus:
    """Report liveness and readiness. The server listens only once a version is verified."""
    return HealthStatus(version=get_gateway_state(request)[1].model.version.number)


@router.get("/metrics", name="metrics", response_class=Response, openapi_extra=openapi.TEXT_ROUTE)
async def get_metrics(request: Request) -> Response:
    """Return the Prometheus metrics."""
    registry = get_gateway_state(request)[0].metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
@router.get("/page.css", include_in_schema=False)
@router.get("/page.js", include_in_schema=False)
async def get_page(request: Request) -> Response:
    name, media_type = PAGE_FILES[request.scope["path"]]
    content = (
        resources.files("pixelrail.serving.gateway").joinpath("static", name).read_text("utf-8")
    )
    if name == "page.js":
        content += "".join(task.read_resource(name) for task in list_tasks())
    return Response(content, headers=PAGE_HEADERS, media_type=media_type)


def _parse_instances(body: bytes) -> tuple[list[bytes], bool]:
    """Return the request's files, and whether it uses the row format."""
    try:
        parsed = tf_serving.PredictRequest.model_validate_json(body)
        return parsed.decode_files(), parsed.instances is not None
    except ValueError:
        raise HTTPException(
            400,
            f'Send {{"instances": [{{"b64": "..."}}]}} with 1 to {tf_serving.MAX_INSTANCES} '
            'files in base64, or the same under "inputs", for the signature serving_default.',
        ) from None


def _make_json_response(record: Record, served: ServedModel) -> Response:
    headers = {VERSION_HEADER: str(served.model.version.number)}
    content = record.model_dump_json(exclude_defaults=True)
    return Response(content, 200, headers, "application/json")


async def _handle_error(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        error = HTTPException(400, f"`{first_error['loc'][-1]}`: {first_error['msg']}.")
    elif isinstance(error, InvalidImageError):
        error = HTTPException(error.http_status, str(error))
    return make_error_response(error)
