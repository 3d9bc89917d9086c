"""scripts/create_venv.sh, on a copy of the files that it reads."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / ".python-version", tmp_path)
    return tmp_path


def create_venv(checkout, python=sys.executable):
    script, environment = checkout / "scripts/create_venv.sh", os.environ | {"PYTHON": python}
    return subprocess.run([script], env=environment, capture_output=True, text=True)


def get_pip_version(checkout):
    command = [checkout / ".venv/bin/python", "-m", "pip", "--version"]
    return subprocess.check_output(command, text=True)


@pytest.mark.slow
def test_create_venv_replaces_environment_without_interpreter(checkout):
    (checkout / ".venv").mkdir()
    (checkout / ".venv/pyvenv.cfg").write_text("version = 3.11.7")
    assert create_venv(checkout).returncode == 0
    assert "(python 3.13)" in get_pip_version(checkout)


@pytest.mark.slow
def test_create_venv_adds_pip_to_matching_environment(checkout):
    venv.create(checkout / ".venv", symlinks=True)
    (checkout / ".venv/marker").touch()
    assert create_venv(checkout).returncode == 0
    assert "(python 3.13)" in get_pip_version(checkout)
    assert (checkout / ".venv/marker").exists()


@pytest.mark.parametrize(
    ("python", "message"),
    [(sys.executable, "not a virtual environment"), ("false", "must be Python 3.13")],
    ids=["not_a_venv", "wrong_python"],
)
def test_create_venv_deletes_nothing_on_error(checkout, python, message):
    (checkout / ".venv").mkdir()
    (checkout / ".venv/marker").touch()
    process = create_venv(checkout, python)
    assert process.returncode == 1 and message in process.stderr
    assert (checkout / ".venv/marker").exists()
