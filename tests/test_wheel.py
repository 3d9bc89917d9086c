"""What `pip install PATH` puts on a user's machine."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pixelrail
from pixelrail.pipeline.setup.uv_installer import UvInstaller

ROOT = Path(__file__).parents[1]
LAYERS = (
    "cli",
    "kubeflow",
    "pipeline",
    "components",
    "serving",
    "modules",
    "data",
    "schema",
    "runtime",
)
PROJECT_FILES = ("pyproject.toml", "setup.py", "README.md", "LICENSE")
# The build must find a package that no configuration lists, and its nested data files.
ADDED_FILES = ("added/__init__.py", "added/nested/__init__.py", "added/nested/static/css/page.css")
# Applied with kubectl from a checkout.
NOT_SHIPPED = shutil.ignore_patterns("__pycache__", "manifests")


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The directories that become subpackages of `pixelrail`."""
    directory = tmp_path_factory.mktemp("source")
    for name in LAYERS:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=NOT_SHIPPED)
    for name in ADDED_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    project, target = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("installed")
    shutil.copytree(source, project, dirs_exist_ok=True)
    for name in ("package_root", "benchmarks"):
        shutil.copytree(ROOT / name, project / name, ignore=NOT_SHIPPED)
    for name in PROJECT_FILES:
        shutil.copy(ROOT / name, project)
    stale_module = project / "build/lib/pixelrail/cli/deleted.py"
    stale_module.parent.mkdir(parents=True)
    stale_module.touch()
    UvInstaller.from_interpreter(sys.executable).install("--no-deps", "--target", target, project)
    return target


def test_wheel_contains_exactly_the_source_and_data_files(source, installed):
    expected = list_files(source) | {Path("__init__.py"), Path("py.typed")}
    assert list_files(installed / "pixelrail") == expected


def test_dockerignore_includes_every_data_subpackage():
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    expected = {f"!{path.parent.relative_to(ROOT)}/*.py" for path in ROOT.glob("data/**/*.py")}
    assert expected and expected <= set(patterns)


def test_version_matches_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert pixelrail.__version__ == project["version"]


def test_wheel_has_one_top_level_package(installed):
    names = {path.name for path in installed.iterdir() if not path.name.endswith(".dist-info")}
    assert names == {"pixelrail", "bin", ".lock"}


def test_cli_runs_from_installed_wheel(installed, tmp_path):
    code = (
        f"import sys; sys.path.insert(0, {str(installed)!r}); import pixelrail.cli.main as cli;"
        "print(cli.__file__); cli.main(['--help'])"
    )
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(bytes(installed)) and b"predict" in process.stdout
