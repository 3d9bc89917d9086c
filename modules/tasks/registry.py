"""The tasks by name. Each is imported on first use."""

import importlib
from typing import TYPE_CHECKING

from pixelrail.schema.errors import UsageError

if TYPE_CHECKING:
    from pixelrail.data.targets import TargetFormat
    from pixelrail.modules.tasks.definition import TaskDefinition

# Where data fits several tasks, the first one takes precedence.
TASK_PACKAGES = {
    "segment": "segmentation",
    "classify": "classification",
    "multilabel": "multilabel",
    "detect": "detection",
    "anomaly": "anomaly",
}
DEFAULT_DEMO_TASK = "classify"


def get_task(name: str) -> "TaskDefinition":
    """Return the task called `name`, or raise `UsageError`."""
    if name not in TASK_PACKAGES:
        known = ", ".join(sorted(TASK_PACKAGES))
        raise UsageError(f"`task: {name}` is unknown. This version of Pixelrail has: {known}.")
    return importlib.import_module(f"{__package__}.{TASK_PACKAGES[name]}").TASK


def list_tasks() -> list["TaskDefinition"]:
    return list(map(get_task, TASK_PACKAGES))


def list_target_formats() -> list["TargetFormat"]:
    return [task.targets for task in list_tasks()]
