"""Benchmark of each task's predictions through the CLI, Python, a notebook and HTTP."""

import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.comparisons import accuracy, anomaly, multilabel
from benchmarks.comparisons.interfaces import IPYTHON_FLAGS
from benchmarks.comparisons.training import train_default_model
from benchmarks.context import PIXELRAIL, BenchmarkContext, TimedRun
from benchmarks.http_load import send_requests, start_server
from benchmarks.processes import ROOT, CommandFailedError
from benchmarks.results import BoundedMetric, Measurement

API_SCRIPT = ROOT / "benchmarks/workloads/predict_api.py"
CLIENT_COUNT = 4


def measure_task_interfaces(context: BenchmarkContext, count: int) -> Iterator[Measurement]:
    """Every model gets the same images, which are not from its dataset."""
    files = sorted((context.find_dataset("aquarium") / "train").rglob("*.jpg"))
    directories = [_copy_files(files[:n], context.make_directory()) for n in (count // 10, count)]
    for run in _train_models(context):
        out = run.output_directory
        seconds = {
            "CLI": [context.measure_cli("predict", out, d, "--json").seconds for d in directories],
            "Python": [context.measure_script(API_SCRIPT, out, d).seconds for d in directories],
            "notebook": [
                context.measure_script(*IPYTHON_FLAGS, API_SCRIPT, out, directory).seconds
                for directory in directories
            ],
            "HTTP": list(_time_requests(out, directories)),
        }
        for index, image_count in enumerate((count // 10, count)):
            workload = f"`{run.card.task}`, {run.describe_model()}, {image_count:,} images"
            for interface, values in seconds.items():
                unit = f"s ({interface})"
                yield BoundedMetric(workload=workload, value=values[index], unit=unit, target=None)


def _train_models(context: BenchmarkContext) -> Iterator[TimedRun]:
    yield train_default_model(context)
    yield context.run_cold(context.find_dataset(multilabel.SCENES))
    yield accuracy.train_case(accuracy.CASES["score-trimaps"], context)
    yield context.run_cold(context.find_dataset("bccd"))
    yield context.run_cold(context.find_dataset(anomaly.BOTTLE))


def _copy_files(files: Sequence[Path], directory: Path) -> Path:
    for file in files:
        shutil.copy(file, directory)
    return directory


def _time_requests(output_directory: Path, directories: Sequence[Path]) -> Iterator[float]:
    """Exclude the server's startup."""
    batches = [[file.read_bytes() for file in each.iterdir()] for each in directories]
    with start_server(
        [PIXELRAIL, "serve", output_directory], "/v1/predict", batches[0][0]
    ) as server:
        for images in batches:
            start_time = time.perf_counter()
            responses = send_requests(server, images, 3600, CLIENT_COUNT, max_requests=len(images))
            if failed := [response for response in responses if response.status != 200]:
                raise CommandFailedError(f"{len(failed)} requests failed: {failed[0].body[:200]!r}")
            yield time.perf_counter() - start_time
