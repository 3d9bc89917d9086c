"""The test mAP on the MIML scenes, against a logistic regression on the same features."""

import sys
from collections.abc import Iterator

from benchmarks.context import BenchmarkContext
from benchmarks.processes import measure_command
from benchmarks.results import BoundedMetric, Measurement

MIN_MAP = 0.95
WORKLOAD = "MIML scenes, 5 labels"

SCENES = "miml/miml_labels_2.csv"


def measure_scenes(context: BenchmarkContext) -> Iterator[Measurement]:
    run = context.run_cold(context.find_dataset(SCENES))
    script = [sys.executable, "-m", "benchmarks.workloads.logistic_regression"]
    baseline = float(measure_command([*script, run.output_directory]).output)
    value, target = run.metrics["map"], max(MIN_MAP, baseline)
    yield BoundedMetric(workload=WORKLOAD, cost=run.cost, value=value, unit="mAP", target=target)
    unit = "mAP for a logistic regression"
    yield BoundedMetric(workload=WORKLOAD, value=baseline, unit=unit, target=None)
