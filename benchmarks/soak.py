"""Soak-test the gateway at twice its capacity, with 10% invalid files and five version swaps."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.context import PIXELRAIL
from benchmarks.http_load import (
    TimedResponse,
    compute_throughput,
    read_images,
    send_requests,
    start_server,
)
from pixelrail.modules.export.publishing import publish_version
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.model_card import EXTRA_ASSETS_DIRECTORY, TOLERANCES
from pixelrail.serving.model_version import ModelVersion

SWAP_COUNT = 5
CLIENT_COUNT = 160  # exceeds the server's queue capacity, so that it returns 503
MAX_MB, MAX_GROWTH = 3000, 1.15


def corrupt_image(image: bytes, kind: int) -> bytes:
    return [image[: len(image) // 2], b"not an image", b""][kind % 3]


def measure_swap_memory(directory: OutputDirectory, pid: int, seconds: float) -> list[list[float]]:
    """Republish the served model at equal intervals. Return the RSS samples of each, in MB."""
    server, intervals = psutil.Process(pid), []
    for interval in range(SWAP_COUNT + 1):
        deadline = time.monotonic() + seconds / (SWAP_COUNT + 1)
        if interval:
            served = ModelVersion.from_number(directory)
            assets = served.path / EXTRA_ASSETS_DIRECTORY
            publish_version(directory, served.path, assets, champion=served.number, run=None)
        intervals.append(samples := [server.memory_info().rss / 1e6])
        while time.monotonic() < deadline:
            time.sleep(0.5)
            samples.append(server.memory_info().rss / 1e6)
    return intervals


def is_mismatch(response: TimedResponse, reference: TimedResponse, tolerance: float) -> bool:
    """Return whether a response under load differs from the response without load."""
    if response.status != 200 or reference.status != 200:
        return response.status not in (reference.status, 503)
    actual, expected = _parse_scores(response), _parse_scores(reference)
    top_label = max(expected, key=expected.__getitem__)
    return abs(actual.get(top_label, 0) - expected[top_label]) > tolerance


def _parse_scores(response: TimedResponse) -> dict[str, float]:
    body = json.loads(response.body)
    return body.get("shares") or dict(zip(body["labels"], body["scores"], strict=True))


def run_soak_test(directory: OutputDirectory, images: list[bytes], seconds: float) -> dict:
    files = [
        corrupt_image(image, index // 10) if index % 10 == 9 else image
        for index, image in enumerate(images)
    ]
    variants = ModelVersion.from_number(directory).card.list_passed_variants()
    tolerance = TOLERANCES["bfloat16" if variants[0] == "bfloat16" else "float32"]
    with start_server([PIXELRAIL, "serve", directory.root], "/v1/predict", images[0]) as server:
        reference = send_requests(
            server, files, seconds=600, client_count=1, max_requests=len(files)
        )
        capacity = compute_throughput(send_requests(server, images, min(20, seconds), 32))
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(measure_swap_memory, directory, server.pid, seconds)
            responses = send_requests(server, files, seconds, CLIENT_COUNT, rate=2 * capacity)
    intervals, statuses = future.result(), Counter(response.status for response in responses)
    successes = [response for response in responses if response.status == 200]
    times_503 = [response.seconds for response in responses if response.status == 503]
    steady_mb = [round(statistics.median(interval[len(interval) // 2 :])) for interval in intervals]
    versions = sorted({json.loads(response.body)["version"] for response in successes})
    mismatch_count = sum(
        is_mismatch(item, reference[item.image_index], tolerance) for item in responses
    )
    peak_mb = round(max(map(max, intervals)))
    checks = {
        "statuses": all(status in (200, 503) or 400 <= status < 500 for status in statuses),
        "bad_files_refused": all(
            (item.status == 200) == (item.image_index % 10 != 9) for item in reference
        ),
        "answers": not mismatch_count,
        "swaps": len(versions) == SWAP_COUNT + 1,
        "memory": peak_mb < MAX_MB and steady_mb[-1] <= MAX_GROWTH * steady_mb[1],
    }
    return {
        "ok": all(checks.values()),
        "checks": checks,
        "seconds": seconds,
        "capacity": round(capacity, 1),
        "sent_per_second": round(len(responses) / seconds, 1),
        "answered_per_second": round(compute_throughput(responses), 1),
        "statuses": dict(sorted(statuses.items())),
        "median_503_ms": round(1000 * statistics.median(times_503), 1) if times_503 else None,
        "wrong": mismatch_count,
        "versions": versions,
        "megabytes_by_version": steady_mb,
        "peak_megabytes": peak_mb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="an output directory, which is only read")
    parser.add_argument("images", type=Path, nargs="+", help="directories of JPEG images")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()

    images = [image for path in arguments.images for image in read_images(path, 100)]
    served = ModelVersion.from_number(OutputDirectory.from_existing(arguments.out))
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = OutputDirectory.from_path(temporary_directory)
        shutil.copytree(served.path.path, copy.get_version_path(served.number).path)
        result = run_soak_test(copy, images, arguments.minutes * 60)
    print(json.dumps(result, indent=1))
    sys.exit(not result["ok"])


if __name__ == "__main__":
    main()
