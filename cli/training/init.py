"""`pixelrail init`: write a commented config."""

import json
import os
from pathlib import Path

import click

from pixelrail.cli.terminal import Terminal, define_command
from pixelrail.modules.tasks.registry import get_task, list_target_formats
from pixelrail.schema.errors import UsageError

CONFIG_FILE = "pixelrail.yaml"
TEMPLATE = """\
# pixelrail check {file}    validates the dataset
# pixelrail run {file}      trains, evaluates and deploys a model
# Paths are relative to this file. Every key but data.path has a default.

data:
  path: {path}
  exclude: []           # glob patterns of files to ignore
  max_skipped: 0.05     # the maximum fraction of invalid images
{classes}
  # schema: schema.pbtxt  # a reviewed schema that the dataset must match

task: {task}

preprocess:
{preprocess}

model:
  backbone: auto        # dinov2-small, resnet50, resnet18, hf://OWNER/NAME or a directory
{training}
gate:
  min: null             # the minimum {metric} to push a model, from 0 to 1
  max_drop: 0           # its maximum drop from the served model's, summed over pushes
  slices: []            # manifest columns in which no slice may regress
"""
TRAINING_TEMPLATE = """\
  finetune: false       # also train the backbone, which is slower

train:
  epochs: auto
  batch_size: auto
  learning_rate: auto
  seed: 0

tune:
  trials: 0             # the number of hyperparameter trials, scored on the eval split
"""


@define_command
@click.argument("data")
@click.option("--task", "task_name", default="auto", help="The task, if the data fits several.")
def init_config(terminal: Terminal, data: str, task_name: str) -> None:
    """Write a commented pixelrail.yaml for this dataset."""
    from pixelrail.data.sources.discovery import open_source
    from pixelrail.schema.config.loader import load_config

    config = load_config(data, [f"task={task_name}"] if task_name != "auto" else [])
    task = get_task(open_source(config, list_target_formats()).targets.task_name)
    paths = [
        path if "://" in path or os.path.isabs(data) else os.path.relpath(path)
        for path in config.data.paths
    ]
    quoted_path = json.dumps(paths if paths[1:] else paths[0], ensure_ascii=False)  # JSON is YAML
    text = TEMPLATE.format(
        file=CONFIG_FILE,
        path=quoted_path,
        task=task.name,
        classes=task.data_template,
        preprocess=task.preprocess_template,
        training=task.training_template or TRAINING_TEMPLATE,
        metric=task.metric_names.metric_titles[task.metric_names.metric],
    )
    try:
        with Path(CONFIG_FILE).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{CONFIG_FILE} already exists. Edit it, or delete it first.") from None
    terminal.print_line(f"Wrote {CONFIG_FILE}. Next: pixelrail check {CONFIG_FILE}")
