"""Watch all sources until they end, or until SIGTERM or SIGINT."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from pathlib import Path

import av
from prometheus_client import start_http_server

from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import count_cores
from pixelrail.schema.errors import InvalidImageError, UsageError
from pixelrail.schema.records.model_card import ModelCard, VariantName
from pixelrail.serving.batcher import Batcher
from pixelrail.serving.gateway.model_watcher import POLL_SECONDS, ModelWatcher
from pixelrail.serving.model_source import ModelSource
from pixelrail.serving.watch.config import WatchConfig
from pixelrail.serving.watch.context import WatchContext
from pixelrail.serving.watch.event_store import EventStore
from pixelrail.serving.watch.metrics import WatchMetrics
from pixelrail.serving.watch.source_loops import watch_file, watch_live_source
from pixelrail.serving.watch.sources import Source

FILES_PER_CORE = 2  # one decodes while the other waits for its prediction
MAX_DECODER_THREADS = 4

logger = logging.getLogger(__name__)


def watch_sources(
    model: ModelSource, variant: VariantName | None, sources: Sequence[Source], config: WatchConfig
) -> int:
    """Return the number of files that were invalid. Call it on the main thread."""
    av.logging.set_level(None)  # FFmpeg's messages quote URLs with their passwords
    metrics = WatchMetrics()
    watcher = ModelWatcher(model, metrics, variant)
    if problem := _check_labels(watcher.served.model.card, config.labels):
        raise UsageError(problem)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_serve_metrics(metrics, config.metrics_host, config.metrics_port))
        store = EventStore(Path(config.events_directory), config.max_disk_mb * 1e6, metrics)
        stack.callback(store.close)
        thread_count = min(max(count_cores() // len(sources), 1), MAX_DECODER_THREADS)
        stopped = threading.Event()
        context = WatchContext(config, metrics, watcher, Batcher(), store, stopped, thread_count)
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopped.set()))
        live_pool = stack.enter_context(ThreadPoolExecutor(len(sources), "live"))
        file_pool = stack.enter_context(ThreadPoolExecutor(FILES_PER_CORE * count_cores(), "file"))
        stack.callback(stopped.set)
        futures = [
            (live_pool if source.is_live else file_pool).submit(_watch_source, context, source)
            for source in sources
        ]
        _poll_until_done(context, futures)
    return sum(not future.result() for future in futures)


def _watch_source(context: WatchContext, source: Source) -> bool:
    """Return whether the source was valid."""
    if context.stopped.is_set():
        return True
    context.metrics.get_frame_counts(source.name)  # exports the counters as 0
    try:
        (watch_live_source if source.is_live else watch_file)(context, source)
    except (InvalidImageError, av.FFmpegError) as error:  # only from a file
        logger.error("%s: %s", source.name, error)
        return False
    counts = context.metrics.get_frame_counts(source.name)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    logger.info("%s: %d frames: %s.", source.name, sum(counts.values()), summary)
    return True


def _poll_until_done(context: WatchContext, futures: Sequence[Future[bool]]) -> None:
    """Load new model versions. Return when all sources have ended, or one has raised."""
    pending, watcher = set(futures), context.watcher
    while True:
        done, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
        if not pending or any(future.exception() for future in done):
            return
        fingerprint = watcher.served.fingerprint
        try:
            watcher.poll()
        except Exception as error:  # a bucket may be temporarily unreachable
            logger.error("Failed to poll for a new version: %s", error)
        if watcher.served.fingerprint != fingerprint and (
            problem := _check_labels(watcher.served.model.card, context.config.labels)
        ):
            logger.error("The new version yields no events for a label. %s", problem)


def _check_labels(card: ModelCard, labels: Sequence[str]) -> str | None:
    known = get_task(card.task).predictions.list_reportable_labels(card.classes)
    if unknown := [label for label in labels if label not in known]:
        return f"--label {unknown[0]} is not a label of the model. Use: {', '.join(known)}."
    return None


@contextlib.contextmanager
def _serve_metrics(metrics: WatchMetrics, host: str, port: int) -> Iterator[None]:
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. "
            "Change --metrics-host or --metrics-port."
        ) from None
    url_host = f"[{host}]" if ":" in host else host
    logger.info("Metrics are at http://%s:%d/metrics", url_host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
