"""The keys and titles of the detection metrics."""

from typing import ClassVar

from pixelrail.modules.tasks.definition import MetricNames


class BoxMetricNames(MetricNames):
    metric_titles: ClassVar = {"map": "mAP50-95", "map50": "mAP50"}
    class_metric, class_metric_title = "ap", "AP50-95"
    support_unit = "boxes"
