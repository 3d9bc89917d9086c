"""Fixtures that start real servers on loopback. tests/cluster/install.sh installs the servers."""

import os
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

STARTUP_TIMEOUT_SECONDS = 600
MYSQL_MANIFEST = Path(__file__).parents[2] / "kubeflow" / "manifests" / "mysql.yaml"


@pytest.fixture(scope="session")
def tools_directory():
    directory = Path(os.environ.get("PIXELRAIL_CLUSTER_TOOLS", "~/.cache/pixelrail-cluster"))
    assert directory.expanduser().is_dir(), "Run tests/cluster/install.sh first."
    return directory.expanduser()


class ServerManager:
    """Starts server processes, and terminates them at the end of the test module."""

    def __init__(self, log_directory: Path, cleanup: ExitStack) -> None:
        self.log_directory, self._cleanup = log_directory, cleanup

    @staticmethod
    def find_free_ports(count: int) -> list[int]:
        with ExitStack() as stack:
            sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
            return [stack.enter_context(listener).getsockname()[1] for listener in sockets]

    def start(self, name: str, command: list, ready_message: str) -> None:
        """Start `command` and wait until its log contains `ready_message`."""
        log = self.log_directory / f"{name}.log"
        with log.open("w") as log_file:
            process = subprocess.Popen(list(map(str, command)), stdout=log_file, stderr=log_file)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if ready_message in log.read_text():
                return
            time.sleep(0.5)
        pytest.fail(f"{name} did not start:\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as cleanup:
        yield ServerManager(tmp_path_factory.mktemp("logs"), cleanup)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    from pixelrail.data.demo.generator import draw_demo

    directory = tmp_path_factory.mktemp("data") / "images"
    draw_demo(directory, "classify", 100, side=160)
    return directory


@pytest.fixture(scope="session")
def small_run_settings():
    """Return the settings of the fastest run that passes the gate."""
    return ["--set", "model.backbone=resnet18", "--set", "preprocess.resize=64"]


@pytest.fixture(scope="module")
def mysql_password():
    return secrets.token_hex()


@pytest.fixture(scope="module")
def mysql_home(tmp_path_factory):
    return tmp_path_factory.mktemp("mysql")


@pytest.fixture(scope="module")
def mysql_port(mysql_options, tools_directory, servers, mysql_home, mysql_password):
    """Start MySQL with the manifest's options and the user that its image would create."""
    stateful_set, _ = yaml.safe_load_all(MYSQL_MANIFEST.read_text())
    options = stateful_set["spec"]["template"]["spec"]["containers"][0]["args"]
    mysqld = [
        tools_directory / "mysql" / "bin" / "mysqld",
        "--no-defaults",
        "--user=root",
        *options,
        *mysql_options,
    ]
    mysqld.append(f"--datadir={mysql_home}/data")
    subprocess.run([*mysqld, "--initialize-insecure"], check=True)
    (mysql_home / "init.sql").write_text(
        "CREATE DATABASE pixelrail;\n"
        f"CREATE USER pixelrail IDENTIFIED BY '{mysql_password}';\n"
        "GRANT ALL ON pixelrail.* TO pixelrail;\n"
    )
    (port,) = servers.find_free_ports(1)
    mysqld += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={mysql_home}/socket"]
    mysqld += ["--mysqlx=OFF", f"--init-file={mysql_home}/init.sql"]
    servers.start("mysql", mysqld, "ready for connections")
    return port


@pytest.fixture(scope="module")
def mysql_options():
    """A test module may override this, to add options of mysqld."""
    return []
