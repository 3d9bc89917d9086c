import base64
import json
import struct

import httpx
import numpy as np
import pytest
from triton_client import build_input, open_client
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

INFER_PATH = "/v2/models/any/infer"
HEADER_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture
def call_gateway(gateway):
    """Call a method of tritonclient's client, with the token."""
    with open_client(gateway.url) as client:
        headers = {"Authorization": f"Bearer {gateway.token}"}
        yield lambda method, *arguments, **options: getattr(client, method)(
            *arguments, headers=headers, **options
        )


def test_metadata_describes_served_version(call_gateway, model):
    assert call_gateway("get_server_metadata")["extensions"] == ["binary_tensor_data"]
    assert call_gateway("is_model_ready", "any") and call_gateway("is_model_ready", "any", "1")
    assert not call_gateway("is_model_ready", "any", "2")
    metadata = call_gateway("get_model_metadata", "any", "1")
    assert (metadata["name"], metadata["versions"]) == ("any", ["1"])
    assert metadata["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    assert {row["name"]: (row["datatype"], row["shape"]) for row in metadata["outputs"]} == {
        "labels": ("BYTES", [-1, 4]),
        "scores": ("FP32", [-1, 4]),
        "unsure": ("BOOL", [-1]),
        "out_of_distribution": ("BOOL", [-1]),
        "probabilities": ("FP32", [-1, 4]),
        "confidence": ("FP32", [-1]),
        "features": ("FP32", [-1, 512]),
    }


def test_only_health_routes_need_no_token(gateway, images):
    with open_client(gateway.url) as client:
        assert client.is_server_live() and client.is_server_ready()
        with pytest.raises(InferenceServerException, match=r"401.*Bearer"):
            client.infer("any", [build_input([images[0].read_bytes()])])
    for path in ("/v2", "/v2/models/any", "/v2/models/any/ready"):
        assert httpx.get(gateway.url + path).status_code == 401


def test_infer_matches_native_route_and_counts_images(gateway, call_gateway, images):
    files = [path.read_bytes() for path in images[:3]]
    expected = [gateway.predict(file).json() for file in files]
    before = gateway.read_metric("pixelrail_photos_total")
    result = call_gateway("infer", "any", [build_input(files)], "1", request_id="job-7")
    assert gateway.read_metric("pixelrail_photos_total") == before + 3
    assert gateway.read_metric('pixelrail_requests_total{route="/v2/models/{name}/versions/')
    response = result.get_response()
    assert (response["id"], response["model_version"]) == ("job-7", "1")
    assert all("data" not in output for output in response["outputs"])
    for index, row in enumerate(expected):
        assert [label.decode() for label in result.as_numpy("labels")[index]] == row["labels"]
        assert result.as_numpy("scores")[index] == pytest.approx(row["scores"], abs=0.01)
        assert result.as_numpy("unsure")[index] == row["unsure"]


def test_infer_returns_requested_outputs_for_base64_input(gateway, call_gateway, images):
    content = images[0].read_bytes()
    outputs = [InferRequestedOutput("scores"), InferRequestedOutput("labels", binary_data=False)]
    image = build_input([base64.b64encode(content)], is_binary=False)
    result = call_gateway("infer", "any", [image], outputs=outputs)
    expected = gateway.predict(content).json()
    assert [output["name"] for output in result.get_response()["outputs"]] == ["scores", "labels"]
    assert result.get_output("labels")["data"] == expected["labels"]
    assert result.as_numpy("scores")[0] == pytest.approx(expected["scores"], abs=1e-4)


def test_infer_returns_mask_file_in_binary_and_base64(mask_gateway, mask_images):
    content = mask_images[0].read_bytes()
    expected = mask_gateway.predict(content).json()
    with open_client(mask_gateway.url) as client:
        binary = client.infer("any", [build_input([content])])
        outputs = [InferRequestedOutput("mask", binary_data=False)]
        text = client.infer("any", [build_input([content])], outputs=outputs)
        metadata = client.get_model_metadata("any")
    assert {"name": "mask", "datatype": "BYTES", "shape": [-1]} in metadata["outputs"]
    assert binary.as_numpy("mask").tolist() == [base64.b64decode(expected["mask"])]
    assert text.as_numpy("mask").tolist() == [expected["mask"]]
    fractions = list(expected["shares"].values())
    np.testing.assert_allclose(binary.as_numpy("probabilities"), [fractions], atol=1e-4)


def test_infer_accepts_raw_binary_request(gateway, images):
    content = images[0].read_bytes()
    response = gateway.http.post(INFER_PATH, content=content, headers={HEADER_LENGTH: "0"})
    label = gateway.predict(content).json()["labels"][0].encode()
    binary = response.content[int(response.headers[HEADER_LENGTH]) :]
    assert binary.startswith(struct.pack("<I", len(label)) + label)


@pytest.mark.parametrize(
    ("extra_files", "options", "message"),
    [
        ([b"text"], {}, "415.*Image 1: "),
        ([], {"model_version": "2"}, "404.*Only version 1"),
        ([], {"outputs": [InferRequestedOutput("mask")]}, "400.*Available: labels"),
        ([], {"outputs": [InferRequestedOutput("scores", class_count=2)]}, "400.*classification"),
        ([], {"request_compression_algorithm": "gzip"}, "415.*uncompressed"),
        ([b""] * 64, {}, "400.*from 1 to 64"),
    ],
)
def test_infer_reports_errors_in_protocol_body(call_gateway, images, extra_files, options, message):
    image = build_input([images[0].read_bytes(), *extra_files])
    with pytest.raises(InferenceServerException, match=message):
        call_gateway("infer", "any", [image], **options)


@pytest.mark.parametrize("binary", [b"\xff\xff\xff\xffab", b"\1\0\0\0ab", b"\2\0\0\0a"])
def test_infer_rejects_inconsistent_lengths(gateway, binary):
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    header = json.dumps({"inputs": [image | {"parameters": {"binary_data_size": 6}}]}).encode()
    response = gateway.http.post(
        INFER_PATH, content=header + binary, headers={HEADER_LENGTH: str(len(header))}
    )
    assert response.status_code == 400 and list(response.json()) == ["error"]


def test_infer_applies_upload_limits(classification_run, copy_output, start_gateway):
    with start_gateway(copy_output(classification_run), "--upload-mb", "0.001") as server:
        for size, message in ((2000, "Image 0: "), (5000, "Send fewer images")):
            with (
                open_client(server.url) as client,
                pytest.raises(InferenceServerException) as error,
            ):
                client.infer("any", [build_input([bytes(size)])])
            assert error.value.status() == "413" and message in error.value.message()
