"""The gateway's route for heatmaps. It returns nothing about the training images."""

import asyncio
import base64
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from pixelrail.schema.base import Record
from pixelrail.serving.gateway.middleware import VERSION_HEADER
from pixelrail.serving.image_encoding import encode_image
from pixelrail.serving.protocols import openapi
from pixelrail.serving.protocols.batch_requests import get_gateway_state, read_file_body

router = APIRouter()


class ExplanationResponse(Record):
    label: Annotated[str | None, Field(description="The class that `heatmap` explains.")]
    heatmap: Annotated[
        list[list[float]] | None, Field(description="Rows that span the oriented image.")
    ]
    overlay: Annotated[str, Field(description="A base64 JPEG.")]
    version: int


@router.post("/v1/explain", name="explain", openapi_extra=openapi.FILE_ROUTE)
async def explain_image(request: Request, response: Response) -> ExplanationResponse:
    """Return one image's heatmap. While one is being computed, another request gets a 503."""
    async with read_file_body(request) as content:
        gateway, served = get_gateway_state(request)
        explanation = await gateway.explain_file(served, content)
    overlay = await asyncio.to_thread(encode_image, explanation.overlay, "JPEG")
    response.headers[VERSION_HEADER] = str(version := explanation.prediction.version)
    return ExplanationResponse(
        label=explanation.label,
        heatmap=explanation.list_heatmap_rows(),
        overlay=base64.b64encode(overlay).decode(),
        version=version,
    )
