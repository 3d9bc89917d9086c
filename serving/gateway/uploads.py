"""Read request bodies with a size limit and a timeout each, and a shared memory limit."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from starlette.datastructures import Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from pixelrail.serving.gateway.errors import make_overloaded_error

MAX_BUFFERED_BYTES = 256_000_000
SLOW_UPLOAD_SECONDS = 2  # an older upload is evicted when the buffer is full


@dataclass(eq=False)
class _Upload:
    start_time: float
    deadline: asyncio.Timeout | None  # None once the body is complete
    size: int = 0


class UploadBuffer:
    """Counts only the bytes received, so an idle client uses none of `max_bytes`."""

    def __init__(self, timeout: float, max_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self._timeout, self._max_bytes = timeout, max_bytes
        self._uploads: list[_Upload] = []  # oldest first

    @contextlib.asynccontextmanager
    async def read_body(
        self, request: Request, limit: int, limit_message: str
    ) -> AsyncIterator[bytes]:
        if int(request.headers.get("content-length", 0)) > limit:
            raise HTTPException(413, limit_message)
        upload = _Upload(asyncio.get_running_loop().time(), None)
        self._uploads.append(upload)
        try:
            yield await self._read_chunks(request, upload, limit, limit_message)
        finally:
            self._uploads.remove(upload)

    async def _read_chunks(
        self, request: Request, upload: _Upload, limit: int, limit_message: str
    ) -> bytes:
        chunks = []
        try:
            async with asyncio.timeout(self._timeout) as upload.deadline:
                async for chunk in request.stream():
                    upload.size += len(chunk)
                    if upload.size > limit:
                        raise HTTPException(413, limit_message)
                    self._evict_slow_uploads(upload, limit)
                    chunks.append(chunk)
            return b"".join(chunks)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "The upload timed out or was interrupted.") from None
        finally:
            upload.deadline = None
            chunks.clear()  # an exception's traceback would keep them alive

    def _evict_slow_uploads(self, current: _Upload, limit: int) -> None:
        excess = sum(upload.size for upload in self._uploads) - max(self._max_bytes, limit)
        now = asyncio.get_running_loop().time()
        for upload in self._uploads:
            if excess <= 0:
                return
            is_slow = upload.size and now - upload.start_time > SLOW_UPLOAD_SECONDS
            if is_slow and upload is not current and upload.deadline:
                excess -= upload.size
                if not upload.deadline.expired():
                    upload.deadline.reschedule(now)
        if excess > 0:
            raise make_overloaded_error()


class _InMemoryParser(MultiPartParser):
    spool_max_size = sys.maxsize  # never write an upload to disk


async def extract_file(headers: Headers, body: bytes) -> bytes:
    """Return the only file of a multipart form, under any field name, or else `body`."""
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return body

    async def stream_body() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await _InMemoryParser(headers, stream_body(), max_files=1, max_fields=16).parse()
    except MultiPartException as error:
        raise HTTPException(400, f"{error.message} Send a form with one file.") from None
    try:
        for _, part in form.multi_items():
            if isinstance(part, UploadFile):
                return await part.read()
    finally:
        await form.close()
    raise HTTPException(400, "The form contains no file. Send one, as in `curl -F image=@a.jpg`.")
