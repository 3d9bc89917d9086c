"""Anomaly detection, trained on good images alone."""

from pixelrail.modules.tasks.anomaly.metric_names import AnomalyMetricNames
from pixelrail.modules.tasks.anomaly.targets import DEFAULT_SIZE, AnomalyTargets
from pixelrail.modules.tasks.definition import TaskDefinition

TASK = TaskDefinition(
    package=__name__,
    targets=AnomalyTargets(),
    metric_names=AnomalyMetricNames(),
    model_class="AnomalyModel",
    evaluation_class="AnomalyEvaluation",
    predictions_class="AnomalyPredictions",
    data_template="  # class_map: {day1: good}  # directories or labels that hold good images",
    preprocess_template="  resize: null          "
    f"# the size of the square input; default {DEFAULT_SIZE}. Raise it for small defects",
    training_template="\ntrain:\n"
    "  false_positive_rate: auto  # the fraction of good images to flag; default 0.02\n",
)
