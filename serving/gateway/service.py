"""The gateway's state and its prediction path, independent of the HTTP routes."""

import asyncio
import base64
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from threading import Semaphore

from PIL import Image
from starlette.exceptions import HTTPException
from upath import UPath

from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.model_card import ModelCard, VariantName
from pixelrail.serving.batcher import Batcher
from pixelrail.serving.explanation.explainer import Explanation, explain_file
from pixelrail.serving.gateway.errors import make_overloaded_error
from pixelrail.serving.gateway.metrics import GatewayMetrics
from pixelrail.serving.gateway.model_watcher import ModelWatcher, ServedModel
from pixelrail.serving.gateway.uploads import UploadBuffer
from pixelrail.serving.image_encoding import encode_image
from pixelrail.serving.loaded_model import LoadedModel
from pixelrail.serving.model_source import ModelSource
from pixelrail.serving.monitoring.label_sampler import LabelSampler
from pixelrail.serving.predictions import Prediction

MAX_PENDING_SAMPLES = 16
MAX_PREVIEW_SIZE = 1024

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GatewayConfig:
    host: str
    port: int
    token: str | None
    max_queue_size: int
    client_timeout: int
    upload_mb: float | None
    sample_directory: str | None
    max_samples: int
    variant: VariantName | None = None


class Gateway:
    def __init__(self, source: ModelSource, config: GatewayConfig) -> None:
        self.config, self.metrics = config, GatewayMetrics()
        self._sampler = None
        if config.sample_directory:
            self._sampler = LabelSampler(UPath(config.sample_directory), config.max_samples)
        self.watcher = ModelWatcher(source, self.metrics, config.variant)
        self.uploads = UploadBuffer(config.client_timeout)
        self._batcher = Batcher(self.metrics.batch_size.observe)
        self._queue_size = 0
        self.metrics.queue_size.set_function(lambda: self._queue_size)
        self._is_explaining = False
        self._sample_executor = ThreadPoolExecutor(1, "sample")
        self._sample_slots = Semaphore(MAX_PENDING_SAMPLES)

    def get_upload_mb(self, card: ModelCard) -> float:
        return self.config.upload_mb or card.limits.upload_mb

    def require_capacity(self) -> None:
        if self._queue_size >= self.config.max_queue_size:
            raise make_overloaded_error()

    @contextmanager
    def reserve_queue(self, image_count: int) -> Iterator[None]:
        self.require_capacity()
        self._queue_size += image_count
        try:
            yield
        finally:
            self._queue_size -= image_count

    async def predict_files(
        self, served: ServedModel, files: Sequence[bytes]
    ) -> list[Prediction | InvalidImageError]:
        return await asyncio.gather(*(self._predict_file(served, content) for content in files))

    async def _predict_file(
        self, served: ServedModel, content: bytes
    ) -> Prediction | InvalidImageError:
        card = served.model.card
        future = self._batcher.submit(served.model, content, self.get_upload_mb(card))
        try:
            prediction = await asyncio.wrap_future(future)
        except InvalidImageError as error:
            self.metrics.images.labels("unusable").inc()
            return error.with_traceback(None)  # which would keep the file alive in a cycle
        if content not in served.probe_files:  # `pixelrail verify` is not traffic
            self.metrics.images.labels("unsure" if prediction.unsure else "sure").inc()
            self.metrics.out_of_distribution.inc(bool(prediction.out_of_distribution))
            self.metrics.confidence.observe(prediction.confidence)
            served.traffic.add(prediction)
            sampler = self._sampler
            should_keep = sampler and sampler.should_keep(prediction, date.today())
            if sampler and should_keep and self._sample_slots.acquire(blocking=False):
                self._sample_executor.submit(self._save_sample, sampler, card, content, prediction)
        return prediction

    async def explain_file(self, served: ServedModel, content: bytes) -> Explanation:
        """Run one explanation at a time, whose predictions queue one by one like a client's."""
        if self._is_explaining:
            raise HTTPException(503, "Another explanation is in progress. Try again shortly.")
        model, max_mb = served.model, self.get_upload_mb(served.model.card)
        self._is_explaining = True
        try:
            return await asyncio.to_thread(
                explain_file, model, self._batcher, content, None, max_mb
            )
        finally:
            self._is_explaining = False

    def render_previews(
        self, model: LoadedModel, content: bytes, prediction: Prediction
    ) -> dict[str, str]:
        """Return the model input and any overlay, in base64. This blocks: call it on a thread."""
        card = model.card
        with self._batcher.open_image(card, content, self.get_upload_mb(card)) as image:
            preview = Image.fromarray(model.compute_input_pixels(image.content))
            preview.thumbnail((MAX_PREVIEW_SIZE, MAX_PREVIEW_SIZE))
            files = {"input_preview": encode_image(preview, "PNG")}
            if "overlay" in prediction.format.file_kinds:
                overlay = prediction.format.render_overlay(
                    image.content, prediction.to_outputs(), card
                )
                files["overlay"] = encode_image(overlay, "JPEG")
        return {name: base64.b64encode(file).decode() for name, file in files.items()}

    def close(self) -> None:
        self._sample_executor.shutdown()
        self.watcher.served.traffic.save()

    def _save_sample(
        self, sampler: LabelSampler, card: ModelCard, content: bytes, prediction: Prediction
    ) -> None:
        try:
            with self._batcher.open_image(card, content, self.get_upload_mb(card)) as image:
                sampler.save_image(image, prediction, date.today())
        except Exception as error:  # a full disk must not fail a prediction
            cause = getattr(error, "strerror", None) or type(error).__name__
            logger.warning("Failed to save a sample for labeling: %s", cause)
        finally:
            self._sample_slots.release()
