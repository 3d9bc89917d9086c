"""The Prometheus metrics of `watch`. A `source` label is a name without a password."""

from prometheus_client import Counter, Gauge, Histogram

from pixelrail.serving.gateway.metrics import ModelMetrics

FRAME_OUTCOMES = ("predicted", "unchanged", "skipped", "dropped")


class WatchMetrics(ModelMetrics):
    def __init__(self) -> None:
        super().__init__()
        self.frames = self._add(Counter, "frames", "Sampled frames.", "source", "outcome")
        self.decode_errors = self._add(Counter, "decode_errors", "Corrupt packets.", "source")
        self.connected = self._add(Gauge, "connected", "1 while video arrives.", "source")
        self.reconnects = self._add(Counter, "reconnects", "Connection retries.", "source")
        self.lag = self._add(Gauge, "lag_seconds", "Age of the packet in process.", "source")
        self.events = self._add(Counter, "events", "Events written.", "source", "label")
        self.open_events = self._add(Gauge, "open_events", "Ongoing events.", "source", "label")
        self.evicted_events = self._add(Counter, "evicted_events", "Events with deleted media.")
        self.disk_bytes = self._add(Gauge, "disk_bytes", "Size of the images and clips.")
        self.latency = self._add(Histogram, "prediction_seconds", "Latency of one prediction.")

    def get_frame_counts(self, source_name: str) -> dict[str, int]:
        """Return the source's frame counts by outcome."""
        counters = {outcome: self.frames.labels(source_name, outcome) for outcome in FRAME_OUTCOMES}
        return {
            outcome: int(next(iter(counter.collect())).samples[0].value)
            for outcome, counter in counters.items()
        }

    def _add[Metric: (Counter, Gauge, Histogram)](
        self, metric_type: type[Metric], name: str, description: str, *label_names: str
    ) -> Metric:
        name = f"pixelrail_watch_{name}"
        return metric_type(name, description, label_names, registry=self.registry)
