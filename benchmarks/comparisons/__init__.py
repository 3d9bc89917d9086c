"""The registry of benchmarks, by name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.comparisons import (
    accuracy,
    anomaly,
    commands,
    detection,
    explanations,
    gateway,
    inference,
    interfaces,
    multilabel,
    rasters,
    review,
    scaling,
    steps,
    task_interfaces,
    training,
    variants,
    watch,
)
from benchmarks.context import BenchmarkContext
from benchmarks.results import Measurement


@dataclass(frozen=True)
class Benchmark:
    function: Callable[..., Iterator[Measurement]]
    summary: str
    default_size: int | None = None  # None if the input is fixed

    @property
    def description(self) -> str:
        return f"{self.summary} (N = {self.default_size:,})" if self.default_size else self.summary

    def run(self, context: BenchmarkContext, size: int | None) -> tuple[Measurement, ...]:
        arguments = [size or self.default_size] if self.default_size else []
        return tuple(self.function(context, *arguments))


BENCHMARKS = {
    "run-timm": Benchmark(
        training.compare_with_timm,
        "run on N images vs. PyTorch; a rerun",
        training.TRASH_IMAGE_COUNT,
    ),
    "run-stock": Benchmark(training.compare_with_stock_tfx, "run on N images vs. stock TFX", 2527),
    "run-small": Benchmark(training.measure_overhead, "run on N images vs. a minimal TFX DAG", 60),
    "install": Benchmark(inference.measure_install, "install size; memory on N images", 200),
    "predict-cold": Benchmark(inference.measure_cold_start, "N cold starts vs. TensorFlow", 3),
    "predict-trash": Benchmark(
        partial(inference.measure_predict, "trash", (2.5, 1.6)), "N small images vs. PyTorch", 480
    ),
    "predict-camera": Benchmark(
        partial(inference.measure_predict, "camera", None), "N camera images vs. PyTorch", 300
    ),
    "serve": Benchmark(
        partial(gateway.measure_serving, "trash", 2), "N-second loads vs. LitServe and BentoML", 4
    ),
    "serve-camera": Benchmark(
        partial(gateway.measure_serving, "camera", None), "the same with camera images", 4
    ),
    "check-trash": Benchmark(
        partial(commands.measure_check, "trash", 2), "check N small images vs. CleanVision", 2527
    ),
    "check-camera": Benchmark(
        partial(commands.measure_check, "camera", 4), "check N camera images vs. CleanVision", 60
    ),
    "watch-streams": Benchmark(watch.measure_streams, "two clips vs. an OpenCV loop"),
    "watch-memory": Benchmark(watch.measure_memory, "memory over N minutes of video", 60),
    "raster-gigapixel": Benchmark(rasters.measure_gigapixel, "predict on N and N/10 MP", 1000),
    "raster-sahi": Benchmark(rasters.compare_with_sahi, "detection on N MP vs. SAHI", 25),
    "interfaces": Benchmark(interfaces.measure_interfaces, "CLI, API and notebook, N images", 300),
    "task-interfaces": Benchmark(
        task_interfaces.measure_task_interfaces, "each task and interface, N and N/10 images", 100
    ),
    "task-training": Benchmark(interfaces.measure_task_training, "the same for `run`", 400),
    "history": Benchmark(commands.measure_history, "runs and lineage with N recorded runs", 500),
    "finetune": Benchmark(steps.measure_finetuning, "N fine-tuning steps vs. PyTorch", 15),
    "unet": Benchmark(steps.measure_unet, "N U-Net steps vs. TensorFlow's tutorial", 15),
    "score-trash": Benchmark(
        variants.measure_trash, "each variant vs. float32, N images", training.TRASH_IMAGE_COUNT
    ),
    "score-breeds": Benchmark(variants.measure_breeds, "the same on N pet images", 7349),
    **{
        name: Benchmark(partial(accuracy.measure_accuracy, case), f"test metrics on {case.title}")
        for name, case in accuracy.CASES.items()
    },
    "score-scenes": Benchmark(multilabel.measure_scenes, "mAP on MIML vs. a logistic regression"),
    "detect-bccd": Benchmark(detection.measure_bccd, "mAP and time on BCCD"),
    "detect-aquarium": Benchmark(detection.measure_aquarium, "mAP and time on Aquarium"),
    "detect-predict": Benchmark(detection.compare_predict, "N images vs. DETR", 16),
    "detect-rerun": Benchmark(detection.compare_rerun, "Aquarium with 5% more images"),
    "detect-train": Benchmark(
        detection.compare_training, "vs. Faster R-CNN, for N s at most", 1800
    ),
    "detect-best": Benchmark(detection.measure_best_settings, "Aquarium with a larger input"),
    "anomaly-tiles": Benchmark(anomaly.measure_tiles, "AUROC on a random and a grouped split"),
    "anomaly-bottle": Benchmark(anomaly.measure_bottle, "image and pixel AUROC on MVTec's bottle"),
    "anomaly-peer": Benchmark(anomaly.compare_on_tiles, "N good tiles vs. PatchCore", 100),
    "out-of-distribution": Benchmark(
        explanations.measure_out_of_distribution, "pets and test images shown to the trash model"
    ),
    "explain-trash": Benchmark(
        explanations.measure_faithfulness, "N heatmaps vs. random masks", 15
    ),
    "review-labels": Benchmark(review.measure_label_errors, "swapped labels vs. cleanlab"),
    "review-boxes": Benchmark(
        review.measure_box_errors, "corrupted boxes in aquarium, N epochs", 3
    ),
    "review-selection": Benchmark(review.measure_selection, "400 selected vs. 600 random labels"),
    "review-large": Benchmark(review.measure_large_review, "review on N images", 25_000),
    "large-check": Benchmark(scaling.measure_check, "check on N and N/10 images", 250_000),
    "large-run": Benchmark(
        partial(scaling.measure_rerun, [scaling.BACKBONE_SETTING], 6),
        "resnet18 run on N and N + 5% images",
        25_000,
    ),
    "large-rerun": Benchmark(
        partial(scaling.measure_rerun, [], 12), "default run on N and N + 5% images", 25_000
    ),
    "flink-features": Benchmark(scaling.measure_flink, "N images on 1 and 2 workers (root)", 1200),
    "large-classes": Benchmark(scaling.measure_many_classes, "run on N classes of 10 images", 1000),
    "large-camera": Benchmark(partial(scaling.measure_camera, ".jpg"), "N camera JPEGs", 2000),
    "large-png": Benchmark(partial(scaling.measure_camera, ".png"), "N camera PNGs", 100),
    "large-webp": Benchmark(partial(scaling.measure_camera, ".webp"), "N camera WebPs", 100),
    "large-masks": Benchmark(scaling.measure_large_masks, "run on N masks of 40 MP", 40),
    "large-tiles": Benchmark(scaling.measure_tiling, "tiled predict on a 40 MP image"),
}
