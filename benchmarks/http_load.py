"""Start a server on loopback and generate HTTP load, for the gateway benchmarks."""

import contextlib
import http.client
import itertools
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import CommandFailedError

HOST = "127.0.0.1"
BOUNDARY = "pixelrail-benchmark-boundary"
STARTUP_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class ServerProcess:
    port: int
    route: str
    pid: int


@dataclass(frozen=True, slots=True)
class TimedResponse:
    image_index: int
    status: int  # 0 when the connection failed
    body: bytes
    sent_at: float  # seconds from the start
    seconds: float


def read_images(directory: Path, max_count: int) -> list[bytes]:
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() == ".jpg")
    return [path.read_bytes() for path in paths[:: max(1, len(paths) // max_count)][:max_count]]


@contextlib.contextmanager
def start_server(command: Sequence[object], route: str, image: bytes) -> Iterator[ServerProcess]:
    """Run `command --port N` and wait for a 200 response. On exit, kill its process group."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    telemetry_opt_out = {"BENTOML_DO_NOT_TRACK": "True", "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment = {name: value for name, value in os.environ.items() if name != "PIXELRAIL_TOKEN"}
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w") as log:
        process = subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            cwd=home,
            env=environment | telemetry_opt_out | {"BENTOML_HOME": home},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            server = ServerProcess(port, route, process.pid)
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while send_requests(server, [image], 60, 1, max_requests=1)[0].status != 200:
                if process.poll() is not None or time.monotonic() > deadline:
                    output = Path(log.name).read_text()[-3000:]
                    raise CommandFailedError(f"{command} did not start:\n{output}")
                time.sleep(0.5)
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def send_requests(
    server: ServerProcess,
    images: Sequence[bytes],
    seconds: float,
    client_count: int,
    rate: float | None = None,
    max_requests: int = 1_000_000,
) -> list[TimedResponse]:
    """POST the images in round robin: `rate` per second, or in a closed loop if it is None."""
    forms = list(map(_encode_form, images))
    counter, start_time = itertools.count(), time.perf_counter()
    headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}

    def get_elapsed() -> float:
        return time.perf_counter() - start_time

    def run_client(_: int) -> list[TimedResponse]:
        responses = []
        connection = http.client.HTTPConnection(HOST, server.port, timeout=120)
        while (request_index := next(counter)) < max_requests:
            send_time = max(get_elapsed(), request_index / rate if rate else 0)
            if send_time >= seconds:
                break
            time.sleep(max(0, send_time - get_elapsed()))
            image_index, sent_at = request_index % len(forms), get_elapsed()
            try:
                connection.request("POST", server.route, forms[image_index], headers)
                response = connection.getresponse()
                status, body = response.status, response.read()
            except (OSError, http.client.HTTPException):
                status, body = 0, b""
                connection.close()
            latency = get_elapsed() - sent_at
            responses.append(TimedResponse(image_index, status, body, sent_at, latency))
            if rate:
                connection.close()  # the server may close it as idle before the next request
        connection.close()
        return responses

    with ThreadPoolExecutor(client_count) as pool:
        return list(itertools.chain.from_iterable(pool.map(run_client, range(client_count))))


def compute_throughput(responses: Sequence[TimedResponse]) -> float:
    success_count = sum(response.status == 200 for response in responses)
    return success_count / max(response.sent_at + response.seconds for response in responses)


def _encode_form(image: bytes) -> bytes:
    header = (
        f"--{BOUNDARY}\r\n"
        'Content-Disposition: form-data; name="image"; filename="image.jpg"\r\n'
        "Content-Type: image/jpeg\r\n\r\n"
    )
    return header.encode() + image + f"\r\n--{BOUNDARY}--\r\n".encode()
