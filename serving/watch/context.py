"""What the threads of all sources share."""

import threading
from dataclasses import dataclass

from pixelrail.serving.batcher import Batcher
from pixelrail.serving.gateway.model_watcher import ModelWatcher
from pixelrail.serving.watch.config import WatchConfig
from pixelrail.serving.watch.event_store import EventStore
from pixelrail.serving.watch.metrics import WatchMetrics


@dataclass(frozen=True)
class WatchContext:
    config: WatchConfig
    metrics: WatchMetrics
    watcher: ModelWatcher
    batcher: Batcher
    store: EventStore
    stopped: threading.Event
    decoder_thread_count: int  # per source
