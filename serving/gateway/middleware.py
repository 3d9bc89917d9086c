"""ASGI middleware for authentication, access logging, metrics and unhandled exceptions."""

import hmac
import logging
import time
import traceback

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixelrail.serving.gateway import errors
from pixelrail.serving.gateway.metrics import GatewayMetrics

HEALTH_PATHS = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
PUBLIC_PATHS = HEALTH_PATHS | {"/", "/page.css", "/page.js", "/openapi.json"}
POLLED_ROUTES = HEALTH_PATHS | {"/metrics"}
VERSION_HEADER = "Model-Version"

logger = logging.getLogger(__name__)


class RequestMiddleware:
    """Logs and counts by route, never by path or query, which may hold a file's name."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: GatewayMetrics) -> None:
        self._app, self._token, self._metrics = app, token, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status, version = time.perf_counter(), 500, "-"

        async def send_and_record(message: Message) -> None:
            nonlocal status, version
            if message["type"] == "http.response.start":
                status = message["status"]
                version = Headers(raw=message["headers"]).get(VERSION_HEADER, "-")
            await send(message)

        app = self._app
        if not self._is_authorized(scope):
            unauthorized = HTTPException(401, "Send `Authorization: Bearer TOKEN`.")
            app = errors.make_error_response(unauthorized)
        try:
            await app(scope, receive, send_and_record)
        except Exception as error:
            # Omit the exception's message, which may quote the request.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s\n%s", type(error).__name__, frames.rstrip())
            server_error = HTTPException(500, "Internal server error. See the server log.")
            await errors.make_error_response(server_error)(scope, receive, send_and_record)
        route = getattr(scope.get("route"), "path", "other")
        seconds = time.perf_counter() - start_time
        self._metrics.requests.labels(route, status).inc()
        self._metrics.latency.labels(route).observe(seconds)
        if route not in POLLED_ROUTES:
            template = "%s %s %d %.0f ms version %s"
            logger.info(template, scope["method"], route, status, seconds * 1000, version)

    def _is_authorized(self, scope: Scope) -> bool:
        if self._token is None or scope["path"] in PUBLIC_PATHS:
            return True
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        is_match = hmac.compare_digest(token.strip().encode("latin-1"), self._token.encode())
        return is_match and scheme.lower() == "bearer"
