"""Run the gateway until SIGTERM or SIGINT, then shut it down gracefully."""

import logging
import signal
import socket
import threading
from collections.abc import Callable
from ipaddress import ip_address

import uvicorn

from pixelrail.schema.errors import UsageError
from pixelrail.serving.gateway.auth import TOKEN_VARIABLE
from pixelrail.serving.gateway.connections import Connection
from pixelrail.serving.gateway.model_watcher import POLL_SECONDS
from pixelrail.serving.gateway.service import Gateway, GatewayConfig
from pixelrail.serving.model_source import ModelSource
from pixelrail.serving.protocols.native import build_app

DRAIN_SECONDS = 25  # Kubernetes kills after 30

logger = logging.getLogger(__name__)


def run_server(source: ModelSource, config: GatewayConfig, on_ready: Callable[[str], None]) -> None:
    """Serve `source`, and call `on_ready` with the server's URL once it accepts connections."""
    with _bind_socket(config.host, config.port) as listener:
        gateway = Gateway(source, config)
        uvicorn_config = uvicorn.Config(
            build_app(gateway),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=config.client_timeout,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        server, stopped = uvicorn.Server(uvicorn_config), threading.Event()
        # uvicorn re-raises the signal after draining, which would exit before `gateway.close`.
        signal.signal(signal.SIGTERM, server.handle_exit)
        poll_thread = threading.Thread(
            target=_poll_until_stopped, args=(gateway, stopped), name="poll"
        )
        host, port, *_ = listener.getsockname()
        if not (ip_address(host).is_loopback or config.token):
            logger.warning("This port is open without authentication. Set %s.", TOKEN_VARIABLE)
        listener.listen()
        poll_thread.start()
        try:
            on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
            server.run([listener])
        finally:
            stopped.set()
            poll_thread.join()
            gateway.close()
            logger.info("Stopped.")


def _bind_socket(host: str, port: int) -> socket.socket:
    """Bind without listening: fail before the slow model load, and keep no client waiting."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = addresses[0]
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
    return listener


def _poll_until_stopped(gateway: Gateway, stopped: threading.Event) -> None:
    while not stopped.wait(POLL_SECONDS):
        try:
            gateway.watcher.served.traffic.save()
            gateway.watcher.poll()
        except Exception as error:  # a bucket may be temporarily unreachable
            logger.error("Failed to poll for a new version: %s", error)
