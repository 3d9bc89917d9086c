"""The keys and titles of the segmentation metrics."""

from typing import ClassVar

from pixelrail.modules.tasks.definition import MetricNames


class MaskMetricNames(MetricNames):
    metric_titles: ClassVar = {"mean_iou": "mean IoU", "accuracy": "pixel accuracy"}
    class_metric, class_metric_title = "iou", "IoU"
    support_unit = "pixels"
    depends_on_thresholds = True
