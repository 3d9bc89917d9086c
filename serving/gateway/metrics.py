"""The gateway's Prometheus metrics. No label takes its value from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class ModelMetrics:
    """The metrics of any process that follows a model's versions."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.version = Gauge("pixelrail_model_version", "The version served.", registry=registry)
        self.skipped_versions = Gauge(
            "pixelrail_skipped_versions", "Newer versions that failed to load.", registry=registry
        )


class GatewayMetrics(ModelMetrics):
    def __init__(self) -> None:
        super().__init__()
        registry = self.registry
        self.requests = Counter(
            "pixelrail_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self.latency = Histogram(
            "pixelrail_request_seconds", "Request latency.", ["route"], registry=registry
        )
        self.images = Counter(
            "pixelrail_photos", "Images by prediction outcome.", ["outcome"], registry=registry
        )
        self.out_of_distribution = Counter(
            "pixelrail_out_of_distribution", "Images unlike the training data.", registry=registry
        )
        self.confidence = Histogram(
            "pixelrail_confidence",
            "Prediction confidence.",
            buckets=(0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
            registry=registry,
        )
        self.batch_size = Histogram(
            "pixelrail_batch_photos",
            "Images per inference batch.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.queue_size = Gauge(
            "pixelrail_queued_photos", "Images queued or in inference.", registry=registry
        )
