import pytest

from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.model import TaskModel
from pixelrail.modules.tasks.multilabel.model import MultilabelModel
from pixelrail.modules.training.task_support import check_task_support
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec


class GradientFreeModel(TaskModel):
    uses_gradients = False


@pytest.mark.parametrize(
    ("model_class", "setting", "message"),
    [
        (MultilabelModel, "train.loss=dice", "cannot use `dice`. Use: auto, cross_entropy, focal"),
        (MultilabelModel, "train.metrics=[map, accuracy]", "cannot use `accuracy`"),
        (ClassificationModel, "train.metrics=[map]", "cannot use `map`"),
        (ClassificationModel, "train.false_positive_rate=0.1", "does not use it"),
        (TaskModel, "model.custom=a.b:build", "supports only its own head"),
        (GradientFreeModel, "model.finetune=true", "Remove model.finetune"),
        (GradientFreeModel, "tune.trials=2", "Remove tune.trials"),
    ],
)
def test_check_task_support_rejects_unusable_setting(tmp_path, model_class, setting, message):
    task = model_class(("a", "b"), PreprocessingSpec(resize=32))
    check_task_support(load_config(tmp_path), task, "example")
    with pytest.raises(UsageError, match=message):
        check_task_support(load_config(tmp_path, [setting]), task, "example")
