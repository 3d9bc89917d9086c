"""Any number of labels per image, including none."""

from pixelrail.modules.tasks.definition import TaskDefinition
from pixelrail.modules.tasks.multilabel.metric_names import MultilabelMetricNames
from pixelrail.modules.tasks.multilabel.targets import MultilabelTargets

TASK = TaskDefinition(
    package=__name__,
    targets=MultilabelTargets(),
    metric_names=MultilabelMetricNames(),
    model_class="MultilabelModel",
    evaluation_class="MultilabelEvaluation",
    predictions_class="MultilabelPredictions",
    data_template="  # classes: [sea, trees]  # train on these labels alone",
    preprocess_template="  resize: null          # the input size for the whole image; default 224",
)
