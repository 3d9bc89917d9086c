import functools
import gc
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from pixelrail.runtime.hardware import configure_frameworks

os.environ["NO_GCE_CHECK"] = "true"
configure_frameworks()
gc.set_threshold(100_000, 20, 100)  # as the CLI does

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
TIMEOUT_MS = 180_000
SMALL_RUNS = {
    "anomaly": (120, []),
    "classify": (160, ["model.backbone=resnet18", "preprocess.resize=128"]),
    "detect": (72, ["preprocess.resize=112", "train.epochs=12"]),
    "multilabel": (160, ["model.backbone=resnet18", "preprocess.resize=128"]),
    "segment": (60, ["model.backbone=resnet18", "preprocess.resize=96", "train.epochs=15"]),
}


@dataclass(frozen=True)
class TrainedRun:
    """A real run that pushed version 1. Many tests share it: copy `out` before changing it."""

    data: Path
    out: Path
    settings: list[str]
    result: dict


@pytest.fixture(scope="session")
def cli():
    def run_command(*arguments, check=True, **options):
        command = [Path(sys.executable).with_name("pixelrail"), *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert not check or process.returncode == 0, process.stdout + process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real datasets are not beside the checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def get_trained_run(cli, tmp_path_factory):
    return functools.cache(lambda task: _train_task(task, cli, tmp_path_factory))


@pytest.fixture(scope="session")
def classification_run(get_trained_run):
    return get_trained_run("classify")


@pytest.fixture(scope="session")
def segmentation_run(get_trained_run):
    return get_trained_run("segment")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_FLAGS, timeout=TIMEOUT_MS
        )


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a CSP violation or an external request."""
    page, errors, urls = browser.new_page(), [], []
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert not errors and all(
        url.startswith(("http://127.0.0.1:", "data:", "file:", "blob:")) for url in urls
    )


def _train_task(task, cli, tmp_path_factory):
    """PIXELRAIL_TEST_RUNS names a directory that keeps these runs between pytest invocations."""
    from pixelrail.data.demo.generator import draw_demo

    reuse_directory = os.environ.get("PIXELRAIL_TEST_RUNS")
    root = Path(reuse_directory) / task if reuse_directory else tmp_path_factory.mktemp(task)
    image_count, overrides = SMALL_RUNS[task]
    settings = [word for override in overrides for word in ("--set", override)]
    data, out, result = root / "data", root / "out", root / "result.json"
    if not result.exists():
        draw_demo(data, task, image_count, side=160)
        result.write_text(cli("run", data, "--out", out, *settings, "--json").stdout)
    return TrainedRun(data, out, settings, json.loads(result.read_text()))
