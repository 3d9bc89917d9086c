"""The keys and titles of the classification metrics."""

from typing import ClassVar

from pixelrail.modules.tasks.definition import MetricNames


class LabelMetricNames(MetricNames):
    metric_titles: ClassVar = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "macro_f1": "macro F1",
    }
    class_metric = class_metric_title = "recall"
    support_unit = "images"
    depends_on_thresholds = True
