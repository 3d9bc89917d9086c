"""An HTTP client for the `:predict` route of the gateway, TF Serving and KServe."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, get_args

import httpx

from pixelrail.modules.inference.json_outputs import encode_outputs
from pixelrail.modules.tasks.definition import Outputs, PredictionFormat
from pixelrail.schema.errors import InvalidImageError, PixelrailError, UsageError
from pixelrail.schema.records.model_card import VariantName
from pixelrail.serving.gateway.auth import TOKEN_VARIABLE, get_bearer_token

DEFAULT_MODEL_NAME = "pixelrail"
MAX_CONNECTIONS = 8
TIMEOUT = httpx.Timeout(300, connect=10)  # a large tiled image takes minutes on a small CPU
MAX_ATTEMPTS = 30  # one second apart, while the status is 429 or 503


@dataclass(frozen=True)
class RemotePrediction:
    values: Outputs
    version: int | None  # only the gateway reports it
    variant: VariantName  # other servers run the SavedModel in float32
    is_same_task: bool  # whether `values` has the outputs that the client expects

    def to_outputs(self) -> Outputs:
        return self.values


class PredictionClient:
    """`url` is a server's address, or the full URL of a model's `:predict` route."""

    def __init__(self, url: str, predictions: PredictionFormat) -> None:
        self._url, self._predictions = _build_predict_url(url), predictions
        self._display_url = self._url.copy_with(userinfo=b"", query=None)
        token = get_bearer_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(headers=headers, timeout=TIMEOUT)
        self._executor = ThreadPoolExecutor(MAX_CONNECTIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._http.close()

    def submit(self, content: bytes) -> Future[RemotePrediction]:
        return self._executor.submit(self._request_prediction, content)

    def _request_prediction(self, content: bytes) -> RemotePrediction:
        response = self._post_with_retries(
            {"instances": [encode_outputs({"image": content})["image"]]}
        )
        if response.status_code in (400, 413, 415):
            raise InvalidImageError(f"The server rejected the image: {response.text[:200]}")
        if not response.is_success:
            hints = {
                401: f" Set {TOKEN_VARIABLE} to the server's token.",
                404: " Use the full URL: http://HOST:PORT/v1/models/NAME:predict",
            }
            status = response.status_code
            raise PixelrailError(
                f"{self._display_url} returned HTTP {status}.{hints.get(status, '')}"
            )
        try:
            body = json.loads(response.content.decode(errors="surrogateescape"))
            values = dict(body["predictions"][0])
            if is_same_task := values.keys() >= set(self._predictions.output_keys):
                values |= self._predictions.decode_outputs(values)
        except (ValueError, LookupError, TypeError):
            raise PixelrailError(f"{self._display_url} does not serve a Pixelrail model.") from None
        version_text = str(body.get("model_version"))
        version = int(version_text) if version_text.isdecimal() else None
        reported = body.get("variant", body.get("precision"))  # an older gateway has no `variant`
        variant: VariantName = reported if reported in get_args(VariantName) else "float32"
        return RemotePrediction(values, version, variant, is_same_task)

    def _post_with_retries(self, body: dict[str, Any]) -> httpx.Response:
        for _ in range(MAX_ATTEMPTS):
            try:
                response = self._http.post(self._url, json=body)
            except httpx.HTTPError as error:
                raise PixelrailError(f"Cannot reach {self._display_url}: {error}") from None
            if response.status_code not in (429, 503):
                break
            time.sleep(1)
        return response


def _build_predict_url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL as error:
        raise UsageError(f"--url: {error}. Use the form http://HOST:PORT.") from None
    path = url.path.rstrip("/").removesuffix(":predict").removesuffix("/v1/predict")
    if "/v1/models/" not in path:
        path += f"/v1/models/{DEFAULT_MODEL_NAME}"
    return url.copy_with(path=f"{path}:predict")
