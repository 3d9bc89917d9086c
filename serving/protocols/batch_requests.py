"""Read a request's files, and predict on them, within the gateway's limits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import Request

from pixelrail.data.images.validation import MEGABYTE
from pixelrail.schema.errors import InvalidImageError
from pixelrail.serving.gateway.model_watcher import ServedModel
from pixelrail.serving.gateway.service import Gateway
from pixelrail.serving.gateway.uploads import extract_file
from pixelrail.serving.predictions import Prediction

FORM_FRAMING_BYTES = 65_536
BATCH_UPLOAD_FACTOR = 4  # a body may be this many times the limit of one image


def get_gateway_state(request: Request) -> tuple[Gateway, ServedModel]:
    gateway = request.app.state.gateway
    return gateway, gateway.watcher.served


@asynccontextmanager
async def read_file_body(request: Request) -> AsyncIterator[bytes]:
    """Yield the request's only file, which holds an entry in the gateway's queue."""
    gateway, served = get_gateway_state(request)
    gateway.require_capacity()
    megabytes = gateway.get_upload_mb(served.model.card)
    limit = int(megabytes * MEGABYTE) + FORM_FRAMING_BYTES
    limit_message = f"The file is over the limit of {megabytes:g} MB. Send a smaller copy."
    async with gateway.uploads.read_body(request, limit, limit_message) as body:
        content = await extract_file(request.headers, body)
        with gateway.reserve_queue(1):
            yield content


async def predict_body[T](
    request: Request, parse_body: Callable[[bytes], tuple[list[bytes], T]]
) -> tuple[ServedModel, list[Prediction | InvalidImageError], T]:
    """`parse_body` runs on a thread. It returns the files, and a value that is returned as is."""
    gateway, served = get_gateway_state(request)
    gateway.require_capacity()
    megabytes = BATCH_UPLOAD_FACTOR * gateway.get_upload_mb(served.model.card)
    limit_message = f"The request is over the limit of {megabytes:g} MB. Send fewer images."
    async with gateway.uploads.read_body(request, int(megabytes * MEGABYTE), limit_message) as body:
        files, parsed = await asyncio.to_thread(parse_body, body)
        served = gateway.watcher.served
        with gateway.reserve_queue(len(files)):
            return served, await gateway.predict_files(served, files), parsed
