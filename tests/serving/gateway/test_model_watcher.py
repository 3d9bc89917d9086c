import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

pytestmark = pytest.mark.slow


def push_version(out, number, corrupt=lambda version: None):
    staging = shutil.copytree(out / "serving/1", out / "staging")
    corrupt(staging)
    staging.rename(out / f"serving/{number}")


def delete_weights(version):
    shutil.rmtree(version / "variables")
    shutil.rmtree(version / "assets.extra/onnx")


def make_probe_editor(**changes):
    def corrupt(version):
        path = version / "assets.extra/probes.json"
        stored = json.loads(path.read_text())
        stored["probes"][0] |= changes
        stored["variants"] = {}  # which excludes the ONNX variants
        path.write_text(json.dumps(stored))

    return corrupt


def test_model_watcher_swaps_versions_and_skips_invalid_without_failed_requests(
    classification_run, copy_output, start_gateway, images, wait_until
):
    out, stopped = copy_output(classification_run), threading.Event()
    push_version(out, 2, delete_weights)
    with start_gateway(out) as server, ThreadPoolExecutor(1) as pool:

        def send_requests():
            responses = []
            while not stopped.wait(0.1):
                responses.append(server.predict(images[0].read_bytes()))
            return responses

        def has_response_from(number):
            return server.log.read_text().count(f"ms version {number}\n") > 0

        client_future = pool.submit(send_requests)
        try:
            wait_until(lambda: has_response_from(1))
            push_version(out, 3, make_probe_editor(pixels_sha256="0" * 64))
            push_version(
                out,
                4,
                make_probe_editor(probabilities=[2] * len(classification_run.result["classes"])),
            )
            wait_until(lambda: server.read_metric("pixelrail_skipped_versions") == 3)
            shutil.copytree(out / "serving/1/assets.extra/onnx", out / "onnx")
            (out / "onnx").rename(out / "serving/2/assets.extra/onnx")
            wait_until(lambda: has_response_from(2))
            push_version(out, 5)
            wait_until(lambda: has_response_from(5))
        finally:
            stopped.set()
        responses, log = client_future.result(), server.log.read_text()
        assert server.read_metric("pixelrail_skipped_versions") == 0
    assert {response.status_code for response in responses} == {200}
    versions = [response.json()["version"] for response in responses]
    assert versions == sorted(versions) and set(versions) == {1, 2, 5}
    assert [log.count(f"SKIPPED version {number}") for number in (2, 3, 4)] == [1, 1, 1]
    assert "pixels differ" in log and "prediction differs" in log


def test_gateway_completes_in_flight_request_on_sigterm(
    classification_run, copy_output, start_gateway, images, wait_until
):
    content = images[0].read_bytes()
    headers = f"POST /v1/predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(content)}\r\n"
    with start_gateway(copy_output(classification_run)) as server:
        address = ("127.0.0.1", urlsplit(server.url).port)

        def is_closed():
            with socket.socket() as other:
                return other.connect_ex(address) != 0

        with socket.create_connection(address, 300) as client:
            client.sendall(f"{headers}Expect: 100-continue\r\n\r\n".encode())
            assert client.recv(99).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            wait_until(is_closed)
            client.sendall(content)
            assert client.recv(99).startswith(b"HTTP/1.1 200")
        assert server.process.wait() == 0
        assert len(list((server.out / "traffic").iterdir())) == 1


def test_serve_exits_4_when_no_version_loads(classification_run, copy_output, cli):
    delete_weights((out := copy_output(classification_run)) / "serving/1")
    process = cli("serve", out, "--port", 0, check=False)
    assert process.returncode == 4 and "SKIPPED version 1" in process.stderr
