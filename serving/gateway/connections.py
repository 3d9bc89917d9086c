"""Add the timeouts and limits that uvicorn lacks for request headers and unread responses."""

import asyncio
import math

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 900  # under the usual limit of 1,024 open files
MAX_HEADER_BYTES = 1_000_000  # more than one read from a socket, which may hold a body as well
GRACE_SECONDS = 2  # lets a slow upload get its 408 first


class Connection(HttpToolsProtocol):
    """Aborts a client on timeout or, above `MAX_CONNECTIONS`, the one closest to its timeout."""

    _timer: asyncio.TimerHandle | None = None  # active while the server waits for the client
    _header_bytes: int | None = 0  # None while a body arrives

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()
        if len(self.connections) > MAX_CONNECTIONS:
            others = (other for other in self.connections if isinstance(other, Connection))
            min(others, key=Connection._get_deadline)._abort_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_bytes is not None:
            if self._header_bytes > MAX_HEADER_BYTES:
                self._abort_connection()
                return
            self._header_bytes += len(data)
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._start_timer()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self.cycle and not self.cycle.response_complete:
            self._stop_timer()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._start_timer()
        super().on_response_complete()

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(
            self.timeout_keep_alive + GRACE_SECONDS, self._abort_connection
        )

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _get_deadline(self) -> float:
        return self._timer.when() if self._timer else math.inf

    def _abort_connection(self) -> None:
        self._stop_timer()
        self.transport.abort()
