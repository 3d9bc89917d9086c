"""Benchmarks of one run through the CLI, the Python API and a notebook, and of other commands."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.context import BenchmarkContext, TimedRun
from benchmarks.interleaving import run_interleaved
from benchmarks.processes import ROOT
from benchmarks.results import BoundedMetric, Cost, Measurement, PeerComparison, make_time_bound
from pixelrail.data.demo.generator import draw_demo
from pixelrail.schema.config.sections import TASK_PACKAGES

PYTHON_API_SCRIPT = ROOT / "benchmarks/workloads/python_api.py"
BACKBONE_SETTING = "model.backbone=resnet50"
IPYTHON_FLAGS = "-m", "IPython", "--no-banner", "--"
INTERPRETER_FLAGS = {"Python": (), "notebook": IPYTHON_FLAGS}
SMALL_MODEL_SETTINGS = "model.backbone=mobilenetv4-small", "train.epochs=2"


def measure_task_training(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    """A small backbone and few epochs leave the most weight to the pipeline and the interface."""
    for task, count in itertools.product(TASK_PACKAGES, (image_count // 10, image_count)):
        draw_demo(data := context.make_directory() / task, task, count)
        workload = f"`run`, `{task}`, {count:,} demo images"
        cli_run, costs = _run_interfaces(context, data, *SMALL_MODEL_SETTINGS)
        for interface, cost in {"CLI": cli_run.cost, **costs}.items():
            unit = f"s ({interface})"
            yield BoundedMetric(workload=workload, value=cost.seconds, unit=unit, target=None)


def measure_interfaces(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    data = context.make_dataset("trash", image_count)
    cli_run, costs = _run_interfaces(context, data, BACKBONE_SETTING)
    for interface, cost in costs.items():
        workload = f"`run` on {image_count:,} `trash` images, `resnet50`, {interface}"
        yield PeerComparison(workload=workload, cost=cost, peer="CLI", peer_cost=cli_run.cost)

    context.run_warm(cli_run)  # `diff` needs a second run
    output_directory, image = cli_run.output_directory, min(data.glob("*/*"))
    pipeline_file = context.make_directory() / "pipeline.yaml"
    commands = {
        "`--help`": ("--help",),
        "`inspect`": ("inspect", output_directory, image),
        f"`evaluate` on {image_count:,} images": ("evaluate", output_directory, data),
        f"`drift` on {image_count:,} images": ("drift", output_directory, data),
        "`diff`": ("diff", output_directory, 1, 2),
        "`report`": ("report", output_directory),
        "`prune`": ("prune", output_directory, "--yes"),
        "`kubeflow compile`": ("kubeflow", "compile", data, "--image=a:1", "-o", pipeline_file),
    }
    for workload, command in commands.items():
        yield make_time_bound(workload, context.measure_cli(*command))


def _run_interfaces(
    context: BenchmarkContext, data: Path, *settings: str
) -> tuple[TimedRun, dict[str, Cost]]:
    """Return the CLI's run, and the cost of the same run through each other interface."""
    jobs: list[partial] = [partial(context.run_cold, data, *settings, force=True)]
    for flags in INTERPRETER_FLAGS.values():
        arguments = PYTHON_API_SCRIPT, data, context.make_directory(), *settings
        jobs.append(partial(context.measure_script, *flags, *arguments))
    cli_run, *costs = run_interleaved(*((1, job) for job in jobs))
    return cli_run, dict(zip(INTERPRETER_FLAGS, costs, strict=True))
