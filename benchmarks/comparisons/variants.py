"""Benchmarks of each variant's test accuracy with default settings, against float32 at 224 px."""

import csv
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.context import FULL_INPUT_SIZE, BenchmarkContext
from benchmarks.results import BoundedMetric, Measurement

REFERENCE_SETTINGS = ("model.precision=float32", f"preprocess.resize={FULL_INPUT_SIZE}")
MAX_ACCURACY_LOSS = 0.005


def measure_trash(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    data = context.make_dataset("trash", image_count)
    return _compare_variants(context, data, f"{image_count:,} `trash` images")


def measure_breeds(context: BenchmarkContext, image_count: int) -> Iterator[Measurement]:
    """Use a random sample of the manifest's rows, which keep their official splits."""
    directory = context.data_directory / "pets"
    with (directory / "breeds.csv").open() as file:
        rows = list(csv.DictReader(file))
    rows = random.Random(0).sample(rows, min(image_count, len(rows)))
    manifest = context.temporary_directory / f"breeds-{len(rows)}.csv"
    with manifest.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"path": directory / row["path"]} for row in rows)
    return _compare_variants(context, manifest, f"{len(rows):,} images of pet breeds")


def _compare_variants(context: BenchmarkContext, data: Path, title: str) -> Iterator[Measurement]:
    run, reference_run = context.run_cold(data), context.run_cold(data, *REFERENCE_SETTINGS)
    metric = next(iter(run.metrics))  # the gate's
    reference = reference_run.card.variants["float32"].value
    workload = f"{title}, reference: trained and run in float32 at {FULL_INPUT_SIZE} px"
    yield BoundedMetric(workload=workload, value=reference, unit=metric, target=None)
    for name, variant in run.card.variants.items():
        if variant.value is not None:
            suffix = "" if variant.passed else ", excluded by the gate"
            yield BoundedMetric(
                workload=f"{title}, `{name}` at {run.input_size} px{suffix}",
                value=variant.value,
                unit=metric,
                target=reference - MAX_ACCURACY_LOSS if variant.passed else None,
            )
