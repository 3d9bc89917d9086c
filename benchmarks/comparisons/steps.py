"""Microbenchmarks of single steps, timed in process after a warm-up. Each time is per image."""

from collections.abc import Iterator

from benchmarks.context import BenchmarkContext
from benchmarks.results import Measurement, PeerComparison


def measure_finetuning(context: BenchmarkContext, step_count: int) -> Iterator[Measurement]:
    scripts = "workloads.training finetune", "peers.timm_finetune"
    cost, peer_cost = context.measure_steps(step_count, *scripts)
    workload = "Fine-tuning step on the last third of ResNet-50, per image"
    peer = "PyTorch in float32"
    yield PeerComparison(workload=workload, cost=cost, peer=peer, peer_cost=peer_cost, target=1.5)


def measure_unet(context: BenchmarkContext, step_count: int) -> Iterator[Measurement]:
    scripts = "workloads.training unet", "peers.tutorial_unet"
    cost, peer_cost = context.measure_steps(step_count, *scripts)
    workload = "U-Net training step at 128 px on cached `resnet18` features, per image"
    peer = "TensorFlow tutorial's MobileNetV2 U-Net, eager"
    yield PeerComparison(workload=workload, cost=cost, peer=peer, peer_cost=peer_cost, target=8)
