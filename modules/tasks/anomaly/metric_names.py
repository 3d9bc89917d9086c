"""The keys and titles of the anomaly detection metrics."""

from typing import ClassVar

from pixelrail.modules.tasks.definition import MetricNames


class AnomalyMetricNames(MetricNames):
    metric_titles: ClassVar = {
        "auroc": "AUROC",
        "synthetic_auroc": "AUROC on synthetic defects",
        "false_positive_rate": "false positive rate",
        "pixel_auroc": "pixel AUROC",
    }
    class_metric, class_metric_title = "recall", "recall"
    support_unit = "images"
