"""Benchmarks of `predict`: install size, memory, cold start and time per image."""

import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.comparisons.training import train_default_model
from benchmarks.context import FULL_INPUT_SIZE, BenchmarkContext, get_cost, get_expert_flags
from benchmarks.interleaving import run_interleaved
from benchmarks.processes import ROOT, measure_command
from benchmarks.results import (
    BoundedMetric,
    Cost,
    Measurement,
    PeerComparison,
    make_memory_bound,
    make_time_bound,
)

UV = Path(sys.executable).with_name("uv")
MAX_PLAIN_GB = 0.4  # of the install, and of the memory of `predict`


def measure_install(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    """Install the working tree without extras in a new environment, and predict with that."""
    project, environment = context.make_directory(), context.make_directory()
    # setuptools writes into the directory that it builds.
    listing = measure_command(["git", "ls-files", "--cached", "--others", "--exclude-standard"])
    for name in listing.output.splitlines():
        if (ROOT / name).is_file():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, project / name)
    measure_command([UV, "venv", "--python", sys.executable, environment])
    options = "--compile-bytecode", "--constraints", ROOT / "pipeline/constraints.txt"
    measure_command([UV, "pip", "install", "--python", environment, *options, project])
    files = (path for path in environment.rglob("*") if path.is_file())
    yield BoundedMetric(
        workload="Plain install, with bytecode",
        value=sum(path.lstat().st_size for path in files) / 1e9,
        unit="GB",
        target=MAX_PLAIN_GB,
        is_upper_bound=True,
    )
    command = [environment / "bin/pixelrail", "predict", "--json"]
    command.append(train_default_model(context).output_directory)
    for dataset, count in (("trash", image_count), ("camera", min(image_count, 20))):
        cost = get_cost(measure_command([*command, context.make_dataset(dataset, count)]))
        workload = f"`predict` on {count:,} `{dataset}` images, plain install"
        yield make_memory_bound(workload, cost, MAX_PLAIN_GB)


def measure_cold_start(context: BenchmarkContext, round_count: int) -> Iterator[Measurement]:
    run = train_default_model(context)
    predict = partial(context.measure_cli, "predict", run.output_directory)
    image = context.make_dataset("trash", 1)
    # The first round fills the page cache.
    _, *rounds = [
        (predict(image), predict(image, "--variant=float32")) for _ in range(1 + round_count)
    ]
    cost, peer_cost = (
        Cost(
            seconds=statistics.median(item.seconds for item in costs),
            peak_gb=max(item.peak_gb for item in costs),
        )
        for costs in zip(*rounds, strict=True)
    )
    workload, peer = f"Cold `predict` on one image, {run.describe_model()}", "TensorFlow variant"
    yield PeerComparison(workload=workload, cost=cost, peer=peer, peer_cost=peer_cost, target=8)
    yield make_time_bound(workload, cost, 1)


def measure_predict(
    dataset: str, targets: tuple[float, float] | None, context: BenchmarkContext, image_count: int
) -> Iterator[Measurement]:
    """Measure the time per image as the difference between two sizes, which excludes startup.

    `targets` are the minimum speedups over the script at 224 pixels and at the model's input size.
    """
    small_count = max(1, image_count // 6)
    directories = [context.make_dataset(dataset, count) for count in (small_count, image_count)]

    def measure_marginal_cost(command: Callable[[Path], Cost]) -> Cost:
        small, large = map(command, directories)
        seconds = (large.seconds - small.seconds) / (image_count - small_count)
        return Cost(seconds=seconds, peak_gb=large.peak_gb)

    run = train_default_model(context)
    predict = partial(context.measure_cli, "predict", "--json", run.output_directory)
    # Warm the page cache: a slow first start would understate the time per image.
    predict(context.make_dataset(dataset, 1))
    context.measure_peer("timm_model")
    sizes = dict.fromkeys((FULL_INPUT_SIZE, run.input_size))
    jobs = [(0.5, partial(measure_marginal_cost, predict))]
    for size in sizes:
        script = partial(context.measure_peer, "timm_predict", *get_expert_flags(size))
        jobs.append((2 * size / FULL_INPUT_SIZE, partial(measure_marginal_cost, script)))
    cost, *peer_costs = run_interleaved(*jobs)
    for size, peer_cost, target in zip(sizes, peer_costs, targets or (None, None), strict=False):
        yield PeerComparison(
            workload=f"`predict`, per `{dataset}` image, {run.describe_model()}",
            cost=cost,
            peer=f"PyTorch script at {size} px",
            peer_cost=peer_cost,
            target=target,
        )
