import base64
import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from pillow_reference import decode_with_pillow, encode_pixels

from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.serving.client import PredictionClient
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.verification import verify_server


@contextlib.contextmanager
def start_fake_tf_serving(predict):
    """Mimic TF Serving for the model `parts`: no version field, and unescaped string bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (instance,) = request["instances"]
            body = {"predictions": [predict(base64.b64decode(instance["b64"]))]}
            self.send_response(200 if self.path == "/v1/models/parts:predict" else 404)
            self.end_headers()
            text = json.dumps(body, ensure_ascii=False, default=to_json_value)
            self.wfile.write(text.encode("latin-1"))

    def to_json_value(value):
        return value.decode("latin-1") if isinstance(value, bytes) else value.tolist()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def verify_url(out, url):
    version = ModelVersion.from_number(OutputDirectory.from_path(out))
    with PredictionClient(url, get_task(version.card.task).predictions) as client:
        return verify_server(version, client)


def test_verify_passes_gateway_without_recording_probes_as_traffic(cli, gateway):
    before = gateway.read_metric("pixelrail_photos_total")
    process = cli("verify", gateway.out, "--url", gateway.url, "--json", env=gateway.environment)
    assert json.loads(process.stdout)["ok"] and json.loads(process.stdout)["probes"] == 20
    assert gateway.read_metric("pixelrail_photos_total") == before


def test_verify_server_compares_with_probes_of_served_variant(
    gateway, classification_run, copy_output, edit_json, monkeypatch
):
    monkeypatch.setenv("PIXELRAIL_TOKEN", gateway.token)
    out, variant = copy_output(classification_run), gateway.http.get("/v1/about").json()["variant"]
    with edit_json(out / "serving/1/assets.extra/probes.json") as stored:
        own = stored["variants"].get(variant, {}).get("predictions", stored["probes"])
        own[3]["probabilities"] = [2] * len(own[3]["probabilities"])
    (reason,) = verify_url(out, gateway.url).reasons
    assert reason.startswith(f"{stored['probes'][3]['name']}: prediction differs")


def test_verify_server_passes_segmentation_gateway(mask_gateway):
    assert verify_url(mask_gateway.out, mask_gateway.url).ok


def test_verify_exits_4_on_task_mismatch(cli, classification_run, mask_gateway):
    process = cli("verify", classification_run.out, "--url", mask_gateway.url, check=False)
    assert process.returncode == 4 and "different task" in process.stdout


def test_verify_server_reports_class_mismatch(classification_run, saved_model_predict):
    with start_fake_tf_serving(
        lambda content: saved_model_predict(content) | {"labels": ["x"]}
    ) as url:
        (reason,) = verify_url(classification_run.out, f"{url}/v1/models/parts").reasons
    assert "classes" in reason


def test_verify_server_reports_version_mismatch(segmentation_run, copy_output, mask_gateway):
    out = copy_output(segmentation_run)
    (out / "serving/1").rename(out / "serving/2")
    assert verify_url(out, mask_gateway.url).reasons == ("The server is on version 1, not 2.",)


def test_verify_server_passes_saved_model_and_detects_swapped_channels(
    classification_run, saved_model_predict
):
    def predict_bgr(content):
        return saved_model_predict(
            encode_pixels(np.asarray(decode_with_pillow(content))[..., ::-1])
        )

    for predict, ok in ((saved_model_predict, True), (predict_bgr, False)):
        with start_fake_tf_serving(predict) as url:
            assert verify_url(classification_run.out, f"{url}/v1/models/parts:predict").ok == ok


def test_verify_server_decodes_raw_mask_bytes_from_tf_serving(segmentation_run):
    version = ModelVersion.from_number(OutputDirectory.from_path(segmentation_run.out))
    masks = {probe.content: probe.mask for probe in version.read_probes()}
    with start_fake_tf_serving(lambda content: {"mask": masks[content]}) as url:
        assert verify_url(segmentation_run.out, f"{url}/v1/models/parts").ok


def test_verify_server_raises_with_hint_when_request_fails(gateway, monkeypatch):
    monkeypatch.delenv("PIXELRAIL_TOKEN", raising=False)
    with socket.socket() as unlistening, start_fake_tf_serving(lambda content: {}) as other:
        unlistening.bind(("127.0.0.1", 0))
        for url, expected_message in [
            (gateway.url, "401. Set PIXELRAIL_TOKEN"),
            (other, "404. Use the full URL"),
            (f"127.0.0.1:{unlistening.getsockname()[1]}", "Cannot reach"),
        ]:
            with pytest.raises(PixelrailError, match=expected_message):
                verify_url(gateway.out, url)
