"""Benchmarks of `check` and the history commands."""

from collections.abc import Iterator

from benchmarks.comparisons.training import train_small_model
from benchmarks.context import BenchmarkContext
from benchmarks.interleaving import run_interleaved
from benchmarks.results import Measurement, PeerComparison, make_time_bound


def measure_check(
    dataset: str, target: float, context: BenchmarkContext, image_count: int
) -> Iterator[Measurement]:
    directory = context.make_dataset(dataset, image_count)
    cost, peer_cost = run_interleaved(
        (0.5, lambda: context.measure_check(directory)),
        (4, lambda: context.measure_peer("cleanvision_check", directory)),
    )
    workload = f"`check` on {image_count:,} `{dataset}` images"
    yield PeerComparison(
        workload=workload, cost=cost, peer="CleanVision", peer_cost=peer_cost, target=target
    )


def measure_history(context: BenchmarkContext, run_count: int) -> Iterator[Measurement]:
    source, clone = train_small_model(context), context.make_directory() / "out"
    context.measure_script("-m", "benchmarks.workloads.clone_runs", source, clone, run_count)
    for command in ("runs", "lineage"):
        cost = context.measure_cli(command, clone)
        yield make_time_bound(f"`{command}` with {run_count} recorded runs", cost, 2)
