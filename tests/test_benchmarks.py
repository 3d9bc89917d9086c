"""Tests of the benchmark harness: process measurement, interleaving, datasets and tables."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]

# The repository root must not stay on sys.path: it would shadow packages named `data` or `schema`.
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT)
    from benchmarks import tables
    from benchmarks.image_pools import ImagePool
    from benchmarks.interleaving import run_interleaved
    from benchmarks.processes import CommandFailedError, measure_command, measure_steps
    from benchmarks.results import (
        BenchmarkResult,
        BoundedMetric,
        Cost,
        PeerComparison,
        make_memory_bound,
    )

# Two child processes each allocate 150 MB, for several sampling intervals.
ALLOCATOR_SCRIPT = """
import subprocess, sys, time
hold = "import sys; block = b'x' * 150_000_000; print(flush=True); sys.stdin.read()"
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
children = [subprocess.Popen([sys.executable, "-c", hold], **pipes) for _ in range(2)]
for child in children:
    child.stdout.readline()
time.sleep(4)
"""
WRITER_SCRIPT = """
import sys, time
for _ in range(600):
    print(sys.argv[1], end="", flush=True)
    time.sleep(0.001)
"""
COUNTER_SCRIPT = """
from benchmarks.step_timer import OUTPUT_PREFIX
for count, _ in enumerate(open(0)):
    print(f"{OUTPUT_PREFIX}{count}", flush=True)
"""
MEASURE_SCRIPT = """
import sys
from benchmarks.processes import measure_command
print(measure_command([sys.executable, "-c", sys.argv[1]]).peak_gb)
"""


def make_result(*measurements):
    return BenchmarkResult(
        command="make bench", machine="a laptop", commit="abc", measurements=measurements
    )


def make_comparison(seconds, peer_seconds, target=None):
    costs = {"cost": Cost(seconds=seconds), "peer_cost": Cost(seconds=peer_seconds)}
    return PeerComparison(workload="work", peer="peer", target=target, **costs)


def make_metric(value, unit, target=None):
    return BoundedMetric(workload="work", value=value, unit=unit, target=target)


@pytest.mark.parametrize(
    ("measurement", "expected_cells", "meets_target"),
    [
        (make_comparison(10, 125, 12), "10 s | peer: 125 s | 12.5x", True),
        (make_comparison(0.02, 0.03, 2), "20 ms | peer: 30 ms | 1.5x", False),
        (make_comparison(2400, 1200, 1), "2,400 s | peer: 1,200 s | 0.5x (slower)", False),
        (make_comparison(1, 3), "1 s | peer: 3 s | 3x", None),
        (make_metric(4.6, "s"), "4.6 s", None),
        (make_metric(0.931, "IoU", 0.95), "0.931 IoU", False),
        (make_memory_bound("work", Cost(seconds=5, peak_gb=2.5), 3), "5 s, 2.5 GB", True),
        (make_memory_bound("work", Cost(seconds=5, peak_gb=3.5), 3), "5 s, 3.5 GB", False),
    ],
)
def test_benchmark_result_round_trips_values_and_target(measurement, expected_cells, meets_target):
    stored = BenchmarkResult.model_validate_json(make_result(measurement).model_dump_json())
    assert tables.format_table([stored]).splitlines()[2:] == [f"| work | {expected_cells} |"]
    assert stored.measurements[0].meets_target is meets_target


def test_format_table_states_each_value_of_a_workload_once():
    comparisons = make_comparison(2, 8), make_comparison(2, 1)
    result = make_result(*comparisons, make_metric(2, "s"), make_metric(0.9, "accuracy"))
    assert tables.format_table([result]).splitlines() == [
        "| Workload | Pixelrail | Baseline | Speedup |",
        "| --- | --- | --- | --- |",
        "| work | 2 s, 0.9 accuracy | peer: 8 s | 4x |",
        "|  |  | peer: 1 s | 0.5x (slower) |",
    ]


def test_update_tables_rewrites_only_marked_blocks():
    page = "Before.\n<!-- bench: one two -->\nstale\n<!-- /bench -->\nAfter.\n"
    results = {"one": make_result(make_comparison(1, 7))}
    updated = tables.update_tables(page, results)
    assert updated.startswith("Before.\n") and updated.endswith("<!-- /bench -->\nAfter.\n")
    assert "stale" not in updated and "| 7x |" in updated
    assert "On a laptop: `make bench`." in updated and "Not measured: `two`." in updated
    assert tables.update_tables(updated, results) == updated


def test_update_tables_appends_unlisted_result():
    results = {"unlisted": make_result(make_comparison(4, 1))}
    assert "0.25x (slower)" in tables.update_tables("Text.\n", results)


def test_performance_page_matches_saved_results():
    page = (ROOT / "docs/performance.md").read_text()
    paths = (ROOT / "benchmarks/results").glob("*.json")
    results = {path.stem: BenchmarkResult.read(path) for path in paths}
    assert tables.update_tables(page, results) == page


def test_measure_command_sums_memory_of_child_processes():
    # Measured from a new process, because a command inherits its parent's peak RSS.
    result = measure_command([sys.executable, "-c", MEASURE_SCRIPT, ALLOCATOR_SCRIPT])
    assert 0.3 < float(result.output.split()[-1]) < 0.45


def test_run_interleaved_suspends_child_processes(tmp_path):
    """Each job's child writes a letter per millisecond, so concurrent jobs would switch often."""
    log = tmp_path / "log"
    shell = '"$0" -c "$1" "$2" >> "$3"; true'

    def make_job(letter):
        command = ["sh", "-c", shell, sys.executable, WRITER_SCRIPT, letter, log]
        return 0.2, lambda: measure_command(command)

    run_interleaved(make_job("a"), make_job("b"))
    slices = [letter for letter, _ in itertools.groupby(log.read_text())]
    assert len(log.read_text()) == 1200 and 2 < len(slices) < 200


def test_measure_steps_excludes_warmup():
    assert measure_steps([[sys.executable, "-c", COUNTER_SCRIPT]], 3) == [
        3
    ]  # the median of 2, 3 and 4


def test_measure_steps_raises_on_script_failure():
    with pytest.raises(CommandFailedError, match="the cause"):
        measure_steps([[sys.executable, "-c", "raise SystemExit('the cause')"]], 3)


def test_measure_command_raises_on_nonzero_exit():
    with pytest.raises(CommandFailedError, match="the cause"):
        measure_command([sys.executable, "-c", "raise SystemExit('the cause')"])


def test_write_dataset_adds_distinct_images_and_keeps_existing(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (2, 64, 64, 3), np.uint8)
    sources = [(tmp_path / f"{label}.jpg", label) for label in ("a", "b")]
    for pixels, (path, _) in zip(noise, sources, strict=True):
        Image.fromarray(pixels).save(path)

    def write_images(count):
        directory = ImagePool(sources, tmp_path / "cache").write_dataset(tmp_path / "data", count)
        return {path.read_bytes() for path in directory.glob("*/*")}

    first, extended = write_images(10), write_images(21)
    assert (len(first), len(extended)) == (10, 21) and first < extended
