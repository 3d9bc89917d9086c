import json
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import pytest

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")  # generate_format_1.py describes it


def extract_archive(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def format_1(tmp_path_factory):
    """The extracted archive, for tests that add no run or version."""
    return extract_archive(tmp_path_factory.mktemp("format-1"))


@pytest.fixture
def mutable_format_1(tmp_path):
    return extract_archive(tmp_path)


@pytest.fixture(scope="session")
def run_json(cli):
    """Run a command with `--json` in a directory. `predict` returns a list of its lines."""

    def run_command(directory, command, exit_codes=(0,)):
        process = cli(*command.split(), "--json", cwd=directory, check=False)
        assert process.returncode in exit_codes, process.stdout + process.stderr
        if command.startswith("predict"):
            return [json.loads(line) for line in process.stdout.splitlines()]
        return json.loads(process.stdout)

    return run_command


@pytest.fixture(scope="module")
def gateway_client(format_1, tmp_path_factory):
    """An HTTP client of `pixelrail serve` on the classifier."""
    executable = Path(sys.executable).with_name("pixelrail")
    command = [executable, "serve", "classify/out", "--port", "0"]
    log_path = tmp_path_factory.mktemp("gateway") / "stderr.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            command, cwd=format_1, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            words = (word for line in process.stdout for word in line.split())
            url = next((word for word in words if word.startswith("http://")), None)
            assert url, log_path.read_text()
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.terminate()
