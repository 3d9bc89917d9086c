"""One class per pixel."""

from pixelrail.modules.tasks.definition import TaskDefinition
from pixelrail.modules.tasks.segmentation.metric_names import MaskMetricNames
from pixelrail.modules.tasks.segmentation.targets import MaskTargets

TASK = TaskDefinition(
    package=__name__,
    targets=MaskTargets(),
    metric_names=MaskMetricNames(),
    model_class="SegmentationModel",
    evaluation_class="SegmentationEvaluation",
    predictions_class="MaskPredictions",
    data_template="  # mask_values: {background: 0, crack: 1, ignore: 255}  # inferred by default",
    preprocess_template="  resize: null          # the size of the square input; default 256\n"
    "  # tile: 512           # work at full resolution instead, for thin structures",
)
