import base64
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import numpy as np
import pytest
from PIL import Image
from pillow_reference import encode_pixels

INSTANCES_ROUTE = "/v1/models/any:predict"


def encode_instance(content):
    return {"b64": base64.b64encode(content).decode()}


def decode_image(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def make_png_with_header_size(size):
    png = encode_pixels(np.zeros((8, 8)))
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    return png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]


def make_png_with_corrupt_pixels():
    """Return a PNG with valid chunks, so that only decoding detects the corruption."""
    png, pixels = encode_pixels(np.zeros((8, 8))), b"IDAT" + zlib.compress(b"\0")
    chunk = (len(pixels) - 4).to_bytes(4) + pixels + zlib.crc32(pixels).to_bytes(4)
    return png[:33] + chunk + png[-12:]


def test_predict_route_matches_saved_model_for_body_and_form(
    gateway, images, saved_model_predict, tolerance
):
    content = images[0].read_bytes()
    expected = saved_model_predict(content)
    form = gateway.http.post("/v1/predict", files={"anything": content}, data={"note": "x"})
    for response in (gateway.predict(content), form):
        prediction = response.json()
        assert prediction["labels"][0] == expected["labels"][0].decode()
        assert prediction["scores"] == pytest.approx(expected["scores"], abs=tolerance)
        assert set(prediction) == {"labels", "scores", "unsure", "out_of_distribution", "version"}
        assert prediction["version"] == 1 and response.headers["Model-Version"] == "1"


@pytest.mark.parametrize(
    ("content", "status"),
    [
        pytest.param(b"", 400, id="empty"),
        pytest.param(encode_pixels(np.eye(99) * 255, "JPEG")[:-200], 400, id="truncated"),
        pytest.param(make_png_with_corrupt_pixels(), 400, id="corrupt"),
        pytest.param(b"images/a.jpg", 415, id="path"),
        pytest.param(make_png_with_header_size(30_000), 413, id="900 megapixels"),
        pytest.param(bytes(10_000_001), 413, id="one byte over limit"),
        pytest.param(bytes(12_000_000), 413, id="content-length over limit"),
        pytest.param([bytes(1_000_000)] * 12, 413, id="chunked over limit"),
    ],
)
def test_predict_route_returns_error_status_for_invalid_file(gateway, content, status):
    response = gateway.predict(content)
    assert response.status_code == status and response.json()["error"]


@pytest.mark.parametrize(
    "options",
    [
        {"files": {"a": b"1", "b": b"2"}},
        {"files": {"text": (None, "no file")}},
        {"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        {"content": b"junk", "headers": {"Content-Type": "multipart/form-data"}},
        {"content": b"junk", "params": {"pictures": "maybe"}},
    ],
)
def test_predict_route_returns_400_for_malformed_request(gateway, options):
    response = gateway.http.post("/v1/predict", **options)
    assert response.status_code == 400 and response.json()["error"]


def test_instances_route_supports_row_and_columnar_formats(
    gateway, images, saved_model_predict, tolerance
):
    first, second = (encode_instance(path.read_bytes()) for path in images[:2])
    expected = np.array(
        [saved_model_predict(path.read_bytes())["probabilities"] for path in images[:2]]
    )
    rows = gateway.http.post(INSTANCES_ROUTE, json={"instances": [first, {"image": second}]}).json()
    assert set(rows["predictions"][0]) == set(saved_model_predict(images[0].read_bytes()))
    actual = [[row["probabilities"] for row in rows["predictions"]]]
    for inputs in ([first, second], {"image": [first, second]}):
        columns = gateway.http.post(INSTANCES_ROUTE, json={"inputs": inputs}).json()
        actual.append(columns["outputs"]["probabilities"])
    assert np.allclose(actual, expected, atol=tolerance) and rows["model_version"] == "1"
    status = gateway.http.get("/v1/models/any").json()
    assert status["ready"] and status["model_version_status"][0]["state"] == "AVAILABLE"


def test_instances_route_isolates_invalid_instance(gateway, images):
    mixed = [encode_instance(images[0].read_bytes()), encode_instance(b"text")]
    valid, invalid = gateway.http.post(INSTANCES_ROUTE, json={"instances": mixed}).json()[
        "predictions"
    ]
    assert valid["labels"] and list(invalid) == ["error"]
    assert gateway.http.post(INSTANCES_ROUTE, json={"instances": mixed[1:]}).status_code == 415
    assert (
        "Instance 1" in gateway.http.post(INSTANCES_ROUTE, json={"inputs": mixed}).json()["error"]
    )


@pytest.mark.parametrize(
    "body",
    [
        [],
        {},
        {"instances": []},
        {"instances": ["images/a.jpg"]},
        {"instances": [{"b64": "é?"}]},
        {"instances": [encode_instance(b"x")] * 65},
        {"instances": [encode_instance(b"x")], "signature_name": "preprocess"},
    ],
)
def test_instances_route_returns_400_for_malformed_body(gateway, body):
    assert gateway.http.post(INSTANCES_ROUTE, json=body).status_code == 400


def test_predict_route_returns_mask_at_oriented_size(mask_gateway, mask_images):
    oriented = np.asarray(Image.open(mask_images[0]).convert("RGB"))[:120, :90]
    expected = mask_gateway.predict(encode_pixels(oriented)).json()
    rotated = encode_pixels(np.rot90(oriented), orientation=6)
    prediction = mask_gateway.predict(rotated, params={"pictures": True}).json()
    assert (
        decode_image(prediction["mask"]).size
        == decode_image(prediction["overlay"]).size
        == (90, 120)
    )
    assert (
        np.mean(
            np.asarray(decode_image(prediction["mask"]))
            != np.asarray(decode_image(expected["mask"]))
        )
        < 0.01
    )
    response = mask_gateway.http.post(
        INSTANCES_ROUTE, json={"instances": [encode_instance(rotated)]}
    )
    (row,) = response.json()["predictions"]
    assert row["mask"]["b64"] == prediction["mask"]


def test_gateway_returns_503_under_overload_without_mixing_responses(gateway, images):
    files = [path.read_bytes() for path in images[:4]] + [make_png_with_corrupt_pixels()]
    sequential = [gateway.predict(content) for content in files]
    with ThreadPoolExecutor(60) as pool:
        responses = list(pool.map(gateway.predict, files * 24))
    rejected = [response for response in responses if response.status_code == 503]
    assert 0 < len(rejected) < 120 and all(response.headers["Retry-After"] for response in rejected)
    for response, expected in zip(responses, sequential * 24, strict=True):
        assert response.status_code in (503, expected.status_code)
        if response.is_success:
            assert response.json()["scores"] == pytest.approx(expected.json()["scores"], abs=0.05)
            assert response.json()["labels"][0] == expected.json()["labels"][0]
    assert gateway.read_metric("pixelrail_queued_photos") == 0


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Basic test-token", b"Bearer \xe9"])
def test_gateway_serves_only_public_paths_without_token(gateway, header):
    with httpx.Client(base_url=gateway.url, headers={"Authorization": header or ""}) as client:
        for path in ("/v1/predict", INSTANCES_ROUTE):
            assert client.post(path).status_code == 401
        for path in ("/metrics", "/v1/about", "/v1/models/any"):
            assert client.get(path).headers["WWW-Authenticate"] == "Bearer"
        for path in ("/", "/page.js", "/page.css", "/healthz", "/readyz", "/openapi.json"):
            assert client.get(path).status_code == 200


def test_gateway_listens_on_loopback_by_default(gateway):
    assert gateway.url.startswith("http://127.0.0.1:")


def test_gateway_omits_file_names_and_token_from_log_and_metrics(gateway, images):
    before = gateway.read_metric('pixelrail_requests_total{route="/v1/predict",status="200"}')
    gateway.http.post("/v1/predict?n=secret", files={"f": ("secret.jpg", images[0].read_bytes())})
    gateway.http.post("/v1/models/secret:predict", json={"instances": ["secret"]})
    assert gateway.http.get("/secret.jpg").status_code == 404
    assert (
        gateway.read_metric('pixelrail_requests_total{route="/v1/predict",status="200"}')
        == before + 1
    )
    output_text = gateway.log.read_text() + gateway.http.get("/metrics").text
    assert "POST /v1/predict 200" in output_text
    assert "secret" not in output_text and gateway.token not in output_text


def test_gateway_sampling_is_capped_and_opt_in(gateway, mask_gateway, images, wait_until):
    for path in images[:10]:
        gateway.predict(path.read_bytes())
        mask_gateway.predict(path.read_bytes())
    wait_until(lambda: len(list(gateway.out.parent.glob("sample/*/photos/[01]*"))) == 6)
    assert not list(mask_gateway.out.parent.rglob("*.jpg"))


def test_gateway_logs_warnings_and_keeps_serving(mask_gateway, mask_images, wait_until):
    mask_gateway.predict(mask_images[0].read_bytes())
    wait_until(lambda: "Failed to save traffic" in mask_gateway.log.read_text())
    assert mask_gateway.predict(mask_images[0].read_bytes()).status_code == 200


@pytest.mark.parametrize("name", ["gateway", "mask_gateway"])
def test_gateway_responses_match_openapi_document(name, request, images):
    server, content = request.getfixturevalue(name), images[0].read_bytes()
    document = server.http.get("/openapi.json").json()

    def validate_body(value, specification):
        schema = specification["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    calls = [
        ("post", "/v1/predict", {"content": content, "params": {"pictures": True}}),
        ("post", "/v1/predict", {"content": b"text"}),
        ("post", "/v1/explain", {"content": content}),
        ("post", "/v1/models/{name}:predict", {"json": {"instances": [encode_instance(content)]}}),
        (
            "post",
            "/v1/models/{name}:predict",
            {"json": {"inputs": {"image": [encode_instance(b"")]}}},
        ),
        *(("get", path, {}) for path in ("/v1/models/{name}", "/v1/about", "/healthz", "/readyz")),
    ]
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    inference_request = {"inputs": [image | {"data": [encode_instance(content)["b64"]]}]}
    calls += [("get", path, {}) for path in ("/v2", "/v2/health/live", "/v2/health/ready")]
    for prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        calls += [("get", prefix, {}), ("get", f"{prefix}/ready", {})]
        calls.append(("post", f"{prefix}/infer", {"json": inference_request}))
    assert set(document["paths"]) == {path for _, path, _ in calls} | {"/metrics"}
    for method, path, options in calls:
        operation = document["paths"][path][method]
        response = server.http.request(method, path.format(name="any", version=1), **options)
        validate_body(response.json(), operation["responses"][str(response.status_code)])
        if "json" in options:
            validate_body(options["json"], operation["requestBody"])
        is_public = "health" in path or path == "/readyz"
        assert ("security" in operation) == bool(server.token and not is_public)
