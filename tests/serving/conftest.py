import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from upath import UPath

TOKEN = "test-token"
MARKUP = "<img src=x onerror=alert(1)>"


@dataclass
class GatewayProcess:
    """A `pixelrail serve` subprocess, on a copy of an output directory."""

    out: Path
    url: str
    http: httpx.Client  # sends the token
    process: subprocess.Popen
    log: Path
    environment: dict
    token: str | None

    def predict(self, content, **options):
        return self.http.post("/v1/predict", content=content, **options)

    def read_metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        for _ in range(3000):
            if value := condition():
                return value
            time.sleep(0.2)
        pytest.fail("Timed out waiting for the condition.")

    return wait


@pytest.fixture(scope="session")
def copy_output(tmp_path_factory):
    """Copy only `serving/`, as on a serving-only machine."""

    def copy(trained):
        out = tmp_path_factory.mktemp("served") / "out"
        shutil.copytree(trained.out / "serving", out / "serving")
        return out

    return copy


@pytest.fixture(scope="session")
def start_gateway():
    @contextlib.contextmanager
    def start(out, *options, token=None):
        command = [Path(sys.executable).with_name("pixelrail"), "serve", out, "--port", "0"]
        environment = {key: value for key, value in os.environ.items() if key != "PIXELRAIL_TOKEN"}
        environment |= {"PIXELRAIL_TOKEN": token} if token else {}
        log = out.with_name("log")
        with log.open("w") as file:
            process = subprocess.Popen(
                [*command, *options],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=file,
                text=True,
            )
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            with httpx.Client(
                base_url=(url := line.split()[-1]),
                headers={"Authorization": f"Bearer {token}"} if token else {},
                limits=httpx.Limits(max_keepalive_connections=0),
                timeout=300,
            ) as http:
                yield GatewayProcess(out, url, http, process, log, environment, token)
        finally:
            process.kill()
            process.communicate()

    return start


@pytest.fixture(scope="session")
def gateway(classification_run, copy_output, start_gateway):
    """A classifier with a token, a short queue and label sampling."""
    out = copy_output(classification_run)
    options = ["--queue", "8", "--client-seconds", "5", "--upload-mb", "10", "--sample-cap", "6"]
    with start_gateway(out, *options, "--sample", out.with_name("sample"), token=TOKEN) as server:
        yield server


@pytest.fixture(scope="session")
def mask_gateway(segmentation_run, copy_output, start_gateway):
    """A segmenter with HTML in a class name, and unwritable traffic."""
    out = copy_output(segmentation_run)
    (out / "traffic").touch()  # unlike a file mode, this also blocks root
    path = out / "serving/1/assets.extra/card.json"
    card = json.loads(path.read_text())
    card["classes"][0] = MARKUP
    path.write_text(json.dumps(card))
    with start_gateway(out) as server:
        yield server


@pytest.fixture(scope="session")
def model(classification_run):
    from pixelrail.serving import Model

    return Model(classification_run.out)


@pytest.fixture(scope="session")
def images(classification_run):
    """The classifier's image paths, with the classes interleaved."""
    paths = (path for path in classification_run.data.glob("*/*") if path.is_file())
    return sorted(paths, key=lambda path: (path.name, path.parent))


@pytest.fixture(scope="session")
def mask_images(segmentation_run):
    return sorted((segmentation_run.data / "images").iterdir())


@pytest.fixture(scope="session")
def saved_model_predict(classification_run):
    """Call `serving_default` directly: the reference for every inference path."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(classification_run.out / "serving/1"))

    def predict(content):
        outputs = loaded.signatures["serving_default"](image=tf.constant([content]))
        return {name: value.numpy()[0] for name, value in outputs.items()}

    return predict


@pytest.fixture(scope="session")
def tolerance(model):
    """How far the selected variant may be from `serving_default`."""
    return {"float32": 0.001, "onnx-float32": 0.03}.get(model.variant, 0.2)


@pytest.fixture(scope="session")
def edit_json():
    @contextlib.contextmanager
    def edit(path):
        yield (document := json.loads(path.read_text()))
        path.write_text(json.dumps(document))

    return edit


@pytest.fixture
def exported_model(classification_run, tmp_path):
    from pixelrail.serving.export.exporter import export_version
    from pixelrail.serving.model_source import ModelSource

    version = ModelSource.from_path(classification_run.out).get_version()
    export_version(version, "onnx", UPath(directory := tmp_path / "exported"))
    return directory
