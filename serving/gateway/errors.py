"""The gateway's JSON error responses."""

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from pixelrail.schema.base import Record

HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


class ErrorResponse(Record):
    error: str


def make_overloaded_error() -> HTTPException:
    return HTTPException(503, "The server is at capacity. Try again shortly.")


def make_error_response(error: HTTPException) -> JSONResponse:
    headers = HEADERS_BY_STATUS.get(error.status_code, {}) | dict(error.headers or {})
    return JSONResponse({"error": error.detail}, error.status_code, headers)
