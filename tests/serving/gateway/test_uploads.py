import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from pixelrail.serving.gateway import uploads


def test_gateway_times_out_slow_clients_without_blocking_others(gateway, images):
    headers = f"POST /v1/predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {gateway.token}\r\n"
    partial_requests = [
        "",
        headers,
        *[f"{headers}Content-Length: 5000\r\n\r\npart"] * 12,
    ]  # more than the queue
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", urlsplit(gateway.url).port)
        clients = [
            stack.enter_context(socket.create_connection(address, 300)) for _ in partial_requests
        ]
        for client, partial_request in zip(clients, partial_requests, strict=True):
            client.sendall(partial_request.encode())
        assert gateway.predict(images[0].read_bytes()).status_code == 200
        assert [client.recv(12) for client in clients] == [b"", b"", *[b"HTTP/1.1 408"] * 12]


async def send_upload(buffer, size, is_complete):
    """Send `size` bytes, then finish or stall. Return the error status, or None on success."""
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": bytes(size), "more_body": not is_complete})
    try:
        async with buffer.read_body(
            Request({"type": "http", "headers": []}, messages.get), 100, ""
        ):
            await asyncio.sleep(0.05)
    except HTTPException as error:
        return error.status_code


@pytest.mark.parametrize(("is_complete", "statuses"), [(False, [408, None]), (True, [None, 503])])
def test_upload_buffer_evicts_stalled_upload_when_full(is_complete, statuses, monkeypatch):
    monkeypatch.setattr(uploads, "SLOW_UPLOAD_SECONDS", -1)

    async def send_both():
        buffer = uploads.UploadBuffer(timeout=600, max_bytes=100)
        return await asyncio.gather(
            send_upload(buffer, 80, is_complete), send_upload(buffer, 80, True)
        )

    assert asyncio.run(send_both()) == statuses
