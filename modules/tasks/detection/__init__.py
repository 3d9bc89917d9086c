"""A bounding box and a class per object."""

from pixelrail.modules.tasks.definition import TaskDefinition
from pixelrail.modules.tasks.detection.metric_names import BoxMetricNames
from pixelrail.modules.tasks.detection.targets import DEFAULT_RESIZE, BoxTargets

TASK = TaskDefinition(
    package=__name__,
    targets=BoxTargets(),
    metric_names=BoxMetricNames(),
    model_class="DetectionModel",
    evaluation_class="DetectionEvaluation",
    predictions_class="BoxPredictions",
    data_template="  # box_orientation: displayed  # or stored; inferred by default",
    preprocess_template="  resize: null          # the size of the square input; "
    f"default {DEFAULT_RESIZE}\n"
    f"  # tile: {DEFAULT_RESIZE}           # work at full resolution instead, for small objects",
)
