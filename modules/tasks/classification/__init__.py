"""One label per image."""

from pixelrail.modules.tasks.classification.metric_names import LabelMetricNames
from pixelrail.modules.tasks.classification.targets import LabelTargets
from pixelrail.modules.tasks.definition import TaskDefinition

TASK = TaskDefinition(
    package=__name__,
    targets=LabelTargets(),
    metric_names=LabelMetricNames(),
    model_class="ClassificationModel",
    evaluation_class="ClassificationEvaluation",
    predictions_class="LabelPredictions",
    data_template="  # classes: [cat, dog]   # train on these alone",
    preprocess_template="  resize: null          # the input size for the whole image; default 224",
)
