"""Benchmarks of a cold `pixelrail run` against a PyTorch script and stock TFX."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.context import BenchmarkContext, TimedRun, get_expert_flags
from benchmarks.interleaving import run_interleaved
from benchmarks.processes import ROOT
from benchmarks.results import (
    BoundedMetric,
    Measurement,
    PeerComparison,
    make_memory_bound,
    make_time_bound,
)

EPOCH_COUNT = 10
TRASH_IMAGE_COUNT = 2527
STOCK_TFX_SCRIPT = ROOT / "benchmarks/peers/stock_tfx.py"
WORKLOAD_TEMPLATE = "Cold `run` on {:,} `trash` images, `resnet50`, {}"


def train_resnet50(
    context: BenchmarkContext, data: Path, epochs: int = EPOCH_COUNT, force: bool = True
) -> TimedRun:
    # Early stopping is disabled, because the peers have none.
    settings = ("model.backbone=resnet50", f"train.epochs={epochs}", f"train.patience={epochs}")
    return context.run_cold(data, *settings, force=force)


def train_small_model(context: BenchmarkContext) -> Path:
    """Return an output directory with a ResNet-50, trained on enough images to pass the gate."""
    return train_resnet50(context, context.make_dataset("trash", 500), force=False).output_directory


def train_default_model(context: BenchmarkContext) -> TimedRun:
    """Return the run on all of `trash` with default settings, which `run-timm` also makes."""
    return context.run_cold(context.make_dataset("trash", TRASH_IMAGE_COUNT))


def compare_with_timm(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    data = context.make_dataset("trash", image_count)
    context.measure_peer("timm_model")  # downloads the weights and warms the page cache
    script = "timm_train", data, context.make_directory(), *get_expert_flags()
    run, peer_cost = run_interleaved(
        (1, partial(context.run_cold, data, force=True)),
        (1.2, partial(context.measure_peer, *script)),
    )
    workload = f"Cold `run` on {image_count:,} `trash` images, {run.describe_model()}"
    peer = "PyTorch script at 224 px"
    yield PeerComparison(
        workload=workload, cost=run.cost, peer=peer, peer_cost=peer_cost, target=1.5
    )
    yield make_memory_bound(workload, run.cost, 3)
    accuracy = run.metrics["accuracy"]
    yield BoundedMetric(workload=workload, value=accuracy, unit="accuracy", target=0.92)
    yield make_time_bound("Rerun with no changes", context.run_warm(run).cost, 3)


def compare_with_stock_tfx(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    data = context.make_dataset("trash", image_count)
    workload = WORKLOAD_TEMPLATE.format(image_count, f"{EPOCH_COUNT} epochs")
    script = STOCK_TFX_SCRIPT, data, context.make_directory(), f"--epochs={EPOCH_COUNT}"
    run, peer_cost = run_interleaved(
        (1, partial(train_resnet50, context, data)), (12, partial(context.measure_script, *script))
    )
    yield PeerComparison(
        workload=workload, cost=run.cost, peer="stock TFX", peer_cost=peer_cost, target=12
    )


def measure_overhead(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    """Train for one epoch, so that the fixed cost of the DAG dominates."""
    data = context.make_dataset("trash", image_count)
    workload = WORKLOAD_TEMPLATE.format(image_count, "1 epoch")
    script = STOCK_TFX_SCRIPT, data, context.make_directory(), "--epochs=1", "--lean"
    run, peer_cost = run_interleaved(
        (1, partial(train_resnet50, context, data, epochs=1)),
        (1.3, partial(context.measure_script, *script)),
    )
    yield PeerComparison(
        workload=workload, cost=run.cost, peer="minimal stock TFX", peer_cost=peer_cost, target=1
    )
