import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

pytestmark = pytest.mark.cluster

REPOSITORY = Path(__file__).parents[2]


class Buildah:
    """Builds and runs images in a private storage directory, without a daemon or a registry."""

    def __init__(self, storage: Path) -> None:
        self._command = ["buildah", f"--root={storage}/root", f"--runroot={storage}/run"]

    def __call__(self, *arguments) -> str:
        return subprocess.check_output([*self._command, *map(str, arguments)], text=True).strip()

    def build_command(self, image, *arguments, volume, options=()) -> list:
        """Return a command that runs `arguments` in a new container, with `volume` at /out."""
        container = self("from", "--pull-never", image)
        run = ["run", "--isolation=chroot", f"--volume={volume}:/out", *options]
        return [*self._command, *run, container, "--", *arguments]


@pytest.fixture(scope="module")
def buildah(tools_directory, tmp_path_factory):
    storage = tmp_path_factory.mktemp("images")
    buildah = Buildah(storage)
    base = buildah("from", "scratch")
    buildah("add", "--quiet", base, tools_directory / "trixie", "/")
    # A package mirror may use a private CA, so the base image gets this machine's CA bundle.
    buildah("add", "--quiet", base, Path(ssl.get_default_verify_paths().cafile).resolve(), "/ca")
    ca_options = [
        f"--env={name}=/ca" for name in ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")
    ]
    buildah("config", *ca_options, "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
    buildah("commit", "--quiet", "--rm", base, "base")
    for target in ("serving", "pipeline"):
        options = ["--layers", "--isolation=chroot", "--build-arg=BASE=localhost/base"]
        buildah("build", *options, f"--target={target}", f"--tag={target}", REPOSITORY)
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")
    shutil.rmtree(storage, ignore_errors=True)


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    os.chown(directory, 1000, 1000)
    return directory


def test_serving_image_serves_model_from_pipeline_image(buildah, volume, servers):
    variable_names = [name for name in os.environ if name.startswith(("HF_HUB_", "NO_GCE_"))]
    hub_options = [f"--env={name}={os.environ[name]}" for name in variable_names]
    demo = ["pixelrail", "demo", "--out", "/out/demo", "--set", "preprocess.resize=96"]
    subprocess.run(
        buildah.build_command("pipeline", *demo, volume=volume, options=hub_options), check=True
    )

    (port,) = servers.find_free_ports(1)
    serve = ["pixelrail", "serve", "/out/demo", "--port", str(port)]
    servers.start("gateway", buildah.build_command("serving", *serve, volume=volume), "Serving")
    image_path = min((volume / "demo" / "classify-photos" / "rust").iterdir())
    response = httpx.post(f"http://127.0.0.1:{port}/v1/predict", content=image_path.read_bytes())
    assert response.raise_for_status().json()["version"] == 1
    assert response.json()["labels"][0] == "rust"


@pytest.mark.parametrize(("image", "has_tfx"), [("serving", False), ("pipeline", True)])
def test_images_run_as_non_root_and_only_pipeline_has_tfx(buildah, volume, image, has_tfx):
    script = (
        "import json, os; from importlib.util import find_spec; "
        "names = 'tfx', 'kfp', 'tensorflow', 'onnxruntime'; "
        "print(json.dumps([os.getuid(), *(bool(find_spec(name)) for name in names)]))"
    )
    stdout = subprocess.check_output(
        buildah.build_command(image, "python3", "-c", script, volume=volume)
    )
    assert json.loads(stdout) == [1000, has_tfx, has_tfx, has_tfx, True]
