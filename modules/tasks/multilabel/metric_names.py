"""The keys and titles of the multi-label metrics."""

from typing import ClassVar

from pixelrail.modules.tasks.definition import MetricNames


class MultilabelMetricNames(MetricNames):
    metric_titles: ClassVar = {"map": "mAP", "macro_f1": "macro F1", "micro_f1": "micro F1"}
    class_metric = "ap"
    class_metric_title = "average precision"
    support_unit = "images"
